"""Chooses among a capture's cameras, by `--cameras` and `--view`."""

from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal

from mottle.errors import InputError

if TYPE_CHECKING:
    from mottle.datasets.capture import Capture
    from mottle.scene.camera import Camera
    from mottle.scene.gaussians import Gaussians
    from mottle.training.run.folder import Run

Subset = Literal["all", "train", "held-out"]


def capture_cameras(
    scene: Path, gaussians: "Gaussians", run: "Run | None", data: Path | None, holdout: int | None
) -> tuple[dict[str, "Camera"], set[str], "Capture | None"]:
    """The cameras by name, the names that are held out, and the capture if `data` gives one."""
    from mottle.cli.scenes import capture_for

    if holdout is not None and holdout < 2:
        raise InputError(f"--holdout {holdout} holds out every view or none. Use 2 or more, such as 8.")
    capture = None if data is None else capture_for(gaussians, data, run)
    if capture is not None:
        cameras = {view.name: view.camera for view in capture.views}
        held_out = set(run.held_out if run else capture.test_names)
    elif run is not None:
        cameras, held_out = run.cameras, set(run.held_out)
    else:
        cameras, held_out = _inria_cameras(scene), set()
    return cameras, set(sorted(cameras)[::holdout]) if holdout else held_out, capture


def _inria_cameras(scene: Path) -> dict[str, "Camera"]:
    """Those of an output folder of Inria's trainer, if `scene` is one, or its point_cloud/iteration_N/*.ply."""
    from mottle.datasets import inria

    above = scene.absolute().parents
    folder = above[2] if len(above) > 2 and above[1].name == "point_cloud" else scene
    file = folder / inria.MAIN_FILE
    return inria.inria_cameras(file) if file.is_file() and inria.is_inria(file) else {}


def choose_cameras(
    scene: Path,
    cameras: dict[str, "Camera"],
    held_out: set[str],
    subset: Subset | None,
    names: tuple[str, ...],
) -> dict[str, "Camera"]:
    if not cameras:
        raise InputError(f"{scene} has no cameras of its own. Give its capture with --data.")
    if subset is None:
        return {each: cameras[each] for name in names for each in _full_names(name, cameras)}
    wanted = {
        "all": cameras.keys(),
        "train": cameras.keys() - held_out,
        "held-out": cameras.keys() & held_out,
    }
    if not wanted[subset]:
        raise InputError(f"{scene} has no {subset} views. Give --holdout, or --cameras all.")
    return {name: cameras[name] for name in sorted(wanted[subset])}


def _full_names(name: str, cameras: dict[str, "Camera"]) -> list[str]:
    """The view that `name` stands for, with or without its folder and suffix, or else those in that folder."""
    if name in cameras:
        return [name]
    matches = [
        each
        for each, path in ((each, PurePosixPath(each)) for each in cameras)
        if name in (path.name, path.stem, each.removesuffix(path.suffix))
    ]
    if len(matches) == 1:
        return matches
    inside = [each for each in cameras if f"/{PurePosixPath(each).parent}".endswith(f"/{name.strip('/')}")]
    if inside and not matches:
        return sorted(inside, key=lambda each: (cameras[each].time or 0.0, each))
    problem = "Several views are" if matches else "No view is"
    raise InputError(
        f"{problem} named {name}. Give a name such as {' or '.join((matches or [*cameras])[:2])}."
    )
