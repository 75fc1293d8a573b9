"""Connected pieces of a scene, by labelling the cells of a sparse grid. It runs on the Gaussians' device."""

import itertools
import math

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.sky import sky_rows

FAINT_OPACITY = 0.1  # fainter Gaussians belong to the piece that they touch, but join no two pieces

_HALF_SIDE = 2**20 - 2  # cells from the grid's middle to its rim, so that a cell's number fits 63 bits
_STRIDES = (2**42, 2**21, 1)
_AROUND = [
    sum(step * stride for step, stride in zip(steps, _STRIDES, strict=True))
    for steps in itertools.product((-1, 0, 1), repeat=3)
]
_NEARBY_SHARE, _FEWEST_NEARBY = 0.02, 64  # of the Gaussians, whose spacing sets the size of a cell
_STEPS = (-1.5, -0.75, 0.75, 1.5)  # standard deviations
_MOST_CELLS = 3  # that a Gaussian reaches across; larger ones are mostly background or haze
_PROBES, _NEIGHBOURS = 128, 8


def piece_of(gaussians: Gaussians, row: int, gap: float | None = None) -> Tensor:
    """[N] True for the Gaussians that are connected to the one in `row`. The sky is a piece of its own.

    Gaussians that come closer than `gap` are connected, and a space of 3.5 times that always parts them. By default
    it follows their spacing around `row`. Moving ones count where they are at their own time.
    """
    if not 0 <= row < len(gaussians):
        raise InputError(f"There is no row {row} among {len(gaussians):,} Gaussians.")
    if gap is not None and not 0 < gap < torch.inf:
        raise InputError(f"A gap of {gap} cannot part two pieces; give a finite positive length.")
    sky, points = sky_rows(gaussians), gaussians.centres().detach().float()
    if sky[row]:
        return sky
    points = points - points[row]
    usable = (points + gaussians.log_scales).isfinite().all(dim=1) & ~sky
    piece = torch.zeros_like(usable)
    if usable[row]:
        solid = usable & (gaussians.opacities >= min(FAINT_OPACITY, float(gaussians.opacities[row]) / 2))
        labels = label_pieces(
            shapes_at(gaussians, points)[usable], solid[usable], gap or spacing_around_zero(points[solid])
        )
        piece[usable] = (labels == labels[usable[:row].sum()]) & (labels >= 0)
    piece[row] = True
    return piece


def shapes_at(gaussians: Gaussians, means: Tensor) -> Gaussians:
    """Static Gaussians at other `means`, without the colours that would make picking rows slow."""
    shapes = (gaussians.log_scales, gaussians.rotations, gaussians.opacity_logits, gaussians.sh[:, :1])
    log_scales, rotations, opacity_logits, sh = (column.detach().to(means.dtype) for column in shapes)
    return Gaussians(means, log_scales, rotations, opacity_logits, sh)


def spacing_around_zero(points: Tensor, share: float = _NEARBY_SHARE) -> float:
    """The distance within which most have eight others, of that `share` of `points` [N, 3] which is nearest to zero."""
    count = min(len(points), max(round(share * len(points)), _FEWEST_NEARBY))
    if count < 2:
        return 1.0
    nearby = points[points.norm(dim=1).topk(count, largest=False).indices]
    probes = torch.cat([nearby[:1], nearby[:: count // _PROBES + 1]])
    distances = torch.cdist(probes, nearby, compute_mode="donot_use_mm_for_euclid_dist")
    spacings = distances.topk(min(_NEIGHBOURS + 1, count), largest=False).values[:, -1]
    return float(spacings.quantile(0.75)) or float(distances.max()) or 1.0


def label_pieces(gaussians: Gaussians, solid: Tensor, cell: float) -> Tensor:
    """[N] the same number for all Gaussians of one piece. They must be static and finite, and lie around zero.

    A `solid` [N] one fills the cell of its centre, and if it is large also some along its axes, since a plain
    surface has few centres. Filled cells that share a corner are one piece. The other Gaussians take the number
    of such a cell at or next to their own, or else -1.
    """
    large = (solid & (gaussians.log_scales.amax(dim=1) > math.log(cell / _STEPS[-1]))).nonzero()[:, 0]
    points = torch.cat([gaussians.means, _along_axes(gaussians[large], _MOST_CELLS * cell).flatten(0, 1)])
    places = (points / cell).floor().clamp(-_HALF_SIDE, _HALF_SIDE).long() + 2**20
    keys = places[:, 0] * _STRIDES[0] + places[:, 1] * _STRIDES[1] + places[:, 2]
    cells, cell_of = keys.unique(return_inverse=True)
    cell_of, reached = cell_of[: len(gaussians)], cell_of[len(gaussians) :]
    filled = torch.zeros_like(cells, dtype=torch.bool).index_fill_(
        0, torch.cat([cell_of[solid], reached]), True
    )
    labels = torch.full_like(cells, -1)
    if not filled.any():
        return labels[cell_of]
    full, rest, numbers = cells[filled], cells[~filled], filled.cumsum(0) - 1
    starts, ends = [numbers[cell_of[large]].repeat_interleave(2 * len(_STEPS))], [numbers[reached]]
    for offset in _AROUND[14:]:  # each pair once
        found, where = _find(full, full + offset)
        starts.append(found.nonzero()[:, 0])
        ends.append(where[found])
    roots = _components(len(full), torch.cat(starts), torch.cat(ends))
    beside = torch.full_like(rest, -1)
    for offset in _AROUND:
        found, where = _find(full, rest + offset)
        beside = roots[where].where(found, beside)
    labels[filled], labels[~filled] = roots, beside
    return labels[cell_of]


def _along_axes(gaussians: Gaussians, longest: float) -> Tensor:
    """[N, 2 S, 3] points at the `_STEPS` along each one's two longest axes, but at most `longest` from its centre."""
    scales, order = gaussians.scales.clamp_max(longest / _STEPS[-1]).topk(2, dim=1)
    axes = matrix_from_quaternion(gaussians.rotations).nan_to_num().mT.take_along_dim(order[..., None], dim=1)
    offsets = (axes * scales[..., None])[:, :, None] * scales.new_tensor(_STEPS)[:, None]
    return gaussians.means[:, None] + offsets.flatten(1, 2)


def _find(ordered: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    where = torch.searchsorted(ordered, wanted).clamp_max(len(ordered) - 1)
    return ordered[where] == wanted, where


def _components(count: int, starts: Tensor, ends: Tensor) -> Tensor:
    """[count] the lowest node of each node's component, by hooking and pointer jumping (Shiloach and Vishkin)."""
    roots = torch.arange(count, device=starts.device)
    while len(starts):
        roots.scatter_reduce_(0, starts.maximum(ends), starts.minimum(ends), "amin")
        while not torch.equal(jumped := roots[roots], roots):
            roots = jumped
        starts, ends = roots[starts], roots[ends]
        apart = starts != ends
        starts, ends = starts[apart], ends[apart]
    return roots
