"""A sky is no part of a scene's bounds, with its marks or without."""

from dataclasses import replace

import pytest
import torch

from mottle import concatenate, estimate_frame, keep_most_visible, render
from mottle.scene.framing import cut_out
from mottle.scene.sky import sky_rows, without_sky
from tests.editing.yard import CAMERAS, PILLAR, YARD, clump, sky, with_sky


@pytest.mark.parametrize("scene", [PILLAR, YARD], ids=["object", "place"])
@pytest.mark.parametrize("count", [60, 400, 16_000])
def test_a_shell_without_marks_is_found_and_changes_no_frame(scene, count):
    shell = sky(count)
    whole = concatenate([scene, replace(shell, means=shell.means + 3)])
    assert torch.equal(without_sky(whole).means, scene.means)
    for cameras in ([], CAMERAS):
        assert len(without_sky(whole, cameras)) == len(scene)
        own, other = estimate_frame(scene, cameras), estimate_frame(whole, cameras)
        assert torch.equal(own.center, other.center) and own.radius == other.radius
    assert (cut_out(whole) is None) == (cut_out(scene) is None)


def test_walls_a_hollow_ball_and_a_far_object_are_no_sky():
    for scene in (YARD, PILLAR, sky(), concatenate([PILLAR, clump(100, (90.0, 0.0, 0.0), 2.0)])):
        assert without_sky(scene) is scene


def test_a_low_count_leaves_room_for_the_scene_and_no_hole_in_the_sky():
    fewer = keep_most_visible(with_sky(YARD), 1000)
    assert len(fewer) == 1000 and sky_rows(fewer).sum() == 100
    assert all(render(fewer[sky_rows(fewer)], camera).alpha.min() > 0.95 for camera in CAMERAS)
