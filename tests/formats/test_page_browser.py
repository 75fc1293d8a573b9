"""Pages in headless Chromium, against our own render of what they hold."""

import math
from dataclasses import replace
from functools import partial

import imageio.v3 as iio
import pytest
import torch

from mottle import Camera, Edits, Similarity, concatenate, export_scene, read_scene, render
from mottle.export import pages
from mottle.scene.edits import lower_sh_degree
from mottle.scene.motion import CUBIC, LINEAR, Basis
from mottle.scene.sky import SKY
from tests.browser import browser  # noqa: F401
from tests.compression.coding import encode, ring
from tests.compression.comparing import psnr
from tests.scenes import moving_gaussians, random_gaussians

WIDTH, HEIGHT = 200, 150
CAMERA = Camera.look_at((2.6, -2.4, 1.3), (0, 0, 0), width=WIDTH, height=HEIGHT)
SCENE = random_gaussians(900, scale=0.05)
ALIKE = 48  # dB; rounding to 8 bits leaves about 59


class Tab:
    def __init__(self, page):
        self.page, self.requests, self.faults = page, [], []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda line: self.faults.extend([line.text] * ("GL_INVALID" in line.text)))

    def open(self, path):
        """Its status line, once that has settled."""
        self.page.goto(path.as_uri())
        self.page.wait_for_function("!document.getElementById('status').textContent.startsWith('Loading')")
        return self.page.text_content("#status")

    def picture(self):
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        png = self.page.screenshot(style="#controls, #status { opacity: 0 }")
        return torch.from_numpy(iio.imread(png, mode="RGB")) / 255

    def drag(self, x, y, button="left"):
        self.page.mouse.move(60, 20)
        self.page.mouse.down(button=button)
        self.page.mouse.move(60 + x, 20 + y)
        self.page.mouse.up(button=button)


@pytest.fixture
def tab(browser):  # noqa: F811
    tab = Tab(browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}))
    yield tab
    tab.page.close()
    assert not tab.faults and all(url.startswith(("file:", "data:", "blob:")) for url in tab.requests)


def bounds(picture):
    """The first and the last column and row that show anything."""
    rows, columns = (picture.amax(dim=2) > 0.2).nonzero().T
    return [(int(each.min()), int(each.max())) for each in (columns, rows)]


@pytest.mark.parametrize(("antialiased", "background"), [(False, (0, 0, 0)), (True, (1, 0.5, 1))])
def test_a_page_opens_at_the_first_camera_with_view_dependent_colour(tab, tmp_path, antialiased, background):
    scene = replace(SCENE, antialiased=antialiased)
    assert (
        tab.open(export_scene(scene, tmp_path / "a.html", cameras=[CAMERA], background=background).path) == ""
    )
    draw, drawn = partial(render, camera=CAMERA, background=background), tab.picture()
    assert psnr(drawn, draw(scene).color) > ALIKE
    assert psnr(drawn, draw(lower_sh_degree(scene, 2)).color) < ALIKE - 5
    assert psnr(drawn, draw(scene, antialiased=not antialiased).color) < ALIKE


def test_a_page_shows_its_controls_and_they_move_and_reset_the_view(tab, tmp_path):
    cameras = [CAMERA, *ring(3).cameras]
    tab.open(export_scene(SCENE, tmp_path / "a.html", cameras=cameras, edits=Edits(up=(0, 0, 1))).path)
    assert (
        tab.page.get_by_text("scroll to zoom").is_visible()
        and not tab.page.get_by_role("slider").is_visible()
    )
    first = tab.picture()

    def seen_from(position, target=(0, 0, 0)):
        return psnr(
            tab.picture(), render(SCENE, Camera.look_at(position, target, width=WIDTH, height=HEIGHT)).color
        )

    tab.drag(HEIGHT / 2, 0)
    assert seen_from((-2.4, -2.6, 1.3)) > ALIKE
    tab.page.mouse.wheel(0, 200)
    assert seen_from([math.exp(0.25) * each for each in (-2.4, -2.6, 1.3)]) > ALIKE
    tab.page.get_by_role("button", name="Reset view").click()
    assert torch.equal(tab.picture(), first)
    tab.drag(20, 0, "right")
    shift = -20 / CAMERA.fx * CAMERA.position.norm() * CAMERA.camera_from_world[0, :3]
    assert seen_from(CAMERA.position + shift, shift) > ALIKE
    tab.page.keyboard.press("ArrowUp")
    tab.page.keyboard.press("r")
    assert torch.equal(tab.picture(), first)

    tab.page.evaluate("""async () => {
      const canvas = document.querySelector("canvas");
      const loss = canvas.getContext("webgl2").getExtension("WEBGL_lose_context");
      loss.loseContext();
      await new Promise(done => canvas.addEventListener("webglcontextlost", () => setTimeout(done)));
      loss.restoreContext();
    }""")
    tab.page.wait_for_function("!document.getElementById('status').textContent")
    assert torch.equal(tab.picture(), first)


