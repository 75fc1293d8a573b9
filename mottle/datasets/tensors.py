"""Photos and pictures as the tensors that `render` gives: float32 [H, W, C], with white at 1."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, overload

import torch
from torch import Tensor

from mottle.datasets.capture import View
from mottle.datasets.photos import Photo, load_layers, load_photos, write_image
from mottle.errors import InputError
from mottle.files import check_output
from mottle.scene.camera import Camera


@overload
def read_photos(
    views: Iterable[View],
    *,
    max_size: int | None = ...,
    background: tuple[float, float, float] = ...,
    device: torch.device | str = ...,
    valid: Literal[False] = ...,
) -> list[tuple[Camera, Tensor]]: ...


@overload
def read_photos(
    views: Iterable[View],
    *,
    max_size: int | None = ...,
    background: tuple[float, float, float] = ...,
    device: torch.device | str = ...,
    valid: Literal[True],
) -> list[tuple[Camera, Tensor, Tensor]]: ...


def read_photos(
    views: Iterable[View],
    *,
    max_size: int | None = None,
    background: tuple[float, float, float] = (0.0, 0.0, 0.0),
    device: torch.device | str = "cpu",
    valid: bool = False,
) -> list[tuple[Camera, Tensor]] | list[tuple[Camera, Tensor, Tensor]]:
    """Each view's pinhole camera, and its sRGB photo [H, W, 3] from 0 to 1, upright and undistorted to suit it.

    Args:
        views: Of a capture. Their masks do not change the colours.
        max_size: Shrink each photo, and its camera, so that the longest side has at most this many pixels.
        background: The colour behind photos with transparency.
        device: Where to put the photos, at 12 bytes a pixel.
        valid: Also give, third, the booleans [H, W] of the pixels that a loss or a score should use. They are
            false where the view's mask says so, and where the lens saw nothing, as in the corners that undoing a
            pincushion distortion or a fisheye leaves. Such corners have the colour of `background`.
    """
    if valid:
        return [
            (camera, torch.tensor(photo.color, device=device) / 255, _valid_pixels(photo).to(device))
            for camera, photo in load_layers(views, max_size=max_size, background=background)
        ]
    loaded = load_photos(views, max_size=max_size, background=background)
    return [(camera, torch.tensor(pixels, device=device) / 255) for camera, pixels in loaded]


def _valid_pixels(photo: Photo) -> Tensor:
    if photo.keep is None:
        return torch.ones(photo.color.shape[:2], dtype=torch.bool)
    return torch.from_numpy(photo.keep > 0)


def write_picture(picture: Tensor, path: Path | str) -> None:
    """Write floats [H, W, 3], grey [H, W] or, with straight alpha, [H, W, 4] as PNG or JPEG, clamped to [0, 1].

    A file of that name is replaced, unless it is a photo or a mask of a capture.
    """
    path = check_output(path)
    if not isinstance(picture, Tensor) or not picture.is_floating_point():
        given = picture.dtype if isinstance(picture, Tensor) else type(picture).__name__
        raise InputError(f"Cannot write {given} to {path}; give a tensor of floats, with white at 1.")
    if picture.ndim == 2:
        picture = picture[..., None].expand(-1, -1, 3)
    pixels = (255 * picture.detach().nan_to_num().clamp(0, 1)).round().byte().cpu().numpy()
    write_image(path, pixels, marked=True)
