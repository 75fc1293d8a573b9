"""Keeps one client's window up to date."""

import math
import time

import numpy as np
import viser

from mottle.viewer.comparison import Comparison
from mottle.viewer.exhibit import Look, Piece
from mottle.viewer.feed import Feed
from mottle.viewer.pictures import Color, draw
from mottle.viewer.splats import BrowserSplats
from mottle.viewer.stage import UP, Eye

SETTLE_SECONDS = 0.15  # of stillness, after which a draft is replaced by the full picture
HELPERS = "/helpers"  # the scene node under which cameras, key frames and the crop box are drawn


class SplatNode:
    """Splats in one client's scene."""

    def __init__(self, client: viser.ClientHandle, name: str) -> None:
        self._client, self._name = client, name
        self._handle: viser.GaussianSplatHandle | None = None
        self._sent: BrowserSplats | None = None

    def show(self, splats: BrowserSplats) -> bool:
        """Returns whether they had to be sent."""
        some = len(splats.centers) > 0  # viser cannot take an empty set
        fresh, self._sent = some and splats is not self._sent, splats
        if fresh and self._handle is None:
            self._handle = splats.add_to(self._client.scene, self._name)
        elif fresh and self._handle is not None:
            self._handle.set_gaussians(*splats)
        if self._handle is not None:
            self._handle.visible = some
        return fresh

    def hide(self) -> None:
        if self._handle is not None:
            self._handle.visible = False


class Session:
    """`paint` runs on the painter's thread. Other threads only set `comparison`."""

    def __init__(self, client: viser.ClientHandle, feed: Feed) -> None:
        self.client, self.feed = client, feed
        self.comparison: Comparison | None = None
        self._request: object = None  # what the last frame was drawn for
        self._framed: Piece | None = None
        self._refine_at: float | None = None  # set while the last frame is a draft
        self._backdrop: Color | None = None  # set while the last frame is one flat colour
        self._still, self._moving = SplatNode(client, "/splats"), SplatNode(client, "/moving-splats")
        self._near: float | None = None
        self._curtain: viser.FrameHandle | None = None

    def paint(self, piece: Piece, look: Look) -> float | None:
        """Send whatever is out of date. Returns the time at which more will be due, if any."""
        eye = Eye.of(self.client.camera)
        if eye is None or not self.feed.has_room:
            return None
        comparison = self.comparison
        if comparison is not None and not comparison.holds(eye, piece, look):
            comparison = None
        self._hide_helpers(comparison is not None)
        if look.drawn_by_browser and comparison is None:
            self._set_near(piece.stage.near(eye))
            self._hand_over(piece, look.style.background, look.time)
            return None
        self._still.hide()
        self._moving.hide()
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
            picture = draw(piece.active(look.time), piece.stage.camera_of(eye, look.time), look.style)
        else:
            picture = comparison.draw(piece.active(look.time), look, eye.width, eye.height)
        end = time.perf_counter()
        self.feed.send(picture, draft=draft, drawing=end - start)
        if draft:
            self._refine_at = end + SETTLE_SECONDS

    def _hand_over(self, piece: Piece, background: Color | None, moment: float) -> None:
        self._request = self._framed = None
        if background != self._backdrop:
            self._backdrop = background
            self.feed.send(np.full((8, 8, 3), np.round(255 * np.array(background)), np.uint8))
        self._still.show(piece.for_browser)
        if piece.reel is None:
            self._moving.hide()
        elif self._moving.show(piece.reel.at(moment)):
            self.feed.count_in()

    def _set_near(self, near: float) -> None:
        if not math.isclose(near, self._near or 0.0, rel_tol=0.05):  # the client answers each change
            self._near = self.client.camera.near = near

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
