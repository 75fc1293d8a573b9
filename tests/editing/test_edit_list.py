"""A run's list of edits: what each does, and what undo, other processes and more training do to the list."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from mottle import InputError, SceneFile, concatenate, render
from mottle.export.editing.edit_list import EditList, read_edits
from mottle.export.editing.operations import Crop, Delete, Level, MinOpacity, RemoveFloaters, Scale
from mottle.scene.regions import Box, Sphere
from tests.editing.runs import ring, write_run
from tests.scenes import moving_gaussians, random_gaussians

SCENE = random_gaussians(200, degree=1)
HALF = Box((0, -math.inf, -math.inf), (math.inf,) * 3)


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "run", SCENE)


def first(count, total=200):
    return torch.arange(total) < count


def test_every_kind_of_edit_is_read_back_and_the_trained_scene_stays(run):
    before, edits = (run / "scene.ply").read_bytes(), read_edits(run)
    edits.add(Delete(first(20)), MinOpacity(0.1), RemoveFloaters())
    edits.add(Crop(HALF), Crop(Sphere((1, 1, 1), 0.8), invert=True))
    edits.add(Level(up=(0, 1, 1)), Scale(3), Crop(Box.around((0, 0, 0), (5, 5, 5), (1, 0.2, 0, 0))))
    again = read_edits(run)
    assert again.history == edits.history and len(again.history) == 3
    assert 10 < len(again.edited().gaussians) < 80
    assert torch.equal(again.edited().gaussians.means, edits.edited().gaussians.means)
    assert (run / "scene.ply").read_bytes() == before


def test_each_edit_removes_the_rows_that_it_names():
    def kept(*edits):
        return EditList(SceneFile(SCENE)).add(*edits).kept

    near = (SCENE.means - 0.5).norm(dim=1) <= 0.9
    assert torch.equal(kept(Crop(HALF)), SCENE.means[:, 0] >= 0)
    assert torch.equal(kept(Crop(Sphere((0.5,) * 3, 0.9))), near)
    assert torch.equal(kept(Crop(Sphere((0.5,) * 3, 0.9), invert=True)), ~near)
    assert torch.equal(kept(MinOpacity(0.5)), SCENE.opacity_logits >= 0)
    assert torch.equal(kept(Delete(first(7))), ~first(7))
    quarter_turn_about_z = (math.sqrt(0.5), 0, 0, math.sqrt(0.5))
    turned = kept(Crop(Box.around((0.5, 0, 0), (9, 1, 9), quarter_turn_about_z)))
    assert torch.equal(turned, SCENE.means[:, 0] >= 0)


def test_numbers_are_in_the_frame_that_earlier_edits_have_left():
    edits = EditList(SceneFile(SCENE))
    edits.add(Level(up=(0, 0, 1), origin=(0, 0, -1)), Scale(10))
    state = edits.add(Crop(Box((-99, -5, -99), (99, 0, 99))))  # up to a height of 5
    assert torch.equal(state.kept, SCENE.means[:, 2] <= -0.5)
    assert edits.edited().gaussians.up == (0, -1, 0)
    assert torch.allclose(
        edits.edited().gaussians.means[:, 1], -10 * (SCENE.means[state.kept, 2] + 1), atol=1e-5
    )

    moved = edits.add(Level(origin=(1, 2, 3))).edited_from_trained  # which leaves the rest of the frame
    assert torch.allclose(moved(SCENE.means), state.positions() - torch.tensor([1, 2, 3]))


def test_the_edited_scene_looks_the_same_from_the_capture_s_cameras(run):
    edits, camera = read_edits(run), ring()[0]
    edits.add(Scale(0.3), Level(up=(1, 2, 3)))
    scene = edits.edited()
    [moved] = scene.cameras_in_file_frame([camera])
    assert torch.allclose(render(scene.gaussians, moved).color, render(SCENE, camera).color, atol=2e-3)


def test_undo_redo_and_reset_outlast_the_process(run):
    for count in (10, 20, 30):
        read_edits(run).add(Delete(first(count)))

    def left_after(action):
        assert getattr(read_edits(run), action)()
        return len(read_edits(run).edited().gaussians)

    assert [left_after(each) for each in ("undo", "redo", "reset", "redo", "redo")] == [
        180,
        170,
        200,
        190,
        180,
    ]
    read_edits(run).add(Scale(2))
    assert not read_edits(run).redo()


def test_lists_that_are_open_at_once_lose_no_edit(run):
    lists = [read_edits(run) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda row: lists[row].add(Delete(torch.arange(200) == row)), range(8)))
    assert torch.equal(read_edits(run).state.kept, ~first(8))

    lists[0].add(Scale(2))
    with pytest.raises(InputError, match="no longer mean the same"):
        lists[1].add(Crop(HALF))
    assert len(lists[1].history) == 9


def test_more_training_keeps_all_but_selections_and_those_are_never_applied_or_skipped_unasked(run):
    read_edits(run).add(Scale(2), Crop(HALF), RemoveFloaters())
    read_edits(run).add(Delete(first(50)))
    dense = random_gaussians(199, seed=1, scale=0.01)
    write_run(run, concatenate([dense, replace(dense[:1], means=torch.tensor([[40.0, 0, 0]]))]))
    edits = read_edits(run)
    with pytest.raises(InputError, match="--drop-outdated"):
        edits.edited()
    edits.drop_outdated()
    assert torch.allclose(read_edits(run).edited().gaussians.means, 2 * dense.means[dense.means[:, 0] >= 0])


def test_a_new_run_with_other_cameras_gets_none_of_the_edits(run):
    read_edits(run).add(Scale(2), Delete(first(50)))
    write_run(run, SCENE, ring(distance=5))
    edits = read_edits(run)
    assert torch.equal(edits.edited().gaussians.means, SCENE.means) and "not applied" in edits.notes[0]


def test_a_crop_removes_the_sky_and_nothing_else_does():
    scene = SCENE.with_columns({"sky": first(30).float()})
    edits = EditList(SceneFile(scene))
    assert (
        edits.add(MinOpacity(0.9), RemoveFloaters(), Crop(Sphere((9, 9, 9), 1), invert=True)).kept[:30].all()
    )
    assert not edits.add(Crop(Sphere((0, 0, 0), 99))).kept[:30].any()


def test_a_moving_scene_is_edited_at_every_time():
    scene = moving_gaussians(100, degree=0)
    edits = EditList(SceneFile(scene))
    state = edits.add(Crop(HALF), Scale(2), Level(up=(1, 0, 0)))
    for time in (0.1, 0.8):
        wanted = state.edited_from_trained(scene[scene.centres()[:, 0] >= 0].at(time).means)
        assert torch.allclose(edits.edited().gaussians.at(time).means.double(), wanted, atol=1e-5)


@pytest.mark.parametrize(
    "edit",
    [
        lambda: Crop(Sphere((9, 9, 9), 1)),
        lambda: Crop(Box((1, 0, 0), (0, 1, 1))),
        lambda: Crop(Sphere((0, 0, math.nan), 1)),
        lambda: Delete(first(3, 199)),
        lambda: MinOpacity(2),
        lambda: Scale(0),
        lambda: Scale(math.nan),
        lambda: Level(up=(0, 0, 0)),
        lambda: Level(origin=(0, math.inf, 0)),
        lambda: Level(up=(0, 0, 1), forward=(0, 0, 2)),
    ],
)
def test_an_impossible_edit_is_refused_and_changes_nothing(run, edit):
    edits = read_edits(run)
    with pytest.raises(InputError):
        edits.add(Scale(2), edit())
    assert not edits.history and not (run / "edits.json").exists()


def test_a_damaged_or_newer_file_is_named_and_left_alone(run):
    read_edits(run).add(Delete(first(5)))
    good = (run / "edits.json").read_text()
    newer = json.dumps(json.loads(good) | {"version": 2})
    for text in (good[:40], "[]", good.replace('"delete"', '"paint"'), good.replace("200", "900"), newer):
        (run / "edits.json").write_text(text)
        with pytest.raises(InputError, match=r"edits.json (is damaged|has format version 2)"):
            read_edits(run)
        assert (run / "edits.json").read_text() == text
