"""How training is going, and the buttons that steer it."""

import math
import threading
from collections.abc import Sequence

import numpy as np
import viser
from viser import uplot

from mottle.training.progress import Progress
from mottle.viewer.panels.inputs import as_text, assign

MAX_POINTS = 300  # in a plot; a longer curve is averaged down
# The page labels a tick with three decimals at most, so ticks any closer would have the same label.
TICK_STEPS = [digit * 10.0**power for power in range(-3, 3) for digit in (1, 2, 5)]


class TrainingPanel:
    """Buttons only leave a request, which the training thread picks up between steps."""

    def __init__(self, gui: viser.GuiApi, losses: Sequence[tuple[int, float]] = ()) -> None:
        """`losses` are the steps and losses from before the run was resumed."""
        self.paused = False
        self._saver: viser.ClientHandle | None = None
        self._step = self._steps = self._scored_views = 0
        self._losses = [(step, loss) for step, loss in losses if math.isfinite(loss)]
        self._psnrs: list[tuple[int, float]] = []
        self._state, self._lock = "Training", threading.Lock()
        with gui.add_folder("Training", order=-1):
            self._pause = gui.add_button("Pause")
            self._save = gui.add_button("Save now")
            self._status = gui.add_html("")
            self._bar = gui.add_progress_bar(0)
            self._loss_plot = _Plot(gui, "Loss", "#ffa94d")
            self._psnr_plot = _Plot(gui, "PSNR, dB", "#4dabf7")
        self._pause.on_click(self._toggle)
        self._save.on_click(self._ask_to_save)

    def record(self, progress: Progress) -> None:
        self._step, self._steps = progress.step, progress.steps
        if math.isfinite(progress.loss):
            self._losses.append((progress.step, progress.loss))

    def record_psnr(self, step: int, psnr: float, views: int) -> None:
        self._psnrs.append((step, psnr))
        self._scored_views = views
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
            where = f"step {self._step:,} of {self._steps:,}"
            self._status.content = as_text(f"{self._state}: {where}{loss}", self._psnr_line())
            assign(self._bar, 100 * min(1, self._step / max(1, self._steps)))
            self._loss_plot.show(self._losses, self._steps)
            self._psnr_plot.show(self._psnrs, self._steps)

    def _psnr_line(self) -> str:
        if not self._psnrs:
            return ""
        (step, psnr), views = self._psnrs[-1], self._scored_views
        when = "" if step == self._step else f", at step {step:,}"
        return f"PSNR {psnr:.2f} dB on {views} training view{'s' * (views > 1)}{when}"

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


def value_axis(values: np.ndarray) -> tuple[float, float, float]:
    """The lowest tick, the highest, and the step between them: at most four steps, which span `values`."""
    low, high = float(values.min()), float(values.max())
    step = next((each for each in TICK_STEPS if math.ceil(high / each) - low // each <= 4), TICK_STEPS[-1])
    first = low // step
    return round(first * step, 3), round(max(math.ceil(high / step), first + 1) * step, 3), step


class _Plot:
    """Both its ranges are stated. The page's own would stay at those of the data that it happened to get first."""

    def __init__(self, gui: viser.GuiApi, title: str, color: str) -> None:
        self._ranges: object = None
        self._title = gui.add_html(as_text(title), visible=False)
        self._handle = gui.add_uplot(
            (np.zeros(1), np.zeros(1)),
            (
                uplot.Series(label="Step"),
                uplot.Series(label=title, stroke=color, width=2, points={"show": False}),
            ),
            legend=uplot.Legend(show=False),
            height=110,
            padding=(8, 24, 0, 0),
            visible=False,
        )

    def show(self, points: list[tuple[int, float]], steps: int) -> None:
        if len(points) < 2:
            return
        self._handle.data = _, values = thinned(points)
        low, high, step = value_axis(values)
        if self._ranges != (steps, low, high, step):  # a change makes the page build the plot anew
            self._ranges = steps, low, high, step
            self._handle.scales = {
                "x": uplot.Scale(time=False, range=(0, max(steps, 1))),
                "y": uplot.Scale(range=(low, high)),
            }
            self._handle.axes = (uplot.Axis(size=28, space=70), uplot.Axis(size=52, space=1, incrs=(step,)))
        self._title.visible = self._handle.visible = True
