"""Photos that no one scene can match: passers-by, flare and vignetting."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import Camera, InputError, psnr, render
from mottle.training.data.lenses import are_from_many_cameras
from mottle.training.features.appearance_grid.feature import GRID, VIGNETTING, corrected
from mottle.training.features.transients import FOUND, are_found, blobs, blocked_share, continued
from mottle.training.loop import optimize
from tests.training.ordinary.outdoors import (
    FIXED,
    HEIGHT,
    WIDTH,
    blue_sky,
    camera_at,
    photograph,
    trained,
    trainer_for,
    truth,
    write_outdoors,
)

DARK = torch.zeros_like


def with_crowd(index, photo):
    left = 2 + 13 * (index // 2)
    photo[22:60, left : left + 26] += torch.tensor([-0.4, 0.5, 0.8]) * (index % 2)
    return photo


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    return write_outdoors(tmp_path_factory.mktemp("crowded"), DARK, with_crowd)


def ghost(trainer):
    camera = camera_at(5 / 12)
    return (render(trainer.gaussians, camera).color - photograph(camera, DARK))[30:50, 36:50, 2].mean()


def test_passers_by_are_found_and_leave_no_ghost(crowded):
    usual, ignoring = (trained(crowded, steps=500, ignore_transients=flag) for flag in ("off", "auto"))
    assert are_found(ignoring.state) and "--ignore-transients off" in ignoring.notes[-1]
    assert ghost(usual) > 0.04 and abs(ghost(ignoring)) < ghost(usual) / 3


@pytest.mark.parametrize("all_face_it", [True, False])
def test_something_in_the_way_of_one_photo_counts_only_if_the_others_face_the_same_points(
    tmp_path, all_face_it
):
    def blocked(index, photo):
        return with_crowd(index, photo) if index == 5 else photo

    capture = write_outdoors(tmp_path, DARK, blocked)
    if all_face_it:
        tower = np.flatnonzero(capture.points[:, 2] > 0)
        rows = np.r_[np.arange(len(capture.points)), np.tile(tower, 3)]
        capture = replace(capture, points=capture.points[rows], point_colors=capture.point_colors[rows])
    trainer = trainer_for(capture, steps=500)
    next(each for each in trainer.run() if each.step >= 100)
    assert are_found(trainer.state) == all_face_it


@pytest.mark.parametrize(
    ("photos", "usual", "of_the_first", "found"),
    [
        (10, 0.005, (0.07, 0.06), True),
        (10, 0.005, (0.07, 0.01), False),
        (10, 0.025, (0.07, 0.06), False),
        (40, 0.005, (0.07, 0.06), False),
        (40, 0.05, (0.05, 0.05), True),
    ],
    ids=["a tree", "a passing error", "an unlearned scene", "an outvoted tree", "a crowd"],
)
def test_the_probe_counts_a_lasting_blob_in_one_of_few_photos(photos, usual, of_the_first, found):
    views, shares = np.tile(np.arange(photos), 2), np.full(2 * photos, usual)
    shares[views == 0] = of_the_first
    assert (blocked_share(shares, views, strict=photos < 32) > 0.04) == found


def test_a_broad_blob_goes_on_where_no_point_can_tell():
    known, tree, speck = torch.zeros(120, 160, dtype=torch.bool), *torch.zeros(2, 120, 160)
    known[40:], tree[40:60, 20:50], speck[40:45, 20:25] = True, 1, 1
    whole = continued(tree, known)
    assert whole[25:40, 20:50].all() and not whole[:, 80:].any() and torch.equal(whole[40:], tree[40:])
    assert torch.equal(continued(speck, known), speck)


def pattern(seed):
    return 0.4 + 0.2 * torch.rand(80, 80, generator=torch.Generator().manual_seed(seed)).expand(3, -1, -1)


@pytest.mark.parametrize(
    ("drawn", "photographed", "plain", "faint"),
    [
        (pattern(0), 2 * pattern(1) - 0.1, True, True),
        (pattern(0), pattern(1), False, True),
        (pattern(0), pattern(0) + 0.2, False, False),
        (0 * pattern(0) + 0.5, pattern(0), False, False),
        (0 * pattern(0) + 0.5, 0 * pattern(0), True, True),
    ],
    ids=[
        "a bright coat",
        "a coat of the scene's colour",
        "a highlight",
        "unlearned detail",
        "plain on plain",
    ],
)
def test_a_blob_is_an_area_with_another_pattern(drawn, photographed, plain, faint):
    color, photo, area = pattern(0).clone(), pattern(0) + 0.02, (..., slice(20, 50), slice(30, 50))
    color[area], photo[area] = drawn[area], photographed[area]
    for also_faint, expected in ((False, plain), (True, faint)):
        found = blobs(color, photo, torch.ones(80, 80), faint=also_faint)
        assert (found[24:46, 34:46] == expected).all()
        assert found[:14].sum() == found[:, :24].sum() == 0


def lenses(*each):
    return [
        Camera.look_at((0, 0, 1), (0, 1, 1), width=width, height=height, fov_degrees=fov)
        for width, height, fov in each
    ]


def test_only_photos_of_many_shapes_and_focal_lengths_are_a_collection():
    tourists = [(1024, 768 - 10 * index, 35 + 3 * index) for index in range(12)]
    assert are_from_many_cameras(lenses(*tourists))
    assert not are_from_many_cameras(lenses(*3 * tourists[::3]))  # a rig, or a phone and a drone
    assert not are_from_many_cameras(lenses(*((1024, height, 60) for _, height, _ in tourists)))  # crops
    zoomed = [(1024 - index, 768, 35 + 3 * index) for index in range(12)]
    assert not are_from_many_cameras(lenses(*zoomed, *((768, 1024, fov) for *_, fov in zoomed)))


def test_a_collection_is_densified_only_near_its_points(crowded, monkeypatch):
    monkeypatch.setattr("mottle.training.features.automatic.are_from_many_cameras", lambda cameras: True)
    tower = crowded.points[:, 2] > 0
    capture = replace(crowded, points=crowded.points[tower], point_colors=crowded.point_colors[tower])
    usual, confined = (trained(capture, truth(), ignore_transients=flag) for flag in ("off", "auto"))
    floor, (after_usual, after_confined) = (
        (truth().means[:, :2].norm(dim=1) > 1.5).sum(),
        ((each.gaussians.means[:, :2].norm(dim=1) > 1.5).sum() for each in (usual, confined)),
    )
    assert after_usual > 1.3 * floor and after_confined < 1.05 * floor and len(confined.gaussians) > 1_500
    assert "many cameras" in confined.notes[0] and not usual.notes


def test_a_clean_capture_is_probed_and_then_takes_plain_steps(tmp_path):
    trainer = trainer_for(write_outdoors(tmp_path, DARK), steps=500, dropout="off")
    state, problem = trainer.state, trainer.problem()
    step, seen = trainer.method.step(state, problem), []
    callbacks = trainer.method.callbacks(state, problem, trainer._beginning)
    for progress in optimize(state, problem, step, callbacks, until=100):
        seen.append((progress.step, step.stages._outputs.layers))
    assert all(layers == (60 < number <= 84) for number, layers in seen) and (70, True) in seen
    assert FOUND in state.records and not are_found(state)


def test_a_run_that_stops_during_the_probe_resumes_to_the_same_scene(crowded, tmp_path):
    whole, file = trainer_for(crowded, steps=500, appearance_grid="on"), tmp_path / "checkpoint.npz"
    for progress in whole.run():
        if 60 < progress.step < 76:
            whole.write_checkpoint(file)
        if progress.step >= 100:
            break
    resumed = trainer_for(crowded, file, steps=500, appearance_grid="on")
    next(each for each in resumed.run() if each.step >= 100)
    assert whole.parameters[GRID].any() and torch.equal(resumed.parameters[GRID], whole.parameters[GRID])
    assert torch.equal(resumed.gaussians.means, whole.gaussians.means)


def test_transients_are_not_judged_without_points(crowded):
    bare = replace(crowded, points=crowded.points[:0])
    with pytest.raises(InputError, match="the capture's points"):
        trainer_for(bare, ignore_transients="on")
    assert not any("transient" in each.name for each in trainer_for(bare, steps=500).method.features)


def test_the_grid_maps_black_and_white_and_begins_as_the_identity():
    color, grid = torch.rand(7, 10, 3), torch.zeros(2, 3, 4, 4)
    torch.testing.assert_close(corrected(color, grid, torch.zeros(2)), color)
    grid[0, :, 0, 0], grid[1, :, 3, 3] = 0.2, -0.5
    result = corrected(color, grid, torch.zeros(2))
    torch.testing.assert_close(result[0, 0], 0.2 + 0.8 * color[0, 0])
    torch.testing.assert_close(result[-1, -1], color[-1, -1] * torch.tensor(-0.5).exp())
    torch.testing.assert_close(result[2:5], color[2:5])


@pytest.mark.parametrize(
    ("behind", "spread", "expected"), [(blue_sky, 0.25, True), (blue_sky, 0, False), (DARK, 0.25, False)]
)
def test_the_grid_comes_on_under_a_sky_if_the_exposures_differ(tmp_path, behind, spread, expected):
    capture = write_outdoors(tmp_path, behind, lambda index, photo: photo * (1 - spread * (index % 2)))
    trainer = trainer_for(capture, steps=500)
    assert (GRID in trainer.parameters) == expected
    trainer.write_checkpoint(tmp_path / "checkpoint.npz")
    assert (GRID in trainer_for(capture, tmp_path / "checkpoint.npz", steps=50).parameters) == expected


def test_vignetting_is_recovered(tmp_path):
    def darkened(index, photo):
        return corrected(photo, torch.zeros(2, 3, 4, 4), torch.tensor([-0.4, 0]))

    capture = write_outdoors(tmp_path, DARK, darkened)
    trainer = trained(capture, truth(), steps=400, appearance_grid="on", exposure="off", **FIXED)
    ((a, b),) = trainer.parameters[VIGNETTING]
    assert a / 2 + b / 4 == pytest.approx(-0.2, abs=0.03)  # most of the way to a corner


def test_flare_in_one_photo_stays_out_of_the_scene(tmp_path):
    def flared(index, photo):
        return photo.lerp(
            torch.ones(3), (index == 3) * torch.linspace(0.3, 0, WIDTH).expand(HEIGHT, -1)[..., None]
        )

    capture, camera = write_outdoors(tmp_path, DARK, flared), camera_at(3 / 12)
    without, with_grid = (
        psnr(
            render(trained(capture, steps=400, appearance_grid=flag).gaussians, camera).color,
            photograph(camera, DARK),
        )
        for flag in ("off", "on")
    )
    assert with_grid > without + 3
