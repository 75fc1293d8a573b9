"""What a run records of its progress: TensorBoard logs, and the losses that the viewer plots after a resume."""

import json
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from mottle.errors import InputError
from mottle.files import write_json
from mottle.training.progress import Progress
from mottle.training.run.folder import LOSSES_FILE

_MOST_LOSSES = 1_000


def read_losses(folder: Path, step: int) -> list[tuple[int, float]]:
    """The steps and losses up to `step`. They only fill a plot, so a run without them resumes all the same."""
    with suppress(OSError, ValueError, TypeError):
        points = [(int(at), float(loss)) for at, loss in json.loads((folder / LOSSES_FILE).read_bytes())]
        return [point for point in points if point[0] <= step]
    return []


def write_losses(folder: Path, losses: list[tuple[int, float]]) -> None:
    """At most `_MOST_LOSSES`, evenly spread over the steps."""
    last = max((step for step, _ in losses), default=0) + 1
    thinned = {step * _MOST_LOSSES // last: (step, loss) for step, loss in losses}
    with suppress(InputError):
        write_json(folder / LOSSES_FILE, list(thinned.values()))


class TensorBoardLog:
    @staticmethod
    def require() -> None:
        if find_spec("tensorboard") is None:
            raise InputError("--tensorboard needs TensorBoard. Install it with `pip install tensorboard`.")

    def __init__(self, folder: Path, step: int) -> None:
        """Entries after `step`, from a run that was killed or replaced, are hidden."""
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=step + 1, flush_secs=5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def add(self, progress: Progress) -> None:
        self._writer.add_scalar("train/loss", progress.loss, progress.step)
        for name, value in progress.losses.items():
            self._writer.add_scalar(f"losses/{name}", value, progress.step)
        self._writer.add_scalar("train/gaussians", progress.total, progress.step)

    def add_scores(self, metrics: dict[str, Any]) -> None:
        for name in ("psnr", "fitted_psnr", "ssim"):
            self._writer.add_scalar(f"{metrics['scored_on']}/{name}", metrics[name], metrics["steps"])
        self._writer.flush()
