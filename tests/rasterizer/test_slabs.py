import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera, Gaussians, InputError, render, render_in_slabs
from mottle.rasterizer.conventions import MIN_TRANSMITTANCE
from mottle.rasterizer.cpu.backend import CpuBackend
from mottle.scene.harmonics import sh_from_colors
from tests.scenes import moving_gaussians, random_gaussians, skewed_camera

AHEAD = Camera(torch.eye(4), 10, 10, 4.5, 4.5, 9, 9)


def discs(depths, colors):
    """Half transparent, and centred on the middle pixel."""
    count = len(depths)
    return Gaussians(
        torch.tensor([[0, 0, float(depth)] for depth in depths]),
        torch.zeros(count, 3),
        torch.tensor([[1.0, 0, 0, 0]] * count),
        torch.zeros(count),
        sh_from_colors(torch.tensor(colors).float(), 0),
    )


def test_red_in_front_of_green():
    scene = discs([3, 2], [(0, 1, 0), (1, 0, 0)])
    drawn = render_in_slabs(scene, AHEAD, device="cpu", slab_size=1)
    assert drawn.color[4, 4].tolist() == pytest.approx([0.5, 0.25, 0], abs=1e-5)
    assert 1 - drawn.alpha[4, 4] == pytest.approx(0.25, abs=1e-5)
    assert drawn.depth[4, 4] == pytest.approx((0.5 * 2 + 0.25 * 3) / 0.75, abs=1e-5)


def test_the_row_breaks_ties_across_slabs():
    scene = discs([2, 2, 2], [(0, 0, 1), (0, 1, 0), (1, 0, 0)])
    drawn = render_in_slabs(scene, AHEAD, device="cpu", slab_size=2)
    assert drawn.color[4, 4].tolist() == pytest.approx([0.125, 0.25, 0.5], abs=1e-5)


def drawn_with_gradients(draw, scene, **options):
    scene = scene.map(lambda column: column.clone().requires_grad_())
    camera = skewed_camera()
    pose, background = (
        camera.camera_from_world.requires_grad_(),
        torch.tensor([0.2, 0.5, 0.7]).requires_grad_(),
    )
    drawn = draw(scene, camera, time=0.4, background=background, **options)
    images = torch.cat(
        [drawn.color, drawn.alpha[..., None], (drawn.alpha * drawn.depth)[..., None] / 4], dim=2
    )
    weights = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad(
        (weights * images.cpu()).sum(), [pose, background, *scene.columns().values()]
    )
    return drawn, images.detach().cpu(), [gradient.cpu() for gradient in gradients]


def assert_same_as_one_pass(engine, scene, slabs):
    scene = replace(scene, opacity_logits=scene.opacity_logits.clamp_max(0))
    whole, images, gradients = drawn_with_gradients(render, scene.to(engine.device), backend=engine.backend)
    assert whole.alpha.max() < 1 - 10 * MIN_TRANSMITTANCE  # no pixel stops early
    size = math.ceil(int(whole.radii.count_nonzero()) / slabs)
    drawn, its_images, its_gradients = drawn_with_gradients(
        render_in_slabs, scene, device=engine.device, slab_size=size, backend=engine.backend
    )
    assert (its_images - images).abs().max() < 1e-6
    assert torch.equal(drawn.radii, whole.radii.cpu())
    assert torch.allclose(drawn.means2d, whole.means2d.detach().cpu())
    for ours, theirs in zip(its_gradients, gradients, strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()


@pytest.mark.parametrize("slabs", [1, 2, 7])
def test_slabs_match_one_pass_with_gradients(engine, slabs):
    assert_same_as_one_pass(engine, random_gaussians(60), slabs)


def test_a_moving_scene_is_cut_where_it_is_at_that_time(engine):
    assert_same_as_one_pass(engine, moving_gaussians(100), 7)


def test_pixels_that_stop_early_differ_by_the_light_that_was_left():
    scene, camera = replace(random_gaussians(2000), origin=(0.3, 0.0, 0.0)), skewed_camera()
    options = {"sh_degree": 1, "antialiased": True}
    whole, drawn = (
        render(scene, camera, **options),
        render_in_slabs(scene, camera, device="cpu", slab_size=300, **options),
    )
    assert whole.alpha.max() > 1 - MIN_TRANSMITTANCE
    assert (drawn.color - whole.color).abs().max() < 2 * MIN_TRANSMITTANCE  # colours reach about 2


def test_no_stage_gets_more_than_a_slab():
    sizes = []

    class Counting(CpuBackend):
        def project(self, columns, view, options):
            sizes.append(len(columns.means))
            return super().project(columns, view, options)

    drawn_with_gradients(
        render_in_slabs, random_gaussians(100), device="cpu", slab_size=16, backend=Counting()
    )
    assert max(sizes) == 16


@pytest.mark.parametrize("depths", [[], [-2]])
def test_with_nothing_in_view_the_background_shows(engine, depths):
    scene = discs([-2], [(1, 0, 0)])[: len(depths)]
    drawn = render_in_slabs(scene, AHEAD, device=engine.device, background=(0, 0, 1), backend=engine.backend)
    assert drawn.color.cpu().eq(torch.tensor([0, 0, 1])).all()


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="slab_size is 0"):
        render_in_slabs(random_gaussians(3), AHEAD, slab_size=0)
    with pytest.raises(InputError, match="one Camera"):
        render_in_slabs(random_gaussians(3), [AHEAD])
    with pytest.raises(InputError, match="has no time"):
        render_in_slabs(moving_gaussians(3), AHEAD, device="cpu")
