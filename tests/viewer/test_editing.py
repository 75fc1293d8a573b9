"""The viewer and a run's list of edits: deleting, undoing, levelling, scaling and cleaning up."""

import math
import re
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from mottle.cli.main import main
from mottle.export.editing.edit_list import read_edits
from mottle.export.editing.operations import Delete, Level, Scale
from mottle.files import owning
from mottle.formats.ply.vertices import write_ply
from mottle.formats.reading import read_scene
from mottle.scene.similarity import as_float64
from mottle.training.progress import Progress
from mottle.viewer.editing.ground import ground_normal
from tests.viewer.subjects import until
from tests.viewer.wire import client_camera_of, download, has_text, notice, page_state, shows
from tests.viewer.yard import GREEN, NORMAL, RADIUS, RED, on_ground, rows, selected, yard

CORNERS = [on_ground(1, -0.9), on_ground(1, 0.9), on_ground(-0.4, 0)]


def kept(run):
    return read_edits(run).state.kept


def retrain(run, scene):
    with owning(run):
        write_ply(run / "scene.ply", scene)


def degrees_between(a, b):
    return math.degrees(math.acos(min(1, float(as_float64(a) @ as_float64(b)))))


def downloaded(hand, folder, suffix):
    hand.client.set("Format", suffix)
    hand.client.set("Download scene")
    (file := folder / f"download{suffix}").write_bytes(download(hand.client, f"subject{suffix}"))
    return read_scene(file)


def test_selections_and_edits_are_undone_in_order_and_the_run_follows(edit, run):
    trained, hand = (run / "scene.ply").read_bytes(), edit(read_edits(run))
    steps = [
        (rows(), rows()),
        (rows("red"), rows()),
        (rows("red", "green"), rows()),
        (rows(), rows("red", "green")),
    ]
    hand.act("Piece")
    hand.click(RED)
    hand.click(GREEN, combine="Add")
    hand.act("Delete")
    for action, (chosen, gone) in [*(("Undo", s) for s in steps[-2::-1]), *(("Redo", s) for s in steps[1:])]:
        hand.act(action)
        assert selected(hand.viewer).equal(chosen) and kept(run).equal(~gone)
        assert hand.viewer.state.scene.kept.equal(~gone)
    until(lambda: set(page_state(hand.client)["disabled"]) == {"Delete", "Keep only", "Redo"})
    assert (run / "scene.ply").read_bytes() == trained

    later = edit(read_edits(run))
    assert len(later.viewer.state.scene.shown) == rows("ground", "sky").sum()
    later.act("Undo")
    assert kept(run).all()
    later.act("Redo")
    later.set("Undo all")
    assert kept(run).all() and later.viewer.state.scene.kept.all()


def test_deleting_everything_is_refused(edit, run):
    hand = edit(read_edits(run))
    hand.act("All", "Delete")
    assert "Nothing would be left" in notice(hand.client, "Not done")
    assert kept(run).all() and selected(hand.viewer).all()


def test_a_cut_out_loses_the_sky_and_is_framed_when_it_is_opened_again(edit, run):
    hand = edit(read_edits(run))
    hand.act("Piece")
    hand.click(GREEN)
    hand.act("Keep only")
    assert kept(run).equal(rows("green"))
    for each in (hand, edit(read_edits(run))):
        space = each.viewer.state.space
        target = space.viewer_from_world.inverse()(
            torch.from_numpy(each.viewer.server.initial_camera.look_at)
        )
        assert (target - as_float64(GREEN)).norm() < 0.03
        assert 2 * RADIUS < (space.camera_of(space.first_view).position - target).norm() < 4 * RADIUS


@pytest.mark.parametrize("tool", ["Box", "Sphere"])
def test_a_shape_has_the_numbers_of_the_command_line_and_outlasts_further_training(edit, run, tool):
    main(["edit", str(run), "--up", "0.2", "0", "1", "--scale", "3", "--device", "cpu"])
    hand = edit(read_edits(run))
    hand.act(tool)
    hand.set("Centre", read_edits(run).state.edited_from_trained(as_float64(RED)).tolist())
    hand.set(*{"Box": ("Size", (1.5, 0.6, 1.5)), "Sphere": ("Radius", 0.7)}[tool])
    chosen = selected(hand.viewer)
    assert chosen.sum() > 20 and not chosen[~rows("red")].any()
    hand.act("Keep only")
    until(lambda: has_text(hand.client, "2. Crop to"))
    flag = re.findall(r"On the command line: ([^<]+)", str(hand.client.messages))[-1].split()
    assert kept(run).equal(chosen)
    retrain(run, replace(yard(), means=yard().means + 1e-6))
    assert kept(run).equal(chosen)
    main(["edit", str(run), "--undo"])
    main(["edit", str(run), *flag, "--device", "cpu"])
    assert kept(run).equal(chosen)


