"""One compression, from choosing how many Gaussians to keep to the bytes: of a .mottle file, or of another."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from mottle.compression import coding, fine_tuning, pruning_rounds
from mottle.compression.distortion import squared_error_feature
from mottle.compression.fine_tuning import Job, Tuner
from mottle.compression.importance import removal_errors, sensitivity
from mottle.compression.pruning_rounds import Ranking, best_rows
from mottle.compression.reference_views import ReferenceViews
from mottle.compression.searching import Trial, search
from mottle.compression.settings import CompressSettings
from mottle.errors import InputError
from mottle.export.exporting import ExportReport, export_scene
from mottle.files import write_bytes
from mottle.formats import native
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.progress import Progress

Watcher = Callable[[Iterator[Progress], int], Iterator[Progress]]  # given the fine-tuning and its steps

_GUESSED_BYTES = 20  # of a Gaussian in an exported format
_ATTEMPTS = 3
_MOST_ERROR = 0.06  # about 12 dB. With the wrong photos, pruning would quietly throw the scene away.


class _Export(NamedTuple):
    files: dict[str, bytes]  # a .splat comes with a second one
    notes: list[str]


class Task:
    """For a scene of one or more sound Gaussians, and settings that give the steps."""

    def __init__(
        self, scene: SceneFile, references: ReferenceViews, settings: CompressSettings, watch: Watcher
    ) -> None:
        self._scene, self._references, self._settings, self._watch = scene, references, settings, watch
        self._steps, self._own_error = settings.steps or 0, references.own_error(scene.gaussians)
        if self._own_error > _MOST_ERROR:
            raise InputError(
                f"The scene scores only {-10 * math.log10(self._own_error):.1f} dB on the capture's photos, so "
                "they do not show it as it is placed. Check --data and --background, or compress without photos."
            )
        self._most = min(len(scene.gaussians), settings.max_gaussians or len(scene.gaussians))
        self._recovery = fine_tuning.recovery(scene.gaussians, references, self._steps)
        self._target = None if settings.target_mb is None else int(1e6 * settings.target_mb)

    def code(self) -> coding.Packed:
        gaussians, views = self._scene.gaussians, self._references.importance_views
        with self._references.loading_photos() if self._steps else nullcontext():
            if self._target is None:
                ranking = Ranking(removal_errors(gaussians, views), self._recovery)
                count, lambda_ = self._by_quality(ranking)
            else:
                measured = sensitivity(gaussians, views)
                ranking = Ranking(measured.removal, self._recovery)
                count = coding.count_for_size(gaussians, measured, ranking, self._target)
                lambda_ = ranking.lambda_at(count)
                del measured
        tuner, pruning = self._prepare(ranking, count, lambda_)
        coder = coding.Coding(tuner, views, lambda_, self._target)
        self._run(tuner.run([*pruning, *coder.jobs], geometry_until=coding.GEOMETRY_UNTIL))
        return coder.finish(self._scene)

    def carry_into(
        self, path: Path, data: bytes, cameras: Sequence[Camera], *, keep_location: bool
    ) -> list[str]:
        """Write the page that holds the `data` that `code` made. The rest is as in `prune_into`."""
        coded = native.decode(path, data)
        return self._exporter(coded, cameras, keep_location)(coded.gaussians, path).dropped

    def _exporter(
        self, source: SceneFile, cameras: Sequence[Camera], keep_location: bool
    ) -> Callable[[Gaussians, Path], ExportReport]:
        return partial(
            export_scene,
            cameras=[camera.relative_to([-value for value in source.gaussians.origin]) for camera in cameras],
            source=source,
            background=self._references.importance_views.background,
            keep_location=keep_location,
        )

    def prune_into(self, path: Path, cameras: Sequence[Camera], *, keep_location: bool) -> list[str]:
        """Returns what the format lost. `cameras`, which look at it, show it which way is up."""
        gaussians, views, target = self._scene.gaussians, self._references.importance_views, self._target
        export = self._exporter(self._scene, cameras, keep_location)
        ranking = Ranking(removal_errors(gaussians, views), self._recovery)
        if target is None:
            return export(self._pruned(ranking, self._by_quality(ranking)[0]), path).dropped

        def fit(some: Gaussians, errors: Tensor, guess: float, shares: tuple[float, float]) -> Trial[_Export]:
            def make(count: float) -> tuple[float, _Export]:
                with tempfile.TemporaryDirectory(prefix="mottle-") as folder:
                    report = export(some[best_rows(errors, round(count))], Path(folder, path.name))
                    files = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
                return sum(map(len, files.values())), _Export(files, report.dropped)

            return search(make, guess, (1, len(some)), (shares[0] * target, shares[1] * target), 1.0)

        # Aim a little over: Gaussians can be dropped after fine-tuning, but adding any means doing it again.
        count = round(fit(gaussians, ranking.errors, target / _GUESSED_BYTES, (1.0, 1.04)).setting)
        for _ in range(_ATTEMPTS):
            tuned = self._pruned(ranking, count)
            trial = fit(tuned, removal_errors(tuned, views), 0.97 * len(tuned), (0.96, 1.0))
            if trial.size >= 0.95 * target or len(tuned) == self._most:
                break
            count = math.ceil(1.03 * count * target / trial.size)
        check_size(round(trial.size), self._settings, path)
        for name, data in trial.made.files.items():  # as measured: a GPU does not make one palette twice
            write_bytes(path.with_name(name), data)
        return trial.made.notes

    def _pruned(self, ranking: Ranking, count: int) -> Gaussians:
        tuner, pruning = self._prepare(ranking, count, 0.0)
        self._run(tuner.run(pruning))
        return tuner.state.gaussians

    def _by_quality(self, ranking: Ranking) -> tuple[int, float]:
        settings = self._settings
        count, lambda_ = ranking.for_quality(settings.quality or "medium", self._own_error)
        return settings.max_gaussians if settings.max_gaussians and not settings.quality else count, lambda_

    def _prepare(self, ranking: Ranking, count: int, lambda_: float) -> tuple[Tuner, list[Job]]:
        """A tuner, and the jobs that prune its scene."""
        gaussians, references, settings = self._scene.gaussians, self._references, self._settings
        count = min(count, self._most)
        damage = ranking.added_error(max(lambda_, ranking.lambda_at(count))) / self._own_error
        features = [] if references.rendered else [squared_error_feature(self._own_error)]
        tuner = Tuner(
            gaussians,
            references,
            self._steps,
            settings.seed,
            fine_tuning.pace_for(references, damage),
            features,
        )
        return tuner, pruning_rounds.rounds(
            tuner.state, references.importance_views, settings.scorer, ranking.errors, count
        )

    def _run(self, steps: Iterator[Progress]) -> None:
        for _ in self._watch(steps, self._steps):
            pass


def check_size(size: int, settings: CompressSettings, path: Path) -> None:
    if settings.target_mb is not None and size > 1e6 * settings.target_mb:
        raise InputError(f"The smallest {path.name} that can be made has {size:,} bytes. Raise --target-mb.")
