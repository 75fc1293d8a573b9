"""The edits that an export can make on the way, in the order in which it makes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from mottle.errors import InputError
from mottle.formats.ply.vertices import OPAQUE_LOGIT
from mottle.formats.scene_file import SceneFile
from mottle.rasterizer.conventions import MIN_QUATERNION_NORM2
from mottle.scene.camera import Camera, Vector
from mottle.scene.edits import crop, lower_sh_degree, remove_floaters, transform, transform_camera
from mottle.scene.framing import UP, estimate_frame
from mottle.scene.gaussians import Gaussians, Origin
from mottle.scene.similarity import Similarity
from mottle.scene.visibility import keep_most_visible


@dataclass(frozen=True, eq=False)
class Edits:
    """What an export changes on the way, in this order. By default, only where the scene stands."""

    crop: tuple[Vector, Vector] | None = None  # lowest and highest corner, before the scene is moved
    remove_floaters: bool = False
    max_gaussians: int | None = None  # keeps the most visible
    sh_degree: int | None = None  # at most
    # Level the scene and centre it. By default that is done in every format but plain PLY, unless an earlier
    # export or `transform` has turned or shifted the scene.
    upright: bool | None = None
    up: Vector | None = None  # which way is up, in place of the estimate; by default it implies `upright`
    transform: Similarity | None = None  # applied last


class Prepared(NamedTuple):
    scene: SceneFile
    cameras: list[Camera]  # moved with the scene
    dropped: list[str]


def prepare(scene: SceneFile, cameras: Sequence[Camera], edits: Edits, *, for_sharing: bool) -> Prepared:
    """Apply `edits`, and add the transform that they make to the one that `scene` has recorded."""
    gaussians, dropped = reduced(scene.gaussians, edits)
    up, move = placement(replace(scene, gaussians=gaussians), cameras, edits, for_sharing=for_sharing)
    gaussians = replace(gaussians, up=up)
    if move is None:
        return Prepared(replace(scene, gaussians=gaussians), list(cameras), dropped)
    recorded = move @ (scene.file_from_capture or Similarity())
    moved = replace(scene, gaussians=transform(gaussians, move), file_from_capture=recorded)
    return Prepared(moved, [transform_camera(camera, move) for camera in cameras], dropped)


def placement(
    scene: SceneFile, cameras: Sequence[Camera], edits: Edits, *, for_sharing: bool
) -> tuple[Origin | None, Similarity | None]:
    """Which way is up before the move, if anything tells, and the move that `edits` make, if any."""
    upright, up = edits.upright, scene.gaussians.up
    if upright is None:
        moves = filter(None, (scene.file_from_capture, edits.transform))
        placed = any(move.turns or move.shifts or move.scale == 1 for move in moves)  # and not merely scaled
        upright = edits.up is not None or (for_sharing and not placed)
    if not upright and edits.up is None and (up is not None or not cameras):
        return up, edits.transform
    frame = estimate_frame(scene.gaussians, cameras, up=edits.up)
    if cameras or edits.up is not None or tuple(frame.up.tolist()) != UP:
        up = tuple(frame.up.tolist())
    return up, (edits.transform or Similarity()) @ frame.upright_from_world if upright else edits.transform


def reduced(gaussians: Gaussians, edits: Edits) -> tuple[Gaussians, list[str]]:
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
    if not all(
        column.sum().isfinite() for column in gaussians.drawn_columns().values()
    ):  # which copies nothing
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


def with_unit_rotations(gaussians: Gaussians) -> Gaussians:
    """Compact formats cannot hold a zero quaternion. Such a Gaussian is not drawn, so it becomes clear."""
    lengths2 = gaussians.rotations.double().square().sum(dim=1, keepdim=True)
    drawn = lengths2 > MIN_QUATERNION_NORM2
    unit = (gaussians.rotations / lengths2.sqrt()).float()
    motion = None
    if gaussians.motion is not None:  # what is added to a rotation over time shrinks with it
        moves, lengths = gaussians.moves, lengths2.sqrt().where(drawn, 1)
        motion = moves._replace(turning=moves.turning / lengths[:, None].to(moves.turning)).joined()
    return replace(
        gaussians,
        motion=motion,
        rotations=torch.where(drawn, unit, unit.new_tensor([1, 0, 0, 0])),
        opacity_logits=gaussians.opacity_logits.where(drawn[:, 0], -OPAQUE_LOGIT),
    )