def test_an_open_viewer_follows_the_command_line_and_reports_a_damaged_list(edit, run, monkeypatch):
    monkeypatch.setattr("mottle.viewer.editing.editor.POLL_SECONDS", 0.05)
    hand = edit(read_edits(run), mode="exact")
    main(["edit", str(run), "--sphere", *map(str, RED), "0.3", "--invert", "--device", "cpu"])
    until(
        lambda: shows(hand.viewer, hand.client, yard()[~rows("red")]) and has_text(hand.client, "1. Cut out")
    )
    (run / "edits.json").write_text("{")
    until(lambda: has_text(hand.client, "is damaged"))
    hand.act("Undo")
    assert "is damaged" in notice(hand.client, "Not done") and (run / "edits.json").read_text() == "{"


def test_outdated_deletions_are_named_and_hold_back_a_download_until_dropped(edit, run):
    read_edits(run).add(Delete(rows("red")))
    retrain(run, replace(yard(), means=yard().means + 1e-3))
    hand = edit(read_edits(run))
    until(lambda: has_text(hand.client, "those are back"))
    hand.client.set("Download scene")
    assert "trained further" in notice(hand.client, "Download scene failed")
    hand.set("Drop outdated")
    assert read_edits(run).history == []


def test_three_clicks_level_the_ground_and_the_camera_stays_in_the_world(edit, run):
    hand = edit(read_edits(run))
    before = hand.camera
    hand.act("Level")
    hand.click(on_ground(1, -0.9), on_ground(1, 0), on_ground(1, 0.9))
    assert "in a line" in notice(hand.client, "Not done") and not read_edits(run).history
    hand.click(*CORNERS)
    state = read_edits(run).state
    assert state.positions()[rows("ground"), 1].abs().max() < 0.02
    assert (state.positions()[rows("red"), 1] < -0.5).all()
    assert degrees_between(hand.viewer.state.space.up, NORMAL) < 0.5
    assert hand.camera.position.allclose(before.position, atol=1e-5)
    assert abs(hand.camera.camera_from_world[0, :3] @ hand.viewer.state.space.up) < 1e-5
    hand.act("Undo")
    assert degrees_between(hand.viewer.state.space.up, (0, 0, 1)) < 0.01


def test_clicks_that_miss_a_rough_ground_find_its_slope_and_those_in_the_air_are_taken_as_they_are():
    scene, clicks = yard(), torch.stack(CORNERS) + as_float64([[0.1], [-0.1], [0.05]]) * NORMAL
    scene.means.add_(0.01 * torch.randn(scene.means.shape, generator=torch.Generator().manual_seed(0)))
    own = normalize(torch.linalg.cross(clicks[1] - clicks[0], clicks[2] - clicks[0]), dim=0)
    assert degrees_between(own, NORMAL) > 5
    assert abs(ground_normal(clicks, scene) @ NORMAL) > math.cos(math.radians(0.3))
    assert abs(ground_normal(clicks + 5 * NORMAL, scene) @ own) == pytest.approx(1)


def test_the_grid_is_tilted_turned_and_raised(edit, run):
    hand = edit(read_edits(run))
    hand.client.orbit_to(0.6, 320, 240)
    hand.act("Level")
    for name, axis in (("roll", 1), ("pitch", 0), ("heading", 2)):
        before, points = hand.viewer.editor.level._ground().axes, hand.handle(name)
        nearest = int((points[:-2] - hand.camera.position).norm(dim=1).argmin())
        hand.drag(name, points[nearest], points[nearest + 2])
        after = hand.viewer.editor.level._ground().axes
        assert degrees_between(after[2], hand.viewer.state.space.up) < 0.01
        if name != "roll":  # the first levelling also chooses the heading
            assert degrees_between(after[axis], before[axis]) < 1
        moved = after[0 if name == "heading" else 2], before[0 if name == "heading" else 2]
        assert degrees_between(*moved) == pytest.approx(2 * 360 / 64, abs=2)
    heights, top = read_edits(run).state.positions()[:, 1], hand.handle("height")[0]
    hand.drag("height", top, top + 0.25 * hand.viewer.state.space.up)
    assert read_edits(run).state.positions()[:, 1].allclose(heights + 0.25, atol=1e-4)


def test_up_is_given_in_the_edited_frame_and_holds_until_the_next_levelling(edit, run):
    read_edits(run).add(Level(up=(0, 0, 1), forward=(0, 1, 0)))
    hand = edit(read_edits(run), up=(0, 0, 1))
    assert degrees_between(hand.viewer.state.space.up, (0, 1, 0)) < 0.01
    hand.set("Make up", "+X")
    assert degrees_between(hand.viewer.state.space.up, (1, 0, 0)) < 0.01
    assert client_camera_of(hand.viewer).stands_at(hand.viewer.state.space.first_view)


