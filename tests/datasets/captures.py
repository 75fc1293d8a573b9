"""Writes small captures, byte by byte, with none of the code under test."""

import json
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from mottle.datasets import images
from mottle.datasets.photos import load_layers, load_photos

WIDTH, HEIGHT = 64, 48
MODELS = """SIMPLE_PINHOLE PINHOLE SIMPLE_RADIAL RADIAL OPENCV OPENCV_FISHEYE FULL_OPENCV FOV
SIMPLE_RADIAL_FISHEYE RADIAL_FISHEYE THIN_PRISM_FISHEYE RAD_TAN_THIN_PRISM_FISHEYE SIMPLE_DIVISION DIVISION
SIMPLE_FISHEYE FISHEYE EUCM EQUIRECTANGULAR"""
MODEL_IDS = {name: index for index, name in enumerate(MODELS.split())}
NAMES = ("b.png", "a.png", "c.png")
QUARTER_TURN = (0.5**0.5, 0.0, 0.0, 0.5**0.5)  # about z
POINTS = [((1.0, 2.0, 3.0), (10, 20, 30)), ((5_000_000.125, -1.0, 0.5), (255, 0, 7))]


def write_photo(path, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (200, 100, 50)).save(path, **options)


def write_located_photo(path, longitude, latitude, height=100.0):
    exif, sides = Image.Exif(), ("NS"[int(latitude < 0)], "EW"[int(longitude < 0)])
    exif[0x8825] = {1: sides[0], 2: (abs(latitude), 0, 0), 3: sides[1], 4: (abs(longitude), 0, 0), 6: height}
    write_photo(path, exif=exif)


def earth_frame(longitude, latitude, height):
    """The geocentric position of a place on WGS 84, and its east, north and up as columns."""
    (sin_x, sin_y), (cos_x, cos_y) = (f(np.radians([longitude, latitude])) for f in (np.sin, np.cos))
    east, up = np.array([-sin_x, cos_x, 0]), np.array([cos_y * cos_x, cos_y * sin_x, sin_y])
    normal = 6378137 / np.sqrt(1 - 6.69437999014e-3 * sin_y**2)
    return up * (normal * np.array([1, 1, 1 - 6.69437999014e-3]) + height), np.c_[
        east, np.cross(up, east), up
    ]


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


def write_llff(root, folder="images", names=("a.png", "b.png")):
    """Cameras at (i, 2, 3) that look along +y with z up, calibrated at twice the photos' size."""
    rows = [
        [0, 1, 0, i, 2 * HEIGHT, 0, 0, -1, 2, 2 * WIDTH, -1, 0, 0, 3, 64, 1.5 + i, 20 + i]
        for i in range(len(names))
    ]
    for name in names:
        write_photo(root / folder / name)
    np.save(root / "poses_bounds.npy", np.array(rows, float))
    return root


CSV_HEADER = "#name,x,y,alt,heading,pitch,roll,f,px,py,k1,k2,k3,k4,t1,t2"


def write_csv(root, *rows, header=CSV_HEADER):
    """By default one camera at (1, 2, 3) that looks along +y with z up."""
    rows = rows or ["a.png,1,2,3,0,90,0,18.5,0,0,0,0,0,0,0,0"]
    for row in rows:
        write_photo(root / "images" / row.partition(",")[0])
    (root / "cameras.csv").write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")
    return root


def xml_camera(label, attributes="", x=1):
    """A camera at (x, 2, 3) that looks along +y with z up."""
    transform = f"<transform>1 0 0 {x}  0 0 1 2  0 -1 0 3  0 0 0 1</transform>"
    return f'<camera sensor_id="0" label="{label}" {attributes}>{transform}</camera>'


def write_xml(root, cameras=None, *, calibration="<f>32.5</f>", kind="frame", more="", photos=("a.png",)):
    for name in photos:
        write_photo(root / "images" / name)
    (root / "cameras.xml").write_text(
        f"""<?xml version="1.0" encoding="UTF-8"?>
<document version="2.0.0"><chunk label="Chunk 1" enabled="true">
  <sensors><sensor id="0" type="{kind}"><resolution width="{WIDTH}" height="{HEIGHT}"/>
    <calibration type="{kind}" class="initial"><f>999</f></calibration>
    <calibration type="{kind}" class="adjusted">{calibration}</calibration>
  </sensor></sensors>
  <cameras>{xml_camera("a") if cameras is None else cameras}</cameras>{more}
</chunk></document>
""",
        encoding="utf-8",
    )
    return root


def intrinsics(camera):
    return camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height


def project(camera, points):
    pose = camera.camera_from_world.numpy()
    local = np.asarray(points) @ pose[:3, :3].T + pose[:3, 3]
    return local[..., :2] / local[..., 2:] * (camera.fx, camera.fy) + (camera.cx, camera.cy)


def load(view, max_size=None, background=(0, 0, 0)):
    return next(load_photos([view], max_size=max_size, background=background))


def layers(view, max_size=None, background=(0, 0, 0)):
    return next(load_layers([view], max_size=max_size, background=background))[1]


def world_rays(camera):
    """[H, W, 3] unit rays through the pixel centres."""
    x, y = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    rays = np.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones_like(x)], axis=-1)
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True) @ camera.camera_from_world[:3, :3].numpy()


def lens_pixel(view, ray):
    """Where a ray in the lens's frame lands in the view's photo."""
    return [float(value[0]) for value in view.lens.project(np.array(ray, float)[:, None])]


def names_of(capture):
    return [view.name for view in capture.views]


def notes_of(capture):
    return "\n".join(capture.notes)


def decode_photo(path, *, upright=False):
    with images.opened(path) as file:
        return np.array(images.over(images.decode(file, turned=upright), (0, 0, 0)))
