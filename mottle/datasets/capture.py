"""A capture: posed photos and, if it has them, sparse points."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mottle.datasets.few_views import spread_out
from mottle.datasets.lens import Calibration
from mottle.datasets.pinholes import Aim
from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.scene.georeference import Georeference
from mottle.scene.motion import Clip


@dataclass(frozen=True)
class Mask:
    path: Path
    inverted: bool = False  # whether white, and not black, marks what to ignore


class PhotoLamp(NamedTuple):
    """The point light of one photo, in a capture whose light moves."""

    position: tuple[float, ...]  # in the capture's world frame
    intensity: tuple[float, ...] = (1.0, 1.0, 1.0)  # linear, in any unit that the photos share


@dataclass(frozen=True, eq=False)
class View:
    """One photo of a capture, and the pinhole camera that it is resampled to."""

    name: str  # unique in its capture; a relative path with forward slashes
    path: Path
    camera: Camera  # float64 pose in the capture's world frame; of the photo's size, unless it has a `lens`
    lens: Calibration | None = None  # of a distorted photo, which is resampled to `camera` when loaded
    turned: bool = False  # whether `camera` describes the photo after its EXIF rotation
    mask: Mask | None = None
    cut_from: str | None = None  # the name of the fisheye or 360 photo of which this is one part
    aim: Aim = (0.0, 0.0)  # how such a part is turned from the axis of `lens`; `camera` includes it
    rig_camera: str | None = None  # which of several physical cameras took it; that camera may itself move
    frame: int | None = None  # its index in the video at `path`; None for a photo
    depth: Path | None = None  # the depth map that its camera file names
    lamp: PhotoLamp | None = None

    def __post_init__(self) -> None:
        self.camera.require_perspective()

    @property
    def photo(self) -> str:
        """The name of its photo. Views that share it have one exposure and one position."""
        return self.cut_from or self.name

    @property
    def photo_size(self) -> tuple[int, int]:
        """The width and height of its whole photo, after any turn."""
        whole = self.lens or self.camera
        return whole.width, whole.height

    def at(self, time: float | None) -> "View":
        return replace(self, camera=replace(self.camera, time=time))


@dataclass(frozen=True, eq=False)
class Capture:
    """The cameras and points that `read_capture` found. It holds no pixels."""

    path: Path
    layout: str  # how it was read, such as "COLMAP (binary)"
    views: list[View]  # all of them, sorted by name
    points: np.ndarray  # [P, 3] float64; P may be 0
    point_colors: np.ndarray  # [P, 3] uint8
    test_names: frozenset[str] = frozenset()  # the capture's own held-out views
    notes: list[str] = field(default_factory=list)  # what was assumed or skipped in reading it
    depth_range: tuple[float, float] | None = None  # nearest and farthest depth in any view, if recorded
    clip: Clip | None = None  # if the scene moves; every view's camera then has a time
    split_is_final: bool = False  # `test_names` already follow from a holdout, and no other changes them
    georeference: Georeference | None = None  # where its frame lies on the Earth, if anything says

    def frozen(self) -> "Capture":
        """The same views and split, as if nothing moved."""
        return replace(self, views=[view.at(None) for view in self.views], clip=None)

    def split(self, holdout: int | None = None) -> tuple[list[View], list[View]]:
        """Training and held-out views: of every `holdout`-th photo or rig camera, or else the capture's own."""
        if holdout is not None and holdout < 2:
            raise InputError(f"--holdout {holdout} leaves nothing to train on; use 2 or more, such as 8.")
        held = self.test_names
        if holdout is not None and not self.split_is_final:
            groups = {view.name: view.rig_camera or view.photo for view in self.views}
            chosen = set(sorted(set(groups.values()))[::holdout])
            held = frozenset(name for name, group in groups.items() if group in chosen)
        train = [view for view in self.views if view.name not in held]
        if not train:
            raise InputError(f"{self.path} has no views left to train on; add photos or leave out --holdout.")
        return train, [view for view in self.views if view.name in held]

    def with_few_views(self, count: int | None, holdout: int | None) -> "Capture":
        """With only `count` well-spread training photos, and no points or depths, which came from all of them.

        The held-out views stay. If there are none, the photos that were not chosen take their place.
        """
        if count is None:
            return self
        if self.clip is not None:
            raise InputError(
                f"{self.path} is a moving scene, and --views is for static ones. "
                "Leave --views out, or pass --motion none."
            )
        train, held_out = self.split(holdout)
        cameras = {view.photo: view.camera for view in reversed(train)}  # of each photo's first part
        photos = sorted(cameras)
        if count > len(photos):
            raise InputError(
                f"{self.path} has {len(photos)} photos to train on, fewer than --views {count}. "
                "Lower --views, or hold fewer out."
            )
        chosen = {photos[index] for index in spread_out([cameras[photo] for photo in photos], count)}
        held = frozenset(view.name for view in held_out or train if view.photo not in chosen)
        return replace(
            self,
            views=[view for view in self.views if view.name in held or view.photo in chosen],
            points=self.points[:0],
            point_colors=self.point_colors[:0],
            depth_range=None,
            test_names=held,
            split_is_final=True,
        )