def test_a_measured_length_sets_the_scale(edit, run):
    read_edits(run).add(Scale(10))
    hand = edit(read_edits(run))
    hand.act("Measure")
    hand.click(*CORNERS[:2])
    assert float(hand.viewer.editor.measure.marks()[-1].text.split()[0]) == pytest.approx(18, rel=0.01)
    for metres in (0.0, math.nan):
        hand.client.set("Real length, m", metres)
        hand.set("Set scale")
    assert "is no length" in notice(hand.client, "Not done") and len(read_edits(run).history) == 1
    hand.client.set("Real length, m", 0.9)
    hand.set("Set scale")
    assert read_edits(run).state.edited_from_trained.scale == pytest.approx(0.5, rel=0.01)
    until(lambda: page_state(hand.client)["marks"][-1]["text"] == "0.9 m")


@pytest.mark.parametrize("kind", ["click", "double-click"])
def test_a_click_sets_the_centre_of_the_orbit(edit, kind):
    hand = edit()
    position = hand.camera.position
    hand.act("Centre" if kind == "click" else "Orbit")
    hand.send(kind, [hand.at(CORNERS[0])])
    [client] = hand.viewer.server.get_clients().values()
    target = hand.viewer.state.space.viewer_from_world.inverse()(torch.from_numpy(client.camera.look_at))
    assert (target - CORNERS[0]).norm() < 0.03 and hand.camera.position.allclose(position)
    assert hand.viewer.editor.tool_name == "Orbit"


@pytest.mark.parametrize("suffix", [".ply", ".glb"])
@pytest.mark.parametrize("levelled", [False, True])
def test_a_download_is_what_mottle_export_writes(edit, run, tmp_path, suffix, levelled):
    read_edits(run).add(Delete(rows("green")), Scale(2), *[Level(up=NORMAL, origin=(1, 2, 3))] * levelled)
    main(["export", str(run), str(file := tmp_path / f"command{suffix}"), "--device", "cpu"])
    ours, theirs = downloaded(edit(read_edits(run)), tmp_path, suffix), read_scene(file)
    assert len(ours.gaussians) == (~rows("green")).sum()
    assert ours.gaussians.means.allclose(theirs.gaussians.means, atol=1e-4)
    assert ours.gaussians.up == pytest.approx(theirs.gaussians.up, abs=1e-4)
    assert ours.file_from_capture.matrix.allclose(theirs.file_from_capture.matrix, atol=1e-4)


def test_a_scene_that_is_no_run_is_edited_in_memory_and_says_so(edit, tmp_path):
    hand = edit(views=[], up=(0, 0, 1))
    hand.act("Sphere")
    hand.set("Centre", RED)
    hand.set("Radius", 0.3)
    hand.act("Delete")
    until(lambda: has_text(hand.client, "Edits are not saved"))
    assert downloaded(hand, tmp_path, ".ply").gaussians.means.equal(yard().means[~rows("red")])


@pytest.mark.parametrize(
    ("label", "flags"),
    [
        ("Remove faint", ["--min-opacity", "0.05"]),
        ("Remove floaters", ["--remove-floaters"]),
        ("Keep subject", ["--keep-subject"]),
    ],
)
def test_a_clean_up_removes_what_its_flag_does(edit, run, label, flags):
    scene = yard()
    scene.means[0], scene.opacity_logits[1] = torch.tensor([1.1, 0, 0.15]), -4
    scene.log_scales[0] = -2.8
    retrain(run, scene)
    hand = edit(read_edits(run))
    hand.client.set(label)
    until(lambda: has_text(hand.client, "Removed "))
    left = kept(run)
    assert not left.all() and has_text(hand.client, f"Removed {int((~left).sum())} of {len(left)}")
    until(lambda: hand.viewer.state.scene.kept.equal(left))
    main(["edit", str(run), "--reset"])
    main(["edit", str(run), *flags, "--device", "cpu"])
    assert kept(run).equal(left)


def test_training_is_measured_but_not_edited_until_it_has_finished(edit, run):
    read_edits(run).add(Delete(rows("green")))
    saved, hand = (run / "edits.json").read_bytes(), edit()
    hand.act("Lasso", "All")
    hand.viewer.follow(Progress(1, 2, 0.1, yard()), save=None)
    until(lambda: has_text(hand.client, "Training is still changing"))
    until(lambda: {"Lasso", "Level", "Undo"} <= set(page_state(hand.client)["disabled"]))
    hand.act("Lasso", "All", "Measure")
    hand.click(*CORNERS[:2])
    assert not selected(hand.viewer).any()
    assert float(hand.viewer.editor.measure.span.norm()) == pytest.approx(1.8, rel=0.01)
    hand.set("Set scale")
    assert (
        "Training is still" in notice(hand.client, "Not done") and (run / "edits.json").read_bytes() == saved
    )

    hand.viewer.show(read_edits(run))
    hand.act("Piece")
    hand.click(RED)
    hand.act("Delete")
    assert kept(run).equal(rows("ground", "sky"))
