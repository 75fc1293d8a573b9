"""Launches loss.cu."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.metrics import images
from mottle.rasterizer.cuda.extent import Extent
from mottle.training.cuda.control import addresses
from mottle.training.problem import Pixels

_THREADS, _SIDE = 256, 32


@cache
def loss_kernel(layered: bool) -> Kernel:
    source = Source.of(
        "training/cuda/loss.cu",
        kThreads=_THREADS,
        kLayered=layered,
        kSide=_SIDE,
        kRadius=images.WINDOW_RADIUS,
        kWindow=images.WINDOW,
        kC1=images.SSIM_C1,
        kC2=images.SSIM_C2,
    )
    return Kernel(source, "photometric_loss", _THREADS)


def wanted_for(
    photo: Pixels,
    background_change: Sequence[float] = (0.0, 0.0, 0.0),
    ssim_weight: float = images.SSIM_WEIGHT,
) -> Tensor:
    """A `Wanted` of photo.cuh. The photo must outlive it."""
    change = torch.tensor([*background_change, ssim_weight], dtype=torch.float32).view(torch.int64)
    return torch.cat([torch.tensor(addresses(photo)), change]).to(photo.color.device, non_blocking=True)


def loss_gradient(
    launcher: Launcher, image: Tensor, wanted: Tensor, extent: Extent, loss: Tensor, *, layered: bool = False
) -> Tensor:
    """The loss's gradient by `image` [H, W, 3]; the loss itself is added to `loss[0]`.

    `wanted` is in device memory, so that a recorded launch can change photos. Only if `layered` are
    the photo's alpha and mask read.
    """
    gradient = image.new_empty(image.shape)
    grid = 3 * blocks_for(extent.width, _SIDE), blocks_for(extent.height, _SIDE), 1
    launcher.launch(loss_kernel(layered), grid, image, wanted, extent, gradient, loss)
    return gradient
