"""Chooses how motion is coded: the slabs, the components and every step.

What a value of motion does to the pictures follows from what was measured of the Gaussian as it stands. A
coefficient shifts or turns it by its function of time, and time and lifetime change its opacity. Those are
averaged over its life within the clip, so the moments between two frames count as well.
"""

import math

import torch
from torch import Tensor

from mottle.compression.encoding.lives import Lives, lives_of
from mottle.compression.importance import Sensitivity
from mottle.formats.codec import columns, motion
from mottle.formats.codec.columns import Column, Known
from mottle.formats.codec.entropy import Writer
from mottle.formats.codec.fitting import best_steps
from mottle.formats.codec.fixed import FRACTION_BITS, LARGEST, ONE
from mottle.formats.codec.motion import Paths, Slabs, Track, power_of_two
from mottle.formats.codec.tools import Tools
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import LASTING, Motion
from mottle.scene.rotations import multiply_quaternions

WIDEST_LIFETIME_STEP = 0.6
WIDEST_TIME_STEP = 1.0  # lifetimes
WIDEST_TRAVEL_STEP = 2.0  # standard deviations
WIDEST_TURNING_STEP = 0.5
BRIEF_SHARE = 0.02  # of the rows are briefer than the lifetime that sets the next two
SLAB_LIVES, SPAN_LIVES = 4.0, 8.0
CASCADE = 0.5  # octaves by which a level's steps are finer than the next level's, which inherits its errors
_COMPONENT_BITS = 13  # fractional
_MODEL_BYTES = 100  # of one column
_FLATTEST = 1e-4  # a mix of the functions counts as at least so large, squared
_SAMPLE_SIZE = 8192
_SHORTEST_LIFE = -16.0


