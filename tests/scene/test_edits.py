from dataclasses import replace

import pytest
import torch

from mottle import InputError
from mottle.rasterizer.reference import render
from mottle.scene.edits import crop, lower_sh_degree, remove_floaters, transform, transform_camera
from mottle.scene.rotations import matrix_from_quaternion, multiply_quaternions, quaternion_from_matrix
from mottle.scene.similarity import Similarity
from tests.scenes import random_gaussians, skewed_camera


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("translation", [(1, -2, 3), (4e5, 5e6, 0)])
def test_a_camera_moved_with_the_scene_sees_the_same_picture(degree, translation):
    scene, camera = random_gaussians(40, degree=degree).to(torch.float64), skewed_camera()
    move = Similarity.from_euler((20, 130, -70), translation, 2.5)
    moved = render(transform(scene, move), transform_camera(camera, move))
    assert torch.allclose(moved.color, render(scene, camera).color, atol=1e-7)


def test_a_far_origin_survives_and_a_near_one_is_folded_in():
    scene = replace(random_gaussians(20), origin=(5_000_000.25, 0.0, 0.0))
    turned = transform(scene, Similarity.from_euler((0, 0, 90)))
    assert turned.origin == pytest.approx((0, 5_000_000.25, 0), abs=1e-8)
    assert torch.allclose(turned.means[:, 1], scene.means[:, 0])
    home = transform(scene, Similarity(translation=(-5_000_000, 0, 0)))
    assert home.origin == (0, 0, 0)
    assert torch.allclose(home.means[:, 0], scene.means[:, 0] + 0.25)


def test_euler_angles_turn_about_x_first():
    move = Similarity.from_euler((90, 0, 90), (10, 0, 0), 2)
    assert move(torch.tensor([[0.0, 1, 0], [1, 0, 0]])).round(decimals=9).tolist() == [[10, 0, 2], [10, 2, 0]]


def test_similarities_compose_and_invert_as_their_matrices():
    first, second = (
        Similarity.from_euler((10, 20, 30), (1, 2, 3), 2),
        Similarity.from_euler((5, -80, 0), (0, 4, 1), 0.3),
    )
    assert torch.allclose((second @ first).matrix, second.matrix @ first.matrix)
    assert torch.allclose(Similarity.from_matrix(first.matrix).inverse().matrix, first.matrix.inverse())


@pytest.mark.parametrize("diagonal", [(1, 1, -1, 1), (1, 2, 1, 1), (0, 0, 0, 1), (1, 1, torch.nan, 1)])
def test_only_similarities_are_accepted(diagonal):
    with pytest.raises(InputError):
        Similarity.from_matrix(torch.tensor(diagonal).diag())


def test_quaternions_agree_with_matrices():
    quaternions = torch.cat([random_gaussians(100).rotations, torch.eye(4)]).double()
    matrices = matrix_from_quaternion(quaternions)
    assert torch.allclose(matrix_from_quaternion(quaternion_from_matrix(matrices)), matrices)
    products = multiply_quaternions(quaternions, quaternions.flip(0))
    assert torch.allclose(matrix_from_quaternion(products), matrices @ matrices.flip(0))


def test_crop_is_in_world_coordinates():
    scene = replace(random_gaussians(200), origin=(5e6, 0.0, 0.0))
    kept = crop(scene, (5e6 + 0.1, -torch.inf, -1), (5e6 + 0.2, 0, 1))
    x, y, _ = scene.means.T
    assert len(kept) > 0
    assert torch.equal(kept.sh, scene.sh[(x > 0.1) & (x < 0.2) & (y < 0)])
    assert kept.origin == scene.origin
    with pytest.raises(InputError, match="three lowest"):
        crop(scene, (1, 0, 0), (0, 1, 1))


def test_lowering_the_degree_keeps_the_first_coefficients():
    scene = random_gaussians(5, degree=2)
    assert torch.equal(lower_sh_degree(scene, 1).sh, scene.sh[:, :4])
    assert lower_sh_degree(scene, 3).sh_degree == 2


def test_floaters_go_and_surfaces_and_background_stay():
    scene = random_gaussians(3300, degree=0, scale=0.01)
    scene.means[:3000, 2] = 0  # a floor
    scene.means[3000:3294] = 50 * torch.nn.functional.normalize(scene.means[3000:3294], dim=1)  # a sparse sky
    scene.means[3294] = torch.tensor([0.5, 0.5, 1.0])  # one alone
    scene.means[3295:] = 0.01 * scene.means[3295:] + torch.tensor([-0.5, 0.0, 0.8])  # a clump of five
    assert torch.equal(remove_floaters(scene).means, scene.means[:3294])
    assert len(remove_floaters(scene[:3])) == 3
