"""Finds the mask of each photo, and decodes it. A mask says what to ignore; alpha says what is empty."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from mottle.datasets import images
from mottle.datasets.capture import Capture, Mask, View
from mottle.datasets.finding import MASK_ENDINGS, MASK_FOLDER, NGP_MASK_PREFIX, folded, images_under
from mottle.datasets.notes import counted, listed
from mottle.errors import InputError
from mottle.files import is_own_output

MaskUse = Literal["auto", "inverted", "none"]

_PHOTO_FOLDER = re.compile(r"images(_\d+)?", re.IGNORECASE)
_Index = dict[str, Path]  # files by their folded relative path, less its last extension


def with_masks(capture: Capture, use: MaskUse) -> Capture:
    """`capture` with a mask on each view that has one. A mask that its camera file names is kept."""
    if use == "none":
        return replace(capture, views=[replace(view, mask=None) for view in capture.views])
    photos = {view.photo: view for view in capture.views}
    masks, searched = _find(photos, capture.path)
    masks |= {name: view.mask for name, view in photos.items() if view.mask}
    pairs = {(mask.path, photos[name].path): photos[name] for name, mask in masks.items()}
    for (path, _), view in pairs.items():
        _check_shape(path, view)
    masks = {name: Mask(mask.path, mask.inverted != (use == "inverted")) for name, mask in masks.items()}
    if masks:
        example = next(iter(masks.values()))
        bare = [name for name in photos if name not in masks]
        capture.notes.append(
            f"Found masks for {len(masks):,} of {counted(len(photos), 'photo')}, such as {example.path}; "
            f"their {'white' if example.inverted else 'black'} parts are ignored."
            + (f" There is none for {listed(bare)}." if bare else "")
        )
    elif searched:
        capture.notes.append(
            f"Nothing in {searched[0]} matches a photo, so no masks are used. "
            f"Name them after the photos, such as {capture.views[0].path.name}.png."
        )
    return replace(capture, views=[replace(view, mask=masks.get(view.photo)) for view in capture.views])


def _find(photos: dict[str, View], root: Path) -> tuple[dict[str, Mask], list[Path]]:
    """The mask of each photo that alone can claim it, and the folders of masks that were searched."""
    searched: dict[Path, _Index] = {}

    @cache
    def beside(folder: Path) -> _Index:
        names = [name for name in sorted(os.listdir(folder)) if images.has_image_suffix(name)]  # noqa: PTH208
        return {_key(name): folder / name for name in names}

    @cache
    def inside(place: Path) -> list[_Index]:
        try:
            folders = [place / name for name in sorted(os.listdir(place)) if MASK_FOLDER.fullmatch(name)]  # noqa: PTH208
        except OSError:  # a folder above the photos need not be ours to list
            return []
        for folder in (folders := [folder for folder in folders if folder.is_dir()]):
            searched[folder] = {_key(p.relative_to(folder).as_posix()): p for p in images_under(folder)}
        return [searched[folder] for folder in folders]

    @cache
    def indexes(folder: Path, base: Path) -> list[_Index]:
        """The folders of masks among the photos, beside `images`, where their names start, and in the capture."""
        tops = [top.parent for top in (folder, *folder.parents) if _PHOTO_FOLDER.fullmatch(top.name)][:1]
        resampled = folder.is_relative_to(root / "dense")  # by COLMAP, which left the masks as they were
        places = [folder, *tops] if resampled else [folder, *tops, base, root]
        return [index for place in dict.fromkeys(places) for index in inside(place)]

    claims: dict[Mask, list[tuple[int, str]]] = defaultdict(list)
    paths = {view.path for view in photos.values()}
    for name, view in photos.items():
        for rank, mask in _candidates(view, beside(view.path.parent), indexes(view.path.parent, _base(view))):
            if mask.path not in paths:
                claims[mask].append((rank, name))
                break
    masks = {}
    for mask, rivals in claims.items():
        first, *others = sorted(rivals)
        if not others or first[0] < others[0][0]:
            masks[first[1]] = mask
        elif len({photos[name].path for _, name in rivals}) == 1:  # one mask for all frames of a video
            masks |= {name: mask for _, name in rivals}
    return masks, list(searched)


def _base(view: View) -> Path:
    """The folder above those that the name of the view's photo spells out."""
    folder = view.path.parent
    for part in reversed(folded(view.photo).split("/")[:-1]):
        if folded(folder.name) != part:
            break
        folder = folder.parent
    return folder


def _candidates(view: View, beside: _Index, indexes: list[_Index]) -> Iterator[tuple[int, Mask]]:
    """Files that could be the view's mask, best first, with how many leading folders their names lack."""
    parts, own = folded(view.photo).split("/"), folded(view.path.name)
    for rank in range(len(parts)):
        name = "/".join(parts[rank:])
        for index in indexes:
            for base in (name, _key(name)):
                for ending in ("", *MASK_ENDINGS):
                    if base + ending in index:
                        yield rank, Mask(index[base + ending])
    if view.frame is not None:  # named after its video
        for index in indexes:
            for key in (base + ending for base in (own, _key(own)) for ending in ("", *MASK_ENDINGS)):
                if key in index:
                    yield 0, Mask(index[key])
    for key in (*(base + ending for base in (own, _key(own)) for ending in MASK_ENDINGS), own):
        if key in beside and not (key == own and is_own_output(beside[key])):  # a render named x.jpg.png
            yield 0, Mask(beside[key])
    if (key := NGP_MASK_PREFIX + _key(own)) in beside:
        yield 0, Mask(beside[key], inverted=True)  # instant-ngp marks what moves


def _key(name: str) -> str:
    return posixpath.splitext(folded(name))[0]


def _check_shape(mask: Path, view: View) -> None:
    with images.opened(mask) as mask_file:
        size = images.stored_size(mask_file)
    stored, sideways = view.photo_size, False
    if view.frame is None:
        with images.opened(view.path) as photo_file:
            stored, sideways = images.stored_size(photo_file), images.orientation(photo_file) >= 5
    if not images.same_shape(size, stored) and not (sideways and images.same_shape(size, stored[::-1])):
        raise InputError(
            f"The mask {mask} is {size[0]}x{size[1]}, but its photo is {stored[0]}x{stored[1]}, another "
            "shape. Make the mask again from that photo, or remove it."
        )


def decode_mask(mask: Mask, stored: tuple[int, int], orientation: int, *, turned: bool) -> Image.Image:
    """255 to keep and 0 to ignore, facing as its photo does, whose size and EXIF orientation are given."""
    with images.opened(mask.path) as file:
        if file.mode.startswith("I"):
            values, middle = np.asarray(file), 32767
        else:
            image, middle = images.decode(file, turned=False, managed=False), 127
            bands = [np.asarray(band) for band in image.split()]
            values = bands[3] if image.mode == "RGBA" else np.maximum(np.maximum(*bands[:2]), bands[2])
    # Halfway forgives JPEG's noise and soft edges. A dark mask holds labels, where only zero is out.
    keep = values > (middle if values.max() > middle else 0)
    image = Image.fromarray((keep != mask.inverted) * np.uint8(255))
    # A mask that was painted on the upright photo shows it by its shape.
    upright = orientation >= 5 and not images.same_shape(image.size, stored)
    return image if upright == turned else images.turn(image, orientation, upright=turned)
