"""Writes small captures, byte by byte, with none of the code under test."""

import json
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from mottle.datasets.photos import load_photos

WIDTH, HEIGHT = 64, 48
MODEL_IDS = {"SIMPLE_PINHOLE": 0, "PINHOLE": 1, "SIMPLE_RADIAL": 2, "RADIAL": 3, "OPENCV": 4}
MODEL_IDS |= {"OPENCV_FISHEYE": 5, "FULL_OPENCV": 6, "FOV": 7, "DIVISION": 13, "EQUIRECTANGULAR": 17}
NAMES = ("b.png", "a.png", "c.png")
QUARTER_TURN = (0.5**0.5, 0.0, 0.0, 0.5**0.5)  # about z
POINTS = [((1.0, 2.0, 3.0), (10, 20, 30)), ((5_000_000.125, -1.0, 0.5), (255, 0, 7))]


def write_photo(path, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (200, 100, 50)).save(path, **options)


def write_model(
    folder, suffix=".bin", *, names=NAMES, model="PINHOLE", parameters=(50, 55, 30, 25),
    size=(WIDTH, HEIGHT), points=POINTS, quaternion=QUARTER_TURN,
):  # fmt: skip
    """One camera, id 7. Image i has the translation (i, 2, 3) and i keypoints."""
    folder.mkdir(parents=True, exist_ok=True)
    poses = [(*quaternion, i, 2, 3) for i in range(len(names))]
    if suffix == ".bin":
        cameras = struct.pack(f"<QIiQQ{len(parameters)}d", 1, 7, MODEL_IDS[model], *size, *parameters)
        images = struct.pack("<Q", len(names))
        for i, (name, pose) in enumerate(zip(names, poses, strict=True)):
            images += struct.pack("<I7dI", 90 - 3 * i, *pose, 7) + name.encode() + b"\0"
            images += struct.pack("<Q", i) + i * struct.pack("<ddq", 1.5, 2.5, -1)
        cloud = struct.pack("<Q", len(points))
        for i, (position, color) in enumerate(points):
            cloud += struct.pack("<Q3d3BdQ", i, *position, *color, 0.5, i + 1) + bytes(8 * (i + 1))
    else:
        cameras = _line("# a comment") + _line(7, model, *size, *parameters)
        images = b"".join(
            _line(90 - 3 * i, *pose, 7, name) + _line(*i * [1.5, 2.5, -1])
            for i, (name, pose) in enumerate(zip(names, poses, strict=True))
        )
        cloud = b"".join(
            _line(i, *position, *color, 0.5, 90, 0) for i, (position, color) in enumerate(points)
        )
    for stem, data in (("cameras", cameras), ("images", images), ("points3D", cloud)):
        (folder / (stem + suffix)).write_bytes(data)


def _line(*fields):
    return (" ".join(map(str, fields)) + "\n").encode()


def write_colmap(root, suffix=".bin", *, names=NAMES, photo_size=(WIDTH, HEIGHT), **options):
    write_model(root / "sparse/0", suffix, names=names, **options)
    for name in names:
        write_photo(root / "images" / name.replace("\\", "/"), photo_size)
    return root


def frame(name, **fields):
    """A camera at (1, 2, 3) that looks along +y with z up."""
    matrix = [[1, 0, 0, 1], [0, 0, -1, 2], [0, 1, 0, 3], [0, 0, 0, 1]]
    return {"file_path": name, "transform_matrix": matrix, **fields}


def write_transforms(path, frames, **fields):
    for each in frames:
        photo = path.parent / each["file_path"]
        write_photo(Path(photo if photo.suffix in (".png", ".jpg") else f"{photo}.png"))
    path.write_text(json.dumps({**fields, "frames": frames}))
    return path.parent


def intrinsics(camera):
    return camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height


def project(camera, points):
    pose = camera.camera_from_world.numpy()
    local = np.asarray(points) @ pose[:3, :3].T + pose[:3, 3]
    return local[..., :2] / local[..., 2:] * (camera.fx, camera.fy) + (camera.cx, camera.cy)


def load(view, max_size=None, background=(0, 0, 0)):
    return next(load_photos([view], max_size=max_size, background=background))


def names_of(capture):
    return [view.name for view in capture.views]


def notes_of(capture):
    return "\n".join(capture.notes)
