"""`mottle.render_2d`: the additive blend as other PyTorch code calls it."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from mottle.errors import InputError
from mottle.rasterizer.additive.stages import FEATURES, SHAPE_GRAD, Adder, geometry_of
from mottle.rasterizer.autograd import dense
from mottle.rasterizer.backends import adder_for
from mottle.rasterizer.stages import Backend


def render_2d(
    means: Tensor,
    covariances: Tensor,
    colors: Tensor,
    width: int,
    height: int,
    *,
    backend: Backend | None = None,
) -> Tensor:
    """[H, W, C] the sum of `colors * exp(-d' inverse(covariances) d / 2)`, differentiable in all three.

    `d` leads from a mean to a pixel's centre, which lies at +0.5. A bell is cut off below 1/255.
    A Gaussian with a non-finite value, or whose covariance is not positive definite, is not drawn.

    Args:
        means: [N, 2] float32 x and y, in pixels.
        covariances: [N, 2, 2] in pixels squared; the two entries off the diagonal are averaged.
        colors: [N, C] of any sign and any number of channels.
        width: Of the image.
        height: Of the image.
        backend: The stages to run; by default those of the tensors' device.
    """
    _check(means, covariances, colors, width, height)
    return add_bells(adder_for(means.device, backend), means, covariances, colors, (int(height), int(width)))


def add_bells(
    adder: Adder, means: Tensor, covariances: Tensor, colors: Tensor, size: tuple[int, int]
) -> Tensor:
    """`render_2d` without its checks, for a picture of `size` (H, W)."""
    with torch.no_grad():
        (xx, xy), (_, yy) = ((covariances.double() + covariances.double().mT) / 2).permute(1, 2, 0)
        x, y = means.double().unbind(1)
        geometry = geometry_of(x, y, xy, yy, xx * yy - xy * xy).float()
        drawn = torch.cat([geometry, colors], dim=1).isfinite().all(dim=1) & (geometry[:, 2] > 0)
        geometry = geometry.where(drawn[:, None], 0)
    passes = [
        _Add.apply(adder, size, geometry, means, covariances, part) for part in colors.split(FEATURES, dim=1)
    ]
    return torch.cat(passes, dim=-1)


class _Add(torch.autograd.Function):
    """`geometry` stands for the means and covariances, which only receive its gradient."""

    @staticmethod
    def forward(
        ctx: Any, adder: Adder, size: tuple[int, int], geometry: Tensor, _: Tensor, __: Tensor, colors: Tensor
    ) -> Tensor:
        features = dense(pad(colors, (0, FEATURES - colors.shape[1])))
        planes = geometry.new_empty(colors.shape[1], *size)
        adder.add(geometry, features, planes)
        ctx.adder = adder
        ctx.save_for_backward(geometry, features)
        return planes.permute(1, 2, 0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, image_grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = ctx.adder.add_grad(*ctx.saved_tensors, dense(image_grad.permute(2, 0, 1)))
        xx, xy, yy = grad[:, 2:5].unbind(1)
        covariances_grad = torch.stack([xx, xy / 2, xy / 2, yy], dim=1).view(-1, 2, 2)
        return (
            None,
            None,
            None,
            grad[:, :2],
            covariances_grad,
            grad[:, len(SHAPE_GRAD) :][:, : image_grad.shape[2]],
        )


def _check(means: Tensor, covariances: Tensor, colors: Tensor, width: int, height: int) -> None:
    for name, tensor, row in (
        ("means", means, "2"),
        ("covariances", covariances, "2, 2"),
        ("colors", colors, "C"),
    ):
        if not isinstance(tensor, Tensor) or tensor.dtype != torch.float32:
            raise InputError(
                f"{name} must be a float32 torch.Tensor; use torch.as_tensor(..., dtype=torch.float32)."
            )
        found = ", ".join(map(str, tensor.shape[1:]))
        if not (tensor.ndim == 2 and tensor.shape[1] > 0 if row == "C" else found == row) or len(
            tensor
        ) != len(means):
            raise InputError(
                f"{name} must have shape [N, {row}], a row for each Gaussian, got {list(tensor.shape)}."
            )
        if tensor.device != means.device:
            raise InputError(
                f"{name} is on {tensor.device} but means is on {means.device}; move it with .to()."
            )
    if not all(isinstance(side, Integral) and int(side) > 0 for side in (width, height)):
        raise InputError(f"An image cannot be {width!r}x{height!r}; give whole numbers of pixels, 1 or more.")
