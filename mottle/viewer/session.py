"""Keeps one client's window up to date."""

import math
import time

import numpy as np
import viser
from torch import Tensor

from mottle.viewer.comparison import Comparison
from mottle.viewer.connection import sendable
from mottle.viewer.frame_stream import FrameStream
from mottle.viewer.highlight import Selection
from mottle.viewer.levels import Levels
from mottle.viewer.pictures import Color, draw
from mottle.viewer.space import UP, ClientCamera
from mottle.viewer.splats import SplatNode
from mottle.viewer.state import RenderSettings
from mottle.viewer.streaming import LevelStream

SETTLE_SECONDS = 0.15  # of stillness, after which a draft is replaced by the full picture
HELPERS = "/helpers"  # the scene node under which cameras and key frames are drawn


class Session:
    """`update` runs on the render thread. Other threads only set `comparison`."""

    def __init__(self, client: viser.ClientHandle, stream: FrameStream) -> None:
        self.client, self.stream = client, stream
        self.comparison: Comparison | None = None
        self._compared: Comparison | None = None  # the one that the window shows
        self._caption: viser.NotificationHandle | None = None
        self._request: object = None  # what the last frame was drawn for
        self._framed: Selection | None = None
        self._refine_at: float | None = None  # set while the last frame is a draft
        self._flat_color: Color | None = None  # set while the last frame is one flat colour
        self._still, self._moving = SplatNode(client, "/splats"), SplatNode(client, "/moving-splats")
        self.levels, self._has_splats = LevelStream(client), False
        self._near: float | None = None
        self._hidden_helpers: viser.FrameHandle | None = None

    def update(
        self, selection: Selection, settings: RenderSettings, levels: Levels | None = None
    ) -> float | None:
        """Send whatever is out of date. Returns the time at which more will be due, if any."""
        camera = ClientCamera.of(self.client.camera)
        if camera is None or not self.stream.has_room:
            return None
        comparison = self.comparison
        if comparison is not None and not comparison.holds(camera, selection, settings):
            comparison = None
        self._compare(comparison)
        if settings.drawn_by_browser and comparison is None:
            self._set_near(selection.scene.space.near(camera))
            return self._hand_over(selection, settings, camera, levels)
        self.levels.hide()
        self._still.hide()
        self._moving.hide()
        self._send_frame(selection, settings, camera, comparison)
        return self._refine_at

    def close(self) -> None:
        """The client has left."""
        if self._compared is not None:
            self._compared.on_visible(False)

    def _compare(self, comparison: Comparison | None) -> None:
        if comparison is self._compared:
            return
        if self._caption is not None:
            self._caption.remove()
        if self._compared is not None:
            self._compared.on_visible(False)
        self._compared, self._caption = comparison, None
        if comparison is not None:
            comparison.on_visible(True)
        self._hide_helpers(comparison is not None)

    def _show_caption(self, comparison: Comparison) -> None:
        if self._caption is None:
            self._caption = self.client.add_notification(sendable(comparison.view.name), comparison.caption)
        elif self._caption.body != comparison.caption:
            self._caption.body = comparison.caption

    def _send_frame(
        self,
        selection: Selection,
        settings: RenderSettings,
        camera: ClientCamera,
        comparison: Comparison | None,
    ) -> None:
        scene = selection.scene
        request = (camera, settings, comparison, scene.edits, scene.splat_scale, selection.count)
        draft, start = request != self._request, time.perf_counter()
        if not draft and (selection is self._framed if self._refine_at is None else start < self._refine_at):
            return
        # Noted first, so that a frame that fails is not tried again and again.
        self._request, self._framed, self._refine_at, self._flat_color = request, selection, None, None
        if draft and settings.adaptive:
            camera = camera.scaled(self.stream.resolution.scale_for(camera.width, camera.height))
        if comparison is None:
            shown, seen_by = selection.active(settings.time), scene.space.camera_of(camera, settings.time)
            picture = draw(shown, seen_by, settings.style, selection.renderer)
        else:
            picture = comparison.draw(scene, settings, camera.width, camera.height)
            self._show_caption(comparison)
        end = time.perf_counter()
        self.stream.send(picture, draft=draft, drawing=end - start)
        if draft:
            self._refine_at = end + SETTLE_SECONDS

    def _hand_over(
        self, selection: Selection, settings: RenderSettings, camera: ClientCamera, levels: Levels | None
    ) -> float | None:
        self._request = self._framed = None
        background, first, self._has_splats = settings.style.background, not self._has_splats, True
        if background != self._flat_color:
            self._flat_color = background
            self.stream.send(np.full((8, 8, 3), np.round(255 * np.array(background)), np.uint8))
        if levels is not None:
            self._still.remove()
            self._moving.remove()
            return self.levels.show(levels, selection, camera, first=first)
        self.levels.remove()
        self._still.show(selection.for_browser)
        if selection.animation is None:
            self._moving.hide()
        elif self._moving.show(selection.animation.at(settings.time)):
            self.stream.count_in()
        return None

    def _set_near(self, near: float) -> None:
        if not math.isclose(near, self._near or 0.0, rel_tol=0.05):  # the client answers each change
            self._near = self.client.camera.near = near

    def _hide_helpers(self, hidden: bool) -> None:
        # For one client, its own node stands in for the shared node of the same name.
        if hidden and self._hidden_helpers is None:
            self._hidden_helpers = self.client.scene.add_frame(HELPERS, show_axes=False, visible=False)
        elif not hidden and self._hidden_helpers is not None:
            self._hidden_helpers.remove()
            self._hidden_helpers = None


def move(client: viser.ClientHandle, camera: ClientCamera, look_at: np.ndarray | None = None) -> None:
    """Put the client's camera at `camera`, and keep its horizon level."""
    with client.atomic():
        client.camera.up_direction = UP
        client.camera.position = np.array(camera.position)
        client.camera.look_at = camera.look_at() if look_at is None else look_at
        client.camera.fov = camera.fov
    client.flush()


def orbit_around(client: viser.ClientHandle, point: Tensor) -> None:
    """Turn the client's camera to `point` [3], in viewer space."""
    client.camera.look_at = point.numpy()
    client.flush()
