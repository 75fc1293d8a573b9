"""Where the blocks are, which views see them, and how many steps each one gets."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.stages import pack_view
from mottle.scene.camera import Camera
from mottle.scene.neighbours import morton_order
from mottle.scene.rotations import matrix_from_quaternion
from mottle.training.init.points import FEWEST_POINTS

_SAMPLE = 2_000  # points that stand for a block
_LEAST_SEEN = 0.005  # of a block, in a view that trains it
_WEAKNESS_DB = 3.0  # a block this far behind the best gets 1.39 times its steps, and none over twice
# A block that sees a view again and again in one turn overfits the other blocks' errors, with floaters.
_VISITS_PER_TURN = 1.5
_ROUNDS = (12, 48)  # each one costs a copy of the scene, and a target for each view, in every turn
# Early rounds are short, or the first block would spread over what the others have yet to fill.
_ROUND_GROWTH = 1.5


def cut(points: Tensor, blocks: int, generator: torch.Generator) -> list[Tensor]:
    """The rows of each block, in Morton order. Sizes differ by one at most, and the cuts lean at random."""
    turned = points @ matrix_from_quaternion(torch.randn(1, 4, generator=generator))[0].to(points)
    sizes = np.diff(np.arange(blocks + 1) * len(points) // blocks)

    def halves(rows: Tensor, sizes: np.ndarray) -> list[Tensor]:
        if len(sizes) == 1 or len(rows) == 0:
            return [rows[morton_order(points[rows])]] * len(sizes)
        low, high = turned[sample_of(rows)].quantile(turned.new_tensor([0.1, 0.9]), dim=0)
        rows = rows[turned[rows, (high - low).argmax()].argsort(stable=True)]
        first, second = np.array_split(sizes, 2)
        return halves(rows[: first.sum()], first) + halves(rows[first.sum() :], second)

    return halves(torch.arange(len(points)), sizes)


def sample_of(rows: Tensor) -> Tensor:
    return rows[:: len(rows) // _SAMPLE + 1]


class Frustums:
    """What the cameras face, whether or not something stands in between."""

    def __init__(self, cameras: Sequence[Camera]) -> None:
        self.cameras = cameras
        self._views = torch.stack([pack_view(camera) for camera in cameras])

    def places(self, points: Tensor, views: slice | list[int] = slice(None)) -> Tensor:
        """[V, P, 3] depth times the place across and down the image, from 0 to 1; and depth."""
        packed = self._views[views].to(points.device)
        seen = packed[:, :9].view(-1, 3, 3) @ points.T + packed[:, 9:12, None]
        focal, centre, size = packed[:, 15:21, None].split(2, dim=1)
        return torch.cat([(focal * seen[:, :2] + centre * seen[:, 2:]) / size, seen[:, 2:]], dim=1).mT

    def shares(self, points: Tensor) -> np.ndarray:
        """[V] how much of a block each view faces: zero for a mere glimpse, unless no view has more."""
        if len(points) == 0:
            return np.zeros(len(self.cameras))
        places = self.places(sample_of(points))
        inside = ((places[..., :2] > 0) & (places[..., :2] < places[..., 2:])).all(dim=2)
        shares = inside.double().mean(dim=1).numpy() + 1e-9
        return shares * (shares >= min(_LEAST_SEEN, shares.max()))


def blocks_per_view(cameras: Sequence[Camera], points: np.ndarray, blocks: int) -> float:
    """How many blocks a view trains, on average, judging by a capture's points. Without any, all of them."""
    if len(points) < FEWEST_POINTS * blocks:
        return blocks
    middle = np.median(points, axis=0)
    sight = Frustums([camera.relative_to(middle.tolist()) for camera in cameras])
    near = torch.from_numpy(points[:: len(points) // (_SAMPLE * blocks) + 1] - middle).float()
    parts = cut(near, blocks, torch.Generator().manual_seed(0))
    return max(sum(np.count_nonzero(sight.shares(near[rows])) for rows in parts) / len(cameras), 1)


def weakness(psnrs: np.ndarray, spread: float = _WEAKNESS_DB) -> np.ndarray:
    """From 1 for the best block towards 2, as in Momentum-GS (Fan et al. 2025). NaN counts as the best."""
    behind = np.nan_to_num(np.nanmax(psnrs, initial=-np.inf) - psnrs)
    return 2 - np.exp(-0.5 * (behind / spread) ** 2)


def round_ends(steps: int, blocks: int, visits: float) -> list[int]:
    """`visits` are a block's steps on each of its views, in the whole run.

    A very short run has fewer rounds, so that its turns still have steps.
    """
    wanted = int(np.clip(round(visits / _VISITS_PER_TURN), *_ROUNDS))
    rounds = min(max(steps // (8 * blocks), 1), wanted)
    return [round(steps * (index / rounds) ** _ROUND_GROWTH) for index in range(1, rounds + 1)]


def turn_bounds(first: int, end: int, shares: np.ndarray, errors: np.ndarray) -> list[int]:
    """The steps at which the blocks' turns begin, and `end`. They go by a block's views and its weakness.

    `shares` [blocks, V] are those of `Frustums`. `errors` [V] are mean squared, and zero where not yet known.
    """
    known = shares * (errors > 0)
    with np.errstate(invalid="ignore"):
        psnrs = -10 * np.log10(known @ errors / known.sum(axis=1))
    sums = np.cumsum([0, *(np.count_nonzero(shares, axis=1) * weakness(psnrs) + 1e-9)])
    return (first + (end - first) * sums / sums[-1]).round().astype(int).tolist()
