"""The viewer as a person uses it, in headless Chromium."""

import re
import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from viser._messages import GuiUpdateMessage

from mottle import Camera, concatenate, read_capture
from mottle.export.editing.edit_list import read_edits
from mottle.formats.reading import read_scene
from mottle.scene.georeference import Georeference
from mottle.scene.harmonics import base_colors, sh_from_colors
from mottle.viewer import session
from mottle.viewer.pictures import Style, draw
from mottle.viewer.space import ClientCamera
from tests.browser import browser  # noqa: F401
from tests.viewer.subjects import TIMEOUT, alike, decoded, mover, subject, until
from tests.viewer.yard import GREEN, NORMAL, RED, on_ground, pixel_of, rows, selected, tinted, yard

DECIBELS = 38  # both modes reach 47 on this scene; a stale or unsorted picture stays far below
CANVAS = "canvas[data-engine]"
NO_NOTICES = ".mantine-Notifications-root, .mottle-editor { display: none }"

both_modes = pytest.mark.parametrize("mode", ["exact", "browser"])


def plain(seed=0, make=subject):
    """Both modes can draw it: it has no view-dependent colour, and none brighter than white."""
    gaussians = make(degree=0, seed=seed)
    return replace(gaussians, sh=sh_from_colors(base_colors(gaussians.sh).clamp(0, 1)))


def screen(page):
    return decoded(page.screenshot(clip=page.locator(CANVAS).bounding_box(), style=NO_NOTICES))


class Window:
    def __init__(self, page, viewer):
        self.page, self.viewer = page, viewer
        known, self.changes = viewer.server.get_clients(), []
        viewer.server._websock_server.register_handler(
            GuiUpdateMessage, lambda *change: self.changes.append(change)
        )
        page.goto(viewer.url)
        [self.id] = until(lambda: viewer.server.get_clients().keys() - known.keys())
        page.get_by_role("alert").get_by_role("button").click()  # the notice that WebGL runs in software
        until(lambda: self.camera.stands_at(viewer.state.space.first_view))

    @property
    def camera(self):
        return ClientCamera.of(self.viewer.server.get_clients()[self.id].camera)

    def shows(self, gaussians, camera=None):
        picture = screen(self.page)
        camera = replace(camera or self.camera, width=picture.shape[1], height=picture.shape[0])
        return alike(picture, draw(gaussians, self.viewer.state.space.camera_of(camera), Style()), DECIBELS)

    def drag(self, start, by):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(start[0] + by[0], start[1] + by[1], steps=3)
        self.page.mouse.up()

    def orbit(self):
        before = self.camera
        self.drag((60, 300), (80, 0))
        until(lambda: self.camera.axes[2] @ before.axes[2] < 0.8)

    @contextmanager
    def changing(self):
        """Waits for the server to hear of a change. Of several in quick succession, the page sends only some."""
        count = len(self.changes)
        yield
        until(lambda: len(self.changes) > count)

    def open(self, role, name):
        self.page.get_by_role(role, name=name, exact=True).click()

    def click(self, role, name):
        with self.changing():
            self.open(role, name)

    def fill(self, name, text):
        with self.changing():
            self.page.get_by_role("textbox", name=name).fill(text)

    def choose(self, label, option):
        self.open("combobox", label)
        self.click("option", option)


@pytest.fixture
def new_page(browser, cleanup):  # noqa: F811
    errors = []

    def new_page():
        context = cleanup.enter_context(browser.new_context(viewport={"width": 800, "height": 480}))
        context.set_default_timeout(1000 * TIMEOUT)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        return page

    yield new_page
    assert errors == []


