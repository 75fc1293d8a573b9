"""The multiresolution hash grid of Instant-NGP (Müller et al. 2022), and three later refinements of it."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from mottle.fields import reference
from mottle.fields.arguments import launcher_for, number_among, power_of_two, rows_of, takes_numba
from mottle.fields.cpu import hash_grid as cpu
from mottle.fields.cuda.kernels import THREADS, hash_grid_kernel, levels_at_once
from mottle.fields.levels import Layout, levels_of, packed
from mottle.gpu.launcher import Launcher, blocks_for
from mottle.rasterizer.autograd import dense
from mottle.rasterizer.cpu import threads

_FIRST_SIZE = 1e-4  # of the table's entries
_FIRST_LOGIT = 1e-2  # of the probes
_SALIENT_SHARE = 0.04  # the mean saliency that training may keep
_SPARSITY_RATE = 1e-4  # of the augmented Lagrangian


class HashGrid(nn.Module):
    """Encodes points [..., dimensions] of the unit cube as [..., outputs], by interpolation in grids of rising size.

    A level with more vertices than `table_size` shares its rows among them by a hash. The rows and the arithmetic are
    those of tiny-cuda-nn. Points outside the cube wrap around.

    Args:
        dimensions: 2, 3 or 4.
        levels: How many grids. Their sides grow by equal factors from `coarsest` to `finest` vertices.
        features: On each level: 1, 2, 4 or 8.
        table_size: The most rows of a level, a power of two.
        probes: Let each vertex learn which of so many rows it takes: 2, 4, 8 or 16 (Compact NGP, Takikawa et al. 2023).
        probe_rows: How many such choices a level stores, a power of two. By default, 4 for each row of its table.
        saliency: The side of a coarse grid that learns to scale the features from 0 to 1, so that empty space leaves
            the table to the rest (HollowNeRF, Xie et al. 2023). Add `sparsity_loss` to the loss.
        warps: Sum the readings at the point, at its sine and at its arcsine (MetricGrids, Wang et al. 2025).
    """

    packed_levels: Tensor
    multiplier: Tensor

    def __init__(
        self,
        dimensions: int = 3,
        *,
        levels: int = 8,
        features: int = 4,
        table_size: int = 2**19,
        coarsest: int = 16,
        finest: int = 2048,
        probes: int = 1,
        probe_rows: int | None = None,
        saliency: int | None = None,
        warps: bool = False,
    ) -> None:
        super().__init__()
        self.dimensions, self.warps = number_among(dimensions, "dimensions", (2, 3, 4)), warps
        features, probes = (
            number_among(features, "features", (1, 2, 4, 8)),
            number_among(probes, "probes", (1, 2, 4, 8, 16)),
        )
        table_size = power_of_two(table_size, "table_size", max(8, probes))
        coarsest = number_among(coarsest, "coarsest", range(2, 2**20 + 1))
        finest = number_among(finest, "finest", range(coarsest, 2**20 + 1))
        self.levels = levels_of(
            self.dimensions, number_among(levels, "levels", range(1, 32)), coarsest, finest, table_size
        )
        self.outputs = len(self.levels) * features
        self.register_buffer("packed_levels", packed(self.levels), persistent=False)
        rows = sum(level.size for level in self.levels)
        self.table = nn.Parameter(torch.empty(rows, features).uniform_(-_FIRST_SIZE, _FIRST_SIZE))

        self.probe_logits: nn.Parameter | None = None
        if probes > 1 and (hashed := sum(level.side == 0 for level in self.levels)):
            probe_rows = power_of_two(4 * table_size if probe_rows is None else probe_rows, "probe_rows", 1)
            self.probe_logits = nn.Parameter(_FIRST_LOGIT * torch.randn(hashed, probe_rows, probes))

        self.saliency: HashGrid | None = None
        if saliency is not None:
            side = number_among(saliency, "saliency", range(2, int(2 ** (26 / self.dimensions)) + 1))
            room = 2 ** max(math.ceil(self.dimensions * math.log2(side)), 3)
            self.saliency = HashGrid(
                dimensions, levels=1, features=1, table_size=room, coarsest=side, finest=side
            )
            nn.init.ones_(self.saliency.table)
            self.register_buffer("multiplier", torch.zeros(()))

    def forward(self, points: Tensor) -> Tensor:
        rows = rows_of(points, self.dimensions, "points", self.table)
        result = (
            self._read(_warped(rows)).unflatten(0, (3, len(rows))).sum(dim=0)
            if self.warps
            else self._read(rows)
        )
        if self.saliency is not None:
            result = result * self.saliency(rows).sigmoid()
        return result.view(*points.shape[:-1], self.outputs)

    def sparsity_loss(self) -> Tensor:
        """Draws the mean saliency down to 4%. Call it once in each step, since it also updates its own multiplier."""
        if self.saliency is None:
            return self.table.new_zeros(())
        excess = self.saliency.table.sigmoid().mean() - _SALIENT_SHARE
        loss = self.multiplier.clone() * excess + _SPARSITY_RATE / 2 * excess.relu().square()
        self.multiplier.add_(excess.detach(), alpha=_SPARSITY_RATE).clamp_(min=0)
        return loss

    def stored_bytes(self) -> int:
        """At 16 bits for each number. Of the probes' logits, only the choice is needed after training."""
        logits = self.probe_logits
        choices = 0 if logits is None else logits[..., 0].numel() * math.log2(logits.shape[2])
        return (
            2 * self.table.numel()
            + math.ceil(choices / 8)
            + (self.saliency.stored_bytes() if self.saliency else 0)
        )

    def _read(self, points: Tensor) -> Tensor:
        shares = choices = None
        if (logits := self.probe_logits) is not None:
            choices = logits.detach().argmax(dim=2).to(torch.uint8)
            shares = logits.softmax(dim=2) if torch.is_grad_enabled() else logits
        layout = Layout(self.levels, self.packed_levels, choices)
        if launcher := launcher_for(points):
            return _OnGpu.apply(dense(points), dense(self.table), shares, layout, launcher)
        if takes_numba(points):
            return _OnCpu.apply(dense(points), dense(self.table), shares, layout)
        return reference.hash_grid(points, self.table, shares, layout)


