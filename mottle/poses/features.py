"""The features of all pictures, in one table on the device. Each picture is decoded once."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mottle.datasets import decoded, images
from mottle.errors import InputError
from mottle.poses.backend import SolverKernels
from mottle.poses.job import Report, SourceImage
from mottle.poses.masking import clearance
from mottle.poses.sift import find_keypoints
from mottle.poses.threads import in_threads

PHOTO_SIZE, FRAME_SIZE = 1600, 1280  # the longer side at which features are found, and errors are judged
PHOTO_FEATURES, FRAME_FEATURES = 4096, 2048  # neighbouring frames are so alike that fewer tie them together
FEW_PICTURES = (12, 4)  # so few have few pairs, and wide ones, so from each count down the features double
PIXELS_IN_FLIGHT = 200_000_000  # bounds the memory of the threads that decode

_Pixels = tuple[np.ndarray, np.ndarray | None]  # uint8 RGB, and each pixel's distance from a masked one


class _Batch(NamedTuple):
    """Consecutive pictures of one size, all with masks or all without."""

    first: int
    limit: int  # of each one's features
    pixels: list[Tensor]
    clearances: list[Tensor]


@dataclass(frozen=True, eq=False)
class Features:
    starts: np.ndarray  # [N + 1] picture i has the rows from starts[i] on, the most useful first
    pictures: Tensor  # [T] the picture of each row
    frames: Tensor  # [T, 4] x, y, scale and angle, in working pixels
    descriptors: Tensor  # uint8 [T, 128]
    colours: Tensor  # uint8 [T, 3]
    unreadable: list[int]

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def pixels(self) -> Tensor:
        return self.frames[:, :2]


def may_be_panorama(picture: SourceImage) -> bool:
    return abs(picture.width - 2 * picture.height) <= 2


def working_size(picture: SourceImage) -> tuple[int, int]:
    size = (PHOTO_SIZE if picture.clip is None else FRAME_SIZE) * (2 if may_be_panorama(picture) else 1)
    scale = min(1.0, size / max(picture.width, picture.height))
    return max(1, round(picture.width * scale)), max(1, round(picture.height * scale))


def extract_features(backend: SolverKernels, pictures: list[SourceImage], report: Report) -> Features:
    device, unreadable = backend.device, []

    def batches() -> Iterator[_Batch]:
        largest = max(picture.width * picture.height for picture in pictures)
        threads = max(1, min(os.cpu_count() or 1, 16, PIXELS_IN_FLIGHT // largest))
        batch, kind, most = None, None, 0
        for index, loaded in enumerate(in_threads(_decode, pictures, threads)):
            if loaded is None:
                unreadable.append(index)
            pixels, room = loaded or (np.zeros((1, 1, 3), np.uint8), None)
            own = pixels.shape, _feature_limit(pictures[index], len(pictures)), room is None
            if batch is None or own != kind or len(batch.pixels) == most:
                if batch is not None:
                    yield batch
                most = most if own == kind else backend.batch_size(pixels.size // 3)
                batch, kind = _Batch(index, own[1], [], []), own
            batch.pixels.append(torch.from_numpy(pixels).to(device))
            batch.clearances.extend([] if room is None else [torch.from_numpy(room).to(device)])
        if batch is not None:
            yield batch

    found, done = [], 0
    report("finding features", 0, len(pictures))
    for count, *columns in backend.each(partial(_features_of, backend), batches()):
        found.append(columns)
        report("finding features", done := done + count, len(pictures))
    owners, frames, descriptors, colours = (torch.cat(column) for column in zip(*found, strict=True))
    starts = np.r_[0, owners.bincount(minlength=len(pictures)).cumsum(0).cpu().numpy()]
    return Features(starts, owners, frames, descriptors, colours, unreadable)


def _feature_limit(picture: SourceImage, count: int) -> int:
    usual = PHOTO_FEATURES if picture.clip is None else FRAME_FEATURES
    return usual * max(2 ** sum(count <= few for few in FEW_PICTURES), 2 * may_be_panorama(picture))


def _features_of(backend: SolverKernels, batch: _Batch) -> tuple[int, Tensor, Tensor, Tensor, Tensor]:
    """How many pictures there are, and their features' pictures, frames, descriptors and colours."""
    colour = torch.stack(batch.pixels)
    grey = (0.299 / 255) * colour[..., 0] + (0.587 / 255) * colour[..., 1] + (0.114 / 255) * colour[..., 2]
    distances = torch.stack(batch.clearances) if batch.clearances else None
    if distances is not None:  # so that not even the descriptors nearby depend on what is masked
        seen = distances > 0
        means = (grey * seen).sum((1, 2), keepdim=True) / seen.sum((1, 2), keepdim=True).clamp(min=1)
        grey = grey.where(seen, means)
    owners, frames, descriptors = find_keypoints(backend, grey, batch.limit, distances)
    colours = colour[owners, frames[:, 1].long(), frames[:, 0].long()]
    return len(colour), owners + batch.first, frames, descriptors, colours


def _decode(picture: SourceImage) -> _Pixels | None:
    size = working_size(picture)
    try:
        with images.opened(Path(picture.path)) as image:
            shrink = min(1.0, max(*size, decoded.shared_side()) / max(image.size))
            image.draft(None, (max(1, round(image.width * shrink)), max(1, round(image.height * shrink))))
            keep = image.format != "JPEG" or decoded.shared_side() >= max(size)  # or it wants a smaller draft
            upright = images.over(images.decode(image, turned=True, keep=keep), (1.0, 1.0, 1.0))
            pixels = np.array(upright.resize(size, Image.Resampling.LANCZOS, reducing_gap=1.0))
    except InputError:
        return None
    return pixels, clearance(picture, size)
