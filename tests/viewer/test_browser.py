"""The viewer as a person uses it, in headless Chromium."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from viser._messages import GuiUpdateMessage

from mottle import Camera
from mottle.formats.reading import read_scene
from mottle.scene.first_view import first_view
from mottle.scene.framing import estimate_frame
from mottle.scene.harmonics import base_colors, sh_from_colors
from mottle.viewer import session
from mottle.viewer.offline import write_offline_page
from mottle.viewer.pictures import Style, draw
from mottle.viewer.space import ClientCamera
from tests.browser import browser  # noqa: F401
from tests.viewer.subjects import TIMEOUT, alike, decoded, mover, ring, subject, until

DECIBELS = 38  # both modes reach 47 on this scene; a stale or unsorted picture stays far below
CANVAS = "canvas[data-engine]"
NO_NOTICES = ".mantine-Notifications-root { display: none }"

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
        self.drag((60, 420), (80, 0))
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


@both_modes
def test_load_orbit_crop_and_export(serve, new_page, views, tmp_path, mode):
    gaussians = plain()
    viewer = serve(gaussians, views=views, mode=mode)
    window = Window(new_page(), viewer)
    page = window.page
    until(
        lambda: (
            window.camera.stands_at(viewer.state.space.client_camera_of(views[0].camera))
            and window.shows(gaussians)
        )
    )

    window.orbit()
    until(lambda: window.shows(gaussians))
    assert window.camera.axes[0][2] == pytest.approx(0, abs=1e-4)  # the horizon is still level

    window.open("tab", "Crop")
    window.click("checkbox", "Show box")
    window.fill("Size", "0.3")
    window.click("checkbox", "Crop to box")
    kept = gaussians[viewer.state.space.viewer_from_world(gaussians.means)[:, 0].abs() <= 0.15]
    page.get_by_text(f"{len(kept)} of 300 Gaussians").wait_for()
    until(lambda: window.shows(kept))
    assert not window.shows(gaussians)

    window.open("tab", "Export")
    window.choose("Format", ".ply")
    with page.expect_download() as download:
        window.click("button", "Download scene")
    assert download.value.suggested_filename == "subject.ply"
    download.value.save_as(tmp_path / "kept.ply")
    assert torch.equal(read_scene(tmp_path / "kept.ply").gaussians.means, kept.means)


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

    def held(self, scene, settings):
        if self.client.client_id == leaver.id and scene.whole.means.equal(plain(1).means):
            begun.set()
            gone.wait(TIMEOUT)
        return update(self, scene, settings)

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


def test_the_offline_page_draws_the_scene_with_no_server_and_fits_a_phone(new_page, tmp_path):
    write_offline_page(tmp_path / "a <b>.html", plain(), ring(), background=(1.0, 1.0, 1.0))
    page, view = new_page(), first_view(plain(), ring(), estimate_frame(plain(), ring()))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "a <b>.html").as_uri())
    for width, height in ((800, 480), (390, 760)):
        page.set_viewport_size({"width": width, "height": height})
        slope = np.tan(np.radians(view.fov_degrees) / 2) * max(1, view.aspect * height / width)
        lens = {"width": width, "height": height, "fov_degrees": np.degrees(2 * np.arctan(slope))}
        expected = draw(
            plain(), Camera.look_at(view.position, view.target, **lens), Style(background=(1, 1, 1))
        )
        middle = np.s_[60:-80]  # clear of the page's own buttons
        until(lambda: alike(screen(page)[middle].copy(), expected[middle].copy(), DECIBELS))  # noqa: B023
    assert page.title() == "a <b>"
    assert not [url for url in requests if url.startswith(("http", "ws"))]