class Desk(Window):
    """With the editing tools. Places are points of the world."""

    def at(self, point):
        box = self.page.locator(CANVAS).bounding_box()
        window = replace(self.camera, width=round(box["width"]), height=round(box["height"]))
        return np.add(pixel_of(point, self.viewer.state.space.camera_of(window)), (box["x"], box["y"]))

    def take(self, tool, key=None):
        self.page.keyboard.press(key) if key else self.open("button", tool)
        self.page.get_by_role("button", name=tool, exact=True, pressed=True).wait_for()

    def draw(self, *pixels, holding=None):
        mouse, keyboard = self.page.mouse, self.page.keyboard
        mouse.move(*pixels[0])
        holding and keyboard.down(holding)
        mouse.down()
        for pixel in pixels[1:]:
            mouse.move(*pixel)
        mouse.up()
        holding and keyboard.up(holding)

    def has_selected(self, *parts):
        until(lambda: selected(self.viewer).equal(rows(*parts)))

    def pull(self, name, to=None):
        """Drag a dot to a point, or a ring a little along itself."""
        [points] = (mark.points for mark in self.viewer.editor.tool.marks() if mark.handle == name)
        start, end = (points[8], points[10]) if to is None else (points[0], to)
        under = "([x, y]) => document.elementFromPoint(x, y).dataset.handle"
        until(lambda: self.page.evaluate(under, self.at(start).tolist()) == name)
        self.draw(self.at(start), self.at(end))

    def reload(self):
        self.page.reload()
        until(lambda: self.id not in (ids := self.viewer.server.get_clients()) and ids)
        [self.id] = self.viewer.server.get_clients()
        self.page.get_by_role("alert").get_by_role("button").click()
        until(lambda: self.camera.stands_at(self.viewer.state.space.first_view))


def select_with_every_tool(desk):
    red, green, keyboard = desk.at(RED), desk.at(GREEN), desk.page.keyboard
    standing = desk.camera
    desk.take("Rectangle")
    desk.draw(red - 35, red + 35)
    desk.has_selected("red")
    desk.take("Lasso", "l")
    desk.draw(*green + np.array([(-50, 0), (0, -50), (50, 0), (30, 35), (-30, 35)]), holding="Shift")
    desk.has_selected("red", "green")
    desk.take("Brush", "b")
    desk.draw(*red + np.array([(-30, -15), (30, -15), (30, 15), (-30, 15)]), holding="Control")
    desk.has_selected("green")
    until(lambda: desk.shows(tinted(yard(), rows("green"))))
    assert not desk.shows(yard()) and desk.camera.stands_at(standing)
    keyboard.press("i")
    desk.has_selected("red", "ground", "sky")

    desk.take("Sphere", "c")
    desk.page.get_by_role("textbox", name="Radius").fill("1")
    until(lambda: desk.viewer.editor.tool.region.radius == 1)
    desk.pull("+Y", (0, 0.65, 0))
    until(lambda: abs(desk.viewer.editor.tool.region.radius - 0.65) < 0.02)
    desk.take("Piece")
    desk.draw(red)
    desk.has_selected("red")


def test_a_run_is_cleaned_levelled_scaled_and_downloaded_across_a_reload(serve, new_page, run, tmp_path):
    viewer = serve(read_edits(run), views=read_capture(tmp_path / "yard").views, mode="exact")
    desk = Desk(new_page(), viewer)
    page, keyboard = desk.page, desk.page.keyboard
    select_with_every_tool(desk)
    keyboard.press("Delete")
    until(lambda: desk.shows(yard()[~rows("red")]))
    desk.open("tab", "View")
    desk.choose("Mode", "Browser")

    desk.reload()
    page.get_by_text("1. Delete a selection of 60").wait_for()
    until(lambda: desk.shows(yard()[~rows("red")]))
    keyboard.press("Control+z")
    desk.has_selected("red")
    keyboard.press("Control+Shift+Z")
    desk.has_selected()
    keyboard.press("Control+z")
    desk.has_selected("red")
    select_with_every_tool(desk)

    desk.take("Box")
    desk.pull("-Y", (0, -1.1, 0))
    until(lambda: selected(viewer)[rows("red")].all())
    gone = selected(viewer)
    desk.open("button", "Delete")
    page.get_by_text("1. Cut out the box").wait_for()

    desk.take("Level", "h")
    desk.pull("roll")
    page.get_by_text("2. Level").wait_for()
    until(lambda: desk.shows(yard()[~gone]))
    for corner in (on_ground(1, -0.9), on_ground(1, 0.9), on_ground(-1, 1)):
        desk.draw(desk.at(corner))
    until(lambda: viewer.state.space.up @ NORMAL > np.cos(np.radians(1)))
    until(lambda: desk.shows(yard()[~gone]))

    desk.take("Measure")
    for end in (on_ground(1, -0.9), on_ground(1, 0.9)):
        desk.draw(desk.at(end))
    desk.fill("Real length, m", "3.6")
    desk.click("button", "Set scale")
    page.locator("svg text", has_text="3.6 m").wait_for()

    desk.take("Orbit", "o")
    page.mouse.dblclick(*desk.at(GREEN))
    middle = page.locator(CANVAS).bounding_box()["width"] / 2
    until(lambda: abs(desk.at(GREEN)[0] - middle) < 3)
    desk.take("Rectangle", "r")
    before = desk.camera
    desk.draw((60, 300), (100, 300), (140, 300), holding="Space")
    until(lambda: desk.camera.axes[2] @ before.axes[2] < 0.8)
    assert desk.camera.axes[0][2] == pytest.approx(0, abs=1e-4) and not selected(viewer).any()

    desk.open("tab", "Export")
    desk.choose("Format", ".ply")
    with page.expect_download() as download:
        desk.click("button", "Download scene")
    download.value.save_as(tmp_path / "kept.ply")
    means = read_scene(tmp_path / "kept.ply").gaussians.means
    assert means.allclose(read_edits(run).edited().gaussians.means) and len(means) == (~gone).sum()
    assert means[rows("ground")[~gone], 1].abs().max() < 0.1
    assert (means[0] - means[14]).norm() == pytest.approx(2 * 2.4, rel=0.02)


