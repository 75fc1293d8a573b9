"""Pruning by measured importance: how many Gaussians to keep, and the rounds that get there."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from mottle.compression.fine_tuning import Job
from mottle.compression.importance import ViewSet, removal_errors
from mottle.compression.searching import search
from mottle.compression.settings import Quality, Scorer
from mottle.compression.spectral import spectral_scores
from mottle.compression.variation import summed_weights, variation_scores
from mottle.training.optim.state import TrainingState

ROUNDS = 3
ROUNDS_END = 0.3  # share of the fine-tuning by which the last round has been recovered from
# A Gaussian takes about 70 bits, and stays if its removal error is the lambda of so many. Without fine-tuning
# the holes add up to more than their sum; with it, the neighbours fill most of each.
BITS_UNTUNED, BITS_TUNED = 30.0, 200.0
_ROUNDING_BITS = 25.0  # rounding one Gaussian's values adds about the error that so many bits cost
ADDED_ERROR: dict[Quality, float] = {"low": 0.3, "medium": 0.1, "high": 0.03}  # times the scene's own


class Ranking:
    """The removal errors of a scene as it came, and what they say that a bit is worth."""

    def __init__(self, errors: Tensor, recovery: float) -> None:
        """`recovery` is from 0 to 1, as `fine_tuning.recovery` gives it."""
        self.errors, self._bits = errors, BITS_UNTUNED + (BITS_TUNED - BITS_UNTUNED) * recovery
        self._falling = errors.double().sort(descending=True).values.clamp_min(1e-30)
        self.visible = max(int((errors > 0).sum()), 1)

    def added_error(self, lambda_: float) -> float:
        """Roughly what pruning and rounding lose at this lambda."""
        return float(self._falling.clamp_max(_ROUNDING_BITS * lambda_).sum())

    def lambda_at(self, count: int) -> float:
        """The lambda at which just `count` Gaussians are worth keeping."""
        return float(self._falling[count - 1]) / self._bits

    def for_quality(self, quality: Quality, own_error: float) -> tuple[int, float]:
        """The count and the lambda that add the quality's share to the error that the scene has already."""
        total, share = float(self._falling.sum()), ADDED_ERROR[quality]
        budget = share * min(own_error, total)

        guess = budget / (_ROUNDING_BITS * len(self._falling))
        lambda_ = search(
            lambda each: (self.added_error(each), None), guess, (guess, total), (0.99 * budget, budget), 0.7
        ).setting
        worthy = int((self._falling > self._bits * lambda_).sum())
        # Where all matter alike, none would be worth keeping, and yet they cannot all go.
        needed = int((self._falling.cumsum(dim=0) < (1 - share) * total).sum()) + 1
        return min(max(worthy, needed), self.visible), lambda_


def best_rows(scores: Tensor, count: int) -> Tensor:
    """The rows of the highest `count` scores, in their order."""
    return scores.topk(min(count, len(scores)), sorted=False).indices.sort().values


def rounds(state: TrainingState, view_set: ViewSet, scorer: Scorer, errors: Tensor, count: int) -> list[Job]:
    """Jobs that bring `state`, whose removal errors are `errors`, down to `count` rows by equal factors.

    Of two Gaussians that stand in for each other, either seems free to go. So each round measures anew.
    """
    start = max(int((errors > 0).sum()), count) if scorer != "spectral" else state.count

    def prune(kept: int, scores: Callable[[], Tensor]) -> None:
        if kept < state.count:
            state.keep(best_rows(scores(), kept))

    def measure() -> Tensor:
        if scorer == "spectral":
            return spectral_scores(state.gaussians.centres())
        if scorer != "error":
            return {"variation": variation_scores, "weight": summed_weights}[scorer](
                state.gaussians, view_set
            )
        return (
            errors
            if state.count == len(errors) and not state.step
            else removal_errors(state.gaussians, view_set)
        )

    counts = [round(start * (count / start) ** ((done + 1) / ROUNDS)) for done in range(ROUNDS)]
    return [(ROUNDS_END * done / ROUNDS, partial(prune, kept, measure)) for done, kept in enumerate(counts)]
