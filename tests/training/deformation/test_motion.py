"""Anchors, skinning and baking, against motions whose answer is known."""

import math

import numpy as np
import pytest
import torch

from mottle.scene.motion import Basis, Clip
from mottle.scene.rotations import matrix_from_quaternion
from mottle.training.features.deformation.attributes import MOBILITY
from mottle.training.features.deformation.baking import baked
from mottle.training.features.deformation.keyframes import basis_for
from mottle.training.features.deformation.search import widening_views
from mottle.training.features.deformation.skinning import Binding, poses_of
from tests.training.deformation.puppets import STILL, puppet


def screw(time):
    """The matrix and the shift of a rigid motion, which turns 60 degrees about z."""
    half = math.radians(30) * (time - 0.5)
    matrix = matrix_from_quaternion(torch.tensor([math.cos(half), 0, 0, math.sin(half)]))
    return matrix, torch.tensor([0.3 * math.sin(2 * math.pi * time), 0, time]), math.tan(half)


def screwing(skeleton):
    motions, places = [screw(time) for time in skeleton.keyframes.times.tolist()], skeleton.anchors.T
    shifts = torch.stack([matrix @ places + shift[:, None] - places for matrix, shift, _ in motions], dim=1)
    turns = torch.tensor([[0, 0, turn] for *_, turn in motions]).T[..., None].expand_as(shifts)
    return poses_of(places, shifts, turns)


@pytest.mark.parametrize("basis", [Basis("fourier", 18, 9), Basis("polynomial", 8, 4)], ids=str)
def test_a_rigid_motion_of_the_anchors_is_baked_as_that_of_the_gaussians(basis):
    state, skeleton, _ = puppet(basis=basis)
    state.gaussians.attributes[MOBILITY].fill_(1)
    skeleton.key_poses = lambda: screwing(skeleton)
    scene, rest = baked(state.gaussians, skeleton, Clip()), state.gaussians[STILL:]
    assert torch.equal(scene.still_rows(), torch.arange(150) < STILL)
    for time in (0, 0.13, 0.5, 0.77, 1):
        (matrix, shift, _), now = screw(time), scene.sliced(time)
        assert torch.equal(now.means[:STILL], state.gaussians.means[:STILL])
        # Between keyframes the basis only approximates a circle.
        torch.testing.assert_close(now.means[STILL:], rest.means @ matrix.T + shift, rtol=0, atol=1e-3)
        turned = matrix @ matrix_from_quaternion(rest.rotations)
        torch.testing.assert_close(matrix_from_quaternion(now.rotations[STILL:]), turned, rtol=0, atol=1e-3)


def test_a_rigid_motion_strains_nothing_and_a_stretch_does():
    _, skeleton, _ = puppet()
    places, rest = skeleton.anchors.T, skeleton.strain(torch.zeros(16, 20))
    assert skeleton.strain(screwing(skeleton)[:, 0]) == pytest.approx(float(rest), rel=1e-3)
    stretch = poses_of(places, 0.1 * places[:, None], torch.zeros(3, 1, 20))[:, 0]
    gaps = torch.cdist(skeleton.anchors, skeleton.anchors).sort().values[:, 1:7]
    assert skeleton.strain(stretch) == pytest.approx(0.1 * float(gaps.mean()) / skeleton.span, rel=1e-2)


def test_blending_is_continuous_where_the_nearest_anchors_change():
    generator = torch.Generator().manual_seed(0)
    anchors, values = torch.rand(30, 3, generator=generator), torch.rand(1, 30, generator=generator)
    blended = Binding(torch.linspace(0, 1, 20_000)[:, None].repeat(1, 3), anchors).blend(values)[0]
    assert blended.diff().abs().max() < 0.02 * (blended.max() - blended.min())


def test_collecting_is_the_transpose_of_blending_with_crowded_and_unused_anchors():
    generator = torch.Generator().manual_seed(0)
    anchors = torch.rand(12, 3, generator=generator)
    anchors[[0, 5, 6, 11]] += 50
    binding, values = (
        Binding(torch.rand(3000, 3, generator=generator), anchors),
        torch.rand(2, 3000, generator=generator),
    )
    torch.testing.assert_close(
        binding.collect(values), values @ binding.blend(torch.eye(12)).T, rtol=1e-4, atol=0
    )


def test_anchors_that_all_but_coincide_share_a_point_soundly():
    generator = torch.Generator().manual_seed(0)
    points = torch.rand(200, 3, generator=generator)
    anchors = torch.cat([points + 1e-6, points + 1e-6, *4 * [points]])
    torch.testing.assert_close(Binding(points, anchors).blend(anchors.T), points.T, rtol=0, atol=1e-5)


def test_the_basis_grows_with_the_clip_and_never_outnumbers_its_frames():
    assert [basis_for("fourier", frames).terms for frames in (1, 2, 5, 20, 150, 9000)] == [1, 1, 4, 6, 18, 32]


def test_frames_join_from_the_middle_outward():
    times = np.random.default_rng(0).permutation(np.linspace(0, 1, 100))
    views = widening_views(times, 2000, seed=0)
    assert (abs(times[views] - 0.5) <= np.linspace(0.03, 0.65, 2000)).all()
    assert np.bincount(views)[[times.argmin(), times.argmax()]].min() >= 15
