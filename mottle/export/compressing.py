"""`compress_scene`: prune, fine-tune, write, and score what was written."""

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
from mottle.export.coverage import is_part_of
from mottle.export.exporting import (
    EXPORT_SUFFIXES,
    MOVING_SUFFIXES,
    export_suffix,
    needing_memory,
    size_in_words,
    without_attributes,
)
from mottle.export.location import KEPT, Shareable, Site
from mottle.export.pages import page_size, settings_for_a_page
from mottle.export.preparing import Edits, placement, with_unit_rotations
from mottle.export.restoring import restore_location
from mottle.export.task import Task, Watcher, check_size
from mottle.files import check_output, write_bytes
from mottle.formats import native, page, splat
from mottle.formats.reading import read_scene
from mottle.formats.scene_file import SceneFile
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.scene.framing import few_of
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import FOREVER, LASTING
from mottle.scene.neighbours import drawing_order
from mottle.scene.similarity import Similarity
from mottle.training.run.folder import Run

_LARGEST_COLOR = 1e3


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
    keep_location: bool = False,
    device: torch.device | str | None = None,
) -> CompressReport:
    """Write `gaussians` as a small file. They are left as they are.

    Args:
        path: Ends in .mottle or .html, or in another suffix that `export_scene` takes, for the pruning alone.
        capture: The photos to stay true to. Renders of `gaussians` take their place if there are none, or if
            the scene is only a part of what they show.
        run: The run that made the scene, for its settings, held-out views, refined poses and exposures.
        source: The file that `gaussians` were read from, so that what it has recorded carries over.
        watch: Wraps the fine-tuning's progress, to show it.
        keep_location: Keep a geo-referenced scene's place in a format other than plain PLY, which always has it.
        device: Where to compute; by default where the Gaussians are.
    """
    path, settings = check_output(path), settings or CompressSettings()
    settings.check()
    is_native = is_native_path(path)
    if gaussians.motion is not None and not is_native and export_suffix(path) not in MOVING_SUFFIXES:
        raise InputError(
            f"{path} cannot hold motion. End the name with {' or '.join((native.SUFFIX, *MOVING_SUFFIXES))}, "
            "or first freeze the scene: mottle export SCENE frame.ply --time 0.5."
        )
    if path.suffix.lower() == ".splat":
        splat.check_sidecar(path)
    chosen = torch.device(device or gaussians.device)
    with needing_memory(f"compress {len(gaussians):,} Gaussians", chosen):
        scene, notes = _sound(gaussians.to(chosen), source)
        before = len(gaussians), 4 * sum(map(torch.numel, gaussians.columns().values()))
        shared = _as_stored(scene, path, capture, run, keep_location, notes)
        return _compress(shared, path, settings, capture, run, watch, keep_location, before, notes)


def _as_stored(
    scene: SceneFile,
    path: Path,
    capture: Capture | None,
    run: Run | None,
    keep_location: bool,
    notes: list[str],
) -> Shareable:
    """Without what the file is not to hold. `export_scene` reports a location that its formats keep."""
    scene = restore_location(scene, capture) if capture else scene
    if not is_native_path(path) and export_suffix(path) == ".ply":
        return Shareable(scene)
    scene, lost = without_attributes(scene)
    notes += lost
    cameras = [view.camera for view in capture.views] if capture else run.cameras.values() if run else []
    placed = scene.cameras_in_file_frame(cameras) if cameras else []
    sample = replace(scene, gaussians=few_of(scene.gaussians))
    up, _ = placement(sample, placed, Edits(upright=False), for_sharing=True)
    scene = replace(scene, gaussians=replace(scene.gaussians, up=up))
    site = Site.of(sample, placed)
    if keep_location:
        notes += [KEPT] * (is_native_path(path) and site.shows_in(scene))
        return Shareable(scene)
    shared = site.withhold(scene)
    notes += shared.notes
    return shared


