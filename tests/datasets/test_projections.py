"""Holds the undistortion of every COLMAP camera model to pycolmap's projection."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from mottle.datasets.lens import Calibration
from mottle.datasets.pinholes import Pinhole
from mottle.datasets.reading import read_capture
from mottle.datasets.warping import warps
from tests.datasets.captures import MODEL_IDS, layers, world_rays, write_model

SIZE, SHRUNK = (4000, 3000), 25  # calibrated, and how much smaller the photo is
NORMAL, WIDE, CENTER = (3000, 3050), (1300, 1310), (2030, 1480)
PARAMETERS = {
    "SIMPLE_PINHOLE": (3000, *CENTER),
    "PINHOLE": (*NORMAL, *CENTER),
    "SIMPLE_RADIAL": (3000, *CENTER, -0.1),
    "RADIAL": (3000, *CENTER, 0.1, -0.03),
    "OPENCV": (*NORMAL, *CENTER, -0.1, 0.02, 0.003, -0.005),
    "OPENCV_FISHEYE": (*WIDE, *CENTER, 0.02, -0.01, 0.003, -0.0005),
    "FULL_OPENCV": (*NORMAL, *CENTER, 0.1, 0.02, 0.003, -0.005, 0.03, 0.2, 0.01, 0.02),
    "FOV": (1500, 1520, *CENTER, 0.9),
    "SIMPLE_RADIAL_FISHEYE": (3000, *CENTER, 0.05),
    "RADIAL_FISHEYE": (1800, *CENTER, -0.03, 0.01),
    "THIN_PRISM_FISHEYE": (*WIDE, *CENTER, 0.02, -0.01, 0.002, -0.003, 0.003, -0.0005, 0.004, -0.001),
    "RAD_TAN_THIN_PRISM_FISHEYE": (
        *(*WIDE, *CENTER, 0.03, -0.01, 0.004, -0.001, 0.0003, -0.0001),
        *(0.002, -0.003, 0.004, -0.001, -0.002, 0.0005),
    ),
    "SIMPLE_DIVISION": (3000, *CENTER, 0.1),
    "DIVISION": (*WIDE, *CENTER, -0.3),
    "SIMPLE_FISHEYE": (950, *CENTER),
    "FISHEYE": (*NORMAL, *CENTER),
    "EUCM": (*WIDE, *CENTER, 0.6, 1.1),
    "EQUIRECTANGULAR": SIZE,
}
# In a process of its own, since pycolmap's zlib clashes with Pillow's.
PROJECT = """
import json, sys, numpy, pycolmap
size, parameters = json.loads(sys.argv[1])
rays = numpy.load("rays.npz")
cameras = {m: pycolmap.Camera(model=m, width=size[0], height=size[1], params=parameters[m]) for m in rays}
numpy.savez("pixels.npz", **{name: camera.img_from_cam(rays[name]) for name, camera in cameras.items()})
"""


def pattern(x, y):
    x, y = 2 * np.pi * x / SIZE[0], 2 * np.pi * y / SIZE[1]
    return 127.5 + 120 * np.stack([np.sin(5 * x), np.cos(4 * y), np.sin(3 * x) * np.cos(3 * y)], axis=-1)


def read_model(folder, model, shrunk):
    """The views of a camera whose lens has the axes of the world."""
    write_model(
        folder, names=["a.png"], model=model, parameters=PARAMETERS[model], size=SIZE, quaternion=(1, 0, 0, 0)
    )
    x, y = np.meshgrid(*((np.arange(side // shrunk) + 0.5) * shrunk for side in SIZE))
    Image.fromarray(pattern(x, y).round().astype(np.uint8)).save(folder / "a.png", compress_level=1)
    return read_capture(folder).views


@pytest.fixture(scope="module")
def projected(tmp_path_factory):
    """For each model its views, and where pycolmap puts the ray through each of their pixels."""
    if importlib.util.find_spec("pycolmap") is None:
        pytest.skip("pycolmap is not installed")
    root = tmp_path_factory.mktemp("models")
    views = {model: read_model(root / model, model, SHRUNK) for model in PARAMETERS}
    rays = {model: [world_rays(view.camera).reshape(-1, 3) for view in views[model]] for model in views}
    np.savez(root / "rays.npz", **{model: np.concatenate(each) for model, each in rays.items()})
    subprocess.run([sys.executable, "-c", PROJECT, json.dumps([SIZE, PARAMETERS])], cwd=root, check=True)
    with np.load(root / "pixels.npz") as pixels:
        return {model: (views[model], pixels[model]) for model in views}


@pytest.mark.parametrize("model", list(MODEL_IDS)[2:])
def test_each_pixel_is_sampled_within_a_hundredth_of_a_pixel_of_pycolmaps(projected, model):
    views, expected = projected[model]
    lens, grids, seen = views[0].lens.resized(*SIZE), [], []
    for view in views:
        c = view.camera
        (warp,) = warps(lens, (Pinhole(Calibration(c.fx, c.fy, c.cx, c.cy, c.width, c.height), view.aim),))
        grids.append(warp.grid.astype(float).reshape(-1, 2))
        seen.append(np.ones(c.width * c.height, bool) if warp.seen is None else warp.seen.ravel())
    errors = np.linalg.norm(np.concatenate(grids) * SIZE - expected, axis=1)[np.concatenate(seen)]
    assert len(errors) > 10_000
    assert errors.max() < 0.01  # of the 4000 across


@pytest.mark.parametrize("model", MODEL_IDS)
def test_each_loaded_view_shows_what_pycolmap_says_it_should(projected, model):
    views, expected = projected[model]
    photos = [layers(view) for view in views]
    colors = np.concatenate([photo.color.reshape(-1, 3) for photo in photos])
    kept = np.concatenate(
        [np.broadcast_to(p.keep is None or p.keep > 0, p.color.shape[:2]).ravel() for p in photos]
    )
    errors = np.abs(colors - pattern(*expected.T))[kept]
    # Half a pixel off would give a mean of 3 or more; the photo's border has one-sided filters.
    assert errors.mean() < 0.7
    assert errors.max() < 12
    inside = ((expected > 0) & (expected < SIZE)).all(axis=1)
    assert views[0].lens is None or views[0].lens.circle or (kept == inside).mean() > 0.99
