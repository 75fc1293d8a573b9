"""Lifetime, travel, turning and time as columns, which follow the geometry of the Gaussians that move.

The octree has a root for each slab of time, so neighbours are near in time as well as in space. A row's
coefficients of travel, or of turning, are weights of a few stored components, each of them a column.
Turning is taken in the world's frame, where neighbours share it whichever way they face.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mottle.formats.codec import columns, fixed, geometry
from mottle.formats.codec.columns import Column, Known
from mottle.formats.codec.entropy import Reader
from mottle.formats.codec.fixed import FRACTION_BITS, ONE
from mottle.scene.motion import LASTING, Basis, Motion

TIME_BITS = 20  # fractional, of a slab's time
MOST_SLABS = 2**17
BRIEFEST = 20
MOST_STRETCH = 60
MOST_GEAR = 31
LARGEST_ENTRY, LARGEST_EXPONENT, LARGEST_SHIFT = 2**22, 200, 7
_LOG2_E = 1477  # times ONE

_BODY = ("weight", *geometry.SCALE_NAMES)
LIFETIME = Column("lifetime", _BODY, ("weight",))
GEAR = Column("gear", ("life",), smooth=False)  # doublings of a row's unit, for the few that need the range
GRAIN = (*_BODY, "life", "briefness", "gear")  # what the model of a track's steps reads
TRAVEL, TURNING = (Column(name, ("grain", "life", "level", "unrest")) for name in ("travel", "turning"))
TIME = Column("time", (*_BODY, "life", "briefness", "speed"))

_ColumnReader = Callable[[Any, Known, Column], None]


class Slabs(NamedTuple):
    briefest: int  # a row's span of time is at least 2^-briefest
    times: list[int]  # of each slab, with TIME_BITS

    @staticmethod
    def read(reader: Reader, count: int) -> "Slabs":
        (briefest,), (slabs,) = (reader.parameters(1, 1, most) for most in (BRIEFEST, min(count, MOST_SLABS)))
        return Slabs(briefest, reader.parameters(slabs, -(2**30), 2**30))

    def parameters(self) -> list[int]:
        return [self.briefest, len(self.times), *self.times]

    def times_of(self, slabs: Tensor) -> Tensor:
        """In float64."""
        return torch.tensor(self.times, dtype=torch.float64, device=slabs.device)[slabs] / 2**TIME_BITS


class Track(NamedTuple):
    """Travel, with C = 3 values for each of K functions of time, or turning, with 4."""

    components: Tensor  # [R, K, C] integers
    exponents: Tensor  # [K] of two, in each function's unit
    weights: Tensor  # [N, R] int32, in coding order
    gears: Tensor  # [N] int32


class Paths(NamedTuple):
    """What a file says of motion, beside the columns of lifetime and time."""

    basis: Basis
    slabs: Slabs
    tracks: list[Track]  # travel, and turning if the basis has any

    def only(self, rows: slice) -> "Paths":
        return self._replace(
            tracks=[each._replace(weights=each.weights[rows], gears=each.gears[rows]) for each in self.tracks]
        )


def read(
    reader: Reader, known: Known, basis: Basis, slabs: Slabs, read_column: _ColumnReader = columns.read
) -> Paths:
    read_column(reader, known, LIFETIME)
    add_life(known, slabs)
    tracks = [_read_track(reader, read_column, known, *kind) for kind in kinds_of(basis)]
    add_speed(known, tracks[0])
    read_column(reader, known, TIME)
    return Paths(basis, slabs, tracks)


def kinds_of(basis: Basis) -> list[tuple[Column, int, int]]:
    """Each track's column, K and C."""
    return [(TRAVEL, basis.terms, 3), *([(TURNING, basis.turns, 4)] if basis.turns else [])]


def add_life(known: Known, slabs: Slabs) -> None:
    """Derive the features that follow from the decoded lifetimes."""
    life = known.values["life"] = known.values[LIFETIME.name].clamp_max(0)
    known.values["briefness"] = ONE * (-life * _LOG2_E >> 2 * FRACTION_BITS).clamp_(1, slabs.briefest)
    sizes = [rows.stop - rows.start for rows in known.neighbours.levels]
    known.values["level"] = torch.cat([life.new_full((size,), ONE * at) for at, size in enumerate(sizes)])