def _compress(
    shared: Shareable,
    path: Path,
    settings: CompressSettings,
    capture: Capture | None,
    run: Run | None,
    watch: Watcher | None,
    keep_location: bool,
    before: tuple[int, int],
    notes: list[str],
) -> CompressReport:
    def located(file: SceneFile) -> SceneFile:
        """For lining up with cameras. If its location is not known, no camera of the capture is used."""
        return file.located(shared.local_from_capture or Similarity()) if file.withheld_location else file

    scene, is_native = located(shared.scene), is_native_path(path)
    original = scene
    if len(scene.gaussians) and scene.gaussians.decoder is not None:
        baked = bake_harmonics(scene.gaussians, run=run, source=scene, watch=watch)
        scene, notes = replace(scene, gaussians=baked.gaussians), [*notes, str(baked)]
    stored = replace(shared.scene, gaussians=scene.gaussians)
    if len(scene.gaussians) == 0:
        if not is_native:
            raise InputError("The scene has no Gaussians, so there is nothing to prune. Give another one.")
        data = native.pack(stored, None)
        check_size(len(data), settings, path)
        write_bytes(path, data)
        return CompressReport(path, len(data), 0, *before, notes=notes)

    steps = default_steps(scene.gaussians) if settings.steps is None else settings.steps
    settings, parts = replace(settings, steps=steps), {}
    background = settings.background or (run and run.settings.get("background")) or ""
    if capture and is_part_of(scene, capture, BACKGROUNDS.get(background, BACKGROUNDS["black"])):
        notes.append(
            "The scene is only a part of what the photos show, so its renders from their cameras stood in."
        )
        cameras = scene.cameras_in_file_frame(view.camera for view in capture.views)
        largest = settings.max_size or (None if run else reference_views.LARGEST_PHOTO)
        references = reference_views.from_renders(original, run, replace(settings, max_size=largest), cameras)
    elif capture:
        references = reference_views.from_capture(scene, capture, run, settings)
    else:
        references = reference_views.from_renders(original, run, settings)
    with closing(references):
        is_page = path.suffix.lower() == page.SUFFIX
        within = settings_for_a_page(settings, path, len(scene.gaussians)) if is_page else settings
        task = Task(stored, references, within, watch or (lambda progress, _: progress))
        cameras = list(references.view_set.cameras) if capture or run else []
        if is_native or is_page:
            data, coded, draft = task.code()
            parts = coded.spending(draft)
            check_size(page_size(path, len(data)) if is_page else len(data), settings, path)
            if is_page:
                notes += task.carry_into(path, data, cameras, keep_location=keep_location)
            else:
                write_bytes(path, data)
        else:
            notes += task.prune_into(path, cameras, keep_location=keep_location)
        written, size = located(read_scene(path)), path.stat().st_size
        scores = references.score(written) | (
            {} if references.rendered else {"psnr_before": references.score(original)["psnr"]}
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


def _sound(gaussians: Gaussians, source: SceneFile | None) -> tuple[SceneFile, list[str]]:
    """The scene without what cannot be drawn, and in the order in which it is drawn fastest: still rows first."""
    gaussians = gaussians.map(lambda column: column.detach().float())
    kept = gaussians[gaussians.finite_rows() & (gaussians.sh.abs().amax(dim=(1, 2)) < _LARGEST_COLOR)]
    lost = len(gaussians) - len(kept)
    notes = [f"Dropped {lost:,} Gaussians with non-finite values or absurd colours."] if lost else []
    kept = kept[drawing_order(kept)]
    if kept.motion is not None:  # `kept` is a copy
        kept.moves.log_lifetimes.copy_(
            kept.moves.log_lifetimes.clamp_max(LASTING).where(~kept.still_rows(), FOREVER)
        )
    kept = with_unit_rotations(kept)
    return SceneFile(kept) if source is None else replace(source, gaussians=kept), notes
