"""How much the photos say about a scene: their detail, and how often they see the same point."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from mottle.datasets.few_views import spread_views
from mottle.scene.camera import Camera
from mottle.training.data.frame import depths_in_frame
from mottle.training.problem import Pixels

_PROBED_VIEWS, _PROBED_POINTS = 16, 500
_LEAST_CONTRAST = 8  # levels of 255, with the next pixels across and down; less is noise or shading


def textured_share(photo_of: Callable[[int], Pixels], views: int) -> float:
    """Of the pixels in a sample of the photos: those that differ from their neighbours, and are not masked out."""
    shares = []
    for view in spread_views(views, _PROBED_VIEWS):
        color, _, keep = photo_of(view)
        green = color[..., 1].float()
        here = green[:-1, :-1]
        textured = (green[1:, :-1] - here).abs() + (green[:-1, 1:] - here).abs() > _LEAST_CONTRAST
        shares.append((textured if keep is None else textured & (keep[:-1, :-1] > 0)).sum() / green.numel())
    return float(torch.stack(shares).mean())


def views_per_point(cameras: Sequence[Camera], points: np.ndarray) -> float:
    """The median number of cameras that have one of the `points` [P, 3] in their frame, hidden or not."""
    sample = points[:: len(points) // _PROBED_POINTS + 1]
    return float(np.median(sum(depths_in_frame(camera, sample)[1] for camera in cameras)))
