"""A learned entropy model for a table of integers whose rows lie in space. It is trained in floats and run in integers.

One hidden layer gives each entry's mean and scale. It reads a hash grid at the row's position, as in HAC (Chen et al.
2024), a hyperprior's latents, which a few neighbouring rows share (Ballé et al. 2018), and what is known of the row
so far. The grid, the latents and the weights are all written with the table.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mottle.formats.codec import fixed
from mottle.formats.codec.entropy import Reader, Writer
from mottle.formats.codec.fixed import FRACTION_BITS, ONE
from mottle.formats.codec.octree import DEPTH, Cells

WIDTH, LATENTS, GRID_FEATURES = 48, 4, 2
_COARSER = (2, 3, 5)  # the grid's levels, in octaves above the median cell of the octree
_ROWS_PER_ENTRY = 32  # of a level's table
_PRIMES = torch.tensor([1, 2654435761, 805459861])
_CORNERS = torch.cartesian_prod(*3 * [torch.arange(2)])
_EDGE_BITS = 3  # of a position within its cell
_WEIGHT_BITS, _LARGEST_WEIGHT = 7, 2**10  # with the next, these keep the hidden layer's sums within 32 bits
_LARGEST_INPUT = 4 * ONE
_LARGEST_LATENT = 8  # of the grid's entries too. Either counts a half as an input
_SCALES, _LEAST_LOG_SCALE = 24, -4 * ONE  # half an octave apart
_BATCH_ENTRIES = 2**15


class Table(NamedTuple):
    """C columns of N rows in Morton order, all int32."""

    counts: Tensor  # [N, C] the integers to be coded
    steps: Tensor  # [N, C] the value of one count
    log_sizes: Tensor  # [N, C] a first guess at ONE times the log2 of its size
    inputs: Tensor  # [N, C, U] whatever a decoder learns between the last column and this one


class Parts(NamedTuple):
    grid: bool
    hyperprior: bool


class Grid:
    """Where each row reads the hash grid. Its weights are integers, so training and decoding read the same."""

    def __init__(self, cells: Cells) -> None:
        self.size = 2 ** max(len(cells.depths) // _ROWS_PER_ENTRY, 8).bit_length()
        median, rows, weights = int(cells.depths.median()), [], []
        for level, coarser in enumerate(_COARSER):
            places = cells.centers >> max(DEPTH + 1 - min(max(median - coarser, 0), 30) - _EDGE_BITS, 0)
            x, y, z = (((places >> _EDGE_BITS)[:, None] + _CORNERS) * _PRIMES).unbind(dim=2)
            rows.append(((x ^ y ^ z) % self.size + level * self.size).int())
            within = (places % 2**_EDGE_BITS)[:, None]
            weights.append(within.where(_CORNERS == 1, 2**_EDGE_BITS - within).prod(dim=2).int())
        self._rows, self._weights = torch.stack(rows, dim=1), torch.stack(weights, dim=1)

    def read(self, entries: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """[rows, levels * GRID_FEATURES], in which an entry counts ONE / 2."""
        found = entries.index_select(0, self._rows[rows].flatten()).view(-1, len(_COARSER), 8, GRID_FEATURES)
        return (found * self._weights[rows, ..., None]).sum(dim=2, dtype=entries.dtype).flatten(1)


class Prior(NamedTuple):
    """All that is stored, as int32."""

    entries: Tensor  # [levels * size, GRID_FEATURES]
    latents: Tensor  # [groups, LATENTS]
    spatial: Tensor  # [levels * GRID_FEATURES + LATENTS, WIDTH] weights, like the next four
    biases: Tensor  # [WIDTH]
    first: Tensor  # [C, U, WIDTH]
    last: Tensor  # [C, WIDTH, 2]
    last_biases: Tensor  # [C, 2]
    centers: Tensor  # [C, U] and the gains normalise the inputs
    gains: Tensor
    units: Tensor  # [C] of the predicted values

    def write(self, writer: Writer) -> None:
        for name, values in zip(self._fields, self, strict=True):
            writer.parameters([values.ndim, *values.shape])
            flat = fixed.zigzag(values.flatten())
            writer.symbols(name, flat, _kinds(name, values.shape))

    @staticmethod
    def read(reader: Reader) -> "Prior":
        parts = []
        for name in Prior._fields:
            shape = torch.Size(reader.parameters(*reader.parameters(1, 1, 3), 0, 2**27))
            parts.append(fixed.unzigzag(reader.symbols(name, _kinds(name, shape))).view(shape))
        return Prior(*parts)


def _kinds(name: str, shape: torch.Size) -> Tensor:
    """The contexts of a part of the prior: each latent and each level has its own frequencies."""
    places = torch.arange(shape.numel(), dtype=torch.int32)
    if name == "entries":
        return places // (shape.numel() // len(_COARSER))
    return places % LATENTS if name == "latents" else 0 * places


class Forecast(NamedTuple):
    """How some counts are turned into symbols: about the nearest whole mean, and mirrored toward the true one."""

    nearest: Tensor
    signs: Tensor
    contexts: Tensor

    def write(self, writer: Writer, name: str, counts: Tensor) -> None:
        writer.symbols(name, fixed.zigzag(self.signs * (counts - self.nearest)), self.contexts)

    def read(self, reader: Reader, name: str) -> Tensor:
        return self.nearest + self.signs * fixed.unzigzag(reader.symbols(name, self.contexts))


class Forecaster:
    """The network in integers. Each row must be asked for its columns in their order."""

    def __init__(self, prior: Prior, cells: Cells, group: int) -> None:
        latents = prior.latents.repeat_interleave(group, dim=0)[: len(cells.depths)] * (ONE // 2)
        spatial = torch.cat([Grid(cells).read(prior.entries), latents], dim=1)
        self._prior, self._sums = prior, spatial @ prior.spatial + ONE * prior.biases

    def __call__(
        self, column: int, rows: Tensor, steps: Tensor, log_sizes: Tensor, inputs: Tensor
    ) -> Forecast:
        prior = self._prior
        sums = (
            self._sums[rows]
            + _normalised(inputs, prior.centers[column], prior.gains[column]) @ prior.first[column]
        )
        self._sums[rows] = sums
        hidden = (sums >> _WEIGHT_BITS).clamp_(0, 2**15 - 1)
        mean, change = (
            ((hidden @ prior.last[column]) >> _WEIGHT_BITS)
            + (ONE >> _WEIGHT_BITS) * prior.last_biases[column]
        ).T
        sixths = (6 * mean.long() * prior.units[column] >> FRACTION_BITS + 1) // steps  # of a count
        sixths = sixths.clamp_(-(2**20), 2**20).int() + 3
        above = sixths % 6 - 3  # its nearest whole number
        scales = ((log_sizes + change - _LEAST_LOG_SCALE) >> FRACTION_BITS - 1).clamp_(0, _SCALES - 1)
        off_centre = above.maximum(-1 - above) * (scales < _SCALES // 2)
        return Forecast(sixths // 6, 1 - 2 * (above < 0).int(), 3 * scales + off_centre)


def _normalised(inputs: Tensor, centers: Tensor, gains: Tensor) -> Tensor:
    return ((inputs - centers).long() * gains >> FRACTION_BITS).clamp_(-_LARGEST_INPUT, _LARGEST_INPUT).int()


class _Trained(nn.Module):
    """`Forecaster` in floats, with the encoder of the latents, which is not stored."""

    def __init__(self, table: Table, cells: Cells, group: int, parts: Parts) -> None:
        super().__init__()
        _, columns, inputs = table.inputs.shape
        self.table, self.grid, self.group, self.parts = table, Grid(cells), group, parts
        sample = table.inputs[:: 1 + len(table.inputs) // 2**16].float()
        self.centers = sample.mean(dim=0).round().int()
        self.gains = (ONE**2 / sample.std(dim=0, correction=0).clamp_min(16)).round().int()
        self.units = (table.counts * table.steps).abs().float().mean(dim=0).ceil().int().clamp_min(1)
        self.entries = nn.Parameter(0.3 * torch.randn(len(_COARSER) * self.grid.size, GRID_FEATURES))
        self.spatial = nn.Parameter(0.3 * torch.randn(len(_COARSER) * GRID_FEATURES + LATENTS, WIDTH))
        self.biases, self.last_biases = (
            nn.Parameter(torch.zeros(WIDTH)),
            nn.Parameter(torch.zeros(columns, 2)),
        )
        self.first = nn.Parameter(torch.randn(columns, inputs, WIDTH) / (columns * inputs) ** 0.5)
        self.last = nn.Parameter(torch.zeros(columns, WIDTH, 2))
        self.encoder = nn.Sequential(nn.Linear(2 * group * columns, 64), nn.ReLU(), nn.Linear(64, LATENTS))
        self.latent_log_scales = nn.Parameter(torch.zeros(LATENTS))

    def rows_of(self, groups: Tensor) -> Tensor:
        rows = self.group * groups[:, None] + torch.arange(self.group)
        return rows.flatten().clamp_max(len(self.table.counts) - 1)

    def latents(self, groups: Tensor) -> Tensor:
        rows = self.rows_of(groups)
        sized = (self.table.counts[rows] * (-self.table.log_sizes[rows] / ONE).exp2()).asinh()
        return (4 * self.encoder(torch.cat([sized, sized.abs()], dim=1).view(len(groups), -1))).clamp(
            -_LARGEST_LATENT, _LARGEST_LATENT
        )

    def bits_per_row(self, groups: Tensor, rounding: bool) -> Tensor:
        """With the grid's and the latents' share. Until `rounding`, noise stands in for theirs."""

        def quantised(values: Tensor) -> Tensor:
            return values + (values.round() - values).detach() if rounding else _noisy(values)

        rows, table = self.rows_of(groups), self.table
        latents, entries = self.latents(groups), self.entries.clamp(-_LARGEST_LATENT, _LARGEST_LATENT)
        spatial = [
            self.parts.grid * self.grid.read(quantised(entries), rows) / ONE,
            self.parts.hyperprior * quantised(latents).repeat_interleave(self.group, dim=0) / 2,
        ]
        inputs = _normalised(table.inputs[rows], self.centers, self.gains).transpose(0, 1) / ONE
        hidden = (inputs @ self.first).cumsum(dim=0) + torch.addmm(
            self.biases, torch.cat(spatial, 1), self.spatial
        )
        mean, change = (hidden.relu() @ self.last + self.last_biases[:, None]).permute(2, 1, 0)
        misses = table.counts[rows] - mean * self.units / 2 / table.steps[rows]
        bits = _bits(misses, table.log_sizes[rows] / ONE + change).sum(dim=1).mean()
        of_latents = _bits(_noisy(latents), self.latent_log_scales).sum(dim=1).mean() / self.group
        of_grid = 2 * (1 + entries.abs()).log2().sum() / len(table.counts)  # about what its tables give
        return bits + of_latents + of_grid

    @torch.no_grad()
    def rounded(self) -> Prior:
        groups = torch.arange(math.ceil(len(self.table.counts) / self.group))
        latents = torch.cat([self.latents(part) for part in groups.split(2**14)]) * self.parts.hyperprior
        entries = self.entries.clamp(-_LARGEST_LATENT, _LARGEST_LATENT) * self.parts.grid
        weights = (
            (each * 2**_WEIGHT_BITS).clamp(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
            for each in (self.spatial, self.biases, self.first, self.last, self.last_biases)
        )
        learned = (each.round().int() for each in (entries, latents, *weights))
        return Prior(*learned, self.centers, self.gains, self.units)


def _noisy(values: Tensor) -> Tensor:
    return values + torch.rand_like(values) - 0.5


def _bits(misses: Tensor, log_sizes: Tensor) -> Tensor:
    """Of whole numbers so far from the mean of a logistic distribution, whose mean distance is 2^log_sizes."""
    slopes = 2 * math.log(2) * (-log_sizes.clamp(-6, 14)).exp2()
    near = -misses.abs() * slopes
    return -((near + slopes / 2).sigmoid() - (near - slopes / 2).sigmoid() + 1e-7).log2()


def train_prior(table: Table, cells: Cells, group: int, parts: Parts, steps: int) -> Prior:
    """`group` rows share their latents."""
    torch.manual_seed(0)
    model, (rows, columns) = _Trained(table, cells, group, parts), table.counts.shape
    others = [each for each in model.parameters() if each is not model.entries]
    optimizer = torch.optim.Adam([{"params": others}, {"params": [model.entries]}], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.01, 0.2], steps, pct_start=0.1)
    for step in range(steps):
        groups = torch.randint(math.ceil(rows / group), (min(_BATCH_ENTRIES // columns, rows) // group,))
        optimizer.zero_grad()
        model.bits_per_row(groups, rounding=step > 0.6 * steps).backward()
        optimizer.step()
        schedule.step()
    return model.rounded()
