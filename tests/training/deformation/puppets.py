"""States whose control points already move."""

from types import SimpleNamespace
from unittest.mock import patch

import torch

from mottle import TrainSettings
from mottle.training.data.kinds import Kind
from mottle.training.distributed.ranks import ALONE
from mottle.training.features.deformation import feature
from mottle.training.features.deformation.attributes import MOBILITY, with_attributes
from mottle.training.features.deformation.callback import follow
from mottle.training.features.deformation.control_points import ControlPoints
from mottle.training.features.deformation.hyperparameters import DeformationSettings
from mottle.training.features.deformation.keyframes import Keyframes
from mottle.training.pipeline.optimizer import declare_parameters
from tests.scenes import BASES, random_gaussians
from tests.training.test_steps import CAMERAS, make_state

STILL = 30  # of the 150 rows


def puppet(device="cpu", basis=BASES["fourier"], field=False, **numbers):
    """A state, its control points and the feature. They turn by tens of degrees, and mobilities are mixed."""
    generator, settings = torch.Generator().manual_seed(0), DeformationSettings(anchors=20, **numbers)
    scene = with_attributes(random_gaussians(150, degree=1), torch.arange(150) >= STILL)
    scene.attributes[MOBILITY].uniform_(0.3, 0.9, generator=generator)
    keyframes = Keyframes(basis, torch.device("cpu"))
    values = ControlPoints.first_values(torch.zeros(3), 1.5, keyframes, settings, 0) | {
        "prefitted": torch.zeros(1)
    }
    values["deformation"] += 0.1 * torch.randn(len(values["deformation"]), generator=generator)
    follow(scene, ControlPoints(values, keyframes, settings), generator)

    setup = SimpleNamespace(
        settings=TrainSettings(), cameras=CAMERAS, kind=Kind(), device=torch.device(device), ranks=ALONE
    )
    with (
        patch.object(feature, "basis_for", lambda *_: basis),
        patch.object(feature.Deformation, "defaults", settings),
    ):
        deformation = feature.Deformation(setup, ())
    if field:
        weights = deformation.feature.parameters["deformation_field"].initial
        noise = 0.1 * torch.randn(len(weights), generator=generator)
        values |= {"has_field": torch.ones(1), "deformation_field": weights + noise}
    state = make_state(device, gaussians=scene)
    declare_parameters(state, [deformation.feature], values)
    return state, deformation.control_points(state), deformation.feature
