"""The last adjustments of a model whose cameras are all about right."""

from dataclasses import replace

from torch import Tensor

from mottle.poses.adjusting import adjust
from mottle.poses.backend import SolverKernels
from mottle.poses.checking import MAX_ERROR
from mottle.poses.job import Report
from mottle.poses.matching import Matches
from mottle.poses.model import Reconstruction
from mottle.poses.triangulating import thinned, triangulate

ROUNDS = 4  # at most, of finding the points again and adjusting
SETTLED = 0.005  # of the observations; a round that gains fewer is the last
POINTS_PER_PAIR = 100  # more make a step slower, and hardly better
ALL_UP_TO = 200_000  # observations, which the last adjustment takes without thinning
EXACT = 0.4  # working pixels
RICHER_LENS_GAIN, OWN_LENSES_GAIN = 0.025, 0.1  # of the loss
OWN_LENSES_FROM = 4  # pictures; fewer do not fix a focal length each


def refine(
    backend: SolverKernels, model: Reconstruction, matches: Matches, maybe_own_lens: Tensor, report: Report
) -> Reconstruction:
    """The pictures that have `maybe_own_lens` [N] are each given one, if that explains much."""
    model = triangulate(model, matches, MAX_ERROR)
    for done in range(ROUNDS):
        report("refining", done, ROUNDS + 1)
        before = len(model.seen)
        model = adjust(backend, thinned(model, matches, POINTS_PER_PAIR), scale=1.0, steps=25, tolerance=3e-4)
        if done == 0 and model.size >= OWN_LENSES_FROM:
            model = _with_own_lenses(backend, model, maybe_own_lens)
        model = triangulate(model, matches, MAX_ERROR)
        if len(model.seen) < (1 + SETTLED) * before:
            break

    # Now heed mostly the exact matches. Those that slide along outlines bend the model.
    report("refining", ROUNDS, ROUNDS + 1)
    model = thinned(model, matches, POINTS_PER_PAIR) if len(model.seen) > ALL_UP_TO else model
    model = adjust(backend, model, scale=EXACT, steps=25, tolerance=2e-4)
    # Further parameters of the lens are kept only if they explain much. Otherwise they would fit other faults.
    richer = adjust(backend, model, scale=EXACT, steps=12, tolerance=2e-4, whole_lens=True)
    model = richer if robust_loss(richer) < (1 - RICHER_LENS_GAIN) * robust_loss(model) else model
    report("refining", ROUNDS + 1, ROUNDS + 1)
    return triangulate(model, matches, MAX_ERROR)


def _with_own_lenses(backend: SolverKernels, model: Reconstruction, pictures: Tensor) -> Reconstruction:
    lenses = model.lenses.separated(pictures)
    if len(lenses.kinds) == len(model.lenses.kinds):
        return model
    own = adjust(backend, replace(model, lenses=lenses), scale=1.0, steps=25, tolerance=OWN_LENSES_GAIN / 10)
    return own if robust_loss(own) < (1 - OWN_LENSES_GAIN) * robust_loss(model) else model


def robust_loss(model: Reconstruction) -> float:
    return float((model.errors() / EXACT).square().log1p().sum())
