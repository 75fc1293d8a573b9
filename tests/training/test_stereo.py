import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import grid_sample

from mottle import Camera
from mottle.training.init import stereo
from mottle.training.problem import Pixels

TEXTURE = torch.rand(1, 3, 40, 40, generator=torch.Generator().manual_seed(0))


def photograph(x, y, roll_degrees=0):
    """The textured plane z = 0 from a height of 3."""
    up = (math.sin(math.radians(roll_degrees)), math.cos(math.radians(roll_degrees)), 0)
    camera = Camera.look_at((x, y, 3), (x, y, 0), up=up, width=96, height=96)
    across = (torch.arange(96) + 0.5 - 48) / camera.fx
    rays = torch.stack([*torch.meshgrid(across, across, indexing="xy"), torch.ones(96, 96)], dim=-1)
    points = camera.position + 3 * rays.double() @ camera.camera_from_world[:3, :3]
    color = grid_sample(TEXTURE, points[None, ..., :2].float() / 2.5, align_corners=False)[0]
    return stereo.Thumbnail.of(camera, Pixels((255 * color.permute(1, 2, 0)).byte().contiguous()), 96)


@pytest.mark.parametrize("roll", [0, 45, 90, -90, 180])
def test_points_lie_on_the_surface_however_the_neighbours_are_rolled(roll):
    neighbours = [photograph(x, y, roll) for x, y in ((0.5, 0), (-0.5, 0.1), (0, 0.6))]
    points, colors = stereo.sweep(
        photograph(0, 0), neighbours, (1, 30), 300, torch.Generator().manual_seed(0)
    )
    assert len(points) == 300 and (points[:, 2].abs() < 0.2).float().mean() > 0.97
    wanted = grid_sample(TEXTURE, points[None, None, :, :2] / 2.5, align_corners=False)[0, :, 0].T
    assert (colors - wanted).abs().median() < 0.03


def test_no_point_comes_from_a_pixel_that_is_not_solid():
    view = photograph(0, 0)
    view.solid[:, 48:] = False
    generator = torch.Generator().manual_seed(0)
    for neighbours in ([], [photograph(0.5, 0)]):
        points, _ = stereo.sweep(view, neighbours, (1, 30), 10**6, generator)
        assert (
            len(points) == math.ceil(stereo.KEPT_SHARE * 96 * 48)
            and (stereo.in_camera(view.camera, points)[:, 0] < 0).all()
        )
    view.solid[:] = False
    assert len(stereo.sweep(view, [photograph(0.5, 0)], (1, 30), 10, generator)[0]) == 0


def test_neighbours_face_the_same_way_from_elsewhere():
    cameras = [photograph(x, 0).camera for x in (0, 0, 0.3, 2, 1, -0.1)]
    cameras[2] = replace(
        cameras[2],
        camera_from_world=torch.diag(torch.tensor([1.0, -1, -1, 1]).double()) @ cameras[2].camera_from_world,
    )
    poses = torch.stack([each.camera_from_world for each in cameras])
    assert stereo.partners(poses, 0, near=0.5) == [5, 4, 3]
    assert stereo.partners(poses, 0, near=6) == [4, 3, 5]  # farther off for a farther scene
    assert stereo.partners(poses, 0, near=2, widest=0.6) == [5, 4]


def test_checked_points_on_a_plain_patch_take_their_depth_from_around_it():
    views = [photograph(x, y) for x, y in ((0, 0), (0.5, 0), (-0.5, 0.1), (0, 0.6))]
    for view in views:
        rays = stereo.rays_through(view.camera, torch.arange(96 * 96))
        view.looks[:, (stereo.in_world(view.camera, 3 * rays).abs().amax(dim=1) < 0.8).view(96, 96)] = 0.5

    def on_the_plane(checked):
        points, colors = stereo.sweep(
            views[0], views[1:], (1, 30), 2000, torch.Generator().manual_seed(0), checked=checked
        )
        plain = (colors == 0.5).all(dim=1)
        assert plain.sum() > 30
        return (points[plain, 2].abs() < 0.3).float().mean()

    assert on_the_plane(True) > 0.9 and on_the_plane(False) < 0.6
