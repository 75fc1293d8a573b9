"""The kernels of the built-in features' hooks, against their definitions in torch."""

from dataclasses import replace

import pytest
import torch

from mottle.rasterizer.stages import pack_view
from mottle.scene.decoder import WEIGHTS, Decoder
from mottle.training.config.overrides import LossWeights
from mottle.training.features.decoder.kernels import Decode
from mottle.training.features.surface.feature import surface_feature, surface_losses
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
