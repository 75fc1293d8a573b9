"""From the view graph to a model that can be trusted, by one way after another until one gives it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.poses.adjusting import WELL_KNOWN, adjust
from mottle.poses.backend import SolverKernels
from mottle.poses.bridging import bridge
from mottle.poses.checking import (
    MAX_ERROR,
    TRUSTED_AGREEMENT,
    Verdict,
    fitted,
    judge,
    near_in_tree,
    supported,
)
from mottle.poses.colmap.child import Colmap, SolverError
from mottle.poses.graph import ViewGraph
from mottle.poses.job import Report
from mottle.poses.lenses import Lenses, LensKind
from mottle.poses.locating import MOST_POINTS, attach, from_pair, locate
from mottle.poses.matching import Matches
from mottle.poses.model import Reconstruction
from mottle.poses.pairing import rescuing_pairs
from mottle.poses.refining import refine
from mottle.poses.starting import calibrated, relate, start_by_colmap, start_globally
from mottle.poses.triangulating import components, thinned, triangulate
from mottle.poses.vectors import summed
from mottle.poses.verifying import free_errors

GLOBAL_FROM = 4  # pictures
ONE_BY_ONE_UP_TO = 1000  # pictures; beyond, the other ways take too long
BRIDGED_UP_TO = 8  # pictures; among more, one that hangs by a single pair is better left out
CLEARLY_BETTER = 0.02  # the likelier way is tried first, and stays unless another fits so many more matches
ENOUGH = 0.95  # of the pictures that matches join; a sound model with fewer is no reason to stop trying
FOCAL_SLIP = 0.12  # as a logarithm; a start from focal lengths that prove further off is made again
WHOLE_ONES = 3  # a tear that so many whole models have lies in the matches, and no other way will mend it
OTHER_FOCALS = (0.55, 1.3, 2.2)  # times the longer side
INITIAL_PAIRS, INITIAL_CANDIDATES = 2, 30
ROUGH_STEPS = 24
GROWTH = 1.3  # of a model, after which all of it is adjusted again
ROUGH_POINTS = 20  # for each pair of pictures
ROUGH_OBSERVATIONS = 10_000  # but about so many at least in all


class Candidate(NamedTuple):
    model: Reconstruction
    verdict: Verdict
    mapper: str

    def merit(self, margin: float = 0) -> tuple[float, float]:
        """A tear costs a good part of the pictures, since any number of them may be misplaced beyond it."""
        tears = len(self.verdict.torn)
        return self.model.size * (0.6 if tears else 1) - tears, self.verdict.fitted * (1 + margin)


@dataclass(frozen=True)
class Mapper:
    backend: SolverKernels
    colmap: Colmap
    graph: ViewGraph
    seed: int
    report: Report

    def best(self) -> Candidate | None:
        """The first model that is sound and nearly whole, or else the best of all."""
        count, whole_ones = len(self.graph.features.counts), 0
        best: Candidate | None = None
        unbridged: Candidate | None = None

        def focals_known() -> bool:
            return best is not None and best.verdict.sound and best.model.size >= WELL_KNOWN

        try:
            for name, model in self._attempts(focals_known):
                if model.size < max(2, unbridged.merit()[0] if unbridged else 0):
                    continue
                candidate = self._refined(model, name)
                if unbridged is None or candidate.merit() > unbridged.merit(CLEARLY_BETTER):
                    unbridged = candidate  # a bridge would also make a false model whole, and the winner
                    if candidate.model.size < count <= BRIDGED_UP_TO:
                        candidate = self._with_bridges(candidate)
                if best is None or candidate.merit() > best.merit(CLEARLY_BETTER):
                    best = candidate
                linked = self.graph.verified.pairs[self.graph.verified.counts > 0]
                enough = ENOUGH * int(components(linked, count).bincount().max())
                whole_ones += (
                    candidate.model.size >= enough and candidate.verdict.agreement >= TRUSTED_AGREEMENT
                )
                done = (best.verdict.sound and best.model.size >= enough) or whole_ones == WHOLE_ONES
                # Fewer pictures fit several focal lengths, so all are tried while another could win.
                if done and (count >= GLOBAL_FROM or self._cannot_be_beaten(best)):
                    break
        except SolverError:  # a crash in a later attempt need not cost the result of an earlier one
            if best is None:
                raise
        return best

    def _cannot_be_beaten(self, best: Candidate) -> bool:
        """The pairs are fitted with its distortion and without, which may only make up for a false focal length."""
        graph = self.graph
        most = max(
            fitted(free_errors(graph.features, lenses, graph.verified))
            for lenses in (graph.lenses, best.model.lenses)
        )
        return best.merit(CLEARLY_BETTER) >= (len(graph.features.counts), most)

    def _refined(self, model: Reconstruction, mapper: str) -> Candidate:
        model = refine(self.backend, model, self.graph.candidates, self.graph.maybe_own_lens, self.report)
        return Candidate(model, judge(model, self.graph.verified), mapper)

    def _with_bridges(self, given: Candidate) -> Candidate:
        if (first := self._bridged(given.model)) is given.model:
            return given
        bridged = self._refined(first, given.mapper)
        # Unless points now tie them, nothing held the bridges' lengths while the lens changed. So they are made again.
        if supported(bridged.model, self.graph.verified).size < first.size:
            model = self._bridged(bridged.model.only(given.model.placed))
            bridged = Candidate(model, judge(model, self.graph.verified), given.mapper)
        return bridged if bridged.merit() > given.merit() else given

    def _bridged(self, model: Reconstruction) -> Reconstruction:
        matches = self.graph.verified
        while (grown := bridge(self.colmap, model, matches, self.seed)) is not model:
            grown = self._adjusted(grown, MAX_ERROR, matches, moving=grown.placed & ~model.placed)
            model = triangulate(grown, matches, MAX_ERROR)
        return model

    def _attempts(self, focals_known: Callable[[], bool]) -> Iterator[tuple[str, Reconstruction]]:
        graph, count = self.graph, len(self.graph.features.counts)
        lenses = graph.lenses
        if count >= GLOBAL_FROM:
            model = self._calibrating(lenses, "placing cameras")
            lenses = model.lenses
            yield "global", self._completed(model, "placing the rest")

            # Look-alike places fold a model. Without the far pairs it unfolds, and true loops close after that.
            near = near_in_tree(graph.verified, count)
            if (graph.verified.counts[~near] > 0).any():
                self.report("placing cameras by the surest pairs", 0, count)
                model = self._globally(lenses, graph.verified.of_pairs(near))
                yield "global", self._completed(model, "placing the rest")
            if graph.maybe_own_lens.any():
                own = graph.lenses.separated(graph.maybe_own_lens)
                model = self._calibrating(own, "trying a lens for each photo")
                yield "global", self._completed(model, "placing the rest")
        if count > ONE_BY_ONE_UP_TO:
            return
        for model in self._initial_models(lenses, INITIAL_PAIRS):
            yield "incremental", self._completed(model, "placing cameras from one pair")
        guessed = lenses.stated.isnan() & (lenses.kinds == LensKind.PERSPECTIVE)
        for focal in OTHER_FOCALS if guessed.any() and not focals_known() else ():
            other = graph.lenses.changed(guessed, LensKind.PERSPECTIVE, focal * lenses.sizes[guessed].amax(1))
            for model in self._initial_models(other, 1):
                yield "incremental", self._completed(model, "trying other focal lengths")
        if count >= GLOBAL_FROM:
            stage = "placing cameras with COLMAP"
            model = start_by_colmap(
                self.colmap, graph, self.seed, lambda done: self.report(stage, done, count)
            )
            model = self._adjusted(model, 2 * MAX_ERROR, graph.verified)
            yield "COLMAP", self._completed(model, "placing the rest")

    def _calibrating(self, guessed: Lenses, stage: str) -> Reconstruction:
        graph, count = self.graph, len(guessed.of_picture)
        self.report(stage, 0, count)
        lenses = calibrated(self.colmap, graph, guessed, self.seed)
        model = self._globally(lenses, graph.verified)
        # Pairs tell focal lengths poorly, and wrong ones bend the start. Adjusting it has found better ones.
        if (model.lenses.focals / lenses.focals).log().abs().median() > FOCAL_SLIP:
            model = self._globally(model.lenses, graph.verified)
        self.report(stage, model.size, count)
        return model

    def _globally(self, lenses: Lenses, matches: Matches) -> Reconstruction:
        model = start_globally(self.backend, self.colmap, self.graph.features, lenses, matches, self.seed)
        for max_error in (4 * MAX_ERROR, 2 * MAX_ERROR):
            model = self._adjusted(model, max_error, matches)
        return model

    def _initial_models(self, lenses: Lenses, count: int) -> Iterator[Reconstruction]:
        """From pairs with many matches and a wide baseline, and no picture in common."""
        features, matches = self.graph.features, self.graph.verified
        moves = torch.sub(*features.pixels[matches.features].unbind(1)).norm(dim=1) / lenses.sizes.max()
        worth = summed(moves.clamp(max=0.1), matches.pair_of, len(matches.pairs))
        best, scored = matches.of_best_pairs(worth, INITIAL_CANDIDATES), []
        for pair, found in enumerate(relate(self.colmap, features, lenses, best, MOST_POINTS, self.seed)):
            if found is not None:
                model = from_pair(features, lenses, best.pairs[pair].tolist(), found)
                rays = model.rays_of(best.features[best.pair_of == pair].flatten()).view(3, -1, 2)
                angles = (rays[..., 0] - rays[..., 1]).norm(dim=0)
                scored.append((float(angles.clamp(max=math.radians(15)).sum()), model))
        used = torch.zeros_like(lenses.of_picture, dtype=torch.bool)
        for _, model in sorted(scored, key=lambda each: -each[0]):
            if count and not (used & model.placed).any():
                used, count = used | model.placed, count - 1
                yield self._adjusted(model, 2 * MAX_ERROR, matches)

    def _adjusted(
        self, model: Reconstruction, max_error: float, matches: Matches, moving: Tensor | None = None
    ) -> Reconstruction:
        """With cameras adjusted to new points, of which only those used are left."""
        model = triangulate(model, matches, max_error)
        if len(model.seen) > ROUGH_OBSERVATIONS:
            model = thinned(model, matches, max(ROUGH_POINTS, ROUGH_OBSERVATIONS // model.size**2))
        steps = ROUGH_STEPS if moving is None else ROUGH_STEPS // 3
        return adjust(self.backend, model, scale=max_error / 4, steps=steps, tolerance=2e-3, moving=moving)

    def _completed(self, model: Reconstruction, stage: str) -> Reconstruction:
        """Without its misplaced pictures, with all that can be added, and with all its points."""
        graph = self.graph
        for last in (False, True):
            model = supported(triangulate(model, graph.verified, MAX_ERROR), graph.verified)
            if model.size < 2 or model.placed.all():
                return model
            if last:
                graph.extend(
                    rescuing_pairs(graph.alike, graph.linked, model.placed.cpu().numpy()), "matching the rest"
                )
            if (grown := self._grown(model, stage)) is not model:
                model = self._adjusted(grown, 2 * MAX_ERROR, graph.verified)
            elif last:
                return model
        return supported(triangulate(model, graph.verified, MAX_ERROR), graph.verified)

    def _grown(self, model: Reconstruction, stage: str) -> Reconstruction:
        """Add pictures round by round. Between adjustments of the whole, only the edge of the model is worked on."""
        graph, settled = self.graph, model.size
        pairs = graph.verified.pairs[graph.verified.counts > 0]

        def with_neighbours(pictures: Tensor) -> Tensor:
            result = pictures.clone()
            result[pairs[pictures[pairs].any(1)]] = True
            return result

        while not model.placed.all():
            grown = locate(self.colmap, model, graph.candidates, ~model.placed, self.seed)
            if grown is model:
                grown = attach(self.colmap, model, graph.verified, ~model.placed, self.seed)
            if grown is model:
                break
            self.report(stage, grown.size, len(grown.placed))
            if grown.size >= GROWTH * settled:
                model, settled = self._adjusted(grown, 2 * MAX_ERROR, graph.verified), grown.size
            else:
                new = with_neighbours(grown.placed & ~model.placed)
                near = graph.verified.of_pairs(new[graph.verified.pairs].any(1))
                model = self._adjusted(grown, 2 * MAX_ERROR, near, moving=new)
            edge = with_neighbours(~model.placed)
            model = triangulate(model, graph.verified.of_pairs(edge[graph.verified.pairs].any(1)), MAX_ERROR)
        return model
