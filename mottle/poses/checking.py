"""Judges a model by the matches, so that a wrong one does not pass as right."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array, eye_array
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor

from mottle.poses.matching import Matches
from mottle.poses.model import Reconstruction
from mottle.poses.triangulating import epipolar_errors
from mottle.poses.vectors import summed

MAX_ERROR = 4.0  # working pixels
STRONG = 30  # matches; the pairs that symmetry and chance make up mostly have fewer
TRUSTED_AGREEMENT = 0.9
FITTING = 0.4  # of a pair's matches
TIE = 5  # points that a picture must share with two others, for its distance from them to be known
HOPS = 3  # along the spanning tree, within which pairs are taken not to be look-alikes


@dataclass(frozen=True)
class Verdict:
    agreement: float  # the share of the strong pairs among the placed pictures that fit their cameras
    torn: list[int]  # pictures that contradict those with which they share most
    fitted: float  # how many matches fit, each counted by how well

    @property
    def sound(self) -> bool:
        return not self.torn and self.agreement >= TRUSTED_AGREEMENT


def spanning_tree(matches: Matches, count: int) -> Tensor:
    """bool [P] the strongest pairs that join the `count` pictures.

    Two pictures of one place share more than two of look-alike places, so these are the pairs to trust.
    """
    (first, second), counts = matches.pairs.T.cpu().numpy(), matches.counts.cpu().numpy()
    ranks = np.argsort(np.argsort(-counts, kind="stable")) + 1.0
    linked = counts > 0
    tree = minimum_spanning_tree(
        coo_array((ranks[linked], (first[linked], second[linked])), shape=(count, count))
    )
    return torch.from_numpy(np.isin(ranks, tree.data)).to(matches.pairs.device)


def near_in_tree(matches: Matches, count: int) -> Tensor:
    """bool [P] the pairs within HOPS along the spanning tree."""
    first, second = matches.pairs[spanning_tree(matches, count)].T.cpu().numpy()
    tree = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    reach = step = (tree + tree.T + eye_array(count)).tocsr()
    for _ in range(HOPS - 1):
        reach = reach @ step
    return torch.from_numpy(reach[tuple(matches.pairs.T.cpu().numpy())] > 0).to(matches.pairs.device)


def _fitting(model: Reconstruction, matches: Matches, errors: Tensor) -> Tensor:
    """bool [M]. A wrong camera can have the right epipolar lines, over flat ground or along a straight path.

    But then a match's features belong to different points.
    """
    first, second = model.point_of_feature[matches.features].T
    return (errors < MAX_ERROR) & (first == second)


def judge(model: Reconstruction, matches: Matches) -> Verdict:
    """`model` has all its points, and `matches` are the verified ones."""
    count, errors = len(model.placed), epipolar_errors(model, matches)
    fits = matches.count(_fitting(model, matches, errors)) > FITTING * matches.counts
    strong = model.placed[matches.pairs].all(1) & (matches.counts >= STRONG)
    trusted = spanning_tree(matches, count) & strong
    torn = torch.zeros_like(model.placed)
    torn[matches.pairs[trusted & ~fits]] = True

    # Cameras on a line fit any pair at any spacing. But a feature that two pairs share must be one point in both.
    ends = matches.features[trusted[matches.pair_of]]
    points = model.point_of_feature[ends]
    size = len(model.features.pictures)
    shared = (ends.flatten().bincount(minlength=size) > 1) & (model.point_of_feature >= 0)
    split = ends[points[:, 0] != points[:, 1]].flatten().bincount(minlength=size) > 0
    tried, failed = summed(torch.stack([shared, shared & split]).long(), model.features.pictures, count)
    torn |= (tried >= 2 * TIE) & (failed > 0.7 * tried)
    return Verdict(
        float(fits[strong].double().mean()) if strong.any() else 1.0,
        torn.nonzero()[:, 0].tolist(),
        fitted(errors),
    )


def fitted(errors: Tensor) -> float:
    """How many matches with these `errors` [M] fit, each counted by how well."""
    return float((1 - errors.square().nan_to_num(1)).clamp(min=0).sum())


def supported(model: Reconstruction, matches: Matches) -> Reconstruction:
    """Without the pictures that most of their matches contradict, and those that are not tied rigidly to the rest."""
    both = model.placed[matches.pairs].all(1)
    tallies = torch.stack(
        [matches.count(_fitting(model, matches, epipolar_errors(model, matches))), matches.counts * both]
    )
    fitting, total = summed(tallies.repeat_interleave(2, 1), matches.pairs.flatten(), len(model.placed))
    model = model.only(2 * fitting > total)

    # Grow groups as an incremental mapper could have, from the pairs that share most, and keep the largest.
    first, second = model.point_of_feature[matches.features].T
    shares = matches.count((first == second) & (first >= 0))
    best, untried = torch.zeros_like(model.placed), model.placed.clone()
    while untried.sum() > best.sum() and (worth := shares * untried[matches.pairs].all(1)).any():
        group = torch.zeros_like(best)
        group[matches.pairs[worth.argmax()]] = True
        while True:
            known = summed(group[model.pictures].int(), model.point_of, len(model.points)) >= 2
            grown = group | (summed(known[model.point_of].int(), model.pictures, len(group)) >= TIE)
            if torch.equal(grown, group):
                break
            group = grown
        best, untried = (group if group.sum() > best.sum() else best), untried & ~group
    return model.only(best)
