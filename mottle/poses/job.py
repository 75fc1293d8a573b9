"""What the solver is given, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mottle.datasets.capture import Mask

MAX_PICTURES = 10_000  # every descriptor and match is held in memory

LensChoice = Literal["auto", "perspective", "fisheye", "360"]
Report = Callable[[str, int, int], None]  # a stage's name, how much of it is done, and its total


@dataclass(frozen=True)
class SourceImage:
    """A photo or a video frame."""

    name: str  # in the model
    path: str
    width: int  # when upright
    height: int
    lens: str  # pictures with the same lens and size share one calibration; empty if the file names none
    focal: float | None = None  # in pixels, where the file says
    gps: tuple[float, float, float | None] | None = None  # degrees north, degrees east, metres
    clip: int | None = None  # the frames of a clip are consecutive and in order
    seconds: float | None = None  # at which its clip shows it
    clip_length: int = 0  # how many frames its clip has
    mask: Mask | None = None


@dataclass(frozen=True)
class Job:
    pictures: list[SourceImage]
    seed: int
    lens: LensChoice = "auto"
    device: str = "cpu"
    dynamic: bool = False
    control: Path | None = None  # a file of ground control points


@dataclass
class SolveSummary:
    registered: list[str] = field(default_factory=list)  # names, of the model that was kept
    points: int = 0
    error_px: float = 0.0  # mean reprojection error
    other_models: list[int] = field(default_factory=list)  # sizes of the groups that did not join it
    featureless: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    pairs: int = 0  # how many were matched
    pan: bool = False  # the camera turned, or stood still, but hardly travelled
    fixed_parts: bool = False  # something stays put in the pictures, and was ignored
    stood_still: bool = False  # most things do
    agreement: float = 1.0  # the share of the well-matched pairs that fit their cameras
    torn: list[str] = field(default_factory=list)  # these contradict the pictures with which they share most
    fisheyes: int = 0  # among the registered
    panoramas: int = 0
    mapper: str = ""
    reference: dict[str, Any] | None = None  # where on Earth the origin is
    notes: list[str] = field(default_factory=list)
