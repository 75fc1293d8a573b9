"""What each tool selects, and how that shows."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import Camera
from mottle.scene.edits import transform, transform_camera
from mottle.scene.similarity import Similarity, as_float64
from mottle.viewer.editing.gestures import MAX_POINTS, Gesture, read_gesture
from mottle.viewer.editing.picking import pick
from mottle.viewer.editing.regions import stencil, under
from mottle.viewer.editing.shapes import upright_axes
from mottle.viewer.pictures import Style, draw
from mottle.viewer.splats import AnimationBuffer, BrowserSplats
from tests.viewer.subjects import decoded, mover, ring, subject, until
from tests.viewer.wire import download, notice, shows, state_of
from tests.viewer.yard import GREEN, RADIUS, RED, answered, on_ground, pixel_of, rows, selected, tinted, yard

MOVES = [Similarity(), Similarity.from_euler((10, 70, 0), (4e5, 5e6, 100), 300.0)]


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("shape", ["rectangle", "lasso", "brush"])
def test_a_stroke_takes_the_centres_under_it_and_none_behind_the_camera(shape, move):
    scene, camera = (
        subject(2000),
        Camera.look_at((0.5, 0, 0), (0, 0, 0), width=400, height=300, fov_degrees=90),
    )
    u, v = torch.tensor([pixel_of(point, camera) for point in scene.means]).T
    depth_inside = {
        "rectangle": torch.stack([u - 50, 300 - u, v - 40, 200 - v]).amin(dim=0),
        "lasso": torch.stack([u - 50, v - 40, (290 - u - v) / math.sqrt(2)]).amin(dim=0),
        "brush": 30 - (u - u.clamp(50, 300)).hypot(v - 100),
    }[shape]
    points = {
        "rectangle": [(300, 40), (50, 200)],
        "lasso": [(50, 40), (250, 40), (50, 240)],
        "brush": [(50, 100), (300, 100)],
    }[shape]
    pixels = stencil(shape, np.array(points, float), camera, 30)
    found = under(pixels, transform(scene, move), transform_camera(camera, move))
    ahead, clear = scene.means[:, 0] < 0.49, depth_inside.abs() > 1.5
    assert found.sum() > 50 and (~ahead & (depth_inside > 0)).any()
    assert found[clear].equal((ahead & (depth_inside > 0))[clear])


@pytest.mark.parametrize("move", MOVES)
def test_a_click_lands_on_the_surface_through_thin_haze(move):
    scene, camera, target = yard()[~rows("sky")], ring()[0].resized(1280, 960), on_ground(0.53, 0.11)
    haze = int(rows("red").nonzero()[0])
    scene.means[haze], scene.opacity_logits[haze] = (target + camera.position) / 2, -1.5
    scene, moved = transform(scene, move), transform_camera(camera, move)
    hit = pick(scene, moved, Gesture("click", "", moved, np.array([pixel_of(target, camera)])).ray())
    assert rows("ground")[hit.row] and (move.inverse()(hit.point) - target).norm() < 0.01
    assert pick(scene, moved, Gesture("click", "", moved, np.zeros((1, 2))).ray()) is None


def test_selections_are_added_subtracted_intersected_and_inverted(edit):
    hand = edit()
    hand.act("Rectangle")
    hand.frame(RED)
    assert selected(hand.viewer).equal(rows("red"))  # and not the sky behind it
    hand.frame(GREEN, combine="Add")
    assert selected(hand.viewer).equal(rows("red", "green"))
    hand.frame(RED, combine="Subtract")
    assert selected(hand.viewer).equal(rows("green"))
    hand.act("Invert")
    assert selected(hand.viewer).equal(~rows("green"))
    hand.set("Combine", "Intersect")
    hand.frame((0, 0, 0), 500)
    assert selected(hand.viewer).equal(rows("red", "ground"))
    hand.set("Select", "All")
    assert selected(hand.viewer).all()
    hand.act("Cancel")
    assert not selected(hand.viewer).any() and hand.viewer.editor.tool_name == "Orbit"


def test_the_brush_has_its_size_in_the_pages_pixels(edit):
    hand = edit()
    hand.act("Brush")
    x, y = hand.at(RED)
    hand.send("stroke", [(x, y)])
    assert selected(hand.viewer).equal(rows("red"))
    with answered(hand.viewer):  # a page with twice the pixels, on which the same brush is half as large
        hand.client.gesture("stroke", [(2 * x, 2 * y)], (640, 480))
    assert 0 < selected(hand.viewer).sum() < 60
    hand.act("Larger brush")
    until(lambda: state_of(hand.client, "Brush size")["value"] == 50)


def test_visible_only_spares_what_is_hidden(edit):
    scene = yard()
    behind = as_float64(RED).lerp(ring()[0].position, -0.2).float()
    scene.means[rows("green")] = behind + 0.3 * (scene.means[rows("green")] - torch.tensor(GREEN))
    hand = edit(scene)
    hand.act("Rectangle")
    hand.frame(RED)
    assert selected(hand.viewer).equal(rows("red", "green"))
    hand.set("Visible only")
    hand.frame(RED)
    found = selected(hand.viewer)
    assert 25 < found.sum() < 60 and not found[~rows("red")].any()


def test_a_click_selects_a_piece_and_never_the_sky(edit):
    hand = edit()
    hand.act("Piece")
    hand.click(GREEN)
    assert selected(hand.viewer).equal(rows("green"))
    hand.act("Delete")
    hand.click(RED)
    hand.click(on_ground(0.6, 0), combine="Add")
    assert selected(hand.viewer).equal(rows("red", "ground"))
    hand.click((-20, 0, -2))
    assert "nothing at that point" in notice(hand.client, "Missed")
    assert selected(hand.viewer).equal(rows("red", "ground"))


def test_a_sphere_is_moved_and_sized_and_combines_with_what_was_selected(edit):
    hand = edit()
    hand.act("Piece")
    hand.click(RED)
    hand.set("Combine", "Add")
    hand.act("Sphere")
    hand.drag("centre", hand.handle("centre")[0], (0, 0.8, 0))
    assert hand.viewer.editor.tool.region.center == pytest.approx((0, 0.8, 0), abs=1e-4)
    hand.set("Centre", GREEN)
    hand.drag("+Z", hand.handle("+Z")[0], as_float64(GREEN) + as_float64((0, 0, RADIUS + 0.05)))
    assert hand.viewer.editor.tool.region.radius == pytest.approx(RADIUS + 0.05, abs=1e-4)
    assert selected(hand.viewer).equal(rows("red", "green"))
    hand.set("Radius", 1000.0)
    assert selected(hand.viewer).equal(~rows("sky"))
    hand.act("Undo")
    assert selected(hand.viewer).equal(rows("red"))


def test_a_boxs_face_is_dragged_while_the_opposite_one_stays(edit):
    hand = edit()
    hand.act("Box")
    high = hand.viewer.editor.tool.region.high
    hand.drag("-Y", hand.handle("-Y")[0], (0, -1.1, 0))
    hand.drag(
        "-Z", hand.handle("-Z")[0], hand.handle("-Z")[0] * as_float64((1, 1, 0)) + as_float64((0, 0, 0.15))
    )
    hand.set("Size", (1.0, float(high[1]) + 1.1, 0.9))
    region = hand.viewer.editor.tool.region
    assert (region.low[1], region.high[1]) == pytest.approx((-1.1, high[1]), abs=1e-4)
    hand.drag("+Y", hand.handle("+Y")[0], hand.handle("-Y")[0] - as_float64((0, 1, 0)))
    region = hand.viewer.editor.tool.region
    assert region.low[1] == pytest.approx(-1.1, abs=1e-4) and 0 < region.high[1] - region.low[1] < 0.05


@pytest.mark.parametrize("axis", range(3))
def test_a_ring_turns_the_box_as_it_is_pulled_and_the_panel_gives_the_angle(edit, axis):
    hand = edit()
    hand.client.orbit_to(0.6, 320, 240)
    hand.act("Box")
    points = hand.handle(name := f"turn {'XYZ'[axis]}")
    nearest = int((points[:-3] - hand.camera.position).norm(dim=1).argmin())
    hand.drag(name, points[nearest], points[nearest + 3])
    expected = pytest.approx((3 * 360 / 64 * np.eye(3)[axis]).tolist(), abs=2.5)
    degrees = until(lambda: (turn := state_of(hand.client, "Turn")["value"]) == expected and turn)
    axes = hand.viewer.editor.tool.shape.axes
    hand.set("Turn", (20.0, -30.0, 100.0))
    hand.set("Turn", degrees)
    assert hand.viewer.editor.tool.shape.axes.allclose(axes, atol=1e-3)


def test_a_new_box_stands_upright_with_the_least_turn():
    up = Similarity.from_euler((10, 0, 5)).rotation @ as_float64((0, -1, 0))
    axes = upright_axes(torch.eye(3, dtype=torch.float64), up)
    assert axes[1].allclose(-up) and axes.det() == pytest.approx(1) and axes.diag().min() > 0.98
    assert upright_axes(axes, Similarity.from_euler((0.2, 0, 0)).rotation @ up).equal(axes)


def test_the_selection_is_tinted_in_frames_and_splats_but_not_in_a_screenshot(edit):
    hand = edit(mode="exact")
    viewer, scene = hand.viewer, yard()[~rows("green")]
    hand.act("Piece")
    hand.click(GREEN)
    hand.act("Delete")
    hand.click(RED)
    expected = tinted(scene, rows("red")[~rows("green")])
    until(lambda: shows(viewer, hand.client, expected))
    assert not shows(viewer, hand.client, scene)
    splats = BrowserSplats.of(expected, viewer.state.space)
    np.testing.assert_allclose(viewer.state.selection.for_browser.colors, splats.colors, atol=1e-6)
    hand.client.set("Screenshot")
    assert np.array_equal(decoded(download(hand.client, "subject.png")), draw(scene, hand.camera, Style()))


def test_a_pruned_copy_is_tinted_in_the_right_rows_and_the_whole_scene_is_selected(edit, monkeypatch):
    monkeypatch.setattr("mottle.viewer.splats.BROWSER_LIMIT", 330)
    hand = edit()
    hand.act("Rectangle")
    hand.frame(GREEN)
    assert selected(hand.viewer).equal(rows("green"))
    expected = BrowserSplats.of(tinted(yard(), rows("green")), hand.viewer.state.space)
    assert len(expected.colors) == 330
    np.testing.assert_allclose(hand.viewer.state.selection.for_browser.colors, expected.colors, atol=1e-6)


def test_a_stroke_takes_what_a_moving_scene_shows_at_that_time(edit):
    scene = mover(degree=0)
    scene = replace(scene, attributes={"row": torch.arange(300.0)})
    hand = edit(scene, mode="exact")
    hand.client.set("Frame", 7)
    hand.act("Rectangle")
    hand.send("stroke", [(0, 0), (159.5, 240)])
    frame = scene.at(0.7)
    u, v = torch.tensor([pixel_of(point, hand.camera) for point in frame.means]).T
    left = frame.attributes["row"][(u >= 0) & (u < 160) & (v >= 0) & (v < 240)]
    assert len(left) > 30 and selected(hand.viewer).nonzero()[:, 0].equal(left.long())
    expected = tinted(scene, selected(hand.viewer))
    until(lambda: shows(hand.viewer, hand.client, expected.at(0.7)))
    splats = AnimationBuffer(expected, hand.viewer.state.space).at(0.7)
    np.testing.assert_allclose(hand.viewer.state.selection.animation.at(0.7).colors, splats.colors, atol=1e-6)


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "other"},
        {"kind": []},
        {"points": []},
        {"points": [[1, 2, 3]]},
        {"points": [[1, math.nan]]},
        {"points": [[1, 10**400]]},
        {"points": "ab"},
        {"window": [0, 10]},
        {"window": None},
        {"kind": "drop"},
    ],
)
def test_what_is_no_gesture_is_ignored(fields):
    usual = {"kind": "stroke", "points": [[1, 2]], "window": [10, 10]}
    assert read_gesture(json.dumps(usual), ring()[0])
    assert read_gesture(json.dumps(usual | fields), ring()[0]) is None


def test_a_stroke_is_bounded_in_length_and_reach():
    points = [[1e30 * (-1) ** n, n] for n in range(3 * MAX_POINTS)]
    gesture = read_gesture(json.dumps({"kind": "stroke", "points": points, "window": [64, 48]}), ring()[0])
    assert len(gesture.points) == MAX_POINTS and abs(gesture.points).max() <= 5 * 64
    assert read_gesture("[", ring()[0]) is None and read_gesture("[]", ring()[0]) is None


def test_a_gpu_selects_the_same(gpu, edit):
    hand = edit(mode="exact", device="cuda")
    for tool in ("Piece", "Rectangle"):
        hand.act("Cancel", tool)
        (hand.click if tool == "Piece" else hand.frame)(RED)
        assert selected(hand.viewer).equal(rows("red"))
    hand.act("Delete", "Sphere")
    hand.set("Radius", 9.0)
    expected = tinted(yard(), rows("ground", "green"))[~rows("red")]
    until(lambda: shows(hand.viewer, hand.client, expected))
