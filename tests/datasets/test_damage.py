"""Every parser, fed cut and mutated files, gives a usable capture or an InputError."""

import os
import random
import re
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from mottle.datasets import points
from mottle.datasets.photos import load_layers
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from mottle.formats.ply.vertices import write_point_cloud
from tests.datasets.captures import (
    decode_photo,
    frame,
    write_colmap,
    write_csv,
    write_llff,
    write_photo,
    write_transforms,
    write_xml,
)
from tests.datasets.films import write_dnerf, write_nerfies, write_panoptic
from tests.datasets.projects import write_inria, write_meshroom, write_opensfm

ROUNDS = int(os.environ.get("MOTTLE_DAMAGE_ROUNDS", 60))  # for each file
WORDS = b"nan -inf 1e308 -1e308 1e-320 1e8 0 -1 0.5 99999999999999999999 null true [] {} \xff".split()
WORDS += [b'""', b'"x"', rb'"\ud800"', rb'"\u0000"']
TOKEN = re.compile(rb'-?\d[\d.e-]*|"[^"]*"|[A-Za-z_]+')


def damaged(data, chance):
    start = chance.randrange(len(data))
    end = min(len(data), start + chance.choice([1, 1, 2, 8, 30]))
    kind, tokens = chance.randrange(8), list(TOKEN.finditer(data))
    if kind >= 5 and tokens:  # keeps the syntax, so that it reaches the arithmetic
        token = chance.choice(tokens)
        return data[: token.start()] + chance.choice(WORDS) + data[token.end() :]
    if kind == 0:
        return data[:start]
    middle = {1: b"", 2: data[start:end] * 2, 3: b"\xff" * (end - start)}.get(
        kind, chance.randbytes(end - start)
    )
    return data[:start] + middle + data[end:]


def write_nerfstudio(root, **lens):
    write_photo(root / "m.png")
    write_point_cloud(root / "p.ply", np.arange(12.0).reshape(4, 3), np.zeros((4, 3), np.uint8))
    frames = [frame("a.png", mask_path="m.png", cx=30), frame("b", camera_angle_x=1)]
    fields = {"w": 64, "h": 48, "fl_x": 50, "ply_file_path": "p.ply", "test_filenames": ["b"]}
    return write_transforms(root / "transforms.json", frames, **fields, **lens)


def write_pointer(root):
    (write_colmap(root) / "photos_folder.txt").write_text("images\n")


CAPTURES = {
    "binary": (lambda root: write_colmap(root, model="RADIAL", parameters=(50, 30, 25, 0.1, 0.01)), "*.bin"),
    "text": (
        lambda root: write_colmap(root, ".txt", model="EUCM", parameters=(40, 40, 30, 25, 0.5, 1)),
        "*.txt",
    ),
    "pointer": (write_pointer, "*.txt"),
    "nerfstudio": (lambda root: write_nerfstudio(root, distortion_params=[0.1, 0, 0, 0, 0, 0]), "*.json"),
    "fisheye": (
        lambda root: write_nerfstudio(root, is_fisheye=True, k1=0.1, fisheye_crop_radius=45),
        "*.json",
    ),
    "f-theta": (lambda root: write_nerfstudio(root, ftheta_p0=0, ftheta_p1=0.02, ftheta_p4=0), "*.json"),
    "cloud": (write_nerfstudio, "*.ply"),
    "mask": (write_nerfstudio, "m.png"),
    "llff": (write_llff, "*.npy"),
    "csv": (write_csv, "*.csv"),
    "xml": (lambda root: write_xml(root, calibration="<f>50</f><b2>1</b2><k1>0.1</k1>"), "*.xml"),
    "meshroom": (lambda root: write_meshroom(root, type="radial1", distortionParams=[0.1]), "*.sfm"),
    "opensfm": (lambda root: write_opensfm(root, k1=0.1), "*.json"),
    "inria": (
        lambda root: write_photo(write_inria(root, ("a",), source_path="x") / "images/a.png"),
        "c[af]*[ns]",
    ),
    "d-nerf": (write_dnerf, "*_train.json"),
    "panoptic": (lambda root: write_panoptic(root, (0, 1), (1, 2)), "train_meta.json"),
    "nerfies": (lambda root: write_nerfies(root, 2, held=()), "*[!1].json"),
}


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(points, "MAX_POINTS", 1000)
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # reading asks for blocks of up to 64 MB, most of which it never touches


def refusals(paths, read):
    """The share of damaged versions of `paths` that `read` refuses."""
    chance, refused = random.Random(0), 0
    for path in paths:
        data = path.read_bytes()
        for _ in range(ROUNDS):
            path.write_bytes(damaged(data, chance))
            try:
                read()
            except InputError as error:
                assert len(str(error).encode()) < 2000
                refused += 1
        path.write_bytes(data)
    return refused / (ROUNDS * len(paths))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("layout", CAPTURES)
def test_a_damaged_capture_is_usable_or_refused(tmp_path, little_memory, layout):
    def read():
        capture = read_capture(tmp_path)
        assert np.isfinite(capture.points).all() and len("".join(capture.notes).encode()) < 4000
        for view in capture.views:
            pose = view.camera.camera_from_world.float().numpy()
            assert np.isfinite(pose).all() and abs(np.linalg.det(pose[:3, :3]) - 1) < 1e-4
            assert 0 <= view.camera.time <= 1 if capture.clip else view.camera.time is None
        next(load_layers(capture.views[:1], max_size=None, background=(0, 0, 0)))

    write, pattern = CAPTURES[layout]
    write(tmp_path)
    read()
    assert refusals(sorted(tmp_path.rglob(pattern)), read) > 0.2


@pytest.mark.filterwarnings("ignore")  # Pillow's, about damaged tags
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".bmp"])
def test_a_damaged_photo_is_decoded_or_refused(tmp_path, suffix):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[0x112] = 6
    Image.linear_gradient("L").resize((6, 4)).convert("RGB").save(path, exif=exif)
    assert refusals([path], lambda: decode_photo(path, upright=True)) > 0.1