@both_modes
def test_two_clients_have_their_own_views_and_one_may_leave_mid_frame(
    serve, new_page, monkeypatch, caplog, mode
):
    viewer = serve(plain(), mode=mode)
    stayer, leaver = Window(new_page(), viewer), Window(new_page(), viewer)
    leaver.orbit()
    until(lambda: leaver.shows(plain()) and stayer.shows(plain()))
    assert stayer.camera.stands_at(viewer.state.space.first_view)

    # The render thread is held inside the leaver's update until that client is gone.
    begun, gone, update = threading.Event(), threading.Event(), session.Session.update

    def held(self, selection, *others):
        if self.client.client_id == leaver.id and selection.scene.whole.means.equal(plain(1).means):
            begun.set()
            gone.wait(TIMEOUT)
        return update(self, selection, *others)

    monkeypatch.setattr(session.Session, "update", held)
    viewer.show(plain(1))
    until(begun.is_set)
    leaver.page.close()
    until(lambda: leaver.id not in viewer.server.get_clients())
    gone.set()

    stayer.orbit()
    until(lambda: stayer.shows(plain(1)))
    assert not [record for record in caplog.records if record.name.startswith("mottle")]


def test_switching_modes_and_clicking_a_camera_to_see_its_photo(serve, new_page, views):
    name = "<img src=x onerror=alert(1)> **bold** {1+1}.png"
    views[3] = replace(views[3], name=name)
    viewer = serve(plain(), views=views, title=name, host="0.0.0.0")  # so the page needs its token
    window = Window(new_page(), viewer)
    page, space = window.page, viewer.state.space
    window.choose("Mode", "Browser")
    until(lambda: viewer.state.settings.drawn_by_browser and window.shows(plain()))

    # Aim at one camera, and see the window arrive: it starts inside another, which a click would hit.
    aim = Camera.look_at((4, 2, -1), views[3].camera.position, width=8, height=8)
    session.move(viewer.server.get_clients()[window.id], space.client_camera_of(aim))
    until(lambda: window.shows(plain(), space.client_camera_of(aim)))
    window.open("tab", "Photos")
    window.click("checkbox", "Show cameras")
    canvas = page.locator(CANVAS)
    until(lambda: canvas.evaluate("canvas => canvas.style.cursor") == "pointer", meanwhile=canvas.hover)
    page.mouse.down()
    page.mouse.up()
    until(lambda: window.camera.stands_at(space.client_camera_of(views[3].camera)))

    def photo_left_scene_right():
        picture = screen(page)
        blue = (abs(picture.astype(int) - (0, 0, 255)) < 16).all(axis=2)
        left, right = np.array_split(blue, 2, axis=1)
        return left.mean() > 0.3 and right.mean() < 0.01

    until(photo_left_scene_right)
    until(lambda: page.get_by_role("combobox", name="Photo").input_value() == name)
    page.get_by_text(name, exact=True).filter(visible=True).first.wait_for()
    assert page.locator("img[src=x]").count() == 0 and page.title() == name

    window.click("checkbox", "Show cameras")
    window.orbit()
    until(lambda: window.shows(plain()))


