import numpy as np
import pytest
import torch

from mottle import InputError
from mottle.cli.image import psnr_of
from mottle.imaging import replay
from mottle.imaging.decoding import ImageDecoder
from mottle.imaging.descent import Descent
from mottle.imaging.fitting import fit_image
from mottle.imaging.initialization import first_gaussians
from mottle.imaging.picture import Ellipses
from mottle.imaging.settings import ImageSettings
from mottle.rasterizer.additive import reference
from mottle.rasterizer.backends import adder_for
from tests.imaging.pictures import picture

SHORT = ImageSettings(steps=200)


@pytest.fixture(scope="module")
def fitted():
    return fit_image(picture(), SHORT)


def decoded(image, scale=1.0):
    return ImageDecoder(image, scale).decode().numpy()


def test_the_gradient_of_scales_and_angle_is_autograd_s():
    table = torch.randn(8, 20, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    ellipses, weights = Ellipses.of(table), table.detach()[5:]
    (wanted,) = torch.autograd.grad((torch.stack(ellipses[-3:]) * weights).sum(), table)
    torch.testing.assert_close(ellipses.table_grad(*weights), wanted[2:5])
    torch.testing.assert_close(ellipses.xx * ellipses.yy - ellipses.xy**2, ellipses.first * ellipses.second)


def test_a_fit_is_close_also_between_its_pixels_and_when_shrunk(fitted):
    assert len(fitted) <= 48 * 36 // 16
    assert psnr_of(decoded(fitted), picture()) > 36
    assert psnr_of(decoded(fitted, 4), picture(192, 144)) > 34
    averaged = picture().reshape(9, 4, 12, 4, 3).mean(axis=(1, 3))
    assert psnr_of(decoded(fitted, 0.25), averaged) > max(32, psnr_of(picture(12, 9), averaged) + 2)


def test_pixel_centres_that_two_scales_share_are_equal(fitted):
    assert np.abs(decoded(fitted, 3)[1::3, 1::3].astype(int) - decoded(fitted)).max() <= 1


def test_every_decoder_draws_what_the_reference_does(engine, fitted):
    wanted = 255 * (reference.render_2d(*fitted.gaussians(), 48, 36) + torch.tensor(fitted.base)).clamp(0, 1)
    decoder = ImageDecoder(fitted, device=engine.device, backend=engine.backend)
    first, again = decoder.decode(), decoder.decode()  # the second replays
    assert first.equal(again) and (first.cpu() - wanted).abs().max() < 0.51


def test_steps_whose_pairs_overflow_are_taken_again(cuda_engine, monkeypatch):
    monkeypatch.setattr(replay, "HEADROOM", 1.0)
    target = torch.from_numpy(picture()).permute(2, 0, 1).contiguous() / 255
    start = first_gaussians(target, 30, torch.Generator().manual_seed(0))

    def descend(device, backend):
        descent = Descent(target.to(device), 30, (-1, 3), adder_for(device, backend))
        descent.learning_rates.fill_(0.02)
        for first, end in ((0, 5), (5, 30)):
            descent.add(first, start[:, first:end].to(device))
            descent.run(2)
        return descent.table.cpu()

    found = descend(cuda_engine.device, cuda_engine.backend)
    assert (found - start).abs().mean() > 0.02
    torch.testing.assert_close(found, descend(torch.device("cpu"), None), atol=1e-3, rtol=0)


def test_a_fit_on_a_gpu_is_as_good(gpu, fitted):
    found = decoded(fit_image(picture(), SHORT, device=gpu.device))
    assert psnr_of(found, picture()) > psnr_of(decoded(fitted), picture()) - 1.5


def test_alpha_is_kept():
    pixels = picture(alpha=True)
    assert psnr_of(decoded(fit_image(pixels, SHORT)), pixels) > 36


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 40, 3)])
def test_a_plain_colour_comes_back_exactly(shape):
    image = fit_image(pixels := np.full(shape, 77, np.uint8), ImageSettings(steps=40))
    assert np.array_equal(decoded(image), pixels)


def test_refusals(fitted):
    with pytest.raises(InputError, match="give uint8"):
        fit_image(picture() / 255)
    with pytest.raises(InputError, match="more than the picture's 1,728 pixels"):
        fit_image(picture(), ImageSettings(gaussians=2000))
    for scale in (0, float("nan"), 1e4):
        with pytest.raises(InputError, match="--scale"):
            ImageDecoder(fitted, scale)
