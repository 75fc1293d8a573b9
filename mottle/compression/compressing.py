"""`compress_scene`: prune, fine-tune, write, and score what was written."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from mottle.compression import coding, footage, thinning
from mottle.compression.exporting import EXPORT_SUFFIXES, export_scene, size_in_words, with_unit_rotations
from mottle.compression.footage import Footage
from mottle.compression.formats import native
from mottle.compression.importance import removal_errors, sensitivity
from mottle.compression.reading import read_scene
from mottle.compression.scene_file import SceneFile
from mottle.compression.searching import search
from mottle.compression.settings import CompressSettings
from mottle.compression.thinning import Ranking, best_rows
from mottle.compression.tuning import DEFAULT_STEPS, Tuner
from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.files import write_bytes
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import morton_order
from mottle.training.progress import Progress
from mottle.training.run_folder import Run

Watcher = Callable[[Iterator[Progress], int], Iterator[Progress]]  # given the fine-tuning and its steps

_WILDEST_COLOR = 1e3
_GUESSED_BYTES = 20  # of a Gaussian in an exported format


@dataclass(frozen=True, eq=False)
class CompressReport:
    path: Path
    bytes: int
    gaussians: int
    gaussians_before: int
    ply_bytes: int  # of the scene as it came, in a plain PLY
    # Of the decoded file, as `evaluate` gives them, with `psnr_before`. Without photos they are
    # `scored_on` "renders" of the scene as it came. Empty for an empty scene.
    scores: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def ratio(self) -> float:
        return self.ply_bytes / self.bytes

    def to_json(self) -> dict[str, Any]:
        sizes = {name: getattr(self, name) for name in ("bytes", "gaussians", "gaussians_before", "ratio")}
        return self.scores | sizes | {"notes": self.notes}

    def __str__(self) -> str:
        lines = [
            f"Wrote {self.path}: {size_in_words(self.bytes)}, {self.ratio:.1f} times smaller than a PLY; "
            f"{self.gaussians:,} of {self.gaussians_before:,} Gaussians."
        ]
        if scores := self.scores:
            views = {
                "holdout": "held-out views",
                "train": "training views",
                "renders": "renders of the original",
            }
            before = f", from {scores['psnr_before']:.2f} dB" if "psnr_before" in scores else ""
            lines.append(
                f"It scores {scores['psnr']:.2f} dB on {scores['views']} {views[scores['scored_on']]}{before}."
            )
        return "\n  ".join([*lines, *self.notes])


def compress_scene(
    gaussians: Gaussians,
    path: Path | str,
    settings: CompressSettings | None = None,
    *,
    capture: Capture | None = None,
    run: Run | None = None,
    source: SceneFile | None = None,
    watch: Watcher | None = None,
) -> CompressReport:
    """Write `gaussians` as a small file. The work is done on their device, and they are left as they are.

    Args:
        path: Ends in .mottle, or in a suffix that `export_scene` takes, which then gets the pruning alone.
        capture: The photos to stay true to. Without them, renders of `gaussians` take their place.
        run: The run that made the scene, for its settings, held-out views, refined poses and exposures.
        source: The file that `gaussians` were read from, so that what it has recorded carries over.
        watch: Wraps the fine-tuning's progress, to show it.
    """
    path, settings = Path(path), settings or CompressSettings()
    settings.check()
    is_native = is_native_path(path)
    scene, notes = _sound(gaussians, source)
    before = len(gaussians), 4 * sum(map(torch.numel, gaussians.columns().values()))
    if len(scene.gaussians) == 0:
        if not is_native:
            raise InputError("The scene has no Gaussians, so there is nothing to prune. Give another one.")
        data = native.pack(scene, None)
        _check_size(len(data), settings, path)
        write_bytes(path, data)
        return CompressReport(path, len(data), 0, *before, notes=notes)

    steps = DEFAULT_STEPS.get(gaussians.device.type, 0) if settings.steps is None else settings.steps
    if scene.antialiased and steps:
        steps = 0
        notes.append("Skipped fine-tuning, which cannot train a scene that is drawn antialiased.")
    shot = (
        footage.from_capture(scene, capture, run, settings)
        if capture
        else footage.from_renders(scene, run, settings)
    )
    with closing(shot):
        task = _Task(scene, shot, replace(settings, steps=steps), watch or (lambda progress, _: progress))
        if is_native:
            data = task.code()
            _check_size(len(data), settings, path)
            write_bytes(path, data)
        else:
            notes += task.prune_into(path, list(shot.audience.cameras) if capture or run else [])
        written, size = read_scene(path), path.stat().st_size
        scores = shot.score(written) | ({} if shot.rendered else {"psnr_before": shot.score(scene)["psnr"]})
    if settings.target_mb and size < 0.95e6 * settings.target_mb:
        notes.append("The file is well under --target-mb, as the scene has no use for more.")
    return CompressReport(path, size, len(written.gaussians), *before, scores=scores, notes=notes)


def is_native_path(path: Path) -> bool:
    """Raises unless `path` names a format that can be written."""
    suffixes = (native.SUFFIX, *EXPORT_SUFFIXES)
    if not path.name.lower().endswith(suffixes):
        raise InputError(f"{path} names no format. End the name with one of {', '.join(suffixes)}.")
    return path.name.lower().endswith(native.SUFFIX)


class _Task:
    def __init__(self, scene: SceneFile, shot: Footage, settings: CompressSettings, watch: Watcher) -> None:
        self._scene, self._shot, self._settings, self._watch = scene, shot, settings, watch
        self._steps = settings.steps or 0
        self._target = None if settings.target_mb is None else int(1e6 * settings.target_mb)

    def code(self) -> bytes:
        gaussians, audience = self._scene.gaussians, self._shot.audience
        if self._target is None:
            ranking = Ranking(removal_errors(gaussians, audience), tuned=self._steps > 0)
            count, price = self._by_quality(ranking)
        else:
            measured = sensitivity(gaussians, audience)
            ranking = Ranking(measured.removal, tuned=self._steps > 0)
            count = coding.count_for_size(gaussians, measured, ranking, self._target)
            price = ranking.price_at(count)
            del measured
        tuner = Tuner(gaussians, self._shot, self._steps, self._settings.seed)
        coder = coding.Coding(tuner, audience, price, self._target)
        self._tune(tuner, ranking, count, coder.jobs, coding.GEOMETRY_UNTIL)
        return coder.finish(self._scene)

    def prune_into(self, path: Path, cameras: Sequence[Camera]) -> list[str]:
        """Returns what the format lost. `cameras` show it which way is up."""
        gaussians, audience = self._scene.gaussians, self._shot.audience
        cameras = [camera.relative_to([-value for value in gaussians.origin]) for camera in cameras]

        def export(some: Gaussians, to: Path) -> list[str]:
            return export_scene(
                some, to, cameras=cameras, source=self._scene, background=audience.background
            ).dropped

        def fitting(
            some: Gaussians, errors: torch.Tensor, guess: float, sizes: tuple[float, float]
        ) -> tuple[Gaussians, int]:
            def make(count: float) -> tuple[float, Gaussians]:
                kept = some[best_rows(errors, round(count))]
                with tempfile.TemporaryDirectory(prefix="mottle-") as folder:
                    export(kept, Path(folder, path.name))
                    return sum(file.stat().st_size for file in Path(folder).iterdir()), kept

            trial = search(make, guess, (1, len(some)), sizes, 1.0)
            return trial.made, int(trial.size)

        ranking, target = Ranking(removal_errors(gaussians, audience), tuned=self._steps > 0), self._target
        if target is None:
            count = self._by_quality(ranking)[0]
        else:  # a little over, as Gaussians can be dropped afterwards but not added
            count = len(
                fitting(gaussians, ranking.errors, target / _GUESSED_BYTES, (target, 1.04 * target))[0]
            )
        tuner = Tuner(gaussians, self._shot, self._steps, self._settings.seed)
        self._tune(tuner, ranking, count, [], 1.0)
        tuned = tuner.state.gaussians
        if target is not None:
            tuned, size = fitting(
                tuned, removal_errors(tuned, audience), 0.97 * len(tuned), (0.96 * target, target)
            )
            _check_size(size, self._settings, path)
        return export(tuned, path)

    def _by_quality(self, ranking: Ranking) -> tuple[int, float]:
        settings = self._settings
        count, price = ranking.for_quality(
            settings.quality or "medium", self._shot.own_error(self._scene.gaussians)
        )
        return settings.max_gaussians if settings.max_gaussians and not settings.quality else count, price

    def _tune(
        self, tuner: Tuner, ranking: Ranking, count: int, jobs: list[Any], geometry_until: float
    ) -> None:
        count = min(count, self._settings.max_gaussians or count, tuner.state.count)
        pruning = thinning.rounds(
            tuner.state, self._shot.audience, self._settings.scorer, ranking.errors, count
        )
        for _ in self._watch(tuner.run([*pruning, *jobs], geometry_until=geometry_until), self._steps):
            pass


def _sound(gaussians: Gaussians, source: SceneFile | None) -> tuple[SceneFile, list[str]]:
    """The scene without what cannot be drawn, and in Morton order, in which it is drawn fastest."""
    gaussians = gaussians.map(lambda column: column.detach().float())
    kept = gaussians[gaussians.finite_rows() & (gaussians.sh.abs().amax(dim=(1, 2)) < _WILDEST_COLOR)]
    notes = (
        [f"Dropped {lost:,} Gaussians with non-finite or wild values."]
        if (lost := len(gaussians) - len(kept))
        else []
    )
    kept = with_unit_rotations(kept[morton_order(kept.means)])
    return SceneFile(kept) if source is None else replace(source, gaussians=kept), notes


def _check_size(size: int, settings: CompressSettings, path: Path) -> None:
    if settings.target_mb is not None and size > 1e6 * settings.target_mb:
        raise InputError(f"The smallest {path.name} that can be made has {size:,} bytes. Raise --target-mb.")
