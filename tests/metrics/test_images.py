import pytest
import torch

from mottle.metrics.images import SSIM_C1, photometric_loss, psnr, ssim
from mottle.rasterizer.cuda.extent import Extent
from mottle.training.cuda.loss import loss_gradient, wanted_for
from mottle.training.problem import Pixels


def test_psnr_of_a_constant_error():
    assert psnr(torch.full((4, 4, 3), 0.6), torch.full((4, 4, 3), 0.5)) == pytest.approx(20)


def test_ssim_of_equal_images_is_one():
    image = torch.rand(20, 30, 3, generator=torch.Generator().manual_seed(0))
    assert ssim(image, image) == pytest.approx(1)


def test_ssim_of_flat_images_is_their_luminance_term():
    flat = torch.ones(1200, 1200, 1, dtype=torch.float64)  # large, so that the padded border hardly counts
    expected = (2 * 0.4 * 0.5 + SSIM_C1) / (0.4**2 + 0.5**2 + SSIM_C1)
    assert ssim(0.4 * flat, 0.5 * flat) == pytest.approx(expected, abs=1e-3)


def fused(engine, image, photo):
    image, photo = image.to(engine.device), photo.to(engine.device)
    wanted, loss = wanted_for(Pixels(photo)), image.new_zeros(1)
    gradient = loss_gradient(
        engine.launcher, image, wanted, Extent(None, 0, image.shape[1], image.shape[0]), loss
    )
    return float(loss), gradient.cpu()


@pytest.mark.parametrize("size", [(1, 1), (7, 40), (32, 32), (33, 65), (90, 70)])
def test_fused_loss_and_gradient_equal_the_definition(cuda_engine, size):
    generator = torch.Generator().manual_seed(0)
    photo = torch.randint(256, (*size, 3), generator=generator).byte()
    image = photo / 255 + 0.2 * torch.randn(*size, 3, generator=generator)
    exact = image.double().requires_grad_()
    expected = photometric_loss(exact, photo.double() / 255)
    expected.backward()

    loss, gradient = fused(cuda_engine, image, photo)
    assert loss == pytest.approx(float(expected.detach()), rel=1e-5)
    assert (gradient - exact.grad).norm() <= 1e-4 * exact.grad.norm()


def test_a_white_background_drawn_right_has_no_l1_gradient(cuda_engine):
    _, gradient = fused(cuda_engine, torch.ones(40, 40, 3), torch.full((40, 40, 3), 255, dtype=torch.uint8))
    assert gradient.abs().max() < 1e-3 / gradient.numel()
