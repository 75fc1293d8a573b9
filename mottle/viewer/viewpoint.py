"""Where to stand in a scene that comes without cameras."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor
from torch.nn.functional import normalize

from mottle.scene.camera import Camera, Vector
from mottle.scene.framing import SAMPLE_SIZE, SURROUNDED_RATIO, Frame, estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.similarity import as_float64
from mottle.scene.sky import sky_rows

SOLID_OPACITY = 0.2
FEWEST_SOLID = 100
SUBJECT_SHARE = 0.25  # of such a scene's Gaussians: those nearest to its centre
GROUND_CONES = (50, 40, 30, 20, *[15] * 10)  # degrees; each is searched around the last one's mean normal
GROUND_SHARE = 0.12  # of all flatness, in the last cone; normals that point anywhere give 0.034
LEAST_TILT = 10  # degrees; less may be a slope in a scene that is already upright


def viewing_frame(gaussians: Gaussians, cameras: Sequence[Camera] = (), up: Vector | None = None) -> Frame:
    """`estimate_frame`, but for a place rather than an object: seen from within, with its ground level."""
    frame = estimate_frame(gaussians, cameras, up=up)
    sample = gaussians[:: len(gaussians) // SAMPLE_SIZE + 1]
    sample = sample[sample.finite_rows() & ~sky_rows(sample) & (sample.opacities > SOLID_OPACITY)]
    if cameras or len(sample) < FEWEST_SOLID:
        return frame
    sample = sample.map(as_float64)
    distances = (sample.means + as_float64(sample.origin) - frame.center).norm(dim=1)
    inner, median, outer = distances.quantile(as_float64([SUBJECT_SHARE, 0.5, 0.98])).tolist()
    if inner == 0 or outer < SURROUNDED_RATIO * median:
        return frame
    if up is None and gaussians.up is None and frame.north is None:
        frame = estimate_frame(gaussians, up=_ground_normal(sample, frame.up))
    return replace(frame, radius=inner)


def _ground_normal(gaussians: Gaussians, guess: Tensor) -> Tensor:
    """The direction near `guess` that many flat Gaussians face, or `guess` if that is close or unclear."""
    log_scales, order = gaussians.log_scales.sort(dim=1)
    axes = matrix_from_quaternion(gaussians.rotations).nan_to_num()
    normals = axes.take_along_dim(order[:, None, :1], dim=2)[..., 0]
    flatness = (1 - (log_scales[:, 0] - log_scales[:, 1]).exp()) * gaussians.opacities
    normal = guess
    for degrees in GROUND_CONES:
        cosines = normals @ normal
        votes = flatness * (cosines.abs() > math.cos(math.radians(degrees)))
        normal = normalize((votes * cosines.sign()) @ normals, dim=0)
    found = votes.sum() > GROUND_SHARE * flatness.sum()
    return normal if found and normal @ guess < math.cos(math.radians(LEAST_TILT)) else guess
