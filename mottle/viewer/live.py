"""Follows a training run, within a fixed share of its time."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import FrameType

import numpy as np
import torch

from mottle.datasets.capture import View
from mottle.datasets.photos import Photo, load_layers
from mottle.errors import InputError
from mottle.gpu.memory import is_out_of_memory
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.playback import kept_for
from mottle.training.progress import Progress
from mottle.training.run.folder import Run
from mottle.viewer.comparison import as_trained
from mottle.viewer.connection import sendable
from mottle.viewer.panels.training import TrainingPanel
from mottle.viewer.pictures import Color, Style, draw, psnr
from mottle.viewer.render_thread import RenderThread, reporting
from mottle.viewer.state import ViewerState
from mottle.viewer.streams import settled

SCENE_SHARE = 0.02  # of the time, for copying and redrawing the scene
PSNR_SHARE = 0.01
MIN_INTERVAL = 0.5  # seconds between updates
PROBED_VIEWS = 4


class TimeBudget:
    """Spaces out a recurring job so that it takes `share` of the time."""

    def __init__(self, share: float, clock: Callable[[], float] = time.perf_counter) -> None:
        self._share, self._clock = share, clock
        self._last_cost = self._ready_at = 0.0

    @property
    def ready(self) -> bool:
        return self._clock() >= self._ready_at

    def spend(self, seconds: float) -> None:
        # The lesser of two costs, so that a kernel's compilation does not freeze the view for minutes.
        cost, self._last_cost = min(seconds, self._last_cost), seconds
        self._ready_at = self._clock() + max(MIN_INTERVAL, cost / self._share)


class PsnrProbe:
    """PSNR on a few views, spread over the capture."""

    def __init__(self, views: Sequence[View], max_size: int, background: Color) -> None:
        count = min(len(views), PROBED_VIEWS)
        self._views = [views[(2 * part + 1) * len(views) // (2 * count)] for part in range(count)]
        self._max_size, self._background = max_size, background

    @cached_property
    def photos(self) -> list[tuple[Camera, Photo]]:
        with suppress(InputError):  # training holds its photos in memory, and goes on if the files vanish
            return list(load_layers(self._views, max_size=self._max_size, background=self._background))
        return []

    def measure(
        self, gaussians: Gaussians, device: torch.device | None = None, run: Run | None = None
    ) -> float:
        scores = []
        for view, (camera, photo) in zip(self._views, self.photos, strict=True):
            camera, style = as_trained(view.name, camera, Style(background=self._background), run)
            frame = gaussians.at(camera.time or 0.0).to(device or gaussians.device)
            scores.append(psnr(draw(frame, camera, style), photo.color, photo.keep))
        return float(np.mean(scores))


class LiveTraining:
    def __init__(
        self, panel: TrainingPanel, state: ViewerState, render_thread: RenderThread, probe: PsnrProbe
    ) -> None:
        self._panel, self._state, self._render_thread, self._probe = panel, state, render_thread, probe
        self._scene_time, self._psnr_time = TimeBudget(SCENE_SHARE), TimeBudget(PSNR_SHARE)
        self._panel_time = TimeBudget(1.0)
        self._step = 0
        self._refreshing = threading.Event()

    def follow(
        self,
        progress: Progress,
        save: Callable[[], Path],
        scene: Callable[[], Gaussians],
        run: Callable[[], Run | None],
    ) -> None:
        panel, self._step = self._panel, progress.step
        panel.record(progress)
        if self._render_thread.sessions:
            if self._panel_time.ready:
                panel.update()
                self._panel_time.spend(0.0)
            if self._scene_time.ready and not self._refreshing.is_set():
                self._refresh(progress.step, scene, run)
        self._save_if_asked(save)
        if panel.paused:
            self._refresh(progress.step, scene, run)
            panel.update(halted=True)
            with _at_ctrl_c(self.release):
                while panel.paused:
                    time.sleep(0.05)  # unlike a wait on a lock, Ctrl-C ends this on Windows too
                    self._save_if_asked(save)
            panel.update()

    def finish(self, gaussians: Gaussians, run: Run | None) -> None:
        """It scores the scene even if nobody is watching, for a page that is opened later."""
        self._panel.finish()
        self._render_thread.submit(lambda: self._measure(self._step, gaussians, run))

    def release(self) -> None:
        """Let a paused run go on."""
        self._panel.paused = False

    def _save_if_asked(self, save: Callable[[], Path]) -> None:
        if client := self._panel.take_save_request():
            with reporting(client, "Not saved"):
                client.add_notification("Saved", sendable(str(save())), auto_close_seconds=10)

    def _refresh(self, step: int, scene: Callable[[], Gaussians], run: Callable[[], Run | None]) -> None:
        """Copy the scene here, on the training thread, and leave all else to the render thread."""
        start = time.perf_counter()
        try:
            snapshot = settled(kept_for(scene(), self._state.scene.device, copy=True))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            self._scene_time.spend(time.perf_counter() - start)  # a stale view is better than a lost run
            return
        learned = run()
        copying = time.perf_counter() - start

        def redraw() -> None:
            start = time.perf_counter()
            try:
                self._state.replace_scene(snapshot, learned)
                self._render_thread.update()
                self._scene_time.spend(copying + time.perf_counter() - start)
                if self._psnr_time.ready or self._panel.paused:
                    self._measure(step, snapshot, learned)
            finally:
                self._refreshing.clear()

        self._refreshing.set()
        self._render_thread.submit(redraw)

    def _measure(self, step: int, gaussians: Gaussians, run: Run | None) -> None:
        if self._probe.photos:
            start = time.perf_counter()
            score = self._probe.measure(gaussians, self._state.scene.device, run)
            self._panel.record_psnr(step, score, len(self._probe.photos))
            self._psnr_time.spend(time.perf_counter() - start)


@contextmanager
def _at_ctrl_c(action: Callable[[], None]) -> Iterator[None]:
    """Also run `action` at Ctrl-C. The caller's handler may only leave a note, to be read after a step."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def both(number: int, frame: FrameType | None) -> None:
        action()
        handler(number, frame)

    signal.signal(signal.SIGINT, both)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
