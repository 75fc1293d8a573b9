"""What a step trains on: the cameras, their photos and the schedule."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from mottle.errors import MottleError
from mottle.metrics.images import SSIM_WEIGHT
from mottle.scene.camera import Camera

# One row per step, fixed before training starts, so that a GPU can run many steps without the host.
# Adam moves a Gaussian's value by rate * m / (sqrt(v) + EPSILON): those rates include its bias correction.
SCHEDULE_ROW = np.dtype(
    [
        ("view", np.int32),
        ("sh_degree", np.int32),
        ("means_lr", np.float32),
        ("scales_lr", np.float32),
        ("rotations_lr", np.float32),
        ("opacities_lr", np.float32),
        ("base_color_lr", np.float32),  # the first spherical-harmonic coefficient
        ("harmonics_lr", np.float32),  # all the others
        ("opacity_penalty", np.float32),  # the loss gains this times the mean opacity
        ("scale_penalty", np.float32),  # and this times the mean scale
        ("pose_lr", np.float32),  # of the view's correction; see optim/camera_optimization.py
        ("exposure_lr", np.float32),
        ("backdrop", np.float32, 3),  # replaces the background behind a photo that has alpha
        # Of the parts of `motion`. Each is in units that the Gaussian's lifetime sets, so that brief and
        # lasting ones learn alike: its time moves in lifetimes, and the others by their effect a lifetime away.
        # Each higher power moves at HIGHER_POWER_PACE of that, or its noise would swamp the ends of the life.
        ("times_lr", np.float32),
        ("lifetimes_lr", np.float32),
        ("translation_lr", np.float32),
        ("rotation_terms_lr", np.float32),
        ("to_leader", np.int32),  # the step uses and learns the correction of the view so much farther on
    ]
)


class Pixels(NamedTuple):
    """A photo as uint8 tensors on the training device."""

    color: Tensor  # [H, W, 3] over the background
    alpha: Tensor | None = None  # [H, W]; None if opaque
    keep: Tensor | None = None  # [H, W], zero where the loss ignores the photo; None to keep all

    def rows(self, first: int, end: int) -> "Pixels":
        return Pixels._make(None if layer is None else layer[first:end] for layer in self)


class PhotoSource(Protocol):
    @property
    def layered(self) -> bool:
        """Whether any photo has alpha or a mask."""

    def lend(self, order: np.ndarray, start: int, stop: int) -> Sequence[Pixels]:
        """The photos of `order[start:stop]`, or of a nonempty first part of it. Valid until the next call."""

    def rows(self, view: int, first: int, end: int) -> Pixels:
        """Some rows of one photo. No others are read or sent to the device."""

    def evict(self) -> bool:
        """Move the photos out of the device's memory. Returns whether that freed any."""


class PhotoList(list[Pixels]):
    """A `PhotoSource` of photos that are all on the device."""

    @property
    def layered(self) -> bool:
        return any(photo.alpha is not None or photo.keep is not None for photo in self)

    def lend(self, order: np.ndarray, start: int, stop: int) -> Sequence[Pixels]:
        return [self[view] for view in order[start:stop].tolist()]

    def rows(self, view: int, first: int, end: int) -> Pixels:
        return self[view].rows(first, end)

    def evict(self) -> bool:
        return False


class Problem(NamedTuple):
    cameras: Sequence[Camera]  # relative to the scene's origin
    photos: PhotoSource
    background: tuple[float, float, float]
    schedule: np.ndarray  # [steps] of SCHEDULE_ROW; a callback may rewrite the rows that are still to come
    ssim_weight: float = SSIM_WEIGHT  # the rest of the photometric loss is L1
    mixed_precision: bool = False  # a GPU blends plain colours mostly in half precision


class DivergedError(MottleError):
    def __init__(self, step: int) -> None:
        super().__init__(
            f"The loss stopped being finite at step {step + 1}. "
            "Check the capture's poses and points with `mottle info`, or try another --seed."
        )
