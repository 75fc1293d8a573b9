"""Linear motion as 4D Gaussians in x, y, z and t, and back. The two draw the same picture at every time.

Split a 4D covariance into the 3x3 block U, the column V and the number W. At any one time the Gaussian then has
the covariance U - V V' / W, the velocity V / W and the lifetime sqrt(W).
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import LINEAR, Motion
from mottle.scene.rotations import matrix_from_quaternion, quaternion_from_matrix


class Xyzt(NamedTuple):
    means: Tensor  # [N, 4]
    covariances: Tensor  # [N, 4, 4]


def to_xyzt(gaussians: Gaussians) -> Xyzt:
    """In float64: a thin, fast Gaussian is a needle in four dimensions, which float32 cannot hold."""
    if gaussians.motion is None or gaussians.basis != LINEAR:
        raise InputError("Only linear motion is a 4D Gaussian. Train with --motion linear.")
    scene = gaussians.to(torch.float64)
    times, log_lifetimes, travel, _ = scene.moves
    axes = scene.means.new_zeros(len(scene), 4, 4)
    axes[:, :3, :3] = matrix_from_quaternion(scene.rotations) * scene.scales[:, None, :]
    axes[:, :, 3] = (
        torch.cat([travel[:, 0], torch.ones_like(times)[:, None]], dim=1) * log_lifetimes.exp()[:, None]
    )
    return Xyzt(torch.cat([scene.means, times[:, None]], dim=1), axes @ axes.mT)


def from_xyzt(means: Tensor, covariances: Tensor, opacity_logits: Tensor, sh: Tensor) -> Gaussians:
    """From `means` [N, 4] and `covariances` [N, 4, 4], with time last. It has the precision of `sh`."""
    if means.shape != (len(sh), 4) or covariances.shape != (len(sh), 4, 4):
        raise InputError(
            f"4D Gaussians need means [{len(sh)}, 4] and covariances [{len(sh)}, 4, 4], "
            f"got {list(means.shape)} and {list(covariances.shape)}."
        )
    means, covariances = means.double(), covariances.double()
    if not covariances.isfinite().all() or torch.linalg.cholesky_ex(covariances).info.any():
        raise InputError("Some 4D covariances are not positive definite. Leave those Gaussians out.")
    across, in_time = covariances[:, :3, 3:], covariances[:, 3:, 3:]
    variances, axes = torch.linalg.eigh(covariances[:, :3, :3] - across @ across.mT / in_time)
    axes = axes * axes.det()[:, None, None]  # a mirror image has the same covariance, but no quaternion
    motion = Motion(
        means[:, 3], in_time[:, 0, 0].log() / 2, (across / in_time).mT, means.new_zeros(len(sh), 0, 4)
    )
    log_scales = variances.clamp_min(1e-30).log() / 2
    scene = Gaussians(
        means[:, :3], log_scales, quaternion_from_matrix(axes), opacity_logits.double(), sh.double()
    )
    return replace(scene, motion=motion.joined()).to(sh.dtype)
