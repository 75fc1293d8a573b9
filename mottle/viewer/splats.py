"""Gaussians as viser draws them in the browser: base colour only, with half-precision covariances."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import viser
from torch import Tensor

from mottle.rasterizer.conventions import MIN_QUATERNION_NORM2
from mottle.scene.edits import lower_sh_degree
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import base_colors
from mottle.scene.playback import lives, most_at_once
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.visibility import BROWSER_LIMIT, keep_most_visible
from mottle.viewer.space import ViewerSpace

# Half precision holds standard deviations from 2e-4 to 255, and loses digits below 8e-3. Splats are sent
# enlarged and their node is shrunk to match, which centres that range on the sizes that scenes have.
MAGNIFICATION = 64.0
LARGEST_DEVIATION = 250.0


class BrowserSplats(NamedTuple):
    centers: np.ndarray  # [N, 3] in viewer space, magnified
    covariances: np.ndarray  # [N, 3, 3]
    colors: np.ndarray  # [N, 3] from 0 to 1
    opacities: np.ndarray  # [N, 1]

    @staticmethod
    def of(gaussians: Gaussians, space: ViewerSpace) -> "BrowserSplats":
        return BrowserSplats.row_for_row(pruned(gaussians)[0], space)

    @staticmethod
    @torch.no_grad()
    def row_for_row(gaussians: Gaussians, space: ViewerSpace) -> "BrowserSplats":
        deviations = (gaussians.scales * (space.viewer_from_world.scale * MAGNIFICATION)).clamp_max(
            LARGEST_DEVIATION
        )
        turn = space.viewer_from_world.rotation.to(gaussians.means)
        axes = turn @ matrix_from_quaternion(gaussians.rotations) * deviations[:, None]
        columns = (
            space.place(gaussians) * MAGNIFICATION,
            axes @ axes.mT,
            base_colors(gaussians.sh).clamp(0, 1),
            gaussians.opacities[:, None],
        )
        return BrowserSplats(*(column.contiguous().cpu().numpy() for column in columns))

    def add_to(self, scene: viser.SceneApi, name: str = "/splats") -> viser.GaussianSplatHandle:
        return scene.add_gaussian_splats(name, *self, scale=1 / MAGNIFICATION)


class SplatNode:
    """Splats in one client's scene."""

    def __init__(self, client: viser.ClientHandle, name: str) -> None:
        self._client, self._name = client, name
        self._handle: viser.GaussianSplatHandle | None = None
        self._sent: BrowserSplats | None = None

    def show(self, splats: BrowserSplats) -> bool:
        """Returns whether they had to be sent."""
        some = len(splats.centers) > 0  # viser cannot take an empty set
        fresh, last, self._sent = some and splats is not self._sent, self._sent, splats
        if fresh and self._handle is None:
            self._handle = splats.add_to(self._client.scene, self._name)
        elif fresh and self._handle is not None and last is not None and last.centers is splats.centers:
            self._handle.rgbs = splats.colors  # only the selection has changed
        elif fresh and self._handle is not None:
            self._handle.set_gaussians(*splats)
        if self._handle is not None:
            self._handle.visible = some
        return fresh

    def hide(self) -> None:
        if self._handle is not None:
            self._handle.visible = False

    def remove(self) -> None:
        """A hidden node still takes the browser's memory, and is sorted."""
        if self._handle is not None:
            self._handle.remove()
        self._handle = self._sent = None


class AnimationBuffer:
    """A moving scene for the browser: what is still, sent once, and the rest at one time after another.

    Viser draws new splats in the depth order of the old ones until it has sorted them, and draws nothing
    if their number differs. So the number is fixed, and each Gaussian keeps one slot for as long as it shows.
    """

    def __init__(self, gaussians: Gaussians, space: ViewerSpace) -> None:
        gaussians = lower_sh_degree(gaussians, 0)
        starts, ends = lives(gaussians)
        gaussians = gaussians[gaussians.finite_rows() & (starts <= ends)]
        count = most_at_once(gaussians)
        while count > BROWSER_LIMIT:
            gaussians = keep_most_visible(gaussians, len(gaussians) * BROWSER_LIMIT // count)
            count = most_at_once(gaussians)
        still = gaussians.still_rows()
        self.still = BrowserSplats.of(replace(gaussians[still], motion=None), space)
        self._moving, self._space = gaussians[~still], space
        self._starts, self._ends = lives(self._moving)
        self._size = most_at_once(self._moving)
        self._slots = _slots(self._starts, self._ends, self._size)
        self._last: tuple[float, BrowserSplats] | None = None

    @torch.no_grad()
    def at(self, time: float) -> BrowserSplats:
        """Those that move. A slot that is not in use is clear."""
        if self._last is None or self._last[0] != time:
            alive = (self._starts <= time) & (time <= self._ends)
            frame = self._moving[alive].sliced(time)
            drawn = drawn_rows(frame)
            slots, columns = self._slots[alive][drawn].numpy(), []
            for column in BrowserSplats.row_for_row(frame[drawn], self._space):
                columns.append(np.zeros((self._size, *column.shape[1:]), column.dtype))
                columns[-1][slots] = column
            self._last = time, BrowserSplats(*columns)
        return self._last[1]


def pruned(gaussians: Gaussians) -> tuple[Gaussians, Tensor]:
    """Those that the browser draws, and the numbers of their rows."""
    numbers = torch.arange(len(gaussians), device=gaussians.device)
    if len(gaussians) > BROWSER_LIMIT:
        # An attribute follows its row. It is float32, which holds each half of the number exactly.
        halves = torch.stack([numbers >> 16, numbers & 0xFFFF], dim=1).to(gaussians.means)
        gaussians = keep_most_visible(gaussians.with_columns({"row": halves}), BROWSER_LIMIT)
        high, low = gaussians.attributes["row"].long().T
        numbers = high << 16 | low
    drawn = drawn_rows(gaussians)
    return (gaussians, numbers) if drawn.all() else (gaussians[drawn], numbers[drawn])


def drawn_rows(gaussians: Gaussians) -> Tensor:
    return gaussians.finite_rows() & (gaussians.rotations.square().sum(dim=1) >= MIN_QUATERNION_NORM2)


def _slots(starts: Tensor, ends: Tensor, size: int) -> Tensor:
    """[N] from 0 to `size`, the most lives that overlap, such that those in one slot never do.

    The first `size` to begin take a slot each, and every later one that of the next to have ended.
    """
    ranks = starts.argsort(stable=True).argsort()
    follows = torch.cat([torch.arange(size), ranks[ends.argsort(stable=True)]])[: len(ranks)]
    while (follows >= size).any():
        follows = follows[follows]
    return follows[ranks]


def browser_budget() -> int:
    """The most Gaussians that a browser draws at once."""
    return BROWSER_LIMIT


def pruning_notice(count: int) -> str | None:
    """For a scene that shows up to `count` Gaussians at once."""
    if count <= BROWSER_LIMIT:
        return None
    return f"The browser draws a pruned copy: the {BROWSER_LIMIT:,} most visible of {count:,} Gaussians."
