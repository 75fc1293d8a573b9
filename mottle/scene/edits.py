"""Edits of a scene. Each returns a new one and leaves its argument alone."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.camera import Camera, Vector
from mottle.scene.gaussians import FAR_FROM_ZERO, Gaussians
from mottle.scene.harmonics import basis, coefficient_count
from mottle.scene.rotations import multiply_quaternions, quaternion_from_matrix
from mottle.scene.similarity import Similarity, as_float64
from mottle.scene.sky import sky_rows

FLOATER_NEIGHBORS = 8
FLOATER_ISOLATION = 6.0


def crop(gaussians: Gaussians, low: Vector, high: Vector) -> Gaussians:
    """The Gaussians whose centre lies in the box from `low` to `high`, in world coordinates.

    A moving Gaussian counts where it is at its own time. The sky is never kept.
    """
    low, high = as_float64(low), as_float64(high)
    if low.shape != (3,) or high.shape != (3,) or not (low <= high).all():
        raise InputError(
            f"A box cannot reach from {low.tolist()} to {high.tolist()}; "
            "give the three lowest coordinates, then the three highest."
        )
    corners = (torch.stack([low, high]) - as_float64(gaussians.origin)).to(gaussians.means)
    centres = gaussians.centres()
    return gaussians[((centres >= corners[0]) & (centres <= corners[1])).all(dim=1) & ~sky_rows(gaussians)]


def transform(gaussians: Gaussians, new_from_old: Similarity) -> Gaussians:
    """The scene moved as a whole: a camera that is moved with it sees the same picture."""
    origin = new_from_old(as_float64(gaussians.origin))
    offsets = replace(new_from_old, translation=torch.zeros(3))(gaussians.means)
    # The origin follows the scene, and is folded into the positions if float32 can then hold them.
    if origin.abs().max() <= FAR_FROM_ZERO or _ends_near_zero(offsets, origin):
        offsets, origin = offsets + origin.to(offsets.device), torch.zeros(3)
    turn = quaternion_from_matrix(new_from_old.rotation).to(gaussians.rotations)
    motion = None
    if gaussians.motion is not None:
        moves = gaussians.moves
        travel = moves.travel @ (new_from_old.scale * new_from_old.rotation.T).to(moves.travel)
        motion = moves._replace(travel=travel, turning=multiply_quaternions(turn, moves.turning)).joined()
    sh_turn, decoder = _sh_rotation(new_from_old.rotation, gaussians.sh_degree), gaussians.decoder
    shift = new_from_old(as_float64(gaussians.origin)) - origin
    old_from_new = replace(new_from_old, translation=shift).inverse().matrix
    if decoder is not None:
        decoder = decoder.moved(old_from_new, sh_turn[1:4, 1:4])
    return replace(
        gaussians,
        motion=motion,
        decoder=decoder,
        reflectance=gaussians.reflectance and gaussians.reflectance.moved(old_from_new),
        means=offsets.to(gaussians.means.dtype),
        log_scales=gaussians.log_scales + math.log(new_from_old.scale),
        rotations=multiply_quaternions(turn, gaussians.rotations),
        opacity_logits=gaussians.opacity_logits,
        sh=sh_turn.to(gaussians.sh) @ gaussians.sh,
        origin=tuple(origin.tolist()),
        up=gaussians.up and tuple((new_from_old.rotation @ as_float64(gaussians.up)).tolist()),
    )


def _ends_near_zero(offsets: Tensor, origin: Tensor) -> bool:
    """As a scene does that had its large coordinates in `means`, and is now centred."""
    if len(offsets) == 0:
        return False
    middle = offsets[:: len(offsets) // 1000 + 1].nanmedian(dim=0).values
    return bool((as_float64(middle) + origin).abs().max() <= FAR_FROM_ZERO)


def transform_camera(camera: Camera, new_from_old: Similarity) -> Camera:
    """The camera that sees a transformed scene as `camera` saw it before."""
    pose = as_float64(camera.camera_from_world) @ new_from_old.inverse().matrix
    pose[:3] *= new_from_old.scale
    if camera.orthographic:
        camera = replace(camera, fx=camera.fx / new_from_old.scale, fy=camera.fy / new_from_old.scale)
    return replace(camera, camera_from_world=pose, near=camera.near * new_from_old.scale)


def _sh_rotation(rotation: Tensor, degree: int) -> Tensor:
    """[K, K] takes coefficients to those that show toward `rotation` @ d what they showed toward d.

    Each degree is closed under rotation, so a fit at enough directions is exact.
    """
    directions = torch.randn(64, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    directions /= directions.norm(dim=1, keepdim=True)
    matrix = basis(directions @ rotation.T, degree).pinverse() @ basis(directions, degree)
    return matrix.round(decimals=12)  # so that a half turn about an axis only changes signs


def lower_sh_degree(gaussians: Gaussians, degree: int) -> Gaussians:
    """The scene without its harmonics above `degree`; over all directions that is the closest colour.

    A neural scene that loses any also loses its decoder.
    """
    if degree < 0:
        raise InputError(f"There is no SH degree {degree}; give 0, 1, 2 or 3.")
    gaussians = gaussians.plain() if degree < gaussians.sh_degree else gaussians
    return replace(gaussians, sh=gaussians.sh[:, : coefficient_count(degree)].contiguous())


def remove_floaters(gaussians: Gaussians, isolation: float = FLOATER_ISOLATION) -> Gaussians:
    """The scene without Gaussians that hang in empty space, alone or in clumps of up to eight."""
    gaussians = gaussians[gaussians.finite_rows()]
    return gaussians[~floater_rows(gaussians, isolation)]


def floater_rows(gaussians: Gaussians, isolation: float = FLOATER_ISOLATION) -> Tensor:
    """[N] True for the Gaussians that `remove_floaters` removes.

    A floater's eighth neighbour is beyond its reach (three standard deviations), and `isolation` times
    farther off than is usual among the Gaussians nearest to it. Both tests are relative, so a sparse far
    background of large Gaussians stays.
    """
    from scipy.spatial import KDTree

    if not isolation > 1:
        raise InputError(f"An isolation of {isolation} would remove ordinary Gaussians; give more than 1.")
    judged = gaussians.finite_rows() & ~sky_rows(gaussians)
    if judged.sum() <= 2 * FLOATER_NEIGHBORS:
        return torch.zeros_like(judged)
    points = gaussians.centres().detach()[judged].cpu().numpy()
    # The nearest eight points may be the clump itself; the next eight are the surface that it floats over.
    ranks = list(range(FLOATER_NEIGHBORS + 1, 2 * FLOATER_NEIGHBORS + 1))
    distances, neighbors = map(torch.from_numpy, KDTree(points).query(points, ranks, workers=-1))
    gaps = distances[:, 0]
    reach = 3 * gaussians.scales.detach()[judged].amax(dim=1).cpu()
    floats = (gaps > isolation * gaps[neighbors].median(dim=1).values) & (gaps > reach)
    return judged.masked_scatter(judged, floats.to(gaussians.device))
