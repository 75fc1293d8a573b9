"""Keeps one client's window up to date."""

import time

import numpy as np
import viser

from mottle.viewer.comparison import Comparison
from mottle.viewer.exhibit import Look, Piece
from mottle.viewer.feed import Feed
from mottle.viewer.pictures import Color, draw
from mottle.viewer.stage import UP, Eye

SETTLE_SECONDS = 0.15  # of stillness, after which a draft is replaced by the full picture
HELPERS = "/helpers"  # the scene node under which cameras, key frames and the crop box are drawn


class Session:
    """`paint` runs on the painter's thread. Other threads only set `comparison`."""

    def __init__(self, client: viser.ClientHandle, feed: Feed) -> None:
        self.client, self.feed = client, feed
        self.comparison: Comparison | None = None
        self._request: object = None  # what the last frame was drawn for
        self._framed: Piece | None = None
        self._refine_at: float | None = None  # set while the last frame is a draft
        self._backdrop: Color | None = None  # set while the last frame is one flat colour
        self._splats: viser.GaussianSplatHandle | None = None
        self._handed_over: Piece | None = None
        self._curtain: viser.FrameHandle | None = None

    def paint(self, piece: Piece, look: Look) -> float | None:
        """Send whatever is out of date. Returns the time at which more will be due, if any."""
        eye = Eye.of(self.client.camera)
        if eye is None or not self.feed.has_room:
            return None
        comparison = self.comparison
        if comparison is not None and not eye.stands_at(comparison.eye):
            comparison = None
        self._hide_helpers(comparison is not None)
        if look.drawn_by_browser and comparison is None:
            self._hand_over(piece, look.style.background)
            return None
        if self._splats is not None:
            self._splats.visible = False
        self._send_frame(piece, look, eye, comparison)
        return self._refine_at

    def _send_frame(self, piece: Piece, look: Look, eye: Eye, comparison: Comparison | None) -> None:
        request = (eye, look, comparison, piece.crop, piece.splat_scale)
        draft, start = request != self._request, time.perf_counter()
        if not draft and (piece is self._framed if self._refine_at is None else start < self._refine_at):
            return
        # Noted first, so that a frame that fails is not tried again and again.
        self._request, self._framed, self._refine_at, self._backdrop = request, piece, None, None
        if draft and look.adaptive:
            eye = eye.scaled(self.feed.pace.scale_for(eye.width, eye.height))
        if comparison is None:
            picture = draw(piece.shown, piece.stage.camera_of(eye), look.style)
        else:
            picture = comparison.draw(piece.shown, look, eye.width, eye.height)
        end = time.perf_counter()
        self.feed.send(picture, draft=draft, drawing=end - start)
        if draft:
            self._refine_at = end + SETTLE_SECONDS

    def _hand_over(self, piece: Piece, background: Color | None) -> None:
        self._request = self._framed = None
        if background != self._backdrop:
            self._backdrop = background
            self.feed.send(np.full((8, 8, 3), np.round(255 * np.array(background)), np.uint8))
        fresh, self._handed_over = piece is not self._handed_over, piece
        if fresh and len(piece.for_browser.centers):  # viser cannot take an empty set
            if self._splats is None:
                self._splats = piece.for_browser.add_to(self.client.scene)
            else:
                self._splats.set_gaussians(*piece.for_browser)
        if self._splats is not None:
            self._splats.visible = len(piece.for_browser.centers) > 0

    def _hide_helpers(self, hidden: bool) -> None:
        # For one client, its own node stands in for the shared node of the same name.
        if hidden and self._curtain is None:
            self._curtain = self.client.scene.add_frame(HELPERS, show_axes=False, visible=False)
        elif not hidden and self._curtain is not None:
            self._curtain.remove()
            self._curtain = None


def move(client: viser.ClientHandle, eye: Eye) -> None:
    """Put the client's camera at `eye`, and keep its horizon level."""
    with client.atomic():
        client.camera.up_direction = UP
        client.camera.position = np.array(eye.position)
        client.camera.look_at = eye.look_at()
        client.camera.fov = eye.fov
    client.flush()
