from dataclasses import replace

import pytest
import torch

import mottle
from mottle import Clip
from mottle.scene.hierarchy import Hierarchy, active_during, segments_of
from mottle.scene.motion import REACH
from tests.scenes import moving_gaussians, random_gaussians, skewed_camera


def clip_of(frames):
    """Twenty Gaussians a frame that last about a frame, and a hundred still ones."""
    scene = moving_gaussians(25 * frames, lifetime=1 / frames, degree=0, scale=0.05)
    return replace(scene, clip=Clip(frames, frames / 30))[
        ~scene.still_rows() | (torch.arange(len(scene)) < 500)
    ]


def test_no_gaussian_that_can_show_is_left_out():
    generator = torch.Generator().manual_seed(0)
    scene = replace(moving_gaussians(5000, degree=0), clip=Clip(1000, 30.0))
    scene.moves.times.uniform_(-0.3, 1.3, generator=generator)
    scene.moves.log_lifetimes.uniform_(-10, 2, generator=generator)
    keys = segments_of(scene)
    for time in [0.0, 0.25, 0.5, 1.0, *torch.empty(100).uniform_(-0.5, 1.5, generator=generator).tolist()]:
        shows = (scene.moves.times - time).abs() <= REACH * scene.moves.log_lifetimes.exp()
        assert active_during(keys, time, time)[shows].all()
    assert active_during(keys, 0.5, 0.5).float().mean() < 0.5


def test_the_image_equals_brute_force_in_any_order_of_times(engine):
    scene, camera = clip_of(120), skewed_camera()
    scene.means[:, 0], scene.moves.travel[:] = 0.0, 0.0
    scene.means[::2] = scene.means[0].clone()  # equal depths, which the rows' order decides
    hierarchy, whole = Hierarchy(scene, engine.device), scene.to(engine.device)
    for time in (0.0, 0.1, 0.15, 0.9, 0.5, 1.0):
        part = hierarchy.active(time)
        assert len(part) < len(scene) / 2
        assert torch.equal(*(engine.render(each, camera, time=time).color for each in (part, whole)))


def test_ten_times_the_length_needs_no_more_on_the_device():
    def most_rows(frames):
        hierarchy = Hierarchy(clip_of(frames), "cpu")
        return max(len(hierarchy.active(frame / (frames - 1))) for frame in range(frames))

    assert most_rows(600) < 1.3 * most_rows(60)


@pytest.mark.parametrize("count", [0, 30])
def test_a_static_scene_is_loaded_whole_and_once(count):
    hierarchy = Hierarchy(random_gaussians(count), "cpu")
    assert hierarchy.active(0.0) is hierarchy.active(1.0)
    assert mottle.render(hierarchy.active(0.5), skewed_camera()).radii.shape == (count,)