def choose_slabs(moves: Motion, tools: Tools) -> tuple[Slabs, Tensor]:
    """The slabs, and that of each row. None is empty."""
    brief = math.exp(min(max(_quantile(moves.log_lifetimes, BRIEF_SHARE), _SHORTEST_LIFE), LASTING))
    briefest = min(max(round(-math.log2(SPAN_LIVES * brief)), 1), motion.BRIEFEST)
    width = max(SLAB_LIVES * brief if tools.slabs else 16 / 2**briefest, 4 / motion.MOST_SLABS)
    times = moves.times.double().clamp(-0.5, 1.5)
    _, slabs, sizes = ((times + 0.5) // width).unique(return_inverse=True, return_counts=True)
    middles = times.new_zeros(len(sizes)).index_add_(0, slabs, times) / sizes
    return Slabs(briefest, (middles * 2**motion.TIME_BITS).round().long().tolist()), slabs


class _TrackFit:
    """The principal components of coefficients, under the mean product of their functions of time."""

    def __init__(
        self, coefficients: Tensor, products: Tensor, stiffness: Tensor, widest: Tensor, tools: Tools
    ) -> None:
        """`coefficients` [N, K, C] are of stretched functions, with `products` [K, K].

        `stiffness` [N] is the error of a unit shift or turn, and `widest` [N] the largest step of one.
        """
        self.stiffness, self.widest = stiffness, widest
        _, terms, parts = coefficients.shape
        sizes = products.diagonal().sqrt().clamp_min(1e-15)
        squares, axes = torch.linalg.eigh(products / sizes / sizes[:, None])
        mixes = axes * squares.clamp_min(_FLATTEST).sqrt() if tools.components else torch.eye(terms).double()
        whitening = torch.kron((sizes[:, None] * mixes).contiguous(), torch.eye(parts).double())
        stride = len(coefficients) // _SAMPLE_SIZE + 1
        sample = (coefficients[::stride].flatten(1) * stiffness[::stride, None].sqrt()).cpu() @ whitening
        energies, components = (part.flip(-1) for part in torch.linalg.eigh(sample.T @ sample))
        if not tools.components:
            energies, components = torch.ones_like(energies), torch.eye(len(energies)).double()

        # A weak component's entries need fewer digits.
        shifts = ((energies[0] / energies.clamp_min(1e-200)).clamp_min(1).log2() / 2).long()
        self.shifts = shifts.clamp_max(motion.LARGEST_SHIFT)
        exponents = -sizes.log2().ceil().long() - _COMPONENT_BITS
        quanta = power_of_two(exponents + self.shifts[:, None])[..., None]
        entries = ((components.T @ whitening.inverse()).view(-1, terms, parts) / quanta).round()
        self.entries = entries.long().clamp(-motion.LARGEST_ENTRY, motion.LARGEST_ENTRY)
        self.components = (self.entries * quanta).to(coefficients.device)  # [R, K, C]
        self.analysis = self.components.flatten(1).cpu().inverse().to(coefficients.device)

        peaks = (coefficients[::stride].flatten(1) @ self.analysis).abs().amax(dim=1)
        unit = min(2 * _quantile(peaks, 0.99) / LARGEST or math.inf, _quantile(widest, 0.5) / 128)
        self.log_unit = min(max(math.ceil(math.log2(unit)), -100), 100)
        self.exponents = exponents + self.log_unit
        # The mean square of each component over each row's life, which `measure` fills in.
        self.powers = stiffness.new_empty(len(stiffness), terms * parts)

    def measure(self, lives: Lives) -> None:
        products = lives.products(self.components.shape[1])
        forms = (self.components @ self.components.mT).flatten(1)
        self.powers[lives.rows] = (products.flatten(1) @ forms.T).clamp(1e-6, 1e12).float()


class MotionFit:
    """All that does not depend on lambda. Rows are in coding order, and none is still."""

    def __init__(
        self, gaussians: Gaussians, sensitivity: Sensitivity, slabs: Slabs, of_rows: Tensor, tools: Tools
    ) -> None:
        basis, moves = gaussians.basis, gaussians.moves
        self._basis, self._slabs, self._tools = basis, slabs, tools
        moves = moves._replace(log_lifetimes=moves.log_lifetimes.clamp(_SHORTEST_LIFE, LASTING))
        self._log_lifetimes, self._waits = moves.log_lifetimes, moves.times - slabs.times_of(of_rows)
        self._briefness = (-moves.log_lifetimes / math.log(2)).long().clamp(1, slabs.briefest)

        rotations = gaussians.rotations[:, None]
        inverses = rotations * rotations.new_tensor([1, -1, -1, -1]) / rotations.square().sum(2, keepdim=True)
        self._coefficients = moves.travel, multiply_quaternions(moves.turning, inverses)
        extents = gaussians.log_scales.median(dim=1).values.clamp(-30, 30).exp()
        extents = extents.hypot(sensitivity.pixel_sizes / 2)
        scales = (
            (sensitivity.shifts.mean(dim=1), WIDEST_TRAVEL_STEP * extents),
            (sensitivity.turns.sum(dim=1), torch.full_like(extents, WIDEST_TURNING_STEP)),
        )

        sample = slice(None, None, len(gaussians) // (_SAMPLE_SIZE // 4) + 1)
        some = lives_of(Motion(*(part[sample] for part in moves)), basis, self._briefness[sample])
        products = torch.cat([lives.products(basis.terms) for lives in some]).mean(dim=0).cpu()
        stretched = [self._stretched(track, self._briefness) for track in range(1 + bool(basis.turns))]
        self._tracks = [
            _TrackFit(each, products[: each.shape[1], : each.shape[1]], *scale, tools)
            for each, scale in zip(stretched, scales, strict=False)
        ]

        self._by_lifetime, self._by_time = torch.empty_like(extents), torch.empty_like(extents)
        for lives in lives_of(moves, basis, self._briefness):
            rows, squares = lives.rows, lives.aways.square()
            removal, moved = sensitivity.removal[rows], torch.zeros_like(extents[rows])
            for track, coefficients in zip(self._tracks, stretched, strict=True):
                track.measure(lives)
                slopes = lives.slopes[..., : coefficients.shape[1]] @ coefficients[rows].float()
                moved += track.stiffness[rows] * lives.mean(slopes.square().sum(dim=2))
            fading = removal * lives.mean(squares) * (-2 * moves.log_lifetimes[rows]).exp()
            self._by_time[rows] = (fading + moved * 4.0 ** self._briefness[rows]).nan_to_num(0)
            self._by_lifetime[rows] = removal * lives.mean(squares.square())

    def write(self, writer: Writer, known: Known, lambda_: float) -> Paths:
        """Code the columns, and add what a decoder will make of them to `known`."""
        steps = best_steps(self._by_lifetime, lambda_, WIDEST_LIFETIME_STEP)
        columns.write(writer, known, motion.LIFETIME, ONE * self._log_lifetimes, ONE * steps, self._tools)
        motion.add_life(known, self._slabs)
        tracks = [
            self._write_track(writer, known, column, track, lambda_)
            for track, (column, _, _) in enumerate(motion.kinds_of(self._basis))
        ]
        motion.add_speed(known, tracks[0])
        units = power_of_two(motion.briefness_of(known) + FRACTION_BITS)
        steps = best_steps(self._by_time, lambda_, WIDEST_TIME_STEP * self._log_lifetimes.clamp_max(-1).exp())
        columns.write(
            writer, known, motion.TIME, (units * self._waits).float(), (units * steps).float(), self._tools
        )
        return Paths(self._basis, self._slabs, tracks)

    def _stretched(self, track: int, briefness: Tensor) -> Tensor:
        coefficients = self._coefficients[track]
        stretches = motion.stretches(self._basis, briefness, coefficients.shape[1])
        return coefficients * power_of_two(-stretches)[..., None]

    def _write_track(self, writer: Writer, known: Known, column: Column, track: int, lambda_: float) -> Track:
        fit, tools, briefness = self._tracks[track], self._tools, motion.briefness_of(known)
        weights = (fit.analysis.T @ self._stretched(track, briefness).flatten(1).T) / 2.0**fit.log_unit
        gears = (weights.abs().amax(dim=0) / (0.9 * LARGEST)).log2().ceil().clamp(0, motion.MOST_GEAR).int()
        weights = (weights * power_of_two(-gears)).float()
        grains = best_steps(fit.stiffness, lambda_, fit.widest) / power_of_two(gears + fit.log_unit).float()
        steps = grains * fit.powers.T.rsqrt()
        if self._basis.kind == "polynomial" or fit.entries.shape[1] == 1:  # the decoded span may be another
            steps *= 2.0 ** (self._briefness - briefness)

        # What a component repairs, in bits' worth, must pay for its entries and its models.
        worth = (weights / steps.clamp_min(1)).square().sum(dim=1) * (6 / math.log(2))
        kept = (worth > 8 * (_MODEL_BYTES + fit.entries[0].numel())).nonzero()[:, 0].tolist()
        writer.parameters([len(kept), *fit.exponents.tolist()])
        exactly = torch.full_like(grains, ONE / 2)  # any error is then rounded away
        columns.write(writer, known, motion.GEAR, ONE * gears.float(), exactly, Tools(prediction=False))
        motion.begin_track(
            known, columns.write_log_steps(writer, known.features(motion.GRAIN), grains, tools)
        )
        coded = gears.new_empty(len(kept), len(gears))
        for index, its_weights in zip(kept, coded, strict=True):
            writer.parameters([int(fit.shifts[index]), *fit.entries[index].flatten().tolist()])
            ideal = steps[index] * _cascade(known, weights[index] / steps[index].median(), tools)
            columns.write(writer, known, column, weights[index], ideal, tools)
            its_weights.copy_(motion.end_component(known, column))
        components = (fit.entries << fit.shifts[:, None, None])[kept]
        return Track(
            components.to(gears.device), fit.exponents.to(gears.device), coded.T, motion.gears_of(known)
        )


def _cascade(known: Known, values: Tensor, tools: Tools) -> Tensor:
    """[N] factors on the steps of `values`, which are in steps.

    Where a smooth column changes by less than a step between neighbours, later levels take the prediction as it is.
    """
    ordered = known.neighbours.in_morton_order(values)
    near, far = (ordered - ordered.roll(1)).abs(), (ordered - ordered.roll(len(ordered) // 3)).abs()
    smoothness = (1 - near.median() / far.median()).nan_to_num(0).clamp(0, 1)
    octaves = CASCADE * tools.prediction * smoothness * (near < 1).float().mean()
    return (octaves * (known.values["level"] / ONE - (len(known.neighbours.levels) - 1))).exp2()


def _quantile(values: Tensor, share: float) -> float:
    return float(values.kthvalue(1 + int(share * (len(values) - 1))).values)
