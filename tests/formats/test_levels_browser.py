"""Mottle's page, PlayCanvas's viewer and Cesium stream a lopsided scene from a server on this machine."""

import base64
import json
import math

import imageio.v3 as iio
import pytest
import torch

from benchmarks.common.web import serving
from mottle import Similarity, export_scene, read_scene, render
from mottle.scene.edits import lower_sh_degree, transform_camera
from mottle.scene.georeference import Georeference
from tests.browser import browser  # noqa: F401
from tests.compression.comparing import psnr
from tests.formats.lopsided import around, lopsided
from tests.formats.test_page_browser import ALIKE, HEIGHT, WIDTH, Tab
from tests.node_tools import package

CAMERAS = around(width=WIDTH, height=HEIGHT)
FOV = 2 * math.atan(WIDTH / 2 / CAMERAS[0].fx)  # across, as both other viewers take it in a wide window

CESIUM = """<body style="margin: 0"><canvas style="width: 100vw; height: 100vh"></canvas>
<script>CESIUM_BASE_URL = "/cesium/"</script><script src="/cesium/Cesium.js"></script>"""
DRAW_TILES = """async ({ position, direction, up, fov, width, height, error }) => {
  const canvas = Object.assign(document.querySelector("canvas"), { width, height });
  const scene = window.scene ??= new Cesium.Scene({ canvas, msaaSamples: 1, orderIndependentTranslucency: false });
  scene.backgroundColor = Cesium.Color.BLACK;
  const tileset = window.tileset ??= scene.primitives.add(await Cesium.Cesium3DTileset.fromUrl("tileset.json"));
  tileset.maximumScreenSpaceError = error;
  Object.assign(scene.camera.frustum, { fov, aspectRatio: width / height });
  const [destination, ...axes] = [position, direction, up].map((each) => Cesium.Cartesian3.fromArray(each));
  scene.camera.setView({ destination, orientation: { direction: axes[0], up: axes[1] } });
  scene.rethrowRenderErrors = true;
  for (let settled = 0; settled < 12; await new Promise((done) => setTimeout(done, 30))) {
    scene.initializeFrame();
    scene.render();
    const drawn = tileset.gaussianSplatPrimitive?._numSplats === tileset.statistics.numberOfPointsSelected;
    settled = tileset.tilesLoaded && drawn ? settled + 1 : 0;
  }
  scene.render();
  return [tileset.statistics.numberOfPointsSelected, canvas.toDataURL()];
}"""


@pytest.fixture
def tab(browser):  # noqa: F811
    tab = Tab(browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}))
    yield tab
    tab.page.close()
    assert not tab.faults
    assert all(url.startswith(("http://127.0.0.1:", "file:", "data:", "blob:")) for url in tab.requests)


@pytest.fixture(scope="module")
def streamed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mottle.formats.streamed_sog.CHUNK_SIZE", 1000)
        index = tmp_path_factory.mktemp("streamed") / "lod-meta.json"
        return export_scene(lopsided(sky=40), index, cameras=CAMERAS, lod_steps=0)


def level_seen(report, level):
    camera = transform_camera(CAMERAS[0], report.file_from_capture)
    return render(read_scene(report.path, level=level).gaussians, camera).color.clamp(0, 1)


def settled(tab):
    """The number of Gaussians that the page draws, once it wants no more."""
    tab.picture()
    tab.page.wait_for_function("!document.getElementById('status').textContent")
    return int(tab.page.get_attribute("canvas", "data-gaussians"))


