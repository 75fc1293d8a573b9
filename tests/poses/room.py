"""Photos and clips of a small papered room, from known cameras."""

import zlib  # noqa: F401 (before anything can import pycolmap)
from fractions import Fraction
from functools import cache

import av
import numpy as np
from PIL import ExifTags, Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

WIDTH, HEIGHT, FOCAL = 256, 192, 222.0  # 30 mm on film
HALF = np.array([2.0, 2.5, 1.2])  # of the room; z is up
TINT = np.array([1.0, 0.8, 0.5])


@cache
def paper(seed=0):
    """[3, 512, 512] blotches in 0..1, one sheet for each pair of walls."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(3, 512, 512)), (0, 4, 4))
    return (0.5 + 0.22 * noise / noise.std()).clip(0, 1)


def pose(x, yaw_degrees, z=0.0):
    """[3, 4] world from camera, facing +y when the yaw is zero."""
    level = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
    turn = Rotation.from_euler("z", yaw_degrees, degrees=True).as_matrix()
    return np.column_stack([turn @ level, [x, -1 + 0.3 * x * x, z]])


def walk(count):
    return [pose(x, 14 * x, 0.25 * np.sin(3 * x)) for x in np.linspace(-1, 1, count)]


def pan(count):
    return [pose(0, yaw) for yaw in np.linspace(-25, 25, count)]


def photograph(world_from_camera, scale=1.0, seed=0, lens="perspective"):
    width, height = round(WIDTH * scale), round(HEIGHT * scale)
    height = width // 2 if lens == "360" else height
    x, y = np.meshgrid(np.arange(width) + 0.5 - width / 2, np.arange(height) + 0.5 - height / 2)
    rays = np.stack([x, y, np.full_like(x, FOCAL * scale)], axis=-1)
    if lens == "fisheye":  # 150 degrees across
        rays[..., 2] = np.hypot(x, y) / np.tan(np.hypot(x, y) / width * np.radians(150))
    elif lens == "360":
        east, south = 2 * np.pi * x / width, np.pi * y / height
        rays = np.stack([np.cos(south) * np.sin(east), np.sin(south), np.cos(south) * np.cos(east)], axis=-1)
    rays = rays @ world_from_camera[:, :3].T + 1e-9
    reach = (np.sign(rays) * HALF - world_from_camera[:, 3]) / rays
    wall, points = reach.argmin(axis=-1), world_from_camera[:, 3] + rays * reach.min(axis=-1)[..., None]
    u, v = (np.take_along_axis(points, (wall[..., None] + k) % 3, -1)[..., 0] * 90 + 256 for k in (1, 2))
    grey = ndimage.map_coordinates(paper(seed), [wall, u, v], order=1)
    return Image.fromarray(np.rint(255 * grey[..., None] * TINT).astype(np.uint8))


def exif(orientation=1, film_mm=30, gps=None):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    if film_mm is not None:
        tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = film_mm
    if gps:
        latitude, longitude, altitude = gps
        tags.get_ifd(ExifTags.IFD.GPSInfo).update(
            {1: "NS"[int(latitude < 0)], 2: _sexagesimal(latitude), 3: "EW"[int(longitude < 0)]}
            | {4: _sexagesimal(longitude), 5: bytes([int(altitude < 0)]), 6: round(abs(altitude), 3)}
        )
    return tags


def _sexagesimal(degrees):
    minutes, seconds = divmod(abs(degrees) * 3600, 60)
    return float(minutes // 60), float(minutes % 60), round(float(seconds), 5)


def write_photos(folder, poses):
    folder.mkdir(parents=True, exist_ok=True)
    for index, world_from_camera in enumerate(poses):
        photograph(world_from_camera).save(folder / f"{index:03}.jpg", quality=95, exif=exif())
    return folder


def write_clip(path, pictures, *, milliseconds=None, rotation=0, aspect=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "12", "preset": "veryfast"})
        stream.width, stream.height = pictures[0].size
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_image(picture)
            frame.pts = 40 * index if milliseconds is None else milliseconds[index]
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def pose_errors(views, poses):
    """The worst angle in degrees and the worst distance, after the best similarity."""
    solved = np.stack([np.linalg.inv(view.camera.camera_from_world.numpy())[:3] for view in views])
    true = np.stack(poses)
    turns = Rotation.from_matrix(true[:, :, :3] @ solved[:, :, :3].mT)
    ours, theirs = (each[:, :, 3] - each[:, :, 3].mean(axis=0) for each in (solved, true))
    offsets = turns.mean().apply(ours) * np.linalg.norm(theirs) / np.linalg.norm(ours) - theirs
    return np.degrees((turns * turns.mean().inv()).magnitude().max()), np.linalg.norm(offsets, axis=1).max()