def _warped(points: Tensor) -> Tensor:
    """[3 N, D]. The second and the third lie below zero, and so in other rows of the table."""
    x = 2 * points - 1
    arc = x.clamp(-1 + 1e-6, 1 - 1e-6).asin()
    return torch.cat(
        [points, (x.sin() - math.sin(1)) / (2 * math.sin(1)), (arc - 1.5 * math.pi) / (2 * math.pi)]
    )


class _OnGpu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, points: Tensor, table: Tensor, shares: Tensor | None, layout: Layout, launcher: Launcher
    ) -> Tensor:
        ctx.save_for_backward(points, table, shares)
        ctx.layout, ctx.launcher = layout, launcher
        result = table.new_empty(len(points), len(layout.levels) * table.shape[1])
        _launch("hash_grid", ctx, points, table, shares, result)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        points, table, shares = ctx.saved_tensors
        by_points = torch.zeros_like(points) if ctx.needs_input_grad[0] else None
        by_table, by_shares = torch.zeros_like(table), None if shares is None else torch.zeros_like(shares)
        _launch(
            "hash_grid_grad", ctx, points, table, shares, shares, dense(grad), by_table, by_shares, by_points
        )
        return by_points, by_table, by_shares, None, None


def _launch(
    name: str, ctx: Any, points: Tensor, table: Tensor, shares: Tensor | None, *rest: Tensor | None
) -> None:
    layout, features = ctx.layout, table.shape[1]
    kernel = hash_grid_kernel(name, points.shape[1], features, 1 if shares is None else shares.shape[2])
    group, levels = levels_at_once(features), len(layout.levels)
    grid = table, layout.packed, layout.choices, levels, layout.dense_levels, layout.probe_rows
    blocks = blocks_for(2 * group * len(points), THREADS), blocks_for(levels, group), 1
    ctx.launcher.launch(kernel, blocks, grid, points, len(points), *rest)


class _OnCpu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, table: Tensor, shares: Tensor | None, layout: Layout) -> Tensor:
        ctx.save_for_backward(points, table, shares)
        ctx.layout, levels = layout, len(layout.levels)
        result, probes = (
            table.new_zeros(levels, len(points), table.shape[1]),
            1 if shares is None else shares.shape[2],
        )
        threads.run(cpu.hash_grid, levels, *_arrays(points, table, layout), probes, result.numpy())
        return result.transpose(0, 1).flatten(1).contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (points, table, shares), levels, wanted = (
            ctx.saved_tensors,
            len(ctx.layout.levels),
            ctx.needs_input_grad,
        )
        shares = table.new_zeros(0, 1, 1) if shares is None else shares.detach()
        by_level = grad.unflatten(1, (levels, -1)).transpose(0, 1).contiguous()
        by_table, by_shares = torch.zeros_like(table), torch.zeros_like(shares)
        by_points = points.new_zeros(levels * wanted[0], *points.shape)
        arrays = (each.numpy() for each in (shares, by_level, by_table, by_shares, by_points))
        threads.run(cpu.hash_grid_grad, levels, *_arrays(points, table, ctx.layout), *arrays)
        return by_points.sum(dim=0) if wanted[0] else None, by_table, by_shares if wanted[2] else None, None


def _arrays(points: Tensor, table: Tensor, layout: Layout) -> list[Any]:
    scales = torch.tensor([level.scale for level in layout.levels], dtype=torch.float64)
    choices = torch.zeros(0, 1, dtype=torch.uint8) if layout.choices is None else layout.choices
    return [each.detach().numpy() for each in (points, table, scales, layout.packed, choices)]
