"""Floaters are judged by the photos, and the subject is cut from its ground and surroundings."""

import shutil
from dataclasses import replace

import pytest
import torch

from mottle import (
    Camera,
    InputError,
    SceneFile,
    Similarity,
    concatenate,
    evaluate,
    read_capture,
    transform,
    transform_camera,
)
from mottle.export.cleaning.subject import find_subject
from mottle.export.editing.edit_list import EditList, read_edits
from mottle.export.editing.operations import Crop, KeepSubject, RemoveFloaters
from mottle.scene.motion import LINEAR
from mottle.scene.regions import Sphere
from tests.editing.yard import CAMERAS, FLOOR, PILLAR, YARD, blobs, clump, with_sky, write_yard

LAMP = clump(100, (0.0, 1.4, 0.5), color=(1.0, 1.0, 0.2))  # hangs in the air, and is in the photos
PLANTED = {
    "few": clump(30, (1.5, 0.3, 0.5)),
    "dense": clump(300, (-1.0, -1.5, 0.6)),
    "before a camera": clump(30, (3.6, 0.0, 0.9), 0.02, (0.5, 0.5, 0.5)),
    "beside the lamp": clump(1, (0.0, 1.9, 0.6), 0.15),
    "above every photo": clump(300, (0.0, 0.0, 5.0)),
    "on the pillar": clump(30, (0.0, -0.45, 0.2), 0.05),
}


def test_clumps_that_the_photos_do_not_show_go_and_one_that_they_show_stays(tmp_path):
    seen = concatenate([YARD, LAMP])
    run = write_yard(tmp_path, with_sky(concatenate([seen, *PLANTED.values()])), with_sky(seen))
    state = read_edits(run).add(RemoveFloaters())
    kept, capture = state.kept, read_capture(tmp_path / "capture")
    assert evaluate(state.remaining(), capture)["psnr"] > evaluate(with_sky(seen), capture)["psnr"] - 0.05
    yard, lamp, *planted, sky = kept.split([len(YARD), len(LAMP), *map(len, PLANTED.values()), 400])
    left = {name: int(rows.sum()) for name, rows in zip(PLANTED, planted, strict=True)}
    assert not any(left.values()), left
    assert yard.float().mean() > 0.99 and lamp.all() and sky.all()


def test_without_the_photos_only_lone_floaters_go_and_a_note_says_so(tmp_path):
    run = write_yard(tmp_path, concatenate([YARD, PLANTED["few"], clump(3, (0.0, 0.0, 5.0))]))
    shutil.rmtree(tmp_path / "capture")
    edits = read_edits(run)
    assert torch.equal(edits.add(RemoveFloaters()).kept, torch.arange(len(YARD) + 33) < len(YARD) + 30)
    assert "--data" in edits.notes[0]


@pytest.mark.parametrize("move", [Similarity(), Similarity.from_euler((70, 20, 130), (5e5, 4e6, 30), 40)])
def test_the_subject_is_cut_from_its_ground_surroundings_sky_and_haze(move):
    haze = blobs(torch.tensor([[0.42, 0.0, 0.5], [0.0, -0.42, 0.0]]), 0.25, (1.0, 1.0, 1.0), -2.0)
    scene = with_sky(concatenate([YARD, haze, PLANTED["dense"]]))
    subject = find_subject(transform(scene, move), [transform_camera(each, move) for each in CAMERAS])
    assert subject[: len(PILLAR)][PILLAR.means[:, 2] > FLOOR + 0.1].all()
    assert not subject[len(PILLAR) :].any()


def test_an_object_without_surroundings_is_kept_whole_even_if_it_moves_or_has_no_cameras():
    moving = replace(PILLAR, motion=LINEAR.still(PILLAR.means))
    assert find_subject(PILLAR, CAMERAS).all() and find_subject(PILLAR, []).all()
    assert find_subject(moving, CAMERAS).all()


def test_the_ground_is_found_after_a_crop_has_removed_most_of_it():
    edits = EditList(SceneFile(YARD), cameras=CAMERAS)
    assert not edits.add(Crop(Sphere((0, 0, 0), 1.5)), KeepSubject()).kept[len(PILLAR) :].any()


def test_cameras_that_look_at_no_one_thing_have_no_subject():
    street = [Camera.look_at((x, -4, 0), (x, 0, 0), up=(0, 0, 1), width=8, height=8) for x in range(5)]
    with pytest.raises(InputError, match="no subject"):
        find_subject(YARD, street)
