"""Launches loss.cu and loss_mixed.cu."""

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
_MIXED_THREADS, _BANDS, _BLOCKS = 96, 2, 4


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


@cache
def mixed_loss_kernel(layered: bool) -> Kernel:
    # Halves hold these exactly, and they add up to 1. Otherwise a plain area would seem to have a variance.
    window = [round(4096 * each) / 4096 for each in images.WINDOW]
    window[images.WINDOW_RADIUS] += 1 - sum(window)
    source = Source.of(
        "training/cuda/loss_mixed.cu",
        kThreads=_MIXED_THREADS,
        kLayered=layered,
        kBands=_BANDS,
        kBlocks=_BLOCKS,
        kRadius=images.WINDOW_RADIUS,
        kWindow=tuple(window),
        kC1=images.SSIM_C1,
        kC2=images.SSIM_C2,
    )
    return Kernel(source, "photometric_loss_mixed", _MIXED_THREADS)


def wanted_for(
    photo: Pixels,
    background_change: Sequence[float] = (0.0, 0.0, 0.0),
    ssim_weight: float = images.SSIM_WEIGHT,
) -> Tensor:
    """A `Wanted` of photo.cuh. The photo must outlive it."""
    change = torch.tensor([*background_change, ssim_weight], dtype=torch.float32).view(torch.int64)
    return torch.cat([torch.tensor(addresses(photo)), change]).to(photo.color.device, non_blocking=True)


def loss_gradient(
    launcher: Launcher,
    image: Tensor,
    wanted: Tensor,
    extent: Extent,
    loss: Tensor,
    *,
    layered: bool = False,
    mixed_precision: bool = False,
) -> Tensor:
    """The loss's gradient by `image` [H, W, 3]; the loss itself is added to `loss[0]`.

    `wanted` is in device memory, so that a recorded launch can change photos. Only if `layered` are
    the photo's alpha and mask read.
    """
    gradient = image.new_empty(image.shape)
    if mixed_precision:
        down = blocks_for(extent.height, 16 * _BANDS - 2 * images.WINDOW_RADIUS)
        # Tiles are so wide that all of them run at once. A few left over would take as long again.
        across = 16 * max(blocks_for(extent.width, 16 * max(_most_blocks(launcher.device) // down, 1)), 2)
        grid = blocks_for(extent.width, across), down, 1
        launcher.launch(mixed_loss_kernel(layered), grid, image, wanted, extent, across, gradient, loss)
    else:
        grid = 3 * blocks_for(extent.width, _SIDE), blocks_for(extent.height, _SIDE), 1
        launcher.launch(loss_kernel(layered), grid, image, wanted, extent, gradient, loss)
    return gradient


@cache
def _most_blocks(device: torch.device) -> int:
    return _BLOCKS * (
        torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 2
    )
