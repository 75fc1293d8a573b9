"""Checks a device's kernels against the reference on a tiny scene."""

from dataclasses import replace

import torch
from torch import Tensor

from mottle.metrics.images import photometric_loss
from mottle.rasterizer import backends, reference
from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.optim.camera_optimization import initial_camera_parameters
from mottle.training.optim.moments import only_gradient
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.optim.state import TrainingState
from mottle.training.problem import PhotoList, Pixels, Problem
from mottle.training.step import Step

TOLERANCE = 5e-3  # allows for one pixel on the other side of the alpha cutoff
MIXED, MIXED_TOLERANCE = "mixed precision", 0.03  # where that happens to several


def self_test(device: torch.device) -> dict[str, float]:
    """The relative error of the image, of its gradient, and of the gradient inside a training step."""
    generator = torch.Generator().manual_seed(0)
    shapes = ((3,), (3,), (4,), (), (16, 3))
    scene = Gaussians(*(0.5 * torch.randn(100, *shape, generator=generator) for shape in shapes))  # type: ignore[arg-type]
    scene = replace(scene, log_scales=scene.log_scales - 2)
    camera = Camera.look_at((3, 1, 1), (0, 0, 0), width=50, height=38)
    photo = torch.randint(256, (38, 50, 3), generator=generator).byte()

    exact = scene.map(lambda column: column.clone().requires_grad_())
    exact_image = reference.render(exact, camera).color
    photometric_loss(exact_image, photo.double() / 255).backward()

    fast = scene.map(lambda column: column.to(device, copy=True).requires_grad_())
    image = render(fast, camera).color
    photometric_loss(image.cpu(), photo / 255).backward()

    def gradient_in_step(mixed_precision: bool) -> Tensor:
        rows = initial_camera_parameters([camera], scene.means)
        state = TrainingState.starting_from(scene.to(device), len(scene), rows)
        schedule = Hyperparameters().schedule(steps=1, views=1, size=50, sh_degree=3, extent=1.0, seed=0)
        schedule["sh_degree"] = 3
        problem = Problem([camera], PhotoList([Pixels(photo.to(device))]), (0.0, 0.0, 0.0), schedule)
        Step(state, problem._replace(mixed_precision=mixed_precision)).advance(1)
        return only_gradient(state.moments["means"])

    errors = {
        "image": _error(image, exact_image),
        "gradient": _error(fast.means.grad, exact.means.grad),
        "training step": _error(gradient_in_step(False), exact.means.grad),
    }
    if backends.launcher_on(device):
        errors[MIXED] = _error(gradient_in_step(True), exact.means.grad)
    return errors


def failures(errors: dict[str, float]) -> dict[str, float]:
    """Those of `self_test` that are too large."""
    return {
        name: error
        for name, error in errors.items()
        if not error <= (MIXED_TOLERANCE if name == MIXED else TOLERANCE)
    }


def _error(actual: Tensor | None, expected: Tensor | None) -> float:
    assert actual is not None and expected is not None
    return float((actual.detach().cpu() - expected.detach()).norm() / expected.detach().norm())
