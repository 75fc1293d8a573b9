"""The kinds of edit. An edit's numbers are in the frame that the edits before it have left."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.export.cleaning.floaters import find_floaters
from mottle.export.cleaning.subject import find_subject
from mottle.export.editing.state import EditState
from mottle.scene.camera import Vector
from mottle.scene.framing import FORWARD, UP, Frame, estimate_frame, extent_along, with_up
from mottle.scene.gaussians import unit_direction
from mottle.scene.regions import Region, in_words
from mottle.scene.similarity import Similarity, as_float64
from mottle.scene.sky import sky_rows


@dataclass(frozen=True, eq=False)
class Crop:
    """Keeps the centres inside `region`, and no sky. If `invert`, it removes those inside and no others."""

    region: Region
    invert: bool = False

    def apply(self, state: EditState) -> EditState:
        inside = self.region.holds(state.positions())
        return state.without(inside if self.invert else ~inside | sky_rows(state.trained.gaussians))

    def __str__(self) -> str:
        return f"{'Cut out' if self.invert else 'Crop to'} {self.region}"


@dataclass(frozen=True, eq=False)
class MinOpacity:
    """Removes the Gaussians that are fainter than `opacity`, other than the sky."""

    opacity: float

    def __post_init__(self) -> None:
        if not 0 <= self.opacity <= 1:
            raise InputError(
                f"An opacity of {self.opacity} is impossible; give one from 0 to 1, such as 0.05."
            )

    def apply(self, state: EditState) -> EditState:
        gaussians = state.trained.gaussians
        return state.without((gaussians.opacities < self.opacity) & ~sky_rows(gaussians))

    def __str__(self) -> str:
        return f"Remove opacities under {self.opacity:g}"


@dataclass(frozen=True, eq=False)
class Delete:
    """Removes a selection. Row numbers mean nothing in another scene, so it holds for one scene only."""

    rows: Tensor  # [N] bool, over all rows of the trained scene
    scene: str = ""  # that scene's fingerprint, which the list fills in

    def apply(self, state: EditState) -> EditState:
        return state.without(self.rows)

    def __str__(self) -> str:
        return f"Delete a selection of {int(self.rows.sum()):,}"


@dataclass(frozen=True, eq=False)
class CleanUp(ABC):
    """Removes the rows that `judge` picks. That is slow, so the list stores them, and asks anew for a new scene."""

    rows: Tensor | None = None
    scene: str = ""

    @abstractmethod
    def judge(self, state: EditState, device: torch.device) -> Tensor:
        """[N] True for the rows to remove, on the CPU."""

    def apply(self, state: EditState) -> EditState:
        assert self.rows is not None
        return state.without(self.rows)


class RemoveFloaters(CleanUp):
    """Removes what hangs in empty space and is not in the photos."""

    def judge(self, state: EditState, device: torch.device) -> Tensor:
        return find_floaters(state.trained.gaussians.to(device), state.photos()).cpu()

    def __str__(self) -> str:
        return "Remove floaters"


class KeepSubject(CleanUp):
    """Removes all but what the cameras look at: its ground, its surroundings and the sky."""

    def judge(self, state: EditState, device: torch.device) -> Tensor:
        return ~find_subject(state.whole().to(device), state.cameras, state.kept.to(device)).cpu()

    def __str__(self) -> str:
        return "Keep the subject"


@dataclass(frozen=True, eq=False)
class Scale:
    """Multiplies all lengths and coordinates by `factor`."""

    factor: float

    def __post_init__(self) -> None:
        Similarity(scale=self.factor)

    def apply(self, state: EditState) -> EditState:
        return replace(state, edited_from_trained=Similarity(scale=self.factor) @ state.edited_from_trained)

    def __str__(self) -> str:
        return f"Scale by {self.factor:.6g}"


@dataclass(frozen=True, eq=False)
class SetHeight:
    """Scales the scene so that what is left of it is `height` tall. The list stores that as a `Scale`."""

    height: float

    def __post_init__(self) -> None:
        if not 0 < self.height < torch.inf:
            raise InputError(
                f"A height of {self.height} is impossible; give a finite positive one, such as 1.8."
            )

    def completed(self, state: EditState) -> Scale:
        remaining = state.remaining()
        height = extent_along(remaining, estimate_frame(remaining, state.cameras).up)
        if not height > 0:
            raise InputError("What is left of the scene has no height. Give its size with --scale.")
        return Scale(self.height / (height * state.edited_from_trained.scale))

    def __str__(self) -> str:
        return f"Scale to a height of {self.height:g}"


@dataclass(frozen=True, eq=False)
class Level:
    """Turns and shifts the scene so that `up` becomes -Y, `forward` +Z and `origin` zero.

    What is not given stays as an earlier `Level` has left it, and is otherwise estimated as for an export. The
    list stores all three, so the frame does not change with later edits or further training.
    """

    up: Vector | None = None
    origin: Vector | None = None
    forward: Vector | None = None  # only its level part counts

    def completed(self, state: EditState) -> "Level":
        if state.levelled:
            frame = Frame(as_float64((0, 0, 0)), as_float64(UP), 1.0, as_float64(FORWARD))
        else:  # in the trained frame, whose coordinates may be a map's; only the scale can differ
            frame = estimate_frame(state.remaining(), state.cameras, up=self.up)
            frame = replace(frame, center=state.edited_from_trained(frame.center))
        if self.up is not None:
            frame = with_up(frame, as_float64(unit_direction(self.up)), frame.north)
        forward = frame.forward if frame.north is None else frame.north
        return Level(
            frame.up,
            frame.center if self.origin is None else as_float64(self.origin),
            forward if self.forward is None else as_float64(self.forward),
        )

    def apply(self, state: EditState) -> EditState:
        up, ahead = as_float64(unit_direction(self.up)), as_float64(unit_direction(self.forward))
        if (right := cross(ahead, up)).norm() < 1e-6:
            raise InputError(
                f"{in_words(ahead)} cannot be both forward and vertical; give a level direction."
            )
        if (origin := as_float64(self.origin)).shape != (3,):
            raise InputError(f"An origin of {origin.tolist()} is unusable; give 3 finite numbers.")
        right = normalize(right, dim=0)
        rotation = torch.stack([right, -up, cross(up, right)])
        move = Similarity(rotation, -rotation @ origin)
        return replace(state, edited_from_trained=move @ state.edited_from_trained, levelled=True)

    def __str__(self) -> str:
        given = (("up", self.up), ("the origin", self.origin))
        parts = [f"{name} at {in_words(vector)}" for name, vector in given if vector is not None]
        return ", with ".join(["Level", " and ".join(parts)][: 1 + bool(parts)])


Edit = Crop | MinOpacity | Delete | CleanUp | Scale | SetHeight | Level
