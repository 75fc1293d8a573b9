"""The photometric loss and the image scores, in plain PyTorch. The fused kernels are tested against it."""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d

SSIM_WEIGHT = 0.2  # the rest of the loss is L1
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2
WINDOW_RADIUS = 5
_BELL = [math.exp(-(offset**2) / (2 * 1.5**2)) for offset in range(-WINDOW_RADIUS, WINDOW_RADIUS + 1)]
WINDOW = tuple(value / sum(_BELL) for value in _BELL)


def comparable(image: Tensor, photo: Tensor, keep: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The two [H, W, C] images as the loss sees them.

    Where the photo is clipped at white, anything brighter is right too. Where `keep` [H, W] is zero,
    both are black, so that nothing of what is ignored enters a window of SSIM.
    """
    image = torch.where((photo >= 1) & (image > 1), 1, image)
    return (image, photo) if keep is None else (image * (keep > 0)[..., None], photo * (keep > 0)[..., None])


def photometric_loss(image: Tensor, photo: Tensor, keep: Tensor | None = None) -> Tensor:
    """L1 blended with 1 - SSIM, for [H, W, C] images with white at 1."""
    image, photo = comparable(image, photo, keep)
    return (1 - SSIM_WEIGHT) * (image - photo).abs().mean() + SSIM_WEIGHT * (1 - ssim(image, photo))


def psnr(image: Tensor, photo: Tensor, keep: Tensor | None = None) -> Tensor:
    """In decibels, over the kept pixels; at most 100, so that equal images have a finite score."""
    errors = (image - photo).square()
    return -10 * (errors if keep is None else errors[keep > 0]).mean().clamp_min(1e-10).log10()


def ssim(image: Tensor, photo: Tensor, keep: Tensor | None = None) -> Tensor:
    """Mean structural similarity of [H, W, C] images: an 11x11 Gaussian window over zero padding."""
    if keep is not None:
        image, photo = image * (keep > 0)[..., None], photo * (keep > 0)[..., None]
    moments = torch.cat([image, photo, image * image + photo * photo, image * photo], dim=-1)
    mean_x, mean_y, mean_squares, mean_product = _blur(moments).chunk(4)
    squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    luminance = (2 * product + SSIM_C1) / (squares + SSIM_C1)
    structure = (2 * (mean_product - product) + SSIM_C2) / (mean_squares - squares + SSIM_C2)
    similarity = luminance * structure
    return (similarity if keep is None else similarity[:, keep > 0]).mean()


def _blur(image: Tensor) -> Tensor:
    """[C, H, W] from [H, W, C]."""
    planes = image.permute(2, 0, 1).contiguous()
    window = image.new_tensor(WINDOW).repeat(len(planes), 1, 1, 1)
    planes = conv2d(planes, window, padding=(0, WINDOW_RADIUS), groups=len(planes))
    return conv2d(planes, window.mT, padding=(WINDOW_RADIUS, 0), groups=len(planes))
