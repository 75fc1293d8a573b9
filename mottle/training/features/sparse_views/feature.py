"""What `--views` changes in training: its initial points, the degree of harmonics and the learning rates."""

import math
from dataclasses import replace

from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import morton_order
from mottle.training.config.setup import Setup
from mottle.training.data import frame
from mottle.training.feature import Feature, Initial, Initialize
from mottle.training.features.sparse_views.points import dense_points
from mottle.training.init.points import gaussians_at
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.settings import TrainSettings

_POSITIONS_FACTOR, _DECAY, _FINAL_SHARE = 3.0, 0.8, 0.02


def most_sh_degree(settings: TrainSettings) -> int:
    """No more harmonics than photos, which is all that they determine; but a decoder needs its features."""
    assert settings.views
    return max(math.isqrt(settings.views) - 1, int(settings.appearance != "harmonics"))


def sparse_views_feature(setup: Setup) -> Feature:
    def initialize(scene: Gaussians | None, usual: Initialize) -> Initial:
        wanted = math.ceil(setup.point_settings.stereo_share * setup.limits.max_gaussians)
        cloud = (
            dense_points(setup.cameras, setup.photos, wanted, setup.settings.seed) if scene is None else None
        )
        if cloud is None:
            return usual(scene)
        order, landmarks = morton_order(cloud.points), cloud.points.cpu()
        extent = frame.scene_extent(setup.cameras, landmarks)
        given = (
            cloud.points[order],
            cloud.colors[order],
            setup.point_settings,
            setup.settings.sh_degree,
            extent,
        )
        return Initial(
            replace(gaussians_at(*given), origin=setup.origin), landmarks, setup.log_exposures(landmarks)
        )

    def hyperparameters(given: Hyperparameters) -> Hyperparameters:
        """Dropout makes gradients noisy, so positions need longer strides, and all learning rates a long decay."""
        return replace(
            given.with_positions_at(_POSITIONS_FACTOR), decay_share=_DECAY, final_share=_FINAL_SHARE
        )

    return Feature("sparse views", initialize=initialize, hyperparameters=hyperparameters)
