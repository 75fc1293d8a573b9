"""The squared error in fine-tuning."""

from types import SimpleNamespace

import pytest
import torch

from mottle.compression.distortion import SLOPE, squared_error_feature
from mottle.training.pipeline.context import StepContext
from mottle.training.problem import Pixels


def test_the_pull_follows_the_error_up_to_a_limit_and_spares_what_is_masked_or_clipped():
    typical, photo = 0.02, torch.tensor([0.2, 0.2, 0.2, 0.2, 1.0])[None, :, None]
    shown = photo + torch.tensor([typical, -2 * typical, 0.6, 0.3, 0.3])[None, :, None]
    color = ((shown - 0.1) / 2).requires_grad_()
    step = SimpleNamespace(
        color=color,
        exposure=torch.tensor([2.0]),
        alpha=torch.full((1, 5), 0.75),
        background=torch.tensor([0.4]),
        photo=photo,
        launcher=None,
        pixels=SimpleNamespace(keep=torch.tensor([[255, 255, 255, 0, 255]])),
    )
    squared_error_feature(typical**2).loss(step).backward()
    torch.testing.assert_close(color.grad.flatten() * 5 / 2, SLOPE * torch.tensor([1.0, -2, 5, 0, 0]))


@pytest.mark.parametrize("layered", [False, True])
def test_the_kernel_gives_the_same_loss_and_gradients(cuda_engine, layered):
    generator, device = torch.Generator().manual_seed(0), cuda_engine.device
    photo, clear, keep = (
        torch.randint(300, (19, 23, *rest), generator=generator).clamp_max(255).byte().to(device)
        for rest in ((3,), (), ())
    )
    color, alpha, exposure, background, plain = (
        torch.rand(shape, generator=generator).to(device)
        for shape in ((19, 23, 3), (19, 23), (3,), (3,), (3,))
    )
    pixels, results = Pixels(photo, clear, keep // 100) if layered else Pixels(photo), []
    for launcher in (None, cuda_engine.launcher):
        leaves = {"color": color.clone().requires_grad_(), "alpha": alpha.clone().requires_grad_()}
        given = {"exposure": 1 + exposure, "background": background, "_plain_background": plain}
        step = SimpleNamespace(**leaves, **given, pixels=pixels, launcher=launcher)
        step.photo = StepContext.photo.func(step)
        loss = squared_error_feature(0.1**2).loss(step)
        results.append((loss, *torch.autograd.grad(3 * loss, [*leaves.values()])))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-7)
