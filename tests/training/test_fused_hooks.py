"""The kernels of the built-in features' hooks, against their definitions in torch."""

from dataclasses import replace

import pytest
import torch

from mottle.rasterizer.stages import pack_view
from mottle.scene.decoder import WEIGHTS, Decoder
from mottle.training.config.overrides import LossWeights
from mottle.training.features.appearance_grid.feature import corrected
from mottle.training.features.appearance_grid.kernels import FusedCorrection
from mottle.training.features.decoder.kernels import Decode
from mottle.training.features.sky.dome import TEXELS, Dome
from mottle.training.features.sky.feature import drawn
from mottle.training.features.sky.kernels import FusedSky
from mottle.training.features.sky.masks import cell_size
from mottle.training.features.surface.feature import surface_feature, surface_losses
from mottle.training.pipeline.kernels import FusedComposite
from tests.rasterizer.test_backends import assert_near
from tests.scenes import random_gaussians, skewed_camera
from tests.training.test_steps import make_problem, make_state, make_step


@pytest.mark.parametrize(("width", "height", "first"), [(37, 11, 3), (70, 3, 4), (1, 1, 3)])
def test_the_fused_decoder_has_the_values_and_gradients_of_the_network(cuda_engine, width, height, first):
    generator = torch.Generator().manual_seed(0)
    shapes = (height, width, first + 9), (height, width), (WEIGHTS,), (height, width, 3)
    channels, alpha, weights, probe = (0.3 * torch.randn(shape, generator=generator) for shape in shapes)
    view, placing, results = pack_view(skewed_camera(width, height)), torch.eye(4)[:3], []
    for device, dtype in ((cuda_engine.device, torch.float32), ("cpu", torch.float64)):
        leaves = [each.to(device, dtype, copy=True).requires_grad_() for each in (channels, alpha, weights)]
        decoder, on_device = Decoder(leaves[2], placing.to(device)), view.to(device)
        if results:
            change = decoder.change(leaves[0][..., :3], leaves[0][..., first:], leaves[1], on_device, 0.3)
            decoded, mean_square = leaves[0][..., :3] + change, change.square().mean()
        else:
            gates = decoder.row_gates(on_device, 0.3, height)
            decoded, mean_square = Decode.apply(*leaves[:2], gates, leaves[2], first, cuda_engine.launcher)
        ((decoded * probe.to(device)).mean() + 0.01 * mean_square).backward()
        results.append([decoded.detach(), mean_square.detach(), *(leaf.grad for leaf in leaves)])
    # Tensor cores keep 10 bits, which also puts a few hidden values on the other side of zero.
    tolerances = (5e-3, 1e-2, 4e-2, 4e-2, 4e-2) if cuda_engine.device.type == "cuda" else 5 * [1e-5]
    for name, *pair in zip(
        ("colour", "mean square", "channels", "alpha", "weights"), *results, tolerances, strict=True
    ):
        assert_near(*pair, name)


@pytest.mark.parametrize("layered", [False, True])
def test_the_fused_surface_losses_have_the_values_and_gradients_of_their_definition(cuda_engine, layered):
    fused, compared = surface_feature(LossWeights(normal=0.5)), []

    def compare(step):
        results = []
        for losses in (fused.loss(step), surface_losses(step)):
            by_color, by_shape = torch.autograd.grad(sum(losses.values()), step.layers, retain_graph=True)
            shown = step.layers.shape[0] > 0  # elsewhere, no splat takes the gradient
            results.append(
                {name: each.detach() for name, each in losses.items()}
                | {"color": by_color}
                | dict(enumerate(by_shape * shown))
            )
        for name, expected in results[1].items():
            assert (results[0][name] - expected).norm() <= 1e-3 * expected.norm(), name
        compared.append(sum(bool(each.any()) for each in results[1].values()))
        return {}

    state = make_state(cuda_engine.device, gaussians=random_gaussians(150, degree=1))
    problem, state.step = make_problem(cuda_engine.device, 4, 1, layered=layered), 2
    make_step(cuda_engine, state, problem, [replace(fused, loss=compare)]).advance(4)
    assert (
        len(compared) == 2 and max(compared) == 11
    )  # four losses, the colour, and all planes but the median's


def assert_same_function(engine, fused, definition, shapes):
    """In its values and in the gradients of all its inputs, which are random tensors of these `shapes`."""
    results = []
    for function, device in ((fused, engine.device), (definition, "cpu")):
        generator = torch.Generator().manual_seed(0)
        leaves = [torch.rand(shape, generator=generator).to(device).requires_grad_() for shape in shapes]
        outputs = function(*leaves)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        sum(
            (each * torch.randn(each.shape, generator=generator).to(device)).sum() for each in outputs
        ).backward()
        results.append([each.detach().cpu() for each in (*outputs, *(leaf.grad for leaf in leaves))])
    for index, (actual, expected) in enumerate(zip(*results, strict=True)):
        assert (actual - expected).norm() <= 1e-4 * expected.norm() + 1e-6, index


@pytest.mark.parametrize(("width", "height"), [(200, 41), (7, 4), (2, 3), (1, 1)])
def test_the_fused_bilateral_grid_is_its_definition(cuda_engine, width, height):
    shapes = (height, width, 3), (2, 3, 4, 4), (2,)
    assert_same_function(
        cuda_engine, lambda *given: FusedCorrection.apply(*given, cuda_engine.launcher), corrected, shapes
    )


@pytest.mark.parametrize(("width", "height", "up"), [(37, 11, 1), (37, 11, -1), (1400, 8, 1), (1, 1, 1)])
def test_the_fused_sky_is_its_definition(cuda_engine, width, height, up):
    size, generator = cell_size(width, height), torch.Generator().manual_seed(1)
    labels = torch.randint(-1, 2, (-(-height // size), -(-width // size)), generator=generator).char()
    fixed = pack_view(skewed_camera(width, height)), labels, torch.tensor([-0.3, 0, 2.0])

    def sky(function, *more):
        def of(color, *given):
            sphere = Dome(color.new_tensor([0.5, 1, -2]), 40.0, up * torch.eye(3, device=color.device))
            return function(color, *given, sphere, *(each.to(color.device) for each in fixed), *more)

        return of

    shapes = (height, width, 3), (height, width), (3, TEXELS, TEXELS)
    assert_same_function(cuda_engine, sky(FusedSky.apply, cuda_engine.launcher), sky(drawn), shapes)


def test_the_fused_composite_is_exposure_times_colour_over_the_background(cuda_engine):
    behind = torch.tensor([0.2, 0.9, 0.5])
    assert_same_function(
        cuda_engine,
        lambda *given: FusedComposite.apply(*given, behind.to(cuda_engine.device), cuda_engine.launcher),
        lambda color, alpha, exposure: exposure * color + (1 - alpha[..., None]) * behind,
        [(23, 31, 3), (23, 31), (3,)],
    )
