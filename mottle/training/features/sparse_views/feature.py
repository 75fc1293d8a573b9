"""What a few photos change in training: the first Gaussians, the harmonics, the learning rates and a loss."""

import math
from dataclasses import replace

import torch

from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import at_degree
from mottle.scene.neighbours import morton_order
from mottle.training.config.overrides import chosen
from mottle.training.config.setup import Setup
from mottle.training.feature import Feature, Initial, Initialize
from mottle.training.features.depths import DepthMaps
from mottle.training.features.sparse_views import reprojection
from mottle.training.features.sparse_views.geometry import Geometry
from mottle.training.init.points import FEWEST_POINTS
from mottle.training.optim.schedule import Hyperparameters, PeakLearningRates
from mottle.training.settings import TrainSettings

_POSITIONS_FACTOR, _DECAY, _FINAL_SHARE = 3.0, 0.8, 0.02
_INITIAL_SHARE = 0.35  # of the budget
_OPACITY = 0.15  # opaque discs at a false depth would hide the true ones from the gradient
_SIZE = 1.5  # so that the faint discs still cover the picture
_ONLY_COLORS = PeakLearningRates(0, 0, 0, 0, 2e-2, 0)


def most_sh_degree(settings: TrainSettings) -> int:
    """No more harmonics than photos, which is all that they determine; but a decoder needs its features."""
    assert settings.views
    return max(math.isqrt(settings.views) - 1, int(settings.appearance != "harmonics"))


def sparse_views_features(setup: Setup, maps: DepthMaps | None) -> list[Feature]:
    geometry, alone = Geometry(setup, maps), len(setup.cameras) == 1

    def initialize(scene: Gaussians | None, usual: Initialize) -> Initial:
        most = math.ceil((1 if alone else _INITIAL_SHARE) * setup.limits.max_gaussians)
        if scene is not None or (lifted := geometry.gaussians(most)) is None:
            return usual(scene)
        lifted = replace(lifted, sh=at_degree(lifted.sh, setup.settings.sh_degree), origin=setup.origin)
        if not alone:
            lifted = replace(lifted, opacity_logits=torch.full_like(lifted.opacity_logits, _OPACITY).logit())
            lifted = replace(lifted, log_scales=lifted.log_scales + math.log(_SIZE))
        landmarks = (geometry.points if len(geometry.points) >= FEWEST_POINTS else lifted.means).cpu()
        return Initial(lifted[morton_order(lifted.means)], landmarks, setup.log_exposures(landmarks))

    def hyperparameters(given: Hyperparameters) -> Hyperparameters:
        """Dropout makes gradients noisy, so positions need longer strides, and all learning rates a long decay.

        One photo says nothing of shape, and only sharpens the colours.
        """
        if alone:
            given = replace(
                given, short_rates=_ONLY_COLORS, middle_rates=_ONLY_COLORS, long_rates=_ONLY_COLORS
            )
        return replace(
            given.with_positions_at(_POSITIONS_FACTOR), decay_share=_DECAY, final_share=_FINAL_SHARE
        )

    features = [Feature("sparse views", initialize=initialize, hyperparameters=hyperparameters)]
    weight = chosen(setup.settings.loss_weights.matches, reprojection.WEIGHT)
    if setup.settings.surface and weight and geometry.stereo:
        tables = [
            reprojection.match_table(geometry.views, index, depths, setup.cameras[index])
            for index, depths in enumerate(geometry.stereo)
        ]
        features.append(reprojection.matching_feature(tables, weight))
    return features
