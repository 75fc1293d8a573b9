"""The residuals, the cache and the solver, against dense algebra."""

import math
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mottle.metrics.images import comparable, photometric_loss
from mottle.rasterizer.backends import jacobian_for
from mottle.rasterizer.stages import Columns
from mottle.training.lm.cache import least_bytes
from mottle.training.lm.pcg import conjugate_gradients
from mottle.training.lm.system import System
from mottle.training.lm.tuning import Reach, Tuning
from mottle.training.lm.unknowns import Unknowns
from tests.jacobians import (
    BACKGROUND,
    CAMERAS,
    dense_jacobian,
    double_jacobian,
    flat,
    jacobian_on,
    small_scene,
    view_of,
)
from tests.training.lm.problems import objective_on, photos_near


def solved(steps, count):
    return sum(step.clone() for step in islice(steps, count))


def noisy_system(jacobian, scene, budget=2**30, views=(0, 1)):
    """With random gradients and weights, which are returned too."""
    columns, like, generator = Columns.of(scene), scene.means, torch.Generator().manual_seed(0)
    system, images = System(jacobian, Unknowns(columns), budget), []
    for camera in (CAMERAS[view] for view in views):
        sight = jacobian.draw(
            columns, view_of(camera, like), like.new_tensor(BACKGROUND), camera.width, camera.height
        )
        noise = torch.rand(2, camera.height, camera.width, 3, generator=generator, dtype=like.dtype)
        gradient, weights = jacobian.blank(sight), jacobian.blank(sight)
        jacobian.pixels(sight, gradient).copy_(noise[0] - 0.5)
        jacobian.pixels(sight, weights).copy_(noise[1])
        system.add(sight, gradient, weights)
        images.append(noise.flatten(1))
    noise = torch.cat(images, dim=1)
    return system, noise[0] - 0.5, noise[1]


def test_in_float64_conjugate_gradients_equal_the_dense_solve():
    system, gradient, weights = noisy_system(double_jacobian(), small_scene().to(torch.float64))
    dense, damping = torch.cat([dense_jacobian(0), dense_jacobian(1)]), 1.0
    normal = dense.T @ (weights[:, None] * dense)
    seen = normal.diagonal() > 0
    damped = (normal + damping * normal.diagonal().diag())[seen][:, seen]
    wanted = torch.zeros(len(normal), dtype=torch.float64)
    wanted[seen] = torch.linalg.solve(damped, -(gradient @ dense)[seen])
    found = solved(system.solve(damping, Reach(*[math.inf] * 6)), 60)
    torch.testing.assert_close(found, wanted, rtol=1e-7, atol=1e-9)
    assert not seen.all() and not found[~seen].any()


@pytest.mark.parametrize(
    ("matrix", "each"), [(torch.zeros(3, 3), 0.0), (torch.ones(3, 3), 1 / 3), (torch.eye(3), 1.0)]
)
def test_a_singular_or_solved_system_gives_finite_steps(matrix, each):
    steps = conjugate_gradients(lambda p, out: torch.mv(matrix, p, out=out), torch.ones(3), torch.ones(3))
    torch.testing.assert_close(solved(steps, 5), torch.full((3,), each))


def test_the_inner_loop_reads_nothing_back(cuda_engine):
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            self.count += any(name in str(function) for name in ("_local_scalar", "nonzero", "_to_copy"))
            return function(*arguments, **options or {})

    system, _, _ = noisy_system(jacobian_on(cuda_engine), small_scene().to(cuda_engine.device), budget=0)
    with Reads() as reads:
        solution = solved(system.solve(0.1, Tuning.reach), 2)
        assert reads.count == 0
        assert solution.any() and reads.count == 1


def test_the_cache_keeps_to_its_budget_and_changes_no_result():
    jacobian, views = jacobian_for(torch.device("cpu")), (0, 1, 0, 1)
    whole = noisy_system(jacobian, small_scene(), views=views)[0]
    least = sum(least_bytes(sight, weights) for sight, weights in whole.cache)
    wanted, splats = solved(whole.solve(0.1, Tuning.reach), 3), (whole.cache.nbytes - least) // 4
    assert splats == 20 * 52
    for kept in (0, 1, 3):
        system = noisy_system(jacobian, small_scene(), least + kept * splats + 9, views)[0]
        assert system.cache.nbytes == least + kept * splats
        assert system.cache.has_room(kept * splats + 9) and not system.cache.has_room(kept * splats + 10)
        assert torch.equal(solved(system.solve(0.1, Tuning.reach), 3), wanted)


@pytest.mark.parametrize("squared", [False, True])
def test_residuals_have_the_loss_and_its_exact_gradient_with_alpha_and_masks(engine, squared):
    scene, generator = small_scene(), torch.Generator().manual_seed(0)
    (photo,) = photos_near(scene, [0])
    alpha, keep = torch.randint(256, (2, *photo.color.shape[:2]), generator=generator).byte()
    photo = photo._replace(alpha=alpha, keep=255 * (keep > 60).byte())
    objective = objective_on(jacobian_on(engine), [photo], [0], squared=squared, device=engine.device)
    ((sight, target),) = objective.sights(Columns.of(scene.to(engine.device)), np.arange(1))

    def pixels(image):
        return objective.jacobian.pixels(sight, image).cpu().double()

    picture, change = (
        pixels(sight.picture).requires_grad_(),
        sight.background.cpu() - torch.tensor(BACKGROUND),
    )
    assert change.abs().min() > 0.01
    wanted = (photo.color + (255 - alpha[..., None]) * change).double() / 255
    if squared:
        loss = torch.sub(*comparable(picture, wanted, photo.keep)).square().mean()
    else:
        loss = photometric_loss(picture, wanted, photo.keep)
    loss.backward()
    found, gradient = objective.residuals.compare(sight, target)
    assert float(found) == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(flat([pixels(gradient)]), picture.grad.flatten(), rtol=1e-3, atol=1e-6)
    weights = pixels(objective.residuals.weights(sight, target))
    assert torch.equal(weights > 0, (photo.keep > 0)[..., None].expand(-1, -1, 3))
