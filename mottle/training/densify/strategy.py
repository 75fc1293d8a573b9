"""The interface of a densification strategy, which adds and removes Gaussians."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import matrix_from_quaternion
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.optim.state import TrainingState

MIN_OPACITY = 0.005  # fainter Gaussians have faded for good


@dataclass(frozen=True)
class DensificationSchedule:
    """Times are shares of the run."""

    start: float = 0.02
    full_at: float = 0.35  # the budget is open in full from here
    stop: float = 0.65  # until here, new Gaussians refill the rows that pruning frees
    events: int = 150  # at most, between start and stop
    shortest_interval: int = 50  # steps; the statistics need this many views to mean something
    most_growth: float = 0.3  # of the count, in one event


class SceneInfo(NamedTuple):
    """What stays the same throughout a run."""

    extent: float  # of the scene
    viewpoints: Tensor  # [V, 3] the training cameras' positions, on the state's device
    size: int  # the photos' longest side, in pixels


class Densification(NamedTuple):
    """What a strategy is told each time that it runs."""

    budget: int  # Gaussians that all ranks may have afterwards; a strategy need not prune to get down to it
    steps: int  # since the last event
    done: float  # share of the run
    scene: SceneInfo
    generator: torch.Generator  # on the state's device, keyed by the seed and the step


class Change(NamedTuple):
    """What a strategy decides. New Gaussians that are made from old ones inherit their attributes."""

    kept: Tensor  # [count] bool: the rows that stay, with their moments
    born: Sequence[Gaussians] = ()  # start with no history


@dataclass(frozen=True)
class Strategy(ABC):
    """Decides which Gaussians go, and where new ones appear.

    It holds no state of its own, so a resumed run needs only the checkpoint.
    """

    schedule: DensificationSchedule = DensificationSchedule()
    needs_split_sums: ClassVar[bool] = False
    stir_every: ClassVar[int] = 0  # steps; zero for never

    @abstractmethod
    def change(self, state: TrainingState, event: Densification) -> Change:
        """Decide from the statistics gathered since the last event. Rows must not move."""

    def adapt(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        """The hyperparameters with the penalties that this strategy relies on."""
        return hyperparameters

    def paced(self, steps: int, long_schedule: float) -> "Strategy":
        """Fitted to the length of a static scene's run; see `Setup.long_schedule`."""
        return self

    def stir(self, gaussians: Gaussians, event: Densification) -> None:  # noqa: B027
        """Change values in place, between events."""


def living(gaussians: Gaussians) -> Tensor:
    """[N] the rows that are finite and have not faded; all finite ones if that would leave none."""
    finite = gaussians.finite_rows()
    alive = finite & (gaussians.opacities >= MIN_OPACITY)
    return alive | (finite & ~alive.any())


def best(scores: Tensor, eligible: Tensor, count: int, ranks: Ranks = ALONE) -> Tensor:
    """The `count` eligible rows with the highest scores, or all if there are fewer, in ascending order.

    Several `ranks` choose that many in all, and each gets its own.
    """
    if ranks.size > 1:
        count = ranks.among_best(scores[eligible], count)
    count = min(max(count, 0), int(eligible.sum()))
    return scores.where(eligible, -torch.inf).topk(count, sorted=False).indices.sort().values


def in_world(gaussians: Gaussians, offsets: Tensor) -> Tensor:
    """[N, 3] from `offsets` along each Gaussian's own axes, in its standard deviations."""
    return (matrix_from_quaternion(gaussians.rotations) * (gaussians.scales * offsets)[:, None, :]).sum(dim=2)


def normal_like(values: Tensor, event: Densification) -> Tensor:
    return torch.empty_like(values).normal_(generator=event.generator)