def begin_track(known: Known, grain: Tensor) -> None:
    known.values["grain"] = grain
    known.values["unrest"] = known.values["misfit"] = torch.zeros_like(grain)


def end_component(known: Known, column: Column) -> Tensor:
    """Its weights. Where one component is unlike its neighbours', the next is likely to be so too."""
    weights = known.values[column.name]
    misfit = known.values["misfit"] = (
        known.values["misfit"] + (weights - known.means[column.name]).abs()
    ) >> 1
    known.values["unrest"] = fixed.log2(misfit + (fixed.exp2(known.values["grain"]) >> 1) + 1)
    return weights


def gears_of(known: Known) -> Tensor:
    return (known.values[GEAR.name] + ONE // 2 >> FRACTION_BITS).clamp_(0, MOST_GEAR)


def add_speed(known: Known, travel: Track) -> None:
    sizes = travel.weights.abs().sum(dim=1, dtype=torch.int32)
    known.values["speed"] = fixed.log2(sizes + 64) + ONE * travel.gears


def briefness_of(known: Known) -> Tensor:
    return known.values["briefness"] >> FRACTION_BITS


def stretches(basis: Basis, briefness: Tensor, terms: int) -> Tensor:
    """[N, K] exponents of two that bring each function of time to about 1, a row's span from its own time."""
    orders = torch.arange(1, terms + 1, device=briefness.device)
    powers = orders if basis.kind == "polynomial" else orders == 1
    return (briefness[:, None].long() * powers).clamp_max_(MOST_STRETCH)


def power_of_two(exponents: Tensor) -> Tensor:
    """In float64, and exact on any device."""
    return (exponents.long() + 1023 << 52).view(torch.float64)


def column(known: Known, paths: Paths, slabs: Tensor, rotations: Tensor) -> Tensor:
    """[N, width] in coding order, as are the rows' `slabs` and their decoded `rotations`."""
    briefness = briefness_of(known)
    travel, *turnings = (_coefficients(track, paths.basis, briefness) for track in paths.tracks)
    turning = _turned(turnings[0], rotations[:, None]) if turnings else travel.new_zeros(len(travel), 0, 4)
    times = paths.slabs.times_of(slabs) + known.values[TIME.name] * power_of_two(-briefness - FRACTION_BITS)
    log_lifetimes = (known.values[LIFETIME.name].float() / ONE).clamp_max_(LASTING)
    return Motion(times.float(), log_lifetimes, travel, turning).joined()


def _coefficients(track: Track, basis: Basis, briefness: Tensor) -> Tensor:
    """The sums are of integers that float64 holds exactly, so their order is moot."""
    _, terms, parts = track.components.shape
    sums = (track.weights.double() @ track.components.flatten(1).double()).view(-1, terms, parts)
    exponents = stretches(basis, briefness, terms) + track.exponents + track.gears[:, None]
    return sums.mul_(power_of_two(exponents)[..., None]).float()


def _turned(second: Tensor, first: Tensor) -> Tensor:
    """The product of quaternions, in the order of operations that the format fixes."""
    (s, *u), (w, *v) = second.unbind(dim=2), first.unbind(dim=2)
    vector = [s * b + w * a + c for a, b, c in zip(u, v, geometry.cross(u, v), strict=True)]
    return torch.stack([s * w - (u[0] * v[0] + u[1] * v[1] + u[2] * v[2]), *vector], dim=2)


def _read_track(
    reader: Reader, read_column: _ColumnReader, known: Known, column: Column, terms: int, parts: int
) -> Track:
    (count,) = reader.parameters(1, 0, terms * parts)
    exponents = torch.tensor(reader.parameters(terms, -LARGEST_EXPONENT, LARGEST_EXPONENT))
    read_column(reader, known, GEAR)
    begin_track(known, columns.read_log_steps(reader, known.features(GRAIN)))
    components = torch.empty(count, terms * parts, dtype=torch.int64)
    weights = torch.empty(count, len(known.values["depth"]), dtype=torch.int32)
    for component, its_weights in zip(components, weights, strict=True):
        (shift,) = reader.parameters(1, 0, LARGEST_SHIFT)
        component.copy_(
            torch.tensor(reader.parameters(terms * parts, -LARGEST_ENTRY, LARGEST_ENTRY)) << shift
        )
        read_column(reader, known, column)
        its_weights.copy_(end_component(known, column))
    return Track(components.view(count, terms, parts), exponents, weights.T, gears_of(known))
