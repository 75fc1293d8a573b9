"""Draws a map from straight above, a tile at a time, so that neither it nor its scene need fit the device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, pad

from mottle.export.maps.planning import MapPlan
from mottle.rasterizer.conventions import DILATION, MIN_ALPHA
from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.similarity import as_float64

TILE = 1024  # pixels
_LONGEST_SIDE = 2100  # in samples, of what is drawn at once
_MOST_ROWS = 4_000_000  # Gaussians on the device at once
_MOST_SAMPLES = 8  # along a pixel's side
_COVERAGE_STEP = 4  # pixels between the places at which coverage is tested
_SIGMAS = math.sqrt(-2 * math.log(MIN_ALPHA))  # at which a splat ends
_EDGE_ON = 4.0  # times; so much more of a splat may be dilation from above than from its broadest side
_THINNEST = 0.1  # the alpha of the Gaussians that photos show, below which a pixel has no data
_EROSION, _MOST_EROSION = 2.9, 24  # in the photos' ground samples, and in those that are drawn
_ROWS_AT_ONCE = 1 << 20


class Window(NamedTuple):
    column: int
    row: int
    width: int
    height: int

    def with_rim(self, rim: int) -> "Window":
        """So many pixels larger on each side."""
        return Window(self.column - rim, self.row - rim, self.width + 2 * rim, self.height + 2 * rim)


class Tile(NamedTuple):
    window: Window
    color: np.ndarray  # [H, W, 4] uint8; all zero where there is no data
    heights: np.ndarray  # [H, W] float32 in the map's unit; NaN where there is no data


class MapDrawer:
    def __init__(
        self, plan: MapPlan, device: torch.device, background: Sequence[float] | None = None
    ) -> None:
        """Ground that is a little transparent has its photos' colour only over the `background` of its training."""
        self._plan, self._device, self._background = plan, device, background
        gaussians, frame, grid = plan.gaussians, plan.frame, plan.grid
        self._pixel = grid.pixel / float(frame.units[0])  # these are in flat positions
        self._west, self._north = ((as_float64(grid[:2]) - frame.origin[:2]) / frame.units[:2]).tolist()
        # Gaussians look right at the size that they were trained at. So larger pixels are averaged from samples of
        # about that size, and for smaller ones the Gaussians grow by what their dilation falls short of it.
        self._samples = min(math.ceil(self._pixel / plan.ground_sample - 0.25) or 1, _MOST_SAMPLES)
        shortfall = max(plan.ground_sample**2 - (self._pixel / self._samples) ** 2, 0)
        self._growth = DILATION * shortfall if plan.coverage and not gaussians.antialiased else 0.0
        self._erosion = min(
            math.ceil(_EROSION * plan.ground_sample * self._samples / self._pixel), _MOST_EROSION
        )
        self._rim = math.ceil(self._erosion / self._samples)

        origin = as_float64(gaussians.origin)
        self._flat = torch.cat(
            [frame.flat(part + origin).float() for part in gaussians.means.split(_ROWS_AT_ONCE)]
        )
        self._reach = _SIGMAS * gaussians.log_scales.amax(dim=1).exp()
        self._reach += _SIGMAS * math.sqrt(self._growth) + 2 * self._pixel
        self._shown = torch.ones(len(gaussians), dtype=torch.bool)
        drawn = self._shown
        if plan.coverage:
            parts = gaussians.means.split(_ROWS_AT_ONCE)
            self._shown = torch.cat([plan.coverage(part + origin) for part in parts])
            drawn = self._shown.clone()
            drawn[~self._shown] = plan.coverage(gaussians.means[~self._shown] + origin, or_hide=True)
        self._rows = drawn.nonzero()[:, 0]
        bottom, top = self._flat[self._shown, 2].aminmax()
        # The camera stands well clear, since a plane is followed only to a share of its depth.
        self._top = float(top + (top - bottom)) + 100 * self._pixel

    def __len__(self) -> int:
        return math.ceil(self._plan.grid.width / TILE) * math.ceil(self._plan.grid.height / TILE)

    def __iter__(self) -> Iterator[Tile]:
        grid = self._plan.grid
        for row in range(0, grid.height, TILE):
            band = Window(0, row, grid.width, min(TILE, grid.height - row))
            rows = self._reaching(band.with_rim(1 + self._rim), self._rows)
            for column in range(0, grid.width, TILE):
                window = band._replace(column=column, width=min(TILE, grid.width - column))
                yield self._tile(window, self._draw(window.with_rim(1), rows))

    def _reaching(self, window: Window, rows: Tensor) -> Tensor:
        x, y = self._west + window.column * self._pixel, self._north - window.row * self._pixel
        half = torch.tensor([window.width, window.height]) * (self._pixel / 2)
        offsets = self._flat[rows, :2] - torch.tensor([x + half[0], y - half[1]])
        return rows[(offsets.abs() <= half + self._reach[rows, None]).all(dim=1)]

    def _draw(self, window: Window, rows: Tensor) -> Tensor:
        """[H, W, 4] colours and flat heights, on the CPU. A height is NaN where the light passes through."""
        rows, (column, row, width, height) = self._reaching(window.with_rim(self._rim), rows), window
        if not len(rows):
            return torch.full((height, width, 4), torch.nan)
        longest = max(width, height)
        if longest * self._samples > _LONGEST_SIDE or (len(rows) > _MOST_ROWS and longest > 16):
            half = longest // 2
            halves = (
                [Window(column, row, half, height), Window(column + half, row, width - half, height)]
                if width == longest
                else [Window(column, row, width, half), Window(column, row + half, width, height - half)]
            )
            return torch.cat([self._draw(each, rows) for each in halves], dim=int(width == longest))

        rim = self._rim
        return self._draw_whole(window.with_rim(rim), rows)[rim:-rim, rim:-rim]

    def _draw_whole(self, window: Window, rows: Tensor) -> Tensor:
        rotation, samples, (column, row, width, height) = self._plan.frame.rotation, self._samples, window
        eye = as_float64([self._west + column * self._pixel, self._north - row * self._pixel, self._top])
        pose = torch.eye(4, dtype=torch.float64)
        pose[:3, :3] = as_float64([[1], [-1], [-1]]) * rotation
        zoom = samples / self._pixel
        camera = Camera(
            pose, zoom, zoom, 0, 0, samples * width, samples * height, self._pixel, orthographic=True
        )
        # The scene keeps its axes, so that its rotations and harmonics need no turning.
        means = ((self._flat[rows] - eye) @ rotation).float()
        scene = replace(self._plan.gaussians[rows], means=means, origin=(0.0, 0.0, 0.0))
        scene = scene.to(self._device)
        if not scene.antialiased:
            scene = _without_walls(scene, rotation[2], DILATION / zoom**2 + self._growth)
        if self._growth:
            scene = replace(scene, log_scales=(scene.scales.square() + self._growth).log() / 2)
        # Hidden Gaussians tint what lies thinly over them, as in the photos, but they give no heights.
        shown = self._shown[rows].to(self._device)
        with torch.no_grad():
            surface = render(scene[shown], camera, surface=True)
            picture = surface if shown.all() else render(scene, camera)
            detail = _depth_of_detail(scene[shown], camera, self._plan.ground_sample, self._erosion)
        assert surface.median_depth is not None
        planes = torch.cat([picture.color, picture.alpha[..., None], surface.alpha[..., None]], dim=2)
        color, alpha, cover = avg_pool2d(planes.permute(2, 0, 1), samples).split_with_sizes([3, 1, 1])
        depths = surface.median_depth.where(surface.median_depth > 0, surface.depth).minimum(detail)
        depths = depths.where(surface.alpha >= _THINNEST, torch.nan).view(height, samples, width, samples)
        # A median, since the mean of a roof and the ground beside it is neither.
        depths = depths.transpose(1, 2).flatten(2).nanmedian(dim=2).values
        # Training leaves dark foliage thin. Without photos to vouch for it, what is thin is no part of the ground.
        heights = (self._top - depths).where(cover >= (_THINNEST if self._plan.coverage else 0.5), torch.nan)
        if self._background is None:
            color = color / alpha.clamp_min(0.5)
        else:
            color = color + (1 - alpha) * color.new_tensor(self._background)[:, None, None]
        return torch.cat([color, heights]).permute(1, 2, 0).cpu()

    def _tile(self, window: Window, drawn: Tensor) -> Tile:
        """From what was `drawn` with a rim. A median of nine removes the heights' specks, and keeps their steps."""
        heights = drawn[..., 3].unfold(0, 3, 1).unfold(1, 3, 1).flatten(2).nanmedian(dim=2).values
        frame, drawn = self._plan.frame, drawn[1:-1, 1:-1]
        known = drawn[..., 3].isfinite() & self._photographed(window, heights)
        color = pad((255 * drawn[..., :3]).clamp(0, 255).round(), (0, 1), value=255).where(
            known[..., None], 0
        )
        heights = (frame.origin[2] + frame.units[2] * heights).where(known, torch.nan)
        return Tile(window, color.byte().numpy(), heights.float().numpy())

    def _photographed(self, window: Window, heights: Tensor) -> Tensor | bool:
        if (coverage := self._plan.coverage) is None:
            return True
        step = _COVERAGE_STEP
        whole = pad(heights, (0, -window.width % step, 0, -window.height % step), value=torch.nan)
        z = whole.unfold(0, step, step).unfold(1, step, step).nanmean(dim=(2, 3))
        down, across = (step * (torch.arange(size) + 0.5) for size in z.shape)
        x, y = (
            self._west + (window.column + across) * self._pixel,
            self._north - (window.row + down) * self._pixel,
        )
        points, seen = torch.stack([*torch.meshgrid(x, y, indexing="xy"), z], dim=-1), z.isfinite()
        seen[seen.clone()] = coverage(self._plan.frame.world(points[seen]), or_hide=True)
        return seen.repeat_interleave(step, 0).repeat_interleave(step, 1)[: window.height, : window.width]


