"""What the solver's process is given, and what it hands back."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mottle.datasets.capture import Mask

Report = Callable[[str, int, int], None]  # a stage's name, how much of it is done, and its total


@dataclass(frozen=True)
class Picture:
    """A photo or a video frame."""

    name: str  # in the model
    path: str
    width: int  # when upright
    height: int
    lens: str  # pictures with the same lens and size share one calibration
    focal: float | None = None  # in pixels, where the file says
    gps: tuple[float, float, float | None] | None = None  # degrees north, degrees east, metres
    clip: int | None = None  # the frames of a clip are consecutive and in order
    seconds: float | None = None  # at which its clip shows it
    mask: Mask | None = None


@dataclass(frozen=True)
class Job:
    pictures: list[Picture]
    seed: int

    def write(self, folder: Path) -> None:
        (folder / "job.pickle").write_bytes(pickle.dumps(self))

    @staticmethod
    def read(folder: Path) -> "Job":
        return pickle.loads((folder / "job.pickle").read_bytes())


@dataclass
class Outcome:
    registered: list[str] = field(default_factory=list)  # names, of the model that was kept
    points: int = 0
    error_px: float = 0.0  # mean reprojection error
    other_models: list[int] = field(default_factory=list)  # sizes of the groups that did not join it
    featureless: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    pairs: int = 0  # how many were matched
    pan: bool = False  # the camera turned, or stood still, but hardly travelled
    mapper: str = ""
    reference: dict[str, Any] | None = None  # where on Earth the origin is
    notes: list[str] = field(default_factory=list)
