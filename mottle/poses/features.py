"""The features of all pictures, in one table on the device. Each picture is decoded once."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mottle.datasets import images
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


@dataclass(frozen=True, eq=False)
class Features:
    starts: (
        np.ndarray
    )  # [N + 1] picture i has the rows from starts[i] to starts[i + 1], the most useful first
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
    device = backend.device

    def features_of(item: tuple[SourceImage, _Pixels | None]) -> tuple[Tensor, Tensor, Tensor, bool]:
        picture, decoded = item
        pixels, room = decoded or (np.zeros((1, 1, 3), np.uint8), None)
        colour = torch.from_numpy(pixels).to(device)
        grey = (
            (0.299 / 255) * colour[..., 0] + (0.587 / 255) * colour[..., 1] + (0.114 / 255) * colour[..., 2]
        )
        distances = None if room is None else torch.from_numpy(room).to(device)
        if distances is not None:  # so that not even the descriptors nearby depend on what is masked
            grey = grey.where(distances > 0, grey[distances > 0].mean().nan_to_num())
        limit = PHOTO_FEATURES if picture.clip is None else FRAME_FEATURES
        limit *= max(2 ** sum(len(pictures) <= few for few in FEW_PICTURES), 2 * may_be_panorama(picture))
        frames, descriptors = find_keypoints(backend, grey, limit, distances)
        return frames, descriptors, colour[frames[:, 1].long(), frames[:, 0].long()], decoded is None

    largest = max(picture.width * picture.height for picture in pictures)
    threads = max(1, min(os.cpu_count() or 1, 16, PIXELS_IN_FLIGHT // largest))
    found = []
    report("finding features", 0, len(pictures))
    for each in backend.each(features_of, zip(pictures, in_threads(_decode, pictures, threads), strict=True)):
        found.append(each)
        report("finding features", len(found), len(pictures))
    frames, descriptors, colours, failed = zip(*found, strict=True)
    counts = torch.tensor([len(each) for each in frames])
    return Features(
        np.r_[0, counts.cumsum(0).numpy()],
        torch.repeat_interleave(counts.to(device)),
        torch.cat(frames),
        torch.cat(descriptors),
        torch.cat(colours),
        np.flatnonzero(failed).tolist(),
    )


def _decode(picture: SourceImage) -> _Pixels | None:
    size = working_size(picture)
    try:
        with images.opened(Path(picture.path)) as image:
            image.draft(None, size if image.width == picture.width else size[::-1])
            upright = images.over(images.decode(image, turned=True), (1.0, 1.0, 1.0))
            pixels = np.array(upright.resize(size, Image.Resampling.LANCZOS))
    except InputError:
        return None
    return pixels, clearance(picture, size)
