"""Motion against known answers, and through files and edits."""

import math
from dataclasses import replace

import pytest
import torch

import mottle
from mottle import Basis, Camera, Clip, InputError, Similarity, from_xyzt, to_xyzt
from mottle.formats.ply.vertices import read_ply, write_ply
from mottle.scene.motion import CUBIC, LASTING, LINEAR
from mottle.scene.rotations import matrix_from_quaternion
from tests.scenes import BASES, moving_gaussians, random_gaussians, skewed_camera

each_basis = pytest.mark.parametrize("basis", BASES.values(), ids=list(BASES))


def lasting(basis):
    gaussians = random_gaussians(1).to(torch.float64)
    gaussians = replace(gaussians, motion=basis.still(gaussians.means), basis=basis)
    gaussians.moves.log_lifetimes.fill_(LASTING)
    return gaussians


def test_a_thrown_ball_has_half_of_gravity_as_its_second_term():
    ball, gravity = lasting(CUBIC), -9.8
    ball.moves.travel[0, 1, 2] = gravity / 2
    heights = [float(ball.at(time).means[0, 2]) for time in (0.1, 0.2, 0.3)]
    assert (heights[0] - 2 * heights[1] + heights[2]) / 0.1**2 == pytest.approx(gravity)


def test_one_swing_is_one_fourier_term():
    pendulum = lasting(Basis("fourier", 4))
    pendulum.moves.travel[0, 2, 0] = 0.7
    for time in (0.0, 0.1, 0.8):
        shift = pendulum.at(time).means - pendulum.means
        assert shift[0].tolist() == pytest.approx([0.7 * math.sin(2 * math.pi * time), 0, 0])


def test_a_slice_of_a_4d_gaussian_has_its_density():
    generator = torch.Generator().manual_seed(0)
    axes, means, point = (
        torch.randn(30, *shape, generator=generator).double() for shape in [(4, 4), (4,), (3,)]
    )
    covariances, looks = axes @ axes.mT + 0.05 * torch.eye(4), random_gaussians(30).to(torch.float64)
    scene = from_xyzt(means, covariances, looks.opacity_logits, looks.sh)

    offsets = torch.cat([point, point.new_full((30, 1), 0.4)], dim=1) - means
    expected = (
        looks.opacities * (-0.5 * (offsets * torch.linalg.solve(covariances, offsets)).sum(dim=1)).exp()
    )
    now = scene.sliced(0.4)
    local = ((point - now.means)[:, None] @ matrix_from_quaternion(now.rotations))[:, 0] / now.scales
    torch.testing.assert_close(
        now.opacities * (-0.5 * local.square().sum(dim=1)).exp(), expected, rtol=1e-9, atol=0
    )
    torch.testing.assert_close(tuple(to_xyzt(scene)), (means, covariances))


def test_still_rows_draw_the_static_picture():
    static = random_gaussians(60)
    still = replace(static, motion=LINEAR.still(static.means))
    assert still.still_rows().all()
    torch.testing.assert_close(
        *(mottle.render(each, skewed_camera(), time=0.9).color for each in (static, still))
    )


@each_basis
def test_a_frozen_scene_looks_the_same_and_is_smaller(basis):
    scene, camera = moving_gaussians(200, basis=basis, lifetime=0.05), skewed_camera()
    frozen = scene.at(0.3)
    assert frozen.motion is None
    assert 40 < len(frozen) < 150
    torch.testing.assert_close(
        mottle.render(frozen, camera).color, mottle.render(scene, camera, time=0.3).color
    )


def test_each_camera_may_bring_its_own_time():
    scene, cameras = moving_gaussians(100), [replace(skewed_camera(), time=time) for time in (0.1, 0.9)]
    early, late = mottle.render(scene, cameras).color
    assert torch.equal(late, mottle.render(scene, cameras[0], time=0.9).color)
    assert (early - late).abs().max() > 0.1
    assert Camera.from_json(cameras[1].to_json()).time == 0.9
    assert "time" not in skewed_camera().to_json()


@each_basis
def test_motion_follows_a_transform(basis):
    scene, camera = moving_gaussians(100, basis=basis), replace(skewed_camera(), time=0.6)
    turn = matrix_from_quaternion(torch.tensor([0.5, -0.3, 0.7, 0.2], dtype=torch.float64))
    change = Similarity(rotation=turn, translation=torch.tensor([1.0, 2.0, -3.0]), scale=2.5)
    moved = mottle.render(mottle.transform(scene, change), mottle.transform_camera(camera, change))
    assert (moved.color - mottle.render(scene, camera).color).abs().mean() < 1e-5


@each_basis
def test_a_ply_file_keeps_the_motion(basis, tmp_path):
    scene = moving_gaussians(20, basis=basis)
    write_ply(tmp_path / "a.ply", scene)
    again = read_ply(tmp_path / "a.ply")
    assert (again.basis, again.clip) == (basis, Clip(50, 2.0))
    torch.testing.assert_close(again.columns(), scene.columns(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"motion 1:", b"motion 2:", "newer Mottle"),
        (b"polynomial 1 0", b"polynomial 99 0", "damaged comment"),
        (b"polynomial 1 0 50", b"polynomial", "damaged comment"),
        (b"travel_2", b"other", "lacks the vertex property 'travel_2'"),
    ],
)
def test_a_ply_file_with_unknown_motion_is_refused(old, new, message, tmp_path):
    write_ply(path := tmp_path / "a.ply", moving_gaussians(5))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_ply(path)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mottle.render(moving_gaussians(5), skewed_camera()), "has no time"),
        (lambda: mottle.render(moving_gaussians(5), skewed_camera(), time=math.nan), "A time is nan"),
        (lambda: moving_gaussians(5).at("noon"), "A time is 'noon'"),
        (lambda: replace(moving_gaussians(5), basis=CUBIC), "5 values a row"),
        (lambda: Basis("fourier", 2, 3), "no more turns"),
        (lambda: to_xyzt(moving_gaussians(5, basis=CUBIC)), "Only linear"),
        (
            lambda: from_xyzt(torch.zeros(1, 4), torch.zeros(1, 4, 4), torch.zeros(1), torch.zeros(1, 1, 3)),
            "definite",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
