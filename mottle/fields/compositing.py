"""Volume rendering of the samples along rays, and of whole segments of rays (NeRF-XL, Li et al. 2024)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from mottle.errors import InputError
from mottle.fields import reference
from mottle.fields.arguments import check_shape, launcher_for, number_among, takes_numba
from mottle.fields.cpu import rays as cpu
from mottle.fields.cuda.kernels import rays_kernel
from mottle.fields.marching import RAYS_PER_BLOCK, Samples
from mottle.gpu.launcher import Launcher, blocks_for


class Segment(NamedTuple):
    """What a part of each ray does to the light."""

    color: Tensor  # [..., C] over black
    alpha: Tensor  # [...]
    distance_sum: Tensor  # [...] of the samples' distances times their weights
    entry: Tensor  # [...] the first sample's distance, which is infinite without one

    @property
    def distance(self) -> Tensor:
        """[...] along the ray, at which its light is stopped on average."""
        return self.distance_sum / self.alpha.clamp_min(1e-10)

    def over(self, background: Tensor | float) -> Tensor:
        """[..., C] the colour in front of a background."""
        return self.color + (1 - self.alpha[..., None]) * background


def composite(samples: Samples, densities: Tensor, colors: Tensor) -> Segment:
    """Blend the samples' `colors` [S, C] by their `densities` [S], which are per side of the cube. C is up to 32."""
    rows, starts, counts = samples.distances, samples.starts, samples.counts
    check_shape(densities, rows.shape, "densities", rows)
    check_shape(
        colors,
        (len(rows), colors.shape[-1] if isinstance(colors, Tensor) and colors.ndim == 2 else 3),
        "colors",
        rows,
    )
    number_among(colors.shape[1], "The number of the colours' channels", range(1, 33))
    if (launcher := launcher_for(rows)) or takes_numba(rows):
        sums = _Composite.apply(densities.contiguous(), colors.contiguous(), samples, launcher)
    else:
        given = densities * samples.rays.step, colors, rows
        sums = reference.composite(*(reference.by_ray(each, starts, counts) for each in given))
    color, alpha, distance_sum = sums.split([colors.shape[1], 1, 1], dim=1)
    entry = pad(rows, (0, 1), value=torch.inf)[starts.where(counts > 0, len(rows))]
    return Segment(color, alpha[:, 0], distance_sum[:, 0], entry)


def join(segments: Sequence[Segment]) -> Segment:
    """The segments of the same rays, one behind the other in each ray's own order.

    This equals compositing all their samples together, provided that no ray passes from one segment to another and
    back. So give each a convex region.
    """
    if len({each.color.shape for each in segments}) != 1:
        raise InputError("join needs one or more segments, of the same rays and channels.")
    color, alpha, distance_sum, entry = (torch.stack(parts) for parts in zip(*segments, strict=True))
    entry, order = entry.sort(dim=0, stable=True)
    passed = torch.cat([torch.ones_like(alpha[:1]), 1 - alpha.gather(0, order)])
    reaching = [passed[0]]  # the gradient of `cumprod` would wait for a GPU
    for each in passed[1:-1]:
        reaching.append(reaching[-1] * each)
    weights = torch.stack(reaching).gather(0, order.argsort(dim=0))
    return Segment(
        (weights[..., None] * color).sum(dim=0),
        (weights * alpha).sum(dim=0),
        (weights * distance_sum).sum(dim=0),
        entry[0],
    )


def join_ranks(segment: Segment, group: Any = None) -> Segment:
    """`join` over the ranks of `torch.distributed`, which must all call it for the same rays.

    They exchange C + 3 numbers for each ray. Every rank gets the whole result, and a loss on it gives each rank the
    exact gradient of its own segment, with no further exchange.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        raise InputError(
            "join_ranks needs ranks. Call torch.distributed.init_process_group first, or use join."
        )
    own = torch.cat([segment.color, torch.stack(segment[1:], dim=-1)], dim=-1).detach()
    parts = [torch.empty_like(own) for _ in range(distributed.get_world_size(group))]
    distributed.all_gather(parts, own, group)
    segments = [Segment(each[..., :-3], *each[..., -3:].unbind(-1)) for each in parts]
    segments[distributed.get_rank(group)] = segment
    return join(segments)


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, densities: Tensor, colors: Tensor, samples: Samples, launcher: Launcher | None
    ) -> Tensor:
        transmittances, sums = (
            torch.empty_like(densities),
            colors.new_zeros(len(samples.counts), colors.shape[1] + 2),
        )
        ctx.save_for_backward(densities, colors, samples.distances, transmittances)
        ctx.given = samples, launcher
        _run("composite", samples, launcher, densities, colors, samples.distances, transmittances, sums)
        return sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        by_densities, by_colors = torch.zeros_like(saved[0]), torch.zeros_like(saved[1])
        _run("composite_grad", *ctx.given, *saved, grad.contiguous(), by_densities, by_colors)
        return by_densities, by_colors, None, None


def _run(name: str, samples: Samples, launcher: Launcher | None, *tensors: Tensor) -> None:
    if launcher:
        blocks = blocks_for(len(samples.counts), RAYS_PER_BLOCK)
        launcher.launch(rays_kernel(name, tensors[1].shape[1]), blocks, samples.runs(), *tensors)
    else:
        runs = samples.starts.numpy(), samples.counts.numpy(), samples.rays.step
        getattr(cpu, name)(*runs, *(each.detach().numpy() for each in tensors))
