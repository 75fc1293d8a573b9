"""Play, pause, speed and scrubbing for a moving scene."""

import asyncio
from time import perf_counter
from typing import Any

import viser

from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import Clip
from mottle.scene.playback import TimeWindow
from mottle.viewer.connection import PrivateServer
from mottle.viewer.panels.inputs import as_text, assign, bounded
from mottle.viewer.state import ViewerState

PLAY, PAUSE = "Play clip", "Pause clip"
SPEEDS = {f"{speed:g}x": speed for speed in (0.1, 0.25, 0.5, 1.0, 2.0, 4.0)}
TICKS_PER_SECOND = 30
QUIET_SECONDS = 0.3  # after which a drag of the slider is taken to be over


class Timeline:
    """Hidden while the scene is static. All but `fit` runs on the server's thread, in order.

    It keeps the pace of the clock: a window that is drawn too slowly skips frames.
    """

    def __init__(self, server: PrivateServer, state: ViewerState) -> None:
        self._server, self._state = server, state
        self.window, self.moves = TimeWindow(Clip()), False
        self._next_tick: asyncio.TimerHandle | None = None  # set while it plays
        self._echo: asyncio.TimerHandle | None = None

        gui = server.gui
        folder = gui.add_folder("Timeline", visible=False)
        with folder:
            self._button = gui.add_button(PLAY)
            self._frame = gui.add_slider("Frame", 0, self.window.clip.frames - 1, 1, 0)
            self._speed = gui.add_dropdown("Speed", tuple(SPEEDS), initial_value="1x")
            self._status = gui.add_html("")
        self._controls: list[Any] = [folder]
        self._button.on_click(self._toggle)
        self._frame.on_update(self._scrub)
        self.fit(state.scene.whole)

    def only_if_moving(self, control: Any) -> None:
        control.visible = self.moves
        self._controls.append(control)

    def fit(self, gaussians: Gaussians) -> None:
        """Follow the scene, which training or a program may replace."""
        moves, window = gaussians.motion is not None, TimeWindow(gaussians.clip)
        if (moves, window) != (self.moves, self.window):
            self.moves, self.window = moves, window
            self._frame.max = max(window.clip.frames - 1, 1)
            for control in self._controls:
                control.visible = moves
            self._label(self._state.settings.time)

    def go_to(self, time: float) -> None:
        """Pause there."""
        if self.moves:
            self._show(bounded(time, 0, 1))
        if self._next_tick is not None:
            self._next_tick.cancel()
        self._next_tick, self._button.label = None, PLAY

    def _show(self, time: float) -> None:
        self._state.change_settings(time=time)
        self._label(time)

    def _label(self, time: float) -> None:
        clip = self.window.clip
        assign(self._frame, round(time / clip.interval))
        self._status.content = as_text(
            f"Time {time:.4g}, at {self.window.seconds_at(time):.2f} of {clip.seconds:.2f} s"
        )

    def _pause_on_frame(self) -> None:
        self.go_to(bounded(self._frame.value, 0, self._frame.max) / self._frame.max)

    async def _toggle(self, _: viser.GuiEvent) -> None:
        if self._next_tick is None and self.moves:
            self._button.label = PAUSE
            self._schedule(self.window.seconds_at(self._state.settings.time), perf_counter())
        else:
            self._pause_on_frame()

    def _schedule(self, played: float, now: float) -> None:
        self._next_tick = self._server.later(1 / TICKS_PER_SECOND, lambda: self._tick(played, now))

    def _tick(self, played: float, then: float) -> None:
        """`played` is the seconds into the clip that it had reached `then`."""
        if not (self.moves and self._server.get_clients()):
            self._pause_on_frame()
            return
        now = perf_counter()
        played += (now - then) * SPEEDS.get(self._speed.value, 1.0)
        self._show(self.window.after(played))
        self._schedule(played, now)

    async def _scrub(self, event: viser.GuiEvent) -> None:
        if event.client is None:  # this is the slider being set above
            return
        self._pause_on_frame()
        # A frame number that was on its way to the client may have replaced the one that it chose.
        if self._echo is not None:
            self._echo.cancel()
        self._echo = self._server.later(QUIET_SECONDS, lambda: self._server.resend(self._frame))
