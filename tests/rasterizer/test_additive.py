import math

import pytest
import torch

from mottle import InputError
from mottle.rasterizer.additive import reference
from mottle.rasterizer.additive.rendering import render_2d

WIDTH, HEIGHT = 45, 35  # neither is a whole number of tiles


def random_splats(count, channels=3, seed=0):
    """From a third of a pixel to wider than the image, some with their centre outside it."""
    generator = torch.Generator().manual_seed(seed)
    means = (1.4 * torch.rand(count, 2, generator=generator) - 0.2) * torch.tensor([WIDTH, HEIGHT])
    axes = torch.randn(count, 2, 2, generator=generator) * torch.randn(count, 1, 1, generator=generator).exp()
    covariances = 3 * axes @ axes.mT + 0.1 * torch.eye(2)
    return means, covariances, torch.randn(count, channels, generator=generator)


def draw(engine, *splats, width=WIDTH, height=HEIGHT):
    return render_2d(
        *(each.to(engine.device) for each in splats), width, height, backend=engine.backend
    ).cpu()


def with_gradients(render, splats, weights):
    leaves = [each.clone().requires_grad_() for each in splats]
    image = render(*leaves)
    return image.detach().float(), *torch.autograd.grad((image * weights).sum(), leaves)


def test_the_reference_draws_a_bell_and_cuts_it_off():
    image = reference.render_2d(
        torch.tensor([[2.5, 0.5]]), 4 * torch.eye(2)[None], torch.tensor([[3.0]]), 12, 1
    )
    bell = [3 * math.exp(-((x - 2) ** 2) / 8) for x in range(9)]
    assert image.flatten().tolist() == pytest.approx([*bell, 0, 0, 0])


def test_the_gradient_of_the_reference_matches_finite_differences():
    leaves = [each.double().requires_grad_() for each in random_splats(6)]
    assert torch.autograd.gradcheck(
        lambda *splats: reference.render_2d(*splats, WIDTH, HEIGHT), leaves, eps=1e-7, fast_mode=True
    )


@pytest.mark.parametrize("channels", [3, 7])  # one pass, and a full pass with a shorter one
def test_values_and_gradients_match_the_reference(engine, channels):
    splats = random_splats(70, channels)
    weights = torch.randn(HEIGHT, WIDTH, channels, generator=torch.Generator().manual_seed(1))
    found = with_gradients(lambda *leaves: draw(engine, *leaves), splats, weights)
    wanted = with_gradients(lambda *leaves: reference.render_2d(*leaves, WIDTH, HEIGHT), splats, weights)
    for ours, theirs in zip(found, wanted, strict=True):
        # Sums of up to 1,600 float32 terms. One pixel on the wrong side of the cut-off would be 0.004.
        torch.testing.assert_close(ours, theirs, atol=3e-4, rtol=3e-4)


def test_the_image_ignores_order_and_is_linear_in_colour(engine):
    means, covariances, colors = random_splats(40)
    others, order = colors.roll(1, dims=0), torch.arange(40).flip(0)
    mixed = draw(engine, means[order], covariances[order], (2 * colors - others)[order])
    apart = 2 * draw(engine, means, covariances, colors) - draw(engine, means, covariances, others)
    torch.testing.assert_close(mixed, apart, atol=1e-5, rtol=0)


def test_what_cannot_be_drawn_leaves_no_trace(engine):
    means, covariances, colors = splats = random_splats(20)
    means[0, 0], means[1], colors[2, 1] = math.nan, 1e30, math.inf
    covariances[3], covariances[4], covariances[5] = 0, -torch.eye(2), torch.tensor([[1.0, 2], [2, 1]])
    covariances[6, 0, 0] = math.inf
    image, *gradients = with_gradients(lambda *leaves: draw(engine, *leaves), splats, 1.0)
    torch.testing.assert_close(image, draw(engine, *(each[7:] for each in splats)))
    assert all(not each[:7].any() and each[7:].isfinite().all() for each in gradients)
    assert draw(engine, *(each[:0] for each in splats)).equal(torch.zeros(HEIGHT, WIDTH, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: torch.zeros(5, 3)}, r"means must have shape \[N, 2\]"),
        ({1: torch.zeros(5, 3)}, r"covariances must have shape \[N, 2, 2\]"),
        ({2: torch.zeros(4, 3)}, "colors must have shape"),
        ({2: torch.zeros(5, 3).double()}, "float32"),
        ({3: 0}, "cannot be 0x35"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(InputError, match=message):
        render_2d(*(dict(enumerate([*random_splats(5), WIDTH, HEIGHT])) | change).values())
