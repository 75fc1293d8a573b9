"""The squared error in fine-tuning."""

from types import SimpleNamespace

import torch

from mottle.compression.distortion import SLOPE, squared_error_feature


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
        pixels=SimpleNamespace(keep=torch.tensor([[255, 255, 255, 0, 255]])),
    )
    squared_error_feature(typical**2).loss(step).backward()
    torch.testing.assert_close(color.grad.flatten() * 5 / 2, SLOPE * torch.tensor([1.0, -2, 5, 0, 0]))