def test_a_crop_fits_an_upright_phone_follows_up_and_is_pinched(browser, tmp_path):  # noqa: F811
    """The crop is a bar along x, far from what the camera looks at."""
    tab = Tab(browser.new_page(viewport={"width": 195, "height": 380}, has_touch=True))
    camera = Camera.look_at((0.5, -2.5, 0), (0, 0, -1), width=WIDTH, height=HEIGHT)
    for up, along in ((None, 0), ((1, 0, 0), 1)):
        edits = Edits(crop=((-1, 0.6, 0.6), (1, 1, 1)), up=up)
        assert tab.open(export_scene(SCENE, tmp_path / "a.html", cameras=[camera], edits=edits).path) == ""
        spans = bounds(tab.picture())
        assert all(low > 0 and high < side - 1 for (low, high), side in zip(spans, (195, 380), strict=True))
        extents = [high - low for low, high in spans]
        assert extents[along] > 0.65 * (195, 380)[along] and extents[along] > 2 * extents[1 - along]
    assert tab.page.get_by_text("pinch to zoom").is_visible()
    touch = tab.page.context.new_cdp_session(tab.page)
    for kind, apart in (("touchStart", 80), ("touchMove", 40), ("touchEnd", 0)):
        fingers = [{"x": 97, "y": 150 + side * apart} for side in (-1, 1) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    low, high = bounds(tab.picture())[1]
    assert high - low == pytest.approx(extents[1] / 2, rel=0.15)
    tab.page.close()


def test_a_far_sky_is_drawn_and_neither_disorders_nor_unframes_the_subject(tab, tmp_path):
    subject, sky = SCENE[:500], random_gaussians(400, seed=1, scale=2e5)
    sky = replace(sky, means=1e6 * torch.nn.functional.normalize(sky.means))
    marked = (
        replace(part, attributes={SKY: torch.full((len(part),), float(part is sky))})
        for part in (subject, sky)
    )
    scene = concatenate(list(marked))
    tab.open(export_scene(scene, tmp_path / "a.html", cameras=[CAMERA]).path)
    assert psnr(drawn := tab.picture(), render(scene, CAMERA).color) > ALIKE
    assert psnr(drawn, render(subject, CAMERA).color) < 20

    tab.open(export_scene(subject, tmp_path / "a.html").path)
    alone = tab.picture()
    scene.opacity_logits[len(subject) :] = -20
    scene.opacity_logits[-100:], scene.sh[-100:, 0], scene.sh[-100:, 1:] = 5, -5, 0  # opaque and black
    tab.open(export_scene(scene, tmp_path / "a.html").path)
    assert psnr(tab.picture(), alone) > ALIKE


@pytest.mark.parametrize("basis", [LINEAR, CUBIC, Basis("fourier", 4, 2)], ids=["linear", "cubic", "fourier"])
def test_a_page_plays_a_moving_scene(tab, tmp_path, basis):
    scene = moving_gaussians(300, basis=basis, degree=0, scale=0.1, lifetime=0.2)
    scene.moves.turning.mul_(4)
    assert tab.open(export_scene(scene, tmp_path / "a.html", cameras=[CAMERA]).path) == ""
    slider, showing = tab.page.get_by_role("slider"), "document.querySelector('input').value"
    tab.page.wait_for_function(f"{showing} != 0")
    slider.evaluate("slider => { slider.value = 35; slider.dispatchEvent(new Event('input')) }")
    assert psnr(tab.picture(), ours := render(scene, CAMERA, time=35 / 49).color) > ALIKE
    assert psnr(ours, render(scene, CAMERA, time=34 / 49).color) < ALIKE - 3
    if basis.turns:
        scene.moves.turning.zero_()
        assert psnr(ours, render(scene, CAMERA, time=35 / 49).color) < ALIKE - 3
    tab.page.get_by_role("button", name="Play").click()
    tab.page.wait_for_function(f"{showing} != 35")


def test_a_page_draws_the_mottle_file_that_it_carries_where_an_export_has_put_it(tab, tmp_path):
    """It has more Gaussians than one line of a texture, or one call, takes."""
    (tmp_path / "a.mottle").write_bytes(encode(random_gaussians(4500, degree=1, scale=0.03), 1e-8)[0])
    source, edits = read_scene(tmp_path / "a.mottle"), Edits(transform=Similarity(scale=40))
    tab.open(
        export_scene(source.gaussians, tmp_path / "a.html", source=source, cameras=[CAMERA], edits=edits).path
    )
    assert read_scene(tmp_path / "a.html").coded == source.coded
    assert psnr(tab.picture(), render(source.gaussians, CAMERA).color) > ALIKE


def test_a_pruned_page_and_a_damaged_one_say_so_and_a_name_stays_text(tab, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "BROWSER_LIMIT", 600)
    far_away, name = replace(SCENE, origin=(5e6, 0.0, 0.0)), "a &amp; $scene ' é"
    report = export_scene(far_away, tmp_path / f"{name}.html", edits=Edits(upright=False), keep_location=True)
    assert tab.open(report.path) == "The page shows the 600 most visible of 900 Gaussians."
    assert "600 most visible" in str(report) and len(read_scene(report.path).gaussians) == 600
    assert tab.picture().mean() > 0.05 and tab.page.title() == name

    title, coded = '</title>"><script>throw 1</script><!--', read_scene(report.path).coded
    view = {"position": [0, 0, -1], "target": [0, 0, 0], "up": [0, -1, 0]}
    report.path.write_bytes(pages.page.assemble(title, coded[:-1] + b"?", {"view": view, "caption": title}))
    assert "cannot show its scene. The .mottle file is damaged" in tab.open(report.path)
    assert tab.page.title() == tab.page.get_by_role("img").get_attribute("aria-label") == title