def _depth_of_detail(scene: Gaussians, camera: Camera, ground_sample: float, erosion: int) -> Tensor:
    """[H, W] the mean depth of the smallest Gaussians that show. It is infinite where none does.

    Only detail has parallax. Training often leaves plain ground as faint, small Gaussians at the true height, over
    large ones of its base colour that lie well below, and the median depth then finds those. A roof's detail also
    outweighs the ground beside it, so each sample takes the deepest value within `erosion` samples.
    """
    sizes = scene.scales.topk(2, dim=1).values / ground_sample + 0.5
    weights = sizes.prod(dim=1).clamp_max(1e8) ** -2
    depths = scene.means @ camera.camera_from_world[2, :3].to(scene.means)
    table = {name: column for name, column in scene.drawn_columns().items() if name != "sh"}
    table["colors"] = torch.stack([weights, weights * depths], dim=1)
    total, depth_sum = render(table, camera, antialiased=scene.antialiased).color.unbind(dim=2)
    means, side = (depth_sum / total).where(total > 0, torch.inf)[None], 2 * erosion + 1
    return max_pool2d(max_pool2d(means, (side, 1), 1, (erosion, 0)), (1, side), 1, (0, erosion))[0]


def _without_walls(scene: Gaussians, up: Tensor, dilation: float) -> Gaussians:
    """With the Gaussians that stand on edge dimmed. Dilation would draw a wall of them as a line around its roof."""
    variances = scene.scales.square() / dilation
    upward = (up.to(scene.means) @ matrix_from_quaternion(scene.rotations)).square()  # of each one's axes
    area = (upward * variances.roll(1, dims=1) * variances.roll(2, dims=1)).sum(dim=1)
    from_above = area / (area + ((1 - upward) * variances).sum(dim=1) + 1)
    broadest = variances.topk(2, dim=1).values
    shares = _EDGE_ON * (from_above / (broadest / (broadest + 1)).prod(dim=1).clamp_min(1e-30)).sqrt()
    dimmed = (scene.opacities * shares).logit(1e-7)
    return replace(scene, opacity_logits=dimmed.where(shares < 1, scene.opacity_logits))
