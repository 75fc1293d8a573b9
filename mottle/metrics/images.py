"""The photometric loss and the image scores, in plain PyTorch. The fused kernels are tested against it."""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from mottle.errors import InputError

SSIM_WEIGHT = 0.2  # the rest of the loss is L1
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2
WINDOW_RADIUS = 5
_MOST_CHANNELS = 4  # an image with no more rows than this, and more channels, is taken to be [C, H, W]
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
    _check_pair("psnr", image, photo, keep)
    errors = (image - photo).square()
    return -10 * (errors if keep is None else errors[keep > 0]).mean().clamp_min(1e-10).log10()


def ssim(image: Tensor, photo: Tensor, keep: Tensor | None = None) -> Tensor:
    """Mean structural similarity of [H, W, C] images: an 11x11 Gaussian window over zero padding."""
    _check_pair("ssim", image, photo, keep)
    if image.ndim != 3 or image.shape[0] <= _MOST_CHANNELS < image.shape[2]:
        raise InputError(
            f"ssim takes images of shape [H, W, C], and got {list(image.shape)}. Give one image at a time, with "
            "its channels last: image.permute(1, 2, 0), or image[..., None] for a grey one."
        )
    if keep is not None:
        image, photo = image * (keep > 0)[..., None], photo * (keep > 0)[..., None]
    moments = torch.cat([image, photo, image * image + photo * photo, image * photo], dim=-1)
    mean_x, mean_y, mean_squares, mean_product = _blur(moments).chunk(4)
    squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    luminance = (2 * product + SSIM_C1) / (squares + SSIM_C1)
    structure = (2 * (mean_product - product) + SSIM_C2) / (mean_squares - squares + SSIM_C2)
    similarity = luminance * structure
    return (similarity if keep is None else similarity[:, keep > 0]).mean()


def with_fitted_gains(image: Tensor, photo: Tensor, keep: Tensor | None = None) -> Tensor:
    """`image` times the gain for each channel that brings its kept pixels closest to `photo`, by least squares."""
    ours, theirs = (each.flatten(0, 1) if keep is None else each[keep > 0] for each in (image, photo))
    overlap, power = ((ours * each).sum(dim=0, dtype=torch.float64) for each in (theirs, ours))
    return image * (overlap / power).where(power > 0, 1).to(image.dtype)


def _check_pair(name: str, image: Tensor, photo: Tensor, keep: Tensor | None) -> None:
    """Of types and shapes only, since reading a value would wait for the GPU."""
    for each in (image, photo):
        if not isinstance(each, Tensor) or not each.is_floating_point():
            raise InputError(
                f"{name} takes tensors of floats with white at 1, and got "
                f"{each.dtype if isinstance(each, Tensor) else type(each).__name__}. "
                "Convert 8-bit pixels with torch.as_tensor(pixels) / 255."
            )
    if image.shape != photo.shape or image.device != photo.device:
        raise InputError(
            f"{name} compares images of one shape on one device, and got {list(image.shape)} on {image.device} "
            f"and {list(photo.shape)} on {photo.device}."
        )
    if keep is not None and not (isinstance(keep, Tensor) and keep.shape == image.shape[: keep.ndim]):
        raise InputError(
            f"{name} takes a tensor of shape {list(image.shape[:2])} for `keep`, as the images have."
        )


def _blur(image: Tensor) -> Tensor:
    """[C, H, W] from [H, W, C]. With channels last a CPU is five times as fast, and a GPU would load cuDNN."""
    planes, channels = image[None].permute(0, 3, 1, 2), image.shape[2]
    planes = planes if image.is_cpu else planes.contiguous()
    window = image.new_tensor(WINDOW).repeat(channels, 1, 1, 1)
    planes = conv2d(planes, window, padding=(0, WINDOW_RADIUS), groups=channels)
    return conv2d(planes, window.mT, padding=(WINDOW_RADIUS, 0), groups=channels)[0].contiguous()
