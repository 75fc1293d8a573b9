"""`render(max_pairs=)`, which does not wait for the count of pairs."""

import pytest
import torch

from mottle import InputError
from mottle.rasterizer.cuda import backend
from tests.scenes import random_gaussians, skewed_camera

CAMERAS = [skewed_camera(48, 32), skewed_camera(16, 16)]


def drawn(engine, **options):
    scene = random_gaussians(60).to(engine.device).map(lambda column: column.requires_grad_())
    picture = engine.render(scene, CAMERAS, background=(0.1, 0.2, 0.3), **options)
    picture.color.sum().backward()
    return picture, scene.means.grad


@pytest.mark.parametrize("surface", [False, True])
def test_with_room_it_is_the_usual_render_and_reads_nothing_back(engine, surface, monkeypatch):
    expected, its_gradient = drawn(engine, surface=surface)
    monkeypatch.setattr(backend.CudaBackend, "bin", None)  # which waits for the count
    picture, gradient = drawn(engine, surface=surface, max_pairs=5_000)
    assert (
        picture.color.equal(expected.color) and picture.depth.equal(expected.depth) and expected.pairs is None
    )
    torch.testing.assert_close(gradient, its_gradient, rtol=1e-3, atol=1e-3)


def test_only_the_view_that_does_not_fit_is_nan_and_it_says_what_it_needs(engine):
    large, small = drawn(engine, max_pairs=1)[0].pairs.tolist()
    assert large > small > 1 and drawn(engine, max_pairs=large)[0].color.isfinite().all()
    picture = drawn(engine, max_pairs=large - 1)[0]
    for image in (picture.color, picture.alpha, picture.depth):
        assert image[0].isnan().all() and image[1].isfinite().all()


def test_no_room_is_refused(engine):
    with pytest.raises(InputError, match="max_pairs"):
        drawn(engine, max_pairs=0)


def test_a_gpu_is_never_waited_for(gpu):
    scene = random_gaussians(60).to(gpu.device).map(lambda column: column.requires_grad_())
    torch.cuda.set_sync_debug_mode("error")
    try:
        gpu.render(scene, CAMERAS, background=(0.1, 0.2, 0.3), max_pairs=5_000).color.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert scene.means.grad.any()
