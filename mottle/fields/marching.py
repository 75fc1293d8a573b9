"""Places samples along rays through the unit cube, in its occupied cells alone."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError, whole_number
from mottle.fields import reference
from mottle.fields.arguments import check_shape, launcher_for, rows_of, takes_numba
from mottle.fields.cpu import rays as cpu
from mottle.fields.cuda.kernels import THREADS, as_bits, rays_kernel
from mottle.gpu.launcher import blocks_for
from mottle.rasterizer.cpu import threads

RAYS_PER_BLOCK = THREADS // 32
_MOST = 2**31 - 1


class Rays(NamedTuple):
    """As `march` was given them, with unit directions."""

    origins: Tensor
    directions: Tensor
    offsets: Tensor
    near: Tensor
    occupied: Tensor
    step: float


class Samples(NamedTuple):
    """Points along R rays. Those of a ray lie together, nearest first. Rows that no ray needs are zero."""

    points: Tensor  # [S, 3]
    distances: Tensor  # [S] from the ray's origin
    owners: Tensor  # [S] int32, the number of the ray
    starts: Tensor  # [R] int64, the row of each ray's first sample
    counts: Tensor  # [R] int32
    complete: Tensor  # [R] false for the last rays, if there was no room for them. They have no samples
    rays: Rays

    @property
    def directions(self) -> Tensor:
        """[S, 3] of each sample's ray."""
        return self.rays.directions.index_select(0, self.owners)

    def runs(self) -> tuple[Tensor | int, ...]:
        """As the kernels take them."""
        return self.starts, self.counts, len(self.counts), *as_bits(self.rays.step)


@torch.no_grad()
def march(
    origins: Tensor,
    directions: Tensor,
    occupied: Tensor,
    step: float,
    *,
    offsets: Tensor | None = None,
    near: Tensor | None = None,
    most: int | None = None,
    capacity: int | None = None,
) -> Samples:
    """Step along rays, and keep the steps that lie in an occupied cell of the unit cube. Nothing has a gradient.

    Step k is at the distance (k + offset) * step, whatever is occupied. So grids that divide the cells among them
    divide the samples among them too.

    Args:
        origins: [R, 3], like `directions`, whose lengths do not matter.
        occupied: Booleans [G, G, G], along x, y and z.
        offsets: [R] from 0 to 1, and by default 1/2. Draw them at random in training.
        near: [R] the least distance.
        most: Samples of one ray.
        capacity: Return exactly so many rows, and mark the rays that do not fit. Then the host never waits for a GPU.
    """
    origins = rows_of(origins, 3, "origins").contiguous()
    count, directions = len(origins), rows_of(directions, 3, "directions")
    offsets = origins.new_full((count,), 0.5) if offsets is None else offsets
    near = origins.new_zeros(count) if near is None else near
    check_shape(directions, (count, 3), "directions", origins)
    check_shape(offsets, (count,), "offsets", origins)
    check_shape(near, (count,), "near", origins)
    is_grid = (
        isinstance(occupied, Tensor) and occupied.dtype == torch.bool and occupied.device == origins.device
    )
    if not (is_grid and occupied.ndim == 3 and len(set(occupied.shape)) == 1 and 0 < len(occupied) <= 1024):
        raise InputError(f"occupied must be booleans [G, G, G] on {origins.device}, with G from 1 to 1,024.")
    if not 1e-6 <= step < math.inf:
        raise InputError(f"step is {step}; give a length of at least 1e-6, where the cube's side is 1.")
    unit = (directions / directions.norm(dim=1, keepdim=True)).contiguous()
    rays = Rays(
        origins.detach(),
        unit,
        offsets.detach().contiguous(),
        near.detach().contiguous(),
        occupied.contiguous(),
        float(step),
    )
    most = _MOST if most is None else min(whole_number(most, "most", 0), _MOST)
    counts = torch.full((count,), most, dtype=torch.int32, device=origins.device)
    if launcher := launcher_for(origins):
        launcher.launch(
            rays_kernel("count_samples"), blocks_for(count, RAYS_PER_BLOCK), _packed(rays), most, counts
        )
    elif takes_numba(origins):
        _walk(rays, torch.zeros(0, dtype=torch.int64), counts, *_empty_rows(origins, 0))
    else:
        counts = reference.candidates(*rays)[2].sum(dim=1).clamp_max(most).int()
    return _placed(rays, counts, None, capacity)


@torch.no_grad()
def stop_early(
    samples: Samples, densities: Tensor, *, transmittance: float = 1e-4, capacity: int | None = None
) -> Samples:
    """Without the samples that less than `transmittance` of the light reaches, given their `densities` [S].

    Find those densities without a gradient, and then only the visible samples need a colour and a gradient.
    `capacity` is as in `march`.
    """
    check_shape(densities, samples.distances.shape, "densities", samples.distances)
    if not 0 < transmittance <= 1:
        raise InputError(f"transmittance is {transmittance}; give a share above 0, and at most 1.")
    densities, limit, step = densities.detach().contiguous(), -math.log(transmittance), samples.rays.step
    starts, counts, visible = samples.starts, samples.counts, torch.empty_like(samples.counts)
    if launcher := launcher_for(densities):
        blocks = blocks_for(len(counts), RAYS_PER_BLOCK)
        launcher.launch(
            rays_kernel("count_visible"), blocks, samples.runs(), densities, as_bits(limit), visible
        )
    elif takes_numba(densities):
        cpu.count_visible(starts.numpy(), counts.numpy(), step, densities.numpy(), limit, visible.numpy())
    else:
        before = reference.thickness_before(reference.by_ray(densities * step, starts, counts))
        visible = torch.minimum((before <= limit).sum(dim=1).int(), counts)
    return _placed(samples.rays, visible, samples.complete, capacity)


def _placed(rays: Rays, counts: Tensor, complete: Tensor | None, capacity: int | None) -> Samples:
    """The first `counts` samples of each ray."""
    ends = counts.cumsum(dim=0)
    capacity = int(counts.sum()) if capacity is None else whole_number(capacity, "capacity", 0)
    fits = ends <= capacity
    starts, counts = ends - counts, counts * fits
    rows = _empty_rows(rays.origins, capacity if len(counts) else 0)
    samples = Samples(*rows, starts, counts, fits if complete is None else fits & complete, rays)
    if launcher := launcher_for(rays.origins):
        blocks = blocks_for(len(counts), RAYS_PER_BLOCK)
        launcher.launch(rays_kernel("place_samples"), blocks, _packed(rays), samples.runs(), *rows)
    elif takes_numba(rays.origins):
        _walk(rays, starts, counts, *rows)
    else:
        points, distances, taken = reference.candidates(*rays)
        taken &= taken.cumsum(dim=1) <= counts[:, None]
        for to, values in zip(rows, (points[taken], distances[taken], taken.nonzero()[:, 0]), strict=True):
            to[: len(values)] = values
    return samples


def _empty_rows(like: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    return like.new_zeros(count, 3), like.new_zeros(count), like.new_zeros(count, dtype=torch.int32)


def _packed(rays: Rays) -> tuple[Tensor | int, ...]:
    return *rays[:5], len(rays.origins), len(rays.occupied), *as_bits(rays.step)


def _walk(rays: Rays, *rest: Tensor) -> None:
    given = *(each.numpy() for each in rays[:5]), torch.tensor(rays.step, dtype=torch.float32).numpy()[()]
    jobs = threads.job_count(len(rays.origins), cpu.RAYS_PER_JOB)
    threads.run(cpu.walk, jobs, *given, *(each.numpy() for each in rest))
