"""Fine-tuning through the one training loop, with jobs such as pruning at set points on the way."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mottle.compression.rate import RateTerm
from mottle.compression.reference_views import ReferenceViews
from mottle.compression.sampling import presence
from mottle.errors import MottleError
from mottle.scene.gaussians import Gaussians
from mottle.training.feature import Callback, Feature
from mottle.training.loop import optimize
from mottle.training.optim.moments import PER_GAUSSIAN
from mottle.training.optim.schedule import view_order
from mottle.training.optim.state import TrainingState
from mottle.training.problem import SCHEDULE_ROW, DivergedError, Problem
from mottle.training.progress import Progress
from mottle.training.settings import MOST_STEPS
from mottle.training.step import Step

DEFAULT_STEPS = {"cuda": 6_000, "cpu": 1_000}
_SMALL_SCENE, _FEWEST_STEPS = 20_000, 200  # with fewer Gaussians, the steps fall with their square root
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
MOTION_RATES = {"times": 0.02, "lifetimes": 0.02, "translation": 0.04, "rotation_terms": 6e-3}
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
    """The device's, or for a long clip so many that each time window gets what a CPU would give a short one."""
    if (steps := DEFAULT_STEPS.get(gaussians.device.type)) is None:
        return 0
    steps = min(max(steps, round(DEFAULT_STEPS["cpu"] / _attention(gaussians))), MOST_STEPS)
    return min(max(round(steps * math.sqrt(len(gaussians) / _SMALL_SCENE)), _FEWEST_STEPS), steps)


def recovery(gaussians: Gaussians, references: ReferenceViews, steps: int) -> float:
    """From 0 to 1: how well so many steps fill the holes that pruning leaves."""
    return min(steps * _attention(gaussians) / _SHORT_STEPS, 1) ** 0.5 * (
        _TRUST_IN_RENDERS if references.rendered else 1
    )


def pace_for(references: ReferenceViews, damage: float) -> float:
    """Scales the rates for the `damage` to be repaired, a share of the scene's own error. Steps add noise too."""
    return min(damage / _FULL_DAMAGE, 1) ** 0.5 * (_TRUST_IN_RENDERS if references.rendered else 1)


def _attention(gaussians: Gaussians) -> float:
    """Under 1 if the Gaussians are so brief that each gets little from the steps."""
    return min(presence(gaussians) / _FULL_PRESENCE, 1)


class Tuner:
    def __init__(
        self,
        gaussians: Gaussians,
        references: ReferenceViews,
        steps: int,
        seed: int,
        pace: float,
        features: Sequence[Feature] = (),
    ) -> None:
        self._features = features
        self.state = TrainingState.starting_from(
            gaussians, len(gaussians), references.camera_parameters(gaussians)
        )
        self.rate: RateTerm | None = None  # while it takes steps
        self._references, self._steps, self._seed, self._pace = references, steps, seed, pace

    def run(self, jobs: Sequence[Job], *, geometry_until: float = 1.0) -> Iterator[Progress]:
        """Take the steps, and do `jobs` in their order. With no steps, that is all."""
        state, references, geometry_steps = self.state, self._references, round(geometry_until * self._steps)
        callbacks = [Callback([round(share * self._steps)], job) for share, job in jobs]
        if self._steps:
            schedule = self._schedule(geometry_steps)
            problem = Problem(
                references.view_set.cameras,
                references.photos,
                references.view_set.background,
                schedule,
                references.ssim_weight,
                mixed_precision=True,
            )
            self.rate = RateTerm(schedule, state.parameters.device)
        for callback in callbacks:
            if 0 in callback.steps:
                callback.run()
        if self.rate:
            step = Step(
                state,
                problem,
                [*references.features(state, geometry_until), *self._features, self.rate.feature],
                seed=self._seed,
            )
            shortest = self._shortest_life()
            try:  # skipping a step would drop rows, which the entropy model is not told of
                for progress in optimize(state, problem, step, callbacks, most_skipped=0):
                    if shortest is not None and progress.step < geometry_steps:
                        state.gaussians.moves.log_lifetimes.clamp_(min=shortest)
                    yield progress
            except DivergedError as error:
                raise MottleError("Fine-tuning diverged. Compress without it: --steps 0.") from error
        self.rate = None

    def _shortest_life(self) -> float | None:
        gaussians = self.state.gaussians
        if gaussians.motion is None:
            return None
        return min(
            math.log(_SHORTEST_LIFE * gaussians.clip.interval), float(gaussians.moves.log_lifetimes.min())
        )

    def _schedule(self, geometry_steps: int) -> np.ndarray:
        steps, views, gaussians = self._steps, len(self._references.view_set.cameras), self.state.gaussians
        random, taken = np.random.default_rng(self._seed), np.arange(1, steps + 1)
        schedule = np.zeros(steps, SCHEDULE_ROW)
        schedule["view"] = view_order(steps, views, random)
        schedule["sh_degree"], schedule["backdrop"] = gaussians.sh_degree, random.random((steps, 3))
        # A brief Gaussian's moments build up only in the steps that draw it.
        met = taken * _attention(gaussians)
        pace = PER_GAUSSIAN.bias_correction(met) * np.minimum(met / _WARM_UP, 1)
        pace *= self._pace * min(_SHORT_STEPS / float(met[-1]), 1) ** 0.25
        trains_motion = gaussians.motion is not None and gaussians.basis.kind == "polynomial"
        for name, rate in (RATES | MOTION_RATES if trains_motion else RATES).items():
            end = max(geometry_steps, 1) if name in _GEOMETRY else steps
            schedule[f"{name}_lr"][:end] = (rate * pace * FINAL_SHARE ** ((taken / end) ** 2).clip(max=1))[
                :end
            ]
        for name in ("means_lr", "translation_lr"):
            schedule[name] *= float(gaussians.log_scales.median(dim=1).values.median().exp())
        return schedule
