"""Carries each picture's mask through solving, so that what the user hid gives no features and stays hidden."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from mottle.datasets import images
from mottle.datasets.capture import Capture, Mask, View
from mottle.datasets.masks import MaskUse, decode_mask, with_masks
from mottle.poses.job import SourceImage
from mottle.scene.camera import Camera


def find_masks(pictures: list[SourceImage], root: Path, clip: Path | None = None) -> list[SourceImage]:
    """`pictures` with the masks that training would find for them. With `clip`, they are its frames."""
    if not pictures:
        return []
    views = [
        View(
            picture.name,
            clip or Path(picture.path),
            Camera(torch.eye(4), 1, 1, 0, 0, picture.width, picture.height),
            frame=index if clip else None,
        )
        for index, picture in enumerate(pictures)
    ]
    capture = Capture(root, "photos", views, np.empty((0, 3)), np.empty((0, 3), np.uint8))
    found = with_masks(capture, "auto").views
    return [replace(picture, mask=view.mask) for picture, view in zip(pictures, found, strict=True)]


def as_used(pictures: list[SourceImage], use: MaskUse) -> list[SourceImage]:
    """`pictures` with their masks as `--masks` says to read them."""

    def read(mask: Mask | None) -> Mask | None:
        if mask is None or use == "none":
            return None
        return replace(mask, inverted=mask.inverted != (use == "inverted"))

    return [replace(picture, mask=read(picture.mask)) for picture in pictures]


def clearance(picture: SourceImage, size: tuple[int, int]) -> np.ndarray | None:
    """[H, W] each pixel's distance from the nearest masked one, at `size`; None if nothing is masked."""
    if picture.mask is None:
        return None
    keep = np.asarray(upright_mask(picture).resize(size, Image.Resampling.BOX)) == 255
    return None if keep.all() else ndimage.distance_transform_edt(keep).astype(np.float32)


def upright_mask(picture: SourceImage) -> Image.Image:
    """255 to keep and 0 to ignore, at the mask's own size."""
    assert picture.mask is not None
    with images.opened(Path(picture.path)) as photo:
        stored, orientation = images.stored_size(photo), images.orientation(photo)
    return decode_mask(picture.mask, stored, orientation, turned=True)


def save_mask(picture: SourceImage, folder: Path, name: str) -> Mask | None:
    """Save the mask of `picture`, if it has one, where a reader finds it for the photo called `name`."""
    if picture.mask is None:
        return None
    path = folder / f"{name}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    upright_mask(picture).save(path)
    return Mask(path)
