"""The edits that an export can make on the way, in the order in which it makes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mottle.errors import InputError
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera, Vector
from mottle.scene.edits import crop, lower_sh_degree, remove_floaters, transform, transform_camera
from mottle.scene.framing import estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity
from mottle.scene.visibility import keep_most_visible


@dataclass(frozen=True, eq=False)
class Edits:
    """What an export changes on the way, in this order. By default, only where the scene stands."""

    crop: tuple[Vector, Vector] | None = None  # lowest and highest corner, before the scene is moved
    remove_floaters: bool = False
    max_gaussians: int | None = None  # keeps the most visible
    sh_degree: int | None = None  # at most
    # Level the scene and centre it. By default that is done for the web, unless an earlier export
    # has placed the scene or `transform` does.
    upright: bool | None = None
    up: Vector | None = None  # which way is up, in place of the estimate; implies `upright`
    transform: Similarity | None = None  # applied last


class Prepared(NamedTuple):
    scene: SceneFile
    cameras: list[Camera]  # moved with the scene
    dropped: list[str]


def prepare(scene: SceneFile, cameras: Sequence[Camera], edits: Edits, *, for_web: bool) -> Prepared:
    """Apply `edits`, and add the transform that they make to the one that `scene` has recorded."""
    gaussians, dropped = _reduce(scene.gaussians, edits)
    upright = edits.upright
    if upright is None:
        placed = scene.file_from_capture is not None or edits.transform is not None
        upright = edits.up is not None or (for_web and not placed)
    move = edits.transform
    if upright:
        move = (move or Similarity()) @ estimate_frame(gaussians, cameras, up=edits.up).upright_from_world
    if move is None:
        return Prepared(replace(scene, gaussians=gaussians), list(cameras), dropped)
    recorded = move @ (scene.file_from_capture or Similarity())
    moved = replace(scene, gaussians=transform(gaussians, move), file_from_capture=recorded)
    return Prepared(moved, [transform_camera(camera, move) for camera in cameras], dropped)


def _reduce(gaussians: Gaussians, edits: Edits) -> tuple[Gaussians, list[str]]:
    dropped = []

    def keep(kept: Gaussians, others: str) -> Gaussians:
        if len(kept) == 0:
            raise InputError(
                f"Nothing is left to export without the {len(gaussians):,} Gaussians {others}. "
                "Check the scene and the edits."
            )
        if len(kept) < len(gaussians):
            dropped.append(f"Dropped {len(gaussians) - len(kept):,} Gaussians {others}.")
        return kept

    if len(gaussians) == 0:
        raise InputError("The scene has no Gaussians, so there is nothing to export. Give another one.")
    gaussians = keep(gaussians[gaussians.finite_rows()], "with non-finite values")
    if edits.crop is not None:
        gaussians = keep(crop(gaussians, *edits.crop), "outside the crop box")
    if edits.remove_floaters:
        gaussians = keep(remove_floaters(gaussians), "that float")
    if edits.max_gaussians is not None:
        gaussians = keep(keep_most_visible(gaussians, edits.max_gaussians), "that show least")
    if edits.sh_degree is not None and edits.sh_degree < gaussians.sh_degree:
        dropped.append(f"Lowered the SH degree from {gaussians.sh_degree} to {edits.sh_degree}.")
        gaussians = lower_sh_degree(gaussians, edits.sh_degree)
    return gaussians, dropped