def test_the_page_draws_the_last_level_first_and_refines_within_its_budget(tab, streamed):
    with serving(scene=streamed.path.parent) as (address, asked):
        tab.page.goto(f"{address}/scene/index.html?budget=1")
        assert settled(tab) == 500 and psnr(tab.picture(), level_seen(streamed, 3)) > ALIKE
        assert {file.parent.name for file in asked if file.suffix == ".webp"} == {"3_0", "env"}

        tab.page.goto(f"{address}/scene/index.html?budget=1500")
        assert 1200 < settled(tab) <= 1500
        first = psnr(tab.picture(), level_seen(streamed, 0))
        assert first > psnr(level_seen(streamed, 3), level_seen(streamed, 0)) + 2
        for _ in range(6):
            tab.page.keyboard.press("+")
        tab.drag(HEIGHT, 0)
        assert 1200 < settled(tab) <= 1500
        tab.page.keyboard.press("r")
        assert settled(tab) <= 1500 and psnr(tab.picture(), level_seen(streamed, 0)) > first - 0.5

        tab.page.route("**/0_0/meta.json", lambda route: route.fulfill(status=503))
        tab.page.goto(f"{address}/scene/index.html")
        tab.page.get_by_text("Some detail is missing").wait_for()
        assert 2000 < int(tab.page.get_attribute("canvas", "data-gaussians")) < 4000
        tab.page.unroute("**/0_0/meta.json")
        assert settled(tab) == 4000 and psnr(tab.picture(), level_seen(streamed, 0)) > ALIKE
    assert "web server" in tab.open(streamed.path.with_name("index.html"))


def test_playcanvas_draws_it_upright_with_its_sky(tab, streamed, tmp_path):
    # It turns a scene half about Z, to have Y up.
    theirs = Similarity.from_euler((0, 0, 180)) @ streamed.file_from_capture
    position, target = theirs(torch.stack([CAMERAS[0].position, torch.tensor([0, 0, 1.0])])).tolist()
    settings = {"camera": {"fov": math.degrees(FOV), "position": position, "target": target}}
    (tmp_path / "settings.json").write_text(json.dumps(settings | {"background": {"color": [0, 0, 0]}}))
    viewer = package("@playcanvas/supersplat-viewer") / "public"
    with serving(viewer=viewer, scene=streamed.path.parent, own=tmp_path) as (address, _):
        tab.page.add_init_script("window.firstFrame = () => { window.drawn = true; }")
        options = "webgl&noui&noanim&fullload&settings=/own/settings.json&content=/scene/lod-meta.json"
        tab.page.goto(f"{address}/viewer/index.html?{options}")
        tab.page.wait_for_function("window.drawn", polling=200)
        tab.page.screenshot(path=tmp_path / "playcanvas.png", animations="disabled")
    drawn = torch.from_numpy(iio.imread(tmp_path / "playcanvas.png", mode="RGB")) / 255
    assert max(psnr(drawn, level_seen(streamed, level)) for level in range(4)) > 30


def test_cesium_draws_it_where_it_lies_on_the_earth(tab, tmp_path):
    scene, place = lopsided(), Georeference.east_north_up(151.2, -33.9, 25.0)
    export_scene(scene, tmp_path / "tileset.json", cameras=CAMERAS, georeference=place, lod_steps=0)
    (tmp_path / "index.html").write_text(CESIUM)
    camera = transform_camera(CAMERAS[0], place.crs_from_frame)
    _, down, forward = camera.camera_from_world[:3, :3]
    view = {"position": camera.position.tolist(), "direction": forward.tolist(), "up": (-down).tolist()}
    view |= {"fov": FOV, "width": WIDTH, "height": HEIGHT}
    with serving(cesium=package("cesium") / "Build" / "Cesium", scene=tmp_path) as (address, _):
        tab.page.goto(f"{address}/scene/index.html")
        assert tab.page.evaluate(DRAW_TILES, view | {"error": 500})[0] == 500
        count, png = tab.page.evaluate(DRAW_TILES, view | {"error": 16})
    (tmp_path / "cesium.png").write_bytes(base64.b64decode(png.partition(",")[2]))
    drawn = torch.from_numpy(iio.imread(tmp_path / "cesium.png", mode="RGB")) / 255
    with_sheen, without = (
        psnr(drawn, render(each, CAMERAS[0]).color) for each in (scene, lower_sh_degree(scene, 0))
    )
    assert count == 4000 and with_sheen > max(28, without + 2)
