"""What a resumed run takes over from the run in its folder, and what it must not change."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.run.checkpoint import Checkpoint, read_checkpoint
from mottle.training.run.folder import CHECKPOINT_FILE, Run
from mottle.training.run.settings_files import merged, settings_from
from mottle.training.settings import TrainSettings

# For the life of a run.
_FIXED_SETTINGS = (
    "holdout",
    "background",
    "sh_degree",
    "appearance",
    "views",
    "few_photos",
    "surface",
    "seed",
    "masks",
    "density",
    "dynamic",
    "motion",
    "sky",
    "antialiased",
    "refine_focal",
    "appearance_grid",
)
# Well above the rounding of a camera file written as text, and well below what shifts a photo by a pixel.
_POSE_TOLERANCE = 1e-4  # in radians, and as a share of the cameras' spread
_LENS_TOLERANCE = 2e-3  # as a share of the photo's side, which shrinking it rounds to whole pixels


def resumed_settings(run: Run, chosen: Mapping[str, Any]) -> TrainSettings:
    """The run's settings, with the values that the user has `chosen` this time."""
    if own := [*run.features, *[run.strategy] * bool(run.strategy)]:
        raise InputError(
            f"This run was trained from Python with its own {', '.join(map(str, own))}, which the command line "
            "does not have. Resume it from that program, or begin a new run from its scene with --start-from."
        )
    begun = asdict(TrainSettings()) | run.settings  # an old run has fewer
    for name in _FIXED_SETTINGS:
        if name in chosen and chosen[name] != begun[name]:
            flag = f"--{name.replace('_', '-')}"
            was = f"without {flag}" if begun[name] is None else f"with {flag} {begun[name]}"
            raise InputError(
                f"This run was begun {was}, which cannot change to {chosen[name]}. "
                f"Leave {flag} out, or begin a new run from its scene with --start-from."
            )
    return settings_from(merged(run.settings, chosen, of_a_run=True), "The run's run.json")


def last_checkpoint(folder: Path, settings: TrainSettings, ranks: Ranks = ALONE) -> Checkpoint | None:
    if not (folder / CHECKPOINT_FILE).exists():
        return None
    checkpoint = read_checkpoint(folder / CHECKPOINT_FILE, ranks)
    if settings.steps is not None and settings.steps < checkpoint.state.step:
        raise InputError(
            f"{folder} is at step {checkpoint.state.step:,} already. Give more --steps to extend it."
        )
    return checkpoint


def require_same_capture(run: Run, capture: Capture, settings: TrainSettings) -> None:
    """Raise unless `capture`, wherever it lies, has the run's training photos with the run's cameras."""
    still = capture.frozen() if settings.motion == "none" else capture
    training, _ = still.with_few_views(settings.views, settings.holdout).split(settings.holdout)
    if changed := sorted({view.name for view in training} ^ (run.cameras.keys() - set(run.held_out))):
        raise InputError(
            f"{capture.path} does not have the photos that this run was trained on: they differ in {changed[0]}"
            f"{f' and {len(changed) - 1:,} more' if changed[1:] else ''}. Give the same capture, or begin a new run "
            "from this one's scene with --start-from."
        )
    if moved := changed_cameras(run, capture):
        raise InputError(
            f"The cameras of {capture.path} are not those that this run was trained with: {len(moved):,} of "
            f"{len(run.cameras):,} differ, such as {moved[0]}. Going on would ruin the scene. Give the capture as "
            "it was, or train a new run with another --out."
        )


def changed_cameras(run: Run, capture: Capture) -> list[str]:
    """The names of the views that both have, with another pose, lens or time, as after solving the poses again."""
    shared = [view for view in capture.views if view.name in run.cameras]
    if not shared:
        return []
    positions = torch.stack([camera.position for camera in run.cameras.values()])
    middle = positions.median(dim=0).values
    # Cameras that all stand in one place have no spread, so rounding sets the floor.
    spread = max(float((positions - middle).norm(dim=1).quantile(0.75)), 1e-6 * float(middle.norm()), 1e-9)
    return [view.name for view in shared if not _alike(view.camera, run.cameras[view.name], spread)]


def _alike(first: Camera, second: Camera, spread: float) -> bool:
    """Their sizes in pixels may differ."""
    turn = first.camera_from_world[:3, :3] - second.camera_from_world[:3, :3]
    shift = (first.position - second.position).norm() / spread
    scaled = first.resized(second.width, second.height)
    lens = [abs(getattr(scaled, name) - getattr(second, name)) for name in ("fx", "fy", "cx", "cy")]
    return (
        max(float(turn.abs().max()), float(shift)) <= _POSE_TOLERANCE
        and max(lens) <= _LENS_TOLERANCE * max(second.width, second.height, second.fx)
        and (first.time is None or second.time is None or abs(first.time - second.time) < 1e-6)
    )
