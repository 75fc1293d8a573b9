"""Spark, in headless Chromium, against our own render of the same file."""

import base64
import json
import math
import re

import imageio.v3 as iio
import pytest
import torch

from mottle import Camera, render
from mottle.export.exporting import export_scene
from mottle.export.preparing import Edits
from mottle.formats.reading import read_scene
from mottle.scene.edits import transform_camera
from mottle.scene.similarity import Similarity
from tests.browser import browser  # noqa: F401
from tests.compression.comparing import psnr
from tests.node_tools import package
from tests.scenes import random_gaussians

WIDTH, HEIGHT = 200, 150
CAMERA = Camera.look_at((2.6, -2.4, 1.3), (0, 0, 0), width=WIDTH, height=HEIGHT)
SCENE = random_gaussians(1500, scale=0.04)
MIN_PSNR = 30
HOST = "https://packages.invalid/"
IMPORTS = {
    "spark": f"{HOST}@sparkjsdev/spark/dist/spark.module.min.js",
    "three": f"{HOST}three/build/three.module.js",
    "three/addons/": f"{HOST}three/examples/jsm/",
}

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


@pytest.fixture
def tab(browser):  # noqa: F811
    """A tab whose requests for scripts are answered from the npm packages."""
    packages = package("three").parent
    page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
    page.set_default_timeout(120_000)
    headers = {"Content-Type": "text/javascript", "Access-Control-Allow-Origin": "*"}
    page.route(
        re.compile("^https:"),
        lambda route: route.fulfill(path=packages / route.request.url.removeprefix(HOST), headers=headers),
    )
    yield page
    page.close()


def picture(png):
    return torch.from_numpy(iio.imread(png, mode="RGB")) / 255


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
    blank.write_text(f'<script type="importmap">{json.dumps({"imports": IMPORTS})}</script>')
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
