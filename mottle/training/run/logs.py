"""TensorBoard logs of a run."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from mottle.errors import InputError
from mottle.training.progress import Progress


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
        self._writer.add_scalar("train/gaussians", progress.total, progress.step)

    def add_scores(self, metrics: dict[str, Any]) -> None:
        for name in ("psnr", "ssim"):
            self._writer.add_scalar(f"{metrics['scored_on']}/{name}", metrics[name], metrics["steps"])
        self._writer.flush()
