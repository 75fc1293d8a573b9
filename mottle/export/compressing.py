"""`compress_scene`: prune, fine-tune, write, and score what was written."""

import tempfile
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from mottle.compression import reference_views
from mottle.compression.fine_tuning import default_steps
from mottle.compression.settings import CompressSettings
from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.export.baking import bake_harmonics
from mottle.export.exporting import (
    EXPORT_SUFFIXES,
    MOVING_SUFFIXES,
    export_suffix,
    size_in_words,
    with_unit_rotations,
    without_attributes,
)
from mottle.export.task import Task, Watcher, check_size
from mottle.files import write_bytes
from mottle.formats import native
from mottle.formats.reading import read_scene
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import FOREVER, LASTING
from mottle.scene.neighbours import drawing_order
from mottle.training.run.folder import Run

_WILDEST_COLOR = 1e3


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
    # Of a .mottle file's "still" and "moving" part: its "gaussians", and about the bytes of each attribute.
    parts: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        return self.ply_bytes / self.bytes

    def to_json(self) -> dict[str, Any]:
        sizes = {name: getattr(self, name) for name in ("bytes", "gaussians", "gaussians_before", "ratio")}
        return self.scores | sizes | {"notes": self.notes} | ({"parts": self.parts} if self.parts else {})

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
    if gaussians.motion is not None and not is_native and export_suffix(path) not in MOVING_SUFFIXES:
        raise InputError(
            f"{path} cannot hold motion. End the name with {' or '.join((native.SUFFIX, *MOVING_SUFFIXES))}, "
            "or first freeze the scene: mottle export SCENE frame.ply --time 0.5."
        )
    _check_writable(path)
    scene, notes = _sound(gaussians, source)
    if is_native or export_suffix(path) != ".ply":
        scene, lost = without_attributes(scene)
        notes += lost
    original = scene
    if len(scene.gaussians) and scene.gaussians.decoder is not None:
        baked = bake_harmonics(scene.gaussians, run=run, source=scene, watch=watch)
        scene, notes = replace(scene, gaussians=baked.gaussians), [*notes, str(baked)]
    before = len(gaussians), 4 * sum(map(torch.numel, gaussians.columns().values()))
    if len(scene.gaussians) == 0:
        if not is_native:
            raise InputError("The scene has no Gaussians, so there is nothing to prune. Give another one.")
        data = native.pack(scene, None)
        check_size(len(data), settings, path)
        write_bytes(path, data)
        return CompressReport(path, len(data), 0, *before, notes=notes)

    steps = default_steps(scene.gaussians) if settings.steps is None else settings.steps
    if scene.antialiased and steps:
        steps = 0
        notes.append("Skipped fine-tuning, which cannot train a scene that is drawn antialiased.")
    settings, parts = replace(settings, steps=steps), {}
    if capture:
        shot = reference_views.from_capture(scene, capture, run, settings)
    else:
        shot = reference_views.from_renders(original, run, settings)
    with closing(shot):
        task = Task(scene, shot, settings, watch or (lambda progress, _: progress))
        if is_native:
            data, coded, draft = task.code()
            parts = coded.spending(draft)
            check_size(len(data), settings, path)
            write_bytes(path, data)
        else:
            notes += task.prune_into(path, list(shot.audience.cameras) if capture or run else [])
        written, size = read_scene(path), path.stat().st_size
        scores = shot.score(written) | (
            {} if shot.rendered else {"psnr_before": shot.score(original)["psnr"]}
        )
    if settings.target_mb and size < 0.95e6 * settings.target_mb:
        notes.append("The file is well under --target-mb, as the scene has no use for more.")
    return CompressReport(
        path, size, len(written.gaussians), *before, scores=scores, notes=notes, parts=parts
    )


def is_native_path(path: Path) -> bool:
    """Raises unless `path` names a format that can be written."""
    suffixes = (native.SUFFIX, *EXPORT_SUFFIXES)
    if not path.name.lower().endswith(suffixes):
        raise InputError(f"{path} names no format. End the name with one of {', '.join(suffixes)}.")
    return path.name.lower().endswith(native.SUFFIX)


def _check_writable(path: Path) -> None:
    """Before minutes of work, not after."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose a writable place."
        ) from error


def _sound(gaussians: Gaussians, source: SceneFile | None) -> tuple[SceneFile, list[str]]:
    """The scene without what cannot be drawn, and in the order in which it is drawn fastest: still rows first."""
    gaussians = gaussians.map(lambda column: column.detach().float())
    kept = gaussians[gaussians.finite_rows() & (gaussians.sh.abs().amax(dim=(1, 2)) < _WILDEST_COLOR)]
    lost = len(gaussians) - len(kept)
    notes = [f"Dropped {lost:,} Gaussians with non-finite or wild values."] if lost else []
    kept = kept[drawing_order(kept)]
    if kept.motion is not None:  # `kept` is a copy
        kept.moves.log_lifetimes.copy_(
            kept.moves.log_lifetimes.clamp_max(LASTING).where(~kept.still_rows(), FOREVER)
        )
    kept = with_unit_rotations(kept)
    return SceneFile(kept) if source is None else replace(source, gaussians=kept), notes
