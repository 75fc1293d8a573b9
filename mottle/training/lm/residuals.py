"""A view's loss as a sum of squares: its exact gradient g by the picture, and a weight W for each pixel.

For a change d of the picture, the loss is modelled to change by g d + W d^2 / 2. That is exact for L2.
For L1 + SSIM each term is written as a square, and its weight is held at the present picture:

    |e|        as e^2 / (2 |e|), which lies above it and touches it
    1 - SSIM   as the local variance of e over (that of the picture + that of the photo + C2)

A splat changes neighbouring pixels alike, so only half of e^2 is counted as variance.
"""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from mottle.metrics.images import SSIM_C2, comparable
from mottle.rasterizer.cuda.jacobian import CudaJacobian
from mottle.rasterizer.jacobian import Jacobian, Sight
from mottle.training.cuda.loss import loss_gradient, wanted_for
from mottle.training.problem import Pixels

_LEAST_ERROR = 0.01  # L1's weight stops growing below it
_BLOCK = 4  # pixels a side over which variances are taken; about SSIM's window


class Target(NamedTuple):
    photo: Pixels
    background_change: np.ndarray  # [3] float32, the picture's background minus the photo's
    ssim_weight: float
    picture: Tensor  # what is compared with the photo, in the Jacobian's layout


class Residuals(Protocol):
    """Images are in the Jacobian's layout."""

    def compare(self, sight: Sight, target: Target) -> tuple[Tensor, Tensor]:
        """The loss, on the device, and its gradient, which is valid until the next call."""

    def weights(self, sight: Sight, target: Target) -> Tensor: ...


class SquaredResiduals:
    def __init__(self, jacobian: Jacobian) -> None:
        self._jacobian = jacobian

    def compare(self, sight: Sight, target: Target) -> tuple[Tensor, Tensor]:
        picture, photo = _pair(self._jacobian, sight, target)
        errors, unclipped = picture - photo, picture == self._jacobian.pixels(sight, target.picture)
        return errors.square().mean(), _per_value(self._jacobian, sight, target, 2 * errors * unclipped)

    def weights(self, sight: Sight, target: Target) -> Tensor:
        return _per_value(self._jacobian, sight, target, sight.view.new_full((), 2))


class PhotometricResiduals:
    """The loss that Adam trains on, from the same kernels."""

    def __init__(self, jacobian: Jacobian) -> None:
        self._jacobian = jacobian
        self._launcher = jacobian.launcher if isinstance(jacobian, CudaJacobian) else None
        if self._launcher is None:
            from mottle.rasterizer.cpu.workspace import Workspace

            self._space = Workspace()

    def compare(self, sight: Sight, target: Target) -> tuple[Tensor, Tensor]:
        if self._launcher is None:
            from mottle.training.cpu.loss import loss_and_grad

            change = target.background_change.tolist()
            value, gradient = loss_and_grad(
                target.picture[:3].numpy(), target.photo, self._space, change, target.ssim_weight
            )
            return torch.tensor(value), torch.from_numpy(gradient)

        wanted = wanted_for(target.photo, target.background_change.tolist(), target.ssim_weight)
        loss, layered = (
            sight.view.new_zeros(1),
            target.photo.alpha is not None or target.photo.keep is not None,
        )
        image = loss_gradient(
            self._launcher, target.picture, wanted, sight.tiles.extent, loss, layered=layered
        )
        return loss[0], image

    def weights(self, sight: Sight, target: Target) -> Tensor:
        picture, photo = (each.permute(2, 0, 1)[None] for each in _pair(self._jacobian, sight, target))
        means = [avg_pool2d(each, _BLOCK, ceil_mode=True) for each in (picture, photo)]
        squares = avg_pool2d(picture.square().addcmul_(photo, photo), _BLOCK, ceil_mode=True)
        variances = (squares - means[0].square() - means[1].square()).clamp_min_(0)
        of_ssim = interpolate(target.ssim_weight / (variances + SSIM_C2), scale_factor=_BLOCK)
        of_l1 = (1 - target.ssim_weight) / (picture - photo).abs_().clamp_min_(_LEAST_ERROR)
        weights = of_l1.add_(of_ssim[..., : sight.height, : sight.width])
        return _per_value(self._jacobian, sight, target, weights[0].permute(1, 2, 0))


def _pair(jacobian: Jacobian, sight: Sight, target: Target) -> tuple[Tensor, Tensor]:
    """[H, W, 3] the picture and the photo, as the loss sees them."""
    picture, (color, alpha, keep) = jacobian.pixels(sight, target.picture), target.photo
    photo = torch.empty_like(picture).copy_(color).div_(255)  # in the picture's order in memory
    if alpha is not None:
        photo.addcmul_((255 - alpha[..., None]).to(photo), photo.new_tensor(target.background_change / 255))
    return comparable(picture, photo, keep)


def _per_value(jacobian: Jacobian, sight: Sight, target: Target, values: Tensor) -> Tensor:
    """An image of `values` over their number, as the loss is a mean. It is zero where the photo is masked."""
    image = jacobian.blank(sight)
    pixels = jacobian.pixels(sight, image).add_(values, alpha=1 / (3 * sight.width * sight.height))
    if target.photo.keep is not None:
        pixels.mul_(target.photo.keep[..., None] > 0)
    return image
