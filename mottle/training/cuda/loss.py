"""Launches loss.cu."""

from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.extent import Extent
from mottle.training import losses

_THREADS, _SIDE = 256, 32
SOURCE = Source.of(
    "training/cuda/loss.cu",
    kThreads=_THREADS,
    kSide=_SIDE,
    kRadius=losses.WINDOW_RADIUS,
    kWindow=losses.WINDOW,
    kSsimWeight=losses.SSIM_WEIGHT,
    kC1=losses.SSIM_C1,
    kC2=losses.SSIM_C2,
)
_KERNEL = Kernel(SOURCE, "photometric_loss", _THREADS)


def loss_gradient(
    launcher: Launcher, image: Tensor, photo_address: Tensor, extent: Extent, loss: Tensor
) -> Tensor:
    """The loss's gradient by `image` [H, W, 3]; the loss itself is added to `loss[0]`.

    `photo_address[0]` is the address of the uint8 photo, so that a recorded launch can change photos.
    """
    gradient = image.new_empty(image.shape)
    grid = 3 * blocks_for(extent.width, _SIDE), blocks_for(extent.height, _SIDE), 1
    launcher.launch(_KERNEL, grid, image, photo_address, extent, gradient, loss)
    return gradient
