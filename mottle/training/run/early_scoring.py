"""Scores a run's scene file while its checkpoint, which is three times as large, is still on its way to the disk."""

import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from mottle.errors import MottleError
from mottle.files import write_bytes
from mottle.formats.ply.vertices import read_ply
from mottle.scene.gaussians import Gaussians
from mottle.training.run.saving import Training, score_scene
from mottle.training.startup.warm_up import score_noise


class EarlyScoring:
    """It touches nothing in the run's folder before `result`, and no failure of its own can harm the saving."""

    def __init__(self, trainer: Training, sh_degree: int) -> None:
        self._trainer, self._helper = trainer, ThreadPoolExecutor(1)
        self._scoring: Future[tuple[dict[str, Any], dict[str, bytes]]] | None = None
        self._helper.submit(score_noise, trainer.device, sh_degree)  # loads the kernels
        self._record = self._helper.submit(trainer.record)

    def begin(self, scene_file: Path) -> None:
        self._scoring = self._helper.submit(self._score, read_ply(scene_file))

    def result(self, previews: Path) -> dict[str, Any] | None:
        """None unless it has begun and succeeded. Scoring again then meets any fault, and reports it."""
        scored = None
        with suppress(MottleError, MemoryError, RuntimeError, OSError):
            scored = self._scoring.result() if self._scoring else None
        if scored is None:
            return None
        for name, data in scored[1].items():
            write_bytes(previews / name, data)
        return scored[0]

    def close(self) -> None:
        self._helper.shutdown(cancel_futures=True)

    def _score(self, scene: Gaussians) -> tuple[dict[str, Any], dict[str, bytes]]:
        with tempfile.TemporaryDirectory(prefix="mottle-") as folder:
            scores = score_scene(self._trainer, self._record.result(), scene, Path(folder))
            return scores, {file.name: file.read_bytes() for file in Path(folder).iterdir()}
