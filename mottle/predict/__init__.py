"""Parts for networks that predict Gaussians in one pass. docs/reference/feed-forward.md is the guide to them.

Pictures have their channels last. B counts scenes, and V the views of each. On a GPU nothing here reads the device
or copies from the host, so a whole training step can be recorded as a CUDA graph.
"""

from mottle.predict.cameras import CameraBatch
from mottle.predict.epipolar import PixelSplat
from mottle.predict.fitting import fit
from mottle.predict.pixels import MultiViewModel, Prediction, pixel_gaussians, sample_distances
from mottle.predict.points import PointRegressor
from mottle.predict.rendering import BatchRendering, GaussianBatch, render_batch
from mottle.predict.scenes import RandomScenes, random_cameras
from mottle.predict.transformer import GsLrm
from mottle.predict.upsampling import Gsasr, draw_enlarged
from mottle.predict.zpressor import ZPressor, anchor_views

__all__ = [
    "BatchRendering",
    "CameraBatch",
    "GaussianBatch",
    "GsLrm",
    "Gsasr",
    "MultiViewModel",
    "PixelSplat",
    "PointRegressor",
    "Prediction",
    "RandomScenes",
    "ZPressor",
    "anchor_views",
    "draw_enlarged",
    "fit",
    "pixel_gaussians",
    "random_cameras",
    "render_batch",
    "sample_distances",
]
