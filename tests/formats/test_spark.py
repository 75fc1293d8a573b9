"""Spark, in headless Chromium, against our own render of the same file."""

import base64
import hashlib
import json
import math
import re
from dataclasses import replace
from functools import partial

import imageio.v3 as iio
import pytest
import torch

from mottle import Camera, render
from mottle.export.exporting import export_scene
from mottle.export.preparing import Edits
from mottle.formats import page as page_format
from mottle.formats.reading import read_scene
from mottle.formats.scene_file import SceneFile
from mottle.scene.edits import lower_sh_degree, transform_camera
from mottle.scene.motion import CUBIC, LINEAR, Basis
from mottle.scene.similarity import Similarity
from tests.browser import browser  # noqa: F401
from tests.compression.comparing import psnr
from tests.node_tools import package
from tests.scenes import moving_gaussians, random_gaussians
from tests.viewer.subjects import until

WIDTH, HEIGHT = 200, 150
CAMERA = Camera.look_at((2.6, -2.4, 1.3), (0, 0, 0), width=WIDTH, height=HEIGHT)
SCENE = random_gaussians(1500, scale=0.04)
MIN_PSNR = 30
MOVING_PSNR = 36  # of a page, whose options match Mottle's conventions

# Draws any file with Spark's own loaders, from a pose given in three.js's camera axes.
DRAW = """async ({ name, data, pose, fov, width, height }) => {
  const THREE = await import("three");
  const { SparkRenderer, SplatMesh } = await import("spark");
  const renderer = new THREE.WebGLRenderer({ preserveDrawingBuffer: true });
  renderer.setSize(width, height);
  const camera = new THREE.PerspectiveCamera(fov, width / height, 0.01, 100);
  camera.applyMatrix4(new THREE.Matrix4().set(...pose));
  const spark = new SparkRenderer({ renderer, preBlurAmount: 0.3, blurAmount: 0, sortRadial: false });
  const fileBytes = Uint8Array.from(atob(data), (c) => c.charCodeAt(0));
  const splats = new SplatMesh({ fileName: name, fileBytes });
  await splats.initialized;
  const scene = new THREE.Scene().add(spark, splats);
  scene.updateMatrixWorld();
  camera.updateMatrixWorld();
  await spark.update({ scene, camera });
  renderer.render(scene, camera);
  return renderer.domElement.toDataURL();
}"""


def local_copy(url):
    name, rest = re.fullmatch(re.escape(page_format.CDN) + r"(.+?)@[\d.]+/(.+)", url).groups()
    return (package(name) / rest).read_bytes()


@pytest.fixture
def tab(browser):  # noqa: F811
    """A tab whose requests to the CDN are answered from the npm packages."""
    scripts = {url: local_copy(url) for url in page_format.INTEGRITY}
    page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
    page.set_default_timeout(120_000)
    page.scripts = scripts
    headers = {"Content-Type": "text/javascript", "Access-Control-Allow-Origin": "*"}
    page.route(
        re.compile("^https:"), lambda route: route.fulfill(body=scripts[route.request.url], headers=headers)
    )
    yield page
    page.close()


def picture(png):
    return torch.from_numpy(iio.imread(png, mode="RGB")) / 255


def open_page(tab, path):
    """Its status line, once that has settled."""
    tab.goto(path.as_uri())
    tab.wait_for_function("!document.getElementById('status').textContent.startsWith('Loading')")
    return tab.text_content("#status")


def screenshot(tab, wanted):
    """The first that is `wanted`. Spark sorts in a worker, so a picture comes some time after its cause."""
    return until(lambda: [shot] if wanted(shot := picture(tab.screenshot())) else None)[0]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ply", {}),
        ("a.compressed.ply", {}),
        ("a.splat", {}),
        ("a.sog", {}),
        ("a.spz", {}),
        ("a.spz", {"spz_version": 4}),
        ("a.spz", {"spz_axes": "rdf"}),
    ],
    ids=str,
)
def test_spark_draws_a_file_as_we_do(tab, tmp_path, name, options):
    report = export_scene(SCENE, tmp_path / name, cameras=[CAMERA], edits=Edits(upright=True), **options)
    camera = transform_camera(CAMERA, report.file_from_capture)
    # Spark takes coordinates as they are stored.
    stored = read_scene(report.path, spz_axes="rdf").gaussians
    if name.endswith(".spz") and options.get("spz_axes") != "rdf":
        camera = transform_camera(camera, Similarity.from_euler((180, 0, 0)))

    blank = tmp_path / "blank.html"
    blank.write_text(f'<script type="importmap">{json.dumps({"imports": page_format.IMPORTS})}</script>')
    tab.goto(blank.as_uri())
    arguments = {
        "name": name,
        "data": base64.b64encode(report.path.read_bytes()).decode(),
        "pose": (camera.camera_from_world.inverse() * torch.tensor([1, -1, -1, 1])).flatten().tolist(),
        "fov": math.degrees(2 * math.atan(HEIGHT / 2 / camera.fy)),
        "width": WIDTH,
        "height": HEIGHT,
    }
    drawn = picture(base64.b64decode(tab.evaluate(DRAW, arguments).partition(",")[2]))
    ours = render(stored, camera).color
    assert ours.mean() > 0.1
    assert psnr(drawn, ours) >= MIN_PSNR


