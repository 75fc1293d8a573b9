"""Estimates each photo's exposure and white balance before training, from the colours of the initial points."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.training.problem import Pixels

# Root mean square of the log exposures. Smaller differences follow the viewing direction as often as not,
# and spherical harmonics then predict new views better than per-photo exposures do.
_UNEVEN = 0.05
_TRUSTED = 0.8  # the same over the points' own scatter; below it, shadows and occlusion can be the cause

_MOST_VIEWS = 64
_MOST_POINTS = 10_000
_CELLS = 24  # across a photo; a point much deeper than the nearest in its cell is taken to be hidden
_FEWEST_SAMPLES = 20


def uneven_log_exposures(
    cameras: Sequence[Camera], photo_of: Callable[[int], Pixels], points: Tensor
) -> np.ndarray | None:
    """[V, 3] how much brighter each photo shows the points than photos usually do; None if they hardly differ."""
    sample = points[:: len(points) // _MOST_POINTS + 1].cpu().double().numpy()
    some = range(0, len(cameras), len(cameras) // _MOST_VIEWS + 1)
    logs = np.stack([_log_colors(cameras[view], photo_of(view), sample) for view in some])
    shared = (np.isfinite(logs).sum(axis=0) >= 3).all(axis=0)
    sample, logs = sample[shared], logs.compress(shared, axis=2)
    if len(sample) == 0:
        return None
    known, gains = np.isfinite(logs), np.zeros((len(logs), 3, 1), np.float32)
    sums, counts = np.where(known, logs, 0).sum(axis=0), known.sum(axis=0, dtype=np.float32)
    for _ in range(4):  # the photos that see a point have exposures of their own
        usual = (sums - (known * gains).sum(axis=0)) / counts
        gains = _typical(logs - usual)[..., None]
    spread, scatter = np.sqrt(gains.var(axis=0).mean()), np.median(abs(logs - usual - gains)[known])
    if spread < max(_UNEVEN, _TRUSTED * scatter):
        return None
    gains = np.stack(
        [_typical(_log_colors(camera, photo_of(view), sample) - usual) for view, camera in enumerate(cameras)]
    )
    return gains - gains.mean(axis=0)


def _typical(ratios: np.ndarray) -> np.ndarray:
    """The median along the last axis without the NaNs, or zero where few values are left."""
    counts = np.isfinite(ratios).sum(axis=-1, keepdims=True)
    ordered = np.sort(np.where(np.isnan(ratios), np.inf, ratios))
    middle = np.take_along_axis(ordered, np.concatenate([counts - 1, counts], axis=-1) // 2, axis=-1)
    return np.where(counts >= _FEWEST_SAMPLES, middle, 0).mean(axis=-1)


def _log_colors(camera: Camera, photo: Pixels, points: np.ndarray) -> np.ndarray:
    """[3, P], NaN where the point is out of sight or its pixel is dark, clipped, transparent or ignored."""
    pose = camera.camera_from_world.numpy()
    x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).T
    z = np.where(z > camera.near, z, np.nan)
    x, y = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    seen = (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    column, row = np.where(seen, x, 0).astype(int), np.where(seen, y, 0).astype(int)

    cells = row * _CELLS // camera.height * _CELLS + column * _CELLS // camera.width
    nearest = np.full(_CELLS**2, np.inf)
    np.minimum.at(nearest, cells[seen], z[seen])
    places = np.flatnonzero(seen & (z < 1.1 * nearest[cells]))
    at = torch.from_numpy(row[places] * camera.width + column[places]).to(photo.color.device)
    color, *layers = (layer.flatten(0, 1)[at].cpu().numpy() for layer in photo if layer is not None)
    usable = (color >= 16) & (color <= 250)
    for layer in layers:
        usable &= layer[:, None] == 255
    logs = np.full((3, len(points)), np.nan, np.float32)
    logs[:, places] = np.log(np.where(usable, color, np.float32(np.nan))).T
    return logs
