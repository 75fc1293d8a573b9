"""Keeps the matches of each pair that fit one epipolar geometry, and tells from them what kind of lens was used."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh
from torch import Tensor

from mottle.poses.backend import SolverKernels
from mottle.poses.features import Features
from mottle.poses.lenses import Lenses, LensKind
from mottle.poses.matching import Matches
from mottle.poses.vectors import scrambled

MAX_ERROR = 2.0  # working pixels, by Sampson's measure
MIN_INLIERS = 15
SAMPLES, MORE_SAMPLES = 256, 4096
CLEAN = 0.65  # a pair with a smaller share of inliers gets more samples, since the first may all have missed
REFITS = 2
# Degrees from the axis to the middle of the shorter edge, were the picture to reach it.
FISHEYE_ANGLES = (40, 50, 60, 70, 80, 90, 105, 120, 140, 160)
TRIAL_PAIRS, TRIAL_MATCHES, TRIAL_ERROR = 24, 300, 0.7
CLEAR_GAIN = 1.15  # in inliers, for which an ordinary lens is given up
_MATCHES = 1 << 21  # verified at a time


class Verified(NamedTuple):
    inliers: Tensor  # bool [M]
    fundamentals: Tensor  # float64 [P, 3, 3]; second ray @ F @ first ray = 0


def verify(
    backend: SolverKernels,
    features: Features,
    lenses: Lenses,
    matches: Matches,
    seed: int,
    max_error: float = MAX_ERROR,
    clean: float = CLEAN,
) -> Verified:
    """A pair with too few inliers gets none."""
    batches = matches.starts[:-1] // _MATCHES
    parts = [
        _verify(backend, features, lenses, matches.of_pairs(batches == batch), seed, max_error, clean)
        for batch in range(len(matches.pair_of) // _MATCHES + 1)
    ]
    return Verified(*(torch.cat(each) for each in zip(*parts, strict=True)))


def _verify(
    backend: SolverKernels,
    features: Features,
    lenses: Lenses,
    matches: Matches,
    seed: int,
    max_error: float,
    clean: float,
) -> Verified:
    rays = _rays(features, lenses, matches)
    limits = max_error / lenses.mean_focals(matches.pairs)
    found = backend.fundamentals(rays.float(), matches.starts, limits.float(), SAMPLES, seed)
    weak = (found[:, 9] < clean * matches.counts) & (matches.counts >= MIN_INLIERS)
    found[weak] = backend.fundamentals(
        rays[weak[matches.pair_of]].float(),
        matches.of_pairs(weak).starts,
        limits[weak].float(),
        MORE_SAMPLES,
        seed,
    )

    def judged(fundamentals: Tensor) -> tuple[Tensor, Tensor]:
        errors, slopes = _epipolar(fundamentals[matches.pair_of], rays)
        return errors.abs() < limits[matches.pair_of] * slopes, slopes

    best = found[:, :9].double().view(-1, 3, 3)
    inliers, slopes = judged(best)
    for _ in range(REFITS):
        refitted = _least_squares(backend, rays, torch.where(inliers, 1 / slopes, 0), matches.starts)
        new_inliers, new_slopes = judged(refitted)
        better = matches.count(new_inliers) >= 0.98 * matches.count(inliers)
        best, better = refitted.where(better[:, None, None], best), better[matches.pair_of]
        inliers, slopes = new_inliers.where(better, inliers), new_slopes.where(better, slopes)
    return Verified(inliers & (matches.count(inliers) >= MIN_INLIERS)[matches.pair_of], best)


def free_errors(features: Features, lenses: Lenses, matches: Matches) -> Tensor:
    """[M] in working pixels, from an epipolar matrix of any rank that is fitted to each pair's verified `matches`.

    No cameras fit them much better, since cameras have fewer degrees of freedom. The fit is Taubin's: plain least
    squares is biased where the scene is nearly flat.
    """
    rays, pixels = _rays(features, lenses, matches).cpu(), lenses.mean_focals(matches.pairs).tolist()
    errors = rays.new_zeros(len(rays))
    for (start, end), focal in zip(pairwise(matches.starts.tolist()), pixels, strict=True):
        own = rays[start:end]
        for _ in range(REFITS + 1 if len(own) else 0):
            weights = (1 + errors[start:end, None].square()).reciprocal()
            first, second = (own * weights).numpy().reshape(-1, 2, 3).swapaxes(0, 1)
            equations = (own[:, 3:, None].numpy() * first[:, None]).reshape(-1, 9)
            gradients = np.kron(np.eye(3), first.T @ first) + np.kron(second.T @ second, np.eye(3))
            matrix = eigh(equations.T @ equations, gradients + 1e-9 * np.eye(9))[1][:, 0]
            residuals, slopes = _epipolar(torch.from_numpy(matrix.reshape(1, 3, 3)), own)
            errors[start:end] = focal * residuals.abs() / slopes
    return errors


def _rays(features: Features, lenses: Lenses, matches: Matches) -> Tensor:
    rows = matches.features.flatten()
    return lenses.rays(features.pixels[rows], features.pictures[rows]).view(-1, 6)


def _epipolar(fundamentals: Tensor, rays: Tensor) -> tuple[Tensor, Tensor]:
    """Each match's algebraic error, and the length of its gradient. Their ratio is Sampson's error."""
    forward, backward = (fundamentals * rays[:, None, :3]).sum(2), (fundamentals * rays[:, 3:, None]).sum(1)
    return (forward * rays[:, 3:]).sum(1), (forward.square() + backward.square()).sum(1).sqrt()


def _least_squares(backend: SolverKernels, rays: Tensor, weights: Tensor, starts: Tensor) -> Tensor:
    """The matrices of rank two that best fit the weighted matches of each span."""
    equations = (rays[:, 3:, None] * (rays[:, :3] * weights[:, None])[:, None]).reshape(-1, 9, 1)
    each = torch.arange(len(rays), dtype=torch.int32, device=rays.device)
    normal = backend.sum_products(equations, each, each, starts).nan_to_num(0, 0, 0).cpu().numpy()
    u, values, vt = np.linalg.svd(np.linalg.eigh(normal)[1][:, :, 0].reshape(-1, 3, 3))
    return torch.from_numpy(u * (values * [1, 1, 0])[:, None] @ vt).to(rays.device)


def recognise_lenses(
    backend: SolverKernels,
    features: Features,
    lenses: Lenses,
    matches: Matches,
    kind: LensKind | None,
    seed: int,
) -> Lenses:
    """`lenses`, each of the kind through which its own pairs fit best, or else of `kind`.

    Through the wrong kind, epipolar lines are curves. This also gives a fisheye's focal length roughly.
    """
    if not len(matches.pairs):
        return lenses
    moves = (features.pixels[matches.features[:, 0]] - features.pixels[matches.features[:, 1]]).norm(dim=1)
    telling = moves.new_zeros(len(matches.pairs)).index_add_(0, matches.pair_of, moves)
    telling = telling * (matches.counts >= 4 * MIN_INLIERS)
    of_pair, shared = lenses.of_picture[matches.pairs], lenses.of_picture.bincount().tolist()
    for lens, (width, height) in enumerate(lenses.sizes.tolist()):
        options = [(LensKind.PERSPECTIVE, 3 * max(width, height))]  # so long that angles measure pixels
        options += [(LensKind.PANORAMA, width / math.tau)] * (abs(width - 2 * height) <= 2)
        options += [
            (LensKind.FISHEYE, max(width, height) / 2 / math.radians(angle)) for angle in FISHEYE_ANGLES
        ]
        options = [option for option in options if kind in (None, option[0])]
        chosen = options[len(options) // 2 if kind else 0]
        if len(options) > 1 and shared[lens] > 1:
            trial = matches.of_best_pairs(telling * (of_pair == lens).all(1), TRIAL_PAIRS)
            trial = trial.where(trial.ranks(scrambled(trial.features[:, 0])) < TRIAL_MATCHES)
            most = 0.0
            for option in options:
                handicap = 1 if option[0] == LensKind.PERSPECTIVE else CLEAR_GAIN
                if len(trial.pair_of) / handicap > most:
                    inliers, _ = verify(
                        backend, features, lenses.changed(lens, *option), trial, seed, TRIAL_ERROR, 0
                    )
                    most, chosen = max(
                        (most, chosen), (int(inliers.sum()) / handicap, option), key=lambda each: each[0]
                    )
        if chosen[0] != LensKind.PERSPECTIVE:
            lenses = lenses.changed(lens, *chosen)
    return lenses
