"""`mottle edit`"""

from pathlib import Path
from typing import TYPE_CHECKING

from mottle.errors import InputError

if TYPE_CHECKING:
    from mottle.export.editing.edit_list import EditList

Triple = tuple[float, float, float] | None


def command(
    run: Path,
    /,
    *,
    crop: tuple[float, float, float, float, float, float] | None = None,
    sphere: tuple[float, float, float, float] | None = None,
    invert: bool = False,
    min_opacity: float | None = None,
    remove_floaters: bool = False,
    keep_subject: bool = False,
    upright: bool = False,
    up: Triple = None,
    origin: Triple = None,
    scale: float | None = None,
    true_height: float | None = None,
    undo: bool = False,
    redo: bool = False,
    reset: bool = False,
    drop_outdated: bool = False,
    data: Path | None = None,
    device: str = "auto",
) -> None:
    """Clean, level and scale a run for all later commands.

    The trained scene stays as it is. Without options, it lists the run's edits. Coordinates are those of the run
    as it stands before the command, whose bounds it prints.

    Args:
        run: A run folder.
        crop: Keep what lies between a box's lowest and highest corner.
        sphere: Keep what lies within a sphere, given by its centre and its radius.
        invert: Remove what lies inside that box or sphere instead.
        min_opacity: Remove Gaussians that are fainter than this, such as 0.05.
        remove_floaters: Remove what hangs in empty space and is not in the photos.
        keep_subject: Cut what the cameras look at from its ground and surroundings.
        upright: Level the scene and centre it, as an export does. Up becomes -Y.
        up: Level it with this direction as up, such as 0 0 1.
        origin: Level it with this point as zero.
        scale: Multiply all lengths by this.
        true_height: Scale it so that what is left is this tall, such as 1.8.
        undo: Take back the last edit.
        redo: Make the edit again that was last taken back.
        reset: Take back all edits.
        drop_outdated: Forget the selections that were deleted before the run was trained further.
        data: The capture, if it has moved. Clean-ups compare the scene with its photos.
        device: auto, cpu, cuda or cuda:N.
    """
    from mottle.cli.devices import choose_device
    from mottle.cli.scenes import open_edits
    from mottle.export.editing import operations
    from mottle.scene.regions import Box, Sphere

    regions = [Box(crop[:3], crop[3:])] if crop else []
    step: list[operations.Edit] = [
        operations.Crop(region, invert)
        for region in regions + ([Sphere(sphere[:3], sphere[3])] if sphere else [])
    ]
    if invert and not step:
        raise InputError("--invert turns a --crop or a --sphere inside out. Give one of those too.")
    if scale is not None and true_height is not None:
        raise InputError("--scale and --true-height each set the size. Give only one of them.")
    step += [] if min_opacity is None else [operations.MinOpacity(min_opacity)]
    step += [operations.RemoveFloaters()] * remove_floaters + [operations.KeepSubject()] * keep_subject
    step += [operations.Level(up, origin)] if upright or up or origin else []
    step += [] if scale is None else [operations.Scale(scale)]
    step += [] if true_height is None else [operations.SetHeight(true_height)]
    if undo + redo + reset + drop_outdated + bool(step) > 1:
        raise InputError(
            "--undo, --redo, --reset and --drop-outdated each go alone. Give one command for each."
        )

    edits, _ = open_edits(run, data=data, device=choose_device(device))
    if edits.folder is None:
        raise InputError(
            f"{run} is not a run, and only a run keeps edits. "
            f"Write an edited copy with: mottle export {run} OUT --crop ..."
        )
    told = len(edits.notes)
    if (undo and not edits.undo()) or (redo and not edits.redo()):
        raise InputError(
            f"{run} has no edit to {'undo' if undo else 'redo'}. `mottle edit {run}` lists its edits."
        )
    if reset:
        edits.reset()
    if drop_outdated:
        edits.drop_outdated()
    edits.add(*step)
    print(_report(edits), *edits.notes[told:], sep="\n  ")


def _report(edits: "EditList") -> str:
    from mottle.scene.regions import in_words
    from mottle.scene.sky import sky_rows

    state, history = edits.state, edits.history
    count = f"{len(history) or 'no'} edit{'s' * (len(history) != 1)}"
    lines = [
        f"{edits.folder} has {count}, and {int(state.kept.sum()):,} of its {len(state.kept):,} Gaussians."
    ]
    lines += [f"{number}. {line}" for number, line in enumerate(history, 1)]
    points = state.positions()[state.kept & ~sky_rows(state.trained.gaussians)]
    if len(points := points[points.isfinite().all(dim=1)]):
        bounds = f"{in_words(points.amin(dim=0))} to {in_words(points.amax(dim=0))}"
        lines.append(f"They lie from {bounds}{', and up is -Y' * state.levelled}.")
    if edits.outdated:
        lines.append(
            "Outdated deletions remove nothing, and no file is written until --drop-outdated forgets them."
        )
    return "\n  ".join(lines)
