"""Estimates each photo's exposure and white balance before training, from the colours of the seeds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.training.photo_store import PhotoStore

# Root mean square of the log gains. Smaller differences follow the viewing direction as often as not,
# and spherical harmonics then predict new views better than per-photo gains do.
UNEVEN = 0.05

_MOST_VIEWS = 64
_MOST_POINTS = 10_000
_CELLS = 24  # across a photo; a point much deeper than the nearest in its cell is taken to be hidden
_FEWEST_SAMPLES = 20


def estimate_log_gains(cameras: Sequence[Camera], photos: PhotoStore, points: Tensor) -> np.ndarray:
    """[V, 3] how much brighter each photo shows the points than photos usually do; zero where unknown."""
    sample = points[:: len(points) // _MOST_POINTS + 1].cpu().double().numpy()
    some = range(0, len(cameras), len(cameras) // _MOST_VIEWS + 1)
    logs = np.stack([_log_colors(cameras[view], photos, view, sample) for view in some])
    shared = (np.isfinite(logs).sum(axis=0) >= 3).all(axis=1)
    sample, logs = sample[shared], logs[:, shared]
    gains = np.zeros((len(cameras), 3))
    if len(sample) == 0:
        return gains
    usual = np.nanmean(logs, axis=0)
    for _ in range(3):  # the photos that see a point have gains of their own
        usual = np.nanmean(logs - np.stack([_typical(each - usual) for each in logs])[:, None], axis=0)
    for view, camera in enumerate(cameras):
        gains[view] = _typical(_log_colors(camera, photos, view, sample) - usual)
    return gains - gains.mean(axis=0)


def _typical(ratios: np.ndarray) -> np.ndarray:
    known = [channel[np.isfinite(channel)] for channel in ratios.T]
    return np.array([np.median(each) if len(each) >= _FEWEST_SAMPLES else 0.0 for each in known])


def _log_colors(camera: Camera, photos: PhotoStore, view: int, points: np.ndarray) -> np.ndarray:
    """[P, 3], NaN where the point is out of sight or its pixel is dark, clipped, transparent or ignored."""
    pose = camera.camera_from_world.numpy()
    x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).T
    z = np.where(z > camera.near, z, np.nan)
    x, y = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    seen = (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    column, row = np.where(seen, x, 0).astype(int), np.where(seen, y, 0).astype(int)

    cells, nearest = (
        row * _CELLS // camera.height * _CELLS + column * _CELLS // camera.width,
        np.full(_CELLS**2, np.inf),
    )
    np.minimum.at(nearest, cells[seen], z[seen])
    seen &= z < 1.1 * nearest[cells]
    at = torch.from_numpy(row), torch.from_numpy(column)
    color, *layers = (None if layer is None else layer[at].cpu().numpy() for layer in photos.photo(view))
    assert color is not None
    for layer in layers:
        seen &= layer is None or layer == 255
    return np.where(seen[:, None] & (color >= 16) & (color <= 250), np.log(np.maximum(color, 1.0)), np.nan)