@pytest.mark.parametrize(("antialiased", "background"), [(False, (0, 0, 0)), (True, (1, 0.5, 1))])
def test_the_page_opens_at_the_first_camera_with_view_dependent_colour(
    tab, tmp_path, antialiased, background
):
    source = SceneFile(SCENE, antialiased=antialiased)
    path = export_scene(
        SCENE, tmp_path / "a.html", cameras=[CAMERA], source=source, background=background
    ).path
    assert open_page(tab, path) == ""
    decoded = read_scene(path).in_capture_frame()
    draw = partial(render, camera=CAMERA, background=background)
    ours = draw(decoded, antialiased=antialiased).color
    drawn = screenshot(tab, lambda shot: psnr(shot, ours) >= MIN_PSNR)
    assert psnr(drawn, draw(lower_sh_degree(decoded, 0), antialiased=antialiased).color) < MIN_PSNR
    assert psnr(drawn, draw(decoded, antialiased=not antialiased).color) < psnr(drawn, ours)

    tab.mouse.move(50, 70)
    tab.mouse.down()
    tab.mouse.move(90, 70)
    tab.mouse.up()
    screenshot(tab, lambda orbited: orbited.mean() > 0.1 and psnr(orbited, drawn) < 20)


@pytest.mark.parametrize("basis", [LINEAR, CUBIC, Basis("fourier", 4, 2)], ids=["linear", "cubic", "fourier"])
def test_a_page_plays_a_moving_scene(tab, tmp_path, basis):
    scene = moving_gaussians(300, basis=basis, degree=0, scale=0.1, lifetime=0.4)
    scene.moves.turning.mul_(4)
    path = export_scene(scene, tmp_path / "a.html", cameras=[CAMERA]).path
    assert open_page(tab, path) == ""
    slider, button = tab.get_by_role("slider"), tab.get_by_role("button")
    until(lambda: slider.input_value() != "0")
    slider.evaluate("slider => { slider.value = 35; slider.dispatchEvent(new Event('input')) }")
    assert button.text_content() == "Play"
    tab.add_style_tag(content="#timeline { opacity: 0 }")
    ours = render(scene, CAMERA, time=35 / 49).color
    screenshot(tab, lambda shot: psnr(shot, ours) >= MOVING_PSNR)
    assert psnr(ours, render(scene, CAMERA, time=25 / 49).color) < MOVING_PSNR - 3
    if basis.turns:
        scene.moves.turning.zero_()
        assert psnr(ours, render(scene, CAMERA, time=35 / 49).color) < MOVING_PSNR - 1
    button.click()
    until(lambda: slider.input_value() != "35")


def test_a_pruned_page_says_so(tab, tmp_path, monkeypatch):
    monkeypatch.setattr(page_format, "BROWSER_LIMIT", 1000)
    far_away = replace(SCENE, origin=(5e6, 0.0, 0.0))
    report = export_scene(far_away, tmp_path / "a.html", edits=Edits(upright=False))
    assert open_page(tab, report.path) == "The page shows the 1,000 most visible of 1,500 Gaussians."
    assert "1,000 most visible" in str(report)
    assert len(read_scene(report.path).gaussians) == 1000
    screenshot(tab, lambda shot: shot.mean() > 0.1)


@pytest.mark.parametrize("script", ["spark.module.min.js", "three.core.js"])
def test_the_page_does_not_run_a_changed_script(tab, tmp_path, script):
    (url,) = (url for url in tab.scripts if url.endswith(script))
    tab.scripts[url] += b"\n;globalThis.changed = true;"
    assert "integrity check" in open_page(tab, export_scene(SCENE[:10], tmp_path / "a.html").path)
    assert tab.evaluate("globalThis.changed") is None


@pytest.mark.parametrize("url", page_format.INTEGRITY)
def test_each_pin_is_the_installed_version_and_its_hash(url):
    name, version = re.match(re.escape(page_format.CDN) + r"(.+?)@([\d.]+)/", url).groups()
    assert json.loads((package(name) / "package.json").read_bytes())["version"] == version
    digest = base64.b64encode(hashlib.sha384(local_copy(url)).digest()).decode()
    assert page_format.INTEGRITY[url] == f"sha384-{digest}"


def test_a_page_of_a_crop_fits_an_upright_phone_and_follows_up(tab, tmp_path):
    """The crop is a bar along x, far from what the camera looks at."""
    edits = Edits(crop=((-1, 0.7, 0.7), (1, 1, 1)))
    tab.set_viewport_size({"width": 130, "height": 254})
    for up, along in ((None, 0), ((1, 0, 0), 1)):
        camera = Camera.look_at((0.5, -2.5, 0), (0, 0, -1), width=WIDTH, height=HEIGHT)
        export_scene(SCENE, tmp_path / "a.html", cameras=[camera], edits=replace(edits, up=up))
        assert open_page(tab, tmp_path / "a.html") == ""
        rows, columns = (screenshot(tab, lambda shot: shot.max() > 0.3).amax(dim=2) > 0.2).nonzero().T
        assert columns.min() > 0 and columns.max() < 129
        extents = [int(each.max() - each.min()) for each in (columns, rows)]
        assert extents[along] > 90 > 2 * extents[1 - along] - 10
