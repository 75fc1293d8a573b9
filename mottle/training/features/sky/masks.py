"""Finds the sky in a photo, without a network: it is plain, bright, above the horizon and free of scene points."""

import math
from typing import NamedTuple

import numpy as np
import scipy  # it loads a submodule on first use, which many runs are spared
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from mottle.scene.camera import Camera
from mottle.training.problem import Pixels

SKY, GROUND = 1, -1  # in a mask; zero is anything else

_CELLS = 256  # along a photo's longest side, at most
_MOST_CONTRAST = 0.06  # among the pixels of a cell; a wire or a twig is more
_MOST_SLOPE = 0.08  # among the means of 3x3 cells
_LEAST_WHITE, _LEAST_BLUE = 0.6, 0.3  # the brightness of an overcast and of a clear sky
_MOST_WARMTH, _LEAST_BLUENESS = 0.02, 0.08  # red over blue for the first, and blue over red for the second
_SURE_WHITE, _SURE_BLUENESS = 0.85, 0.15
_HORIZON = math.sin(math.radians(3))  # up is not known better than this
_LEAST_AREA = 0.005  # of the photo, for one piece of sky
_MOST_POINTS = 0.1  # inside a piece, as a share of their density over the whole photo


class SkyMask(NamedTuple):
    """A photo in square cells of `cell_size` pixels. Those at its right and bottom may be cut short."""

    labels: Tensor  # [h, w] int8: SKY, GROUND or zero
    colors: Tensor  # [h, w, 3] the mean of each cell, from 0 to 1
    rays: Tensor  # [h, w, 3] unit, in world axes

    def sure_share(self) -> float:
        """Of the photo: sky that is too bright or too blue to be a white wall."""
        red, _, blue = self.colors.unbind(dim=-1)
        sure = (self.colors.amin(dim=-1) > _SURE_WHITE) | (blue - red > _SURE_BLUENESS)
        return float((sure & (self.labels == SKY)).float().mean())


def cell_size(width: int, height: int) -> int:
    return max(2, math.ceil(max(width, height) / _CELLS))


def cell_rays(rotation: Tensor, lens: Tensor, width: int, height: int) -> Tensor:
    """[h, w, 3] through the centres of the cells, given the camera's rotation and its fx, fy, cx and cy."""
    size, (fx, fy, cx, cy) = cell_size(width, height), lens.unbind()
    x = (torch.arange(size / 2, width + size / 2, size, device=lens.device) - cx) / fx
    y = (torch.arange(size / 2, height + size / 2, size, device=lens.device) - cy) / fy
    rays = x[:, None] * rotation[0] + (y[:, None] * rotation[1] + rotation[2])[:, None]
    return rays / rays.norm(dim=-1, keepdim=True)


def find_sky(camera: Camera, photo: Pixels, up: Tensor, points: np.ndarray) -> SkyMask:
    """On the CPU. `points` [P, 3] lie on the scene's surfaces, and may be none."""
    size = cell_size(camera.width, camera.height)
    planes = photo.color.permute(2, 0, 1).float() / 255
    grey = planes.mean(dim=0, keepdim=True)
    means = avg_pool2d(planes, size, ceil_mode=True)
    plain = (_range(grey, size, size, 0) < _MOST_CONTRAST) & (_range(means, 3, 1, 1) < _MOST_SLOPE)
    kept = torch.ones_like(plain)
    if photo.keep is not None:
        kept = max_pool2d((photo.keep[None] == 0).float(), size, ceil_mode=True)[0] == 0
    colors, plain, kept = means.permute(1, 2, 0).cpu(), plain.cpu(), kept.cpu()

    lens = torch.tensor([camera.fx, camera.fy, camera.cx, camera.cy])
    rays = cell_rays(camera.camera_from_world[:3, :3].float(), lens, camera.width, camera.height)
    heights, (red, green, blue) = rays @ up, colors.unbind(dim=-1)
    overcast = (colors.amin(dim=-1) > _LEAST_WHITE) & (red - blue < _MOST_WARMTH)
    clear = (blue > _LEAST_BLUE) & (blue - red > _LEAST_BLUENESS) & (blue >= green - _MOST_WARMTH)
    candidates = (plain & kept & (overcast | clear) & (heights > -_HORIZON)).numpy()
    sky = torch.zeros_like(kept)
    if candidates.sum() > _LEAST_AREA * candidates.size:
        in_cells = _points_in_cells(camera, points, size, candidates.shape)
        sky = torch.from_numpy(_open_pieces(candidates, kept.numpy(), in_cells))
    labels = SKY * sky.to(torch.int8) + GROUND * (kept & (heights < -2 * _HORIZON)).to(torch.int8)
    return SkyMask(labels, colors, rays)


def _range(planes: Tensor, size: int, stride: int, padding: int) -> Tensor:
    """[h, w] the largest less the smallest value of each window, in the plane where that is most."""
    largest, negated = (max_pool2d(each, size, stride, padding, ceil_mode=True) for each in (planes, -planes))
    return (largest + negated).amax(dim=0)


def _open_pieces(candidates: np.ndarray, kept: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The connected pieces that reach the edge of what is `kept`, are large, and hold next to none of the `points`."""
    edge = ~scipy.ndimage.binary_erosion(kept, iterations=3)
    pieces, count = scipy.ndimage.label(candidates)

    def sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(pieces.ravel(), values.ravel(), count + 1)

    inside = scipy.ndimage.binary_erosion(
        candidates, iterations=2, border_value=1
    )  # points crowd along a roofline
    areas = sums(candidates)
    chosen = (areas > _LEAST_AREA * pieces.size) & (sums(edge) > 0)
    chosen &= sums(points * inside) <= _MOST_POINTS * points.mean() * areas
    return chosen[pieces]


def _points_in_cells(camera: Camera, points: np.ndarray, size: int, shape: tuple[int, ...]) -> np.ndarray:
    pose = camera.camera_from_world.numpy()
    x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).T
    x, y, z = x[z > 0], y[z > 0], z[z > 0]
    rows, columns = (camera.fy * y / z + camera.cy) / size, (camera.fx * x / z + camera.cx) / size
    return np.histogram2d(rows, columns, shape, [(0, shape[0]), (0, shape[1])])[0]
