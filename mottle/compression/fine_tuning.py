"""Fine-tuning through the one training loop, with jobs such as pruning at set points on the way."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mottle.compression.rate import RateStep
from mottle.compression.reference_views import Footage
from mottle.compression.sampling import presence
from mottle.scene.gaussians import Gaussians
from mottle.training.loop import optimize
from mottle.training.optim.schedule import bias_correction, view_order
from mottle.training.optim.state import TrainingState
from mottle.training.progress import Progress
from mottle.training.settings import MOST_STEPS
from mottle.training.step import PLAN_ROW, Problem
from mottle.training.stepping import step_for

DEFAULT_STEPS = {"cuda": 6_000, "cpu": 1_000}
# For a run of _SHORT_STEPS. Those of the means and of travel are in median scales.
RATES = {
    "means": 0.04,
    "scales": 2e-2,
    "rotations": 6e-3,
    "opacities": 6e-2,
    "base_color": 1e-2,
    "harmonics": 1e-3,
}
# Waves are left alone. They come from motion that neighbours share, which rows on their own would lose.
MOTION_RATES = {"times": 0.02, "lifetimes": 0.02, "travel": 0.04, "turning": 6e-3}
_GEOMETRY = ("means", "scales", "rotations", *MOTION_RATES)
_SHORTEST_LIFE = 0.5  # frames; any shorter would leave gaps between them in slow motion
_SHORT_STEPS = 600
FINAL_SHARE = 0.1
_FULL_DAMAGE = 0.1
_FULL_PRESENCE = 0.08  # a share of the clip; about four frames in fifty
_TRUST_IN_RENDERS = 0.3  # fitting them harder harms the views that they leave out
_WARM_UP = 20  # steps; Adam's first moves are all of full size, whatever the gradient

Job = tuple[float, Callable[[], None]]  # due once this share of the steps is taken


def default_steps(gaussians: Gaussians) -> int:
    """The device's, or for a long clip so many that each stretch gets what a CPU would give a short one."""
    if (steps := DEFAULT_STEPS.get(gaussians.device.type)) is None:
        return 0
    return min(max(steps, round(DEFAULT_STEPS["cpu"] / _attention(gaussians))), MOST_STEPS)


def mending(gaussians: Gaussians, footage: Footage, steps: int) -> float:
    """From 0 to 1: how well so many steps fill the holes that pruning leaves."""
    return min(steps * _attention(gaussians) / _SHORT_STEPS, 1) ** 0.5 * (
        _TRUST_IN_RENDERS if footage.rendered else 1
    )


def pace_for(footage: Footage, damage: float) -> float:
    """Scales the rates for the `damage` to be mended, a share of the scene's own error. Steps add noise too."""
    return min(damage / _FULL_DAMAGE, 1) ** 0.5 * (_TRUST_IN_RENDERS if footage.rendered else 1)


def _attention(gaussians: Gaussians) -> float:
    """Under 1 if the Gaussians are so brief that each gets little from the steps."""
    return min(presence(gaussians) / _FULL_PRESENCE, 1)


class Tuner:
    def __init__(self, gaussians: Gaussians, footage: Footage, steps: int, seed: int, pace: float) -> None:
        self.state = TrainingState.starting_from(gaussians, len(gaussians), footage.corrections(gaussians))
        self.step: RateStep | None = None  # while it runs
        self._footage, self._steps, self._seed, self._pace = footage, steps, seed, pace

    def run(self, jobs: Sequence[Job], *, geometry_until: float = 1.0) -> Iterator[Progress]:
        """Take the steps, and do `jobs` in their order. With no steps, that is all."""
        agenda = _Agenda(self.state, [(round(share * self._steps), job) for share, job in jobs])
        if self._steps:
            geometry_steps = round(geometry_until * self._steps)
            audience, plan = self._footage.audience, self._plan(geometry_steps)
            problem = Problem(audience.cameras, self._footage.photos, audience.background, plan)
            self.step = RateStep(self.state, problem, step_for(self.state, problem))
        agenda.adjust()
        if self.step:
            shortest = self._shortest_life()
            for progress in optimize(self.state, problem, self.step, agenda):
                if shortest is not None and progress.step < geometry_steps:
                    self.state.gaussians.moves.log_lifetimes.clamp_(min=shortest)
                yield progress
        self.step = None

    def _shortest_life(self) -> float | None:
        gaussians = self.state.gaussians
        if gaussians.motion is None:
            return None
        return min(
            math.log(_SHORTEST_LIFE * gaussians.clip.interval), float(gaussians.moves.log_lifetimes.min())
        )

    def _plan(self, geometry_steps: int) -> np.ndarray:
        steps, views, gaussians = self._steps, len(self._footage.audience.cameras), self.state.gaussians
        random, taken = np.random.default_rng(self._seed), np.arange(1, steps + 1)
        plan = np.zeros(steps, PLAN_ROW)
        plan["view"] = view_order(steps, views, random)
        plan["sh_degree"], plan["backdrop"] = gaussians.sh_degree, random.random((steps, 3))
        # A brief Gaussian's moments build up only in the steps that draw it.
        met = taken * _attention(gaussians)
        pace = bias_correction(met) * np.minimum(met / _WARM_UP, 1)
        pace *= self._pace * min(_SHORT_STEPS / float(met[-1]), 1) ** 0.25
        trains_motion = gaussians.motion is not None and gaussians.basis.kind == "polynomial"
        for name, rate in (RATES | MOTION_RATES if trains_motion else RATES).items():
            end = max(geometry_steps, 1) if name in _GEOMETRY else steps
            plan[f"{name}_rate"][:end] = (rate * pace * FINAL_SHARE ** ((taken / end) ** 2).clip(max=1))[:end]
        for name in ("means_rate", "travel_rate"):
            plan[name] *= float(gaussians.log_scales.median(dim=1).values.median().exp())
        return plan


class _Agenda:
    """The loop's `Density`."""

    growing = False

    def __init__(self, state: TrainingState, jobs: list[tuple[int, Callable[[], None]]]) -> None:
        self._state, self._waiting = state, jobs
        self.event_steps = sorted({step for step, _ in jobs})

    def adjust(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._state.step:
            self._waiting.pop(0)[1]()
