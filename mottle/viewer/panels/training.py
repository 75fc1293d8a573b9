"""How training is going, and the buttons that steer it."""

import math
import threading

import numpy as np
import viser
from viser import uplot

from mottle.training.progress import Progress
from mottle.viewer.panels.inputs import as_text, assign

MAX_POINTS = 300  # in a plot; a longer curve is averaged down


class TrainingPanel:
    """Buttons only leave a request, which the training thread picks up between steps."""

    def __init__(self, gui: viser.GuiApi) -> None:
        self.paused = False
        self._saver: viser.ClientHandle | None = None
        self._where, self._psnr_label = "", ""
        self._losses: list[tuple[int, float]] = []
        self._psnrs: list[tuple[int, float]] = []
        self._state, self._percent, self._lock = "Training", 0.0, threading.Lock()
        with gui.add_folder("Training", order=-1):
            self._pause = gui.add_button("Pause")
            self._save = gui.add_button("Save now")
            self._status = gui.add_html("")
            self._bar = gui.add_progress_bar(0)
            self._loss_plot = _add_plot(gui, "Loss", "#ffa94d")
            self._psnr_plot = _add_plot(gui, "PSNR", "#4dabf7")
        self._pause.on_click(self._toggle)
        self._save.on_click(self._ask_to_save)

    def record(self, progress: Progress) -> None:
        self._where = f"step {progress.step:,} of {progress.steps:,}"
        self._percent = 100 * min(1, progress.step / max(1, progress.steps))
        if math.isfinite(progress.loss):
            self._losses.append((progress.step, progress.loss))

    def record_psnr(self, step: int, psnr: float, views: int) -> None:
        self._psnrs.append((step, psnr))
        self._psnr_label = f"PSNR {psnr:.2f} dB on {views} training view{'s' * (views > 1)}"
        self._draw()

    def take_save_request(self) -> viser.ClientHandle | None:
        """The client that has asked for a save since the last call, if any."""
        client = self._saver
        if client is not None:
            self._saver = None
        return client

    def update(self, *, halted: bool = False) -> None:
        self._state = "Paused" if halted else "Training"
        self._draw()

    def finish(self) -> None:
        self._state, self.paused = "Finished", False
        self._pause.visible = self._save.visible = self._bar.visible = False
        self._draw()

    def _draw(self) -> None:
        with self._lock:
            loss = f", loss {self._losses[-1][1]:.4f}" if self._losses else ""
            self._pause.label = "Resume" if self.paused else "Pause"
            self._status.content = as_text(f"{self._state}: {self._where}{loss}", self._psnr_label)
            assign(self._bar, self._percent)
            for plot, points in ((self._loss_plot, self._losses), (self._psnr_plot, self._psnrs)):
                plot.visible = len(points) > 1
                if len(points) > 1:
                    plot.data = thinned(points)

    async def _toggle(self, _: viser.GuiEvent) -> None:
        self.paused = not self.paused
        self._draw()

    async def _ask_to_save(self, event: viser.GuiEvent) -> None:
        self._saver = event.client


def thinned(points: list[tuple[int, float]]) -> tuple[np.ndarray, np.ndarray]:
    """The steps and the values, averaged over runs of neighbours so that at most MAX_POINTS remain."""
    table = np.array(points, dtype=np.float64)
    starts = np.arange(0, len(table), math.ceil(len(table) / MAX_POINTS))
    steps, values = np.add.reduceat(table, starts).T / np.diff(starts, append=len(table))
    return np.ascontiguousarray(steps), np.ascontiguousarray(values)


def _add_plot(gui: viser.GuiApi, label: str, color: str) -> viser.GuiUplotHandle:
    return gui.add_uplot(
        (np.zeros(1), np.zeros(1)),
        (
            uplot.Series(label="Step"),
            uplot.Series(label=label, stroke=color, width=2, points={"show": False}),
        ),
        scales={"x": uplot.Scale(time=False)},
        axes=(uplot.Axis(size=28), uplot.Axis(label=label, size=44, labelSize=16, space=20)),
        legend=uplot.Legend(show=False),
        height=110,
        visible=False,
    )