def test_training_is_plotted_paused_and_resumed(serve, new_page, views, train):
    viewer = serve(plain(), views=views, mode="browser")
    window = Window(new_page(), viewer)
    training = train(viewer, scene=plain(1))
    until(lambda: window.shows(plain(1)) and window.page.locator(".uplot").count() == 2)
    ranges = (
        "Object.values(__viserTestpoints.uplots).map(({chart}) => [chart.scales.x.min, chart.scales.x.max])"
    )
    until(lambda: window.page.evaluate(ranges) == 2 * [[0, 10**6]])
    for title, plot in zip(("Loss", "PSNR, dB"), window.page.locator(".uplot").all(), strict=True):
        above = window.page.get_by_text(title, exact=True).bounding_box()
        assert above["y"] + above["height"] <= plot.bounding_box()["y"] + 1
    window.click("button", "Pause")
    window.page.get_by_text("Paused: step").wait_for()
    paused_at = training.step
    window.page.get_by_text(f"Paused: step {paused_at:,} of").wait_for()
    window.click("button", "Resume")
    until(lambda: training.step > paused_at)


def test_a_moving_scene_is_scrubbed_played_and_paused_in_both_modes(serve, new_page):
    scene = plain(make=mover)
    viewer = serve(scene, mode="browser")
    window = Window(new_page(), viewer)
    frame = window.page.locator(".mantine-NumberInput-input").first  # the box beside the timeline's slider
    until(lambda: window.shows(scene.at(0)))
    with window.changing():
        frame.fill("7")
    until(lambda: window.shows(scene.at(0.7)))
    assert not window.shows(scene.at(0))

    window.click("button", "Play clip")
    until(lambda: frame.input_value() != "7")
    window.click("button", "Pause clip")
    window.page.get_by_role("button", name="Play clip").wait_for()
    paused = viewer.state.settings.time
    until(lambda: frame.input_value() == f"{10 * paused:g}" and window.shows(scene.at(paused)))

    window.choose("Mode", "Exact")
    with window.changing():
        frame.fill("2" if paused > 0.5 else "8")
    until(lambda: window.shows(scene.at(0.2 if paused > 0.5 else 0.8)))


def test_a_long_notice_is_shown_whole(serve, new_page):
    window = Window(new_page(), viewer := serve(plain()))
    viewer.server.get_clients()[window.id].add_notification("Exported", 80 * "x" + 12 * "\nA line.")
    notice = window.page.get_by_role("alert").filter(has_text="Exported")
    hidden = (
        "box => [box, ...box.querySelectorAll('div')].some(each => each.scrollHeight > each.clientHeight + 1)"
    )
    until(lambda: notice.bounding_box()["height"] > 250)
    assert not notice.evaluate(hidden)


def test_the_browser_draws_the_levels_that_are_chosen_and_a_points_place(serve, new_page, monkeypatch):
    monkeypatch.setattr("mottle.viewer.splats.BROWSER_LIMIT", 220)
    viewer = serve(plain(), mode="browser", georeference=Georeference.east_north_up(9.5, 47.25, 300.0))
    desk = Desk(new_page(), viewer)
    levels = until(lambda: viewer._render_thread.levels.ready and viewer._render_thread.levels)
    stream = viewer._render_thread.sessions[desk.id].levels

    def chosen():
        return concatenate([levels.gaussians(level, leaf) for leaf, level in enumerate(stream.chosen)])

    until(lambda: stream.chosen and 200 < len(chosen()) <= 220 and desk.shows(chosen()))
    desk.take("Measure")
    desk.page.mouse.click(*desk.at((0, 0, 0)))
    desk.page.get_by_text(re.compile(r"47\.2\d+, 9\.\d+, height \d+")).first.wait_for()
