"""Photographs the island and writes the result as an ordinary capture."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mottle.datasets.demo.exposing import expose, island_studio
from mottle.datasets.demo.lighting import Lighting, spiral, unit
from mottle.datasets.demo.tracing import Tracer
from mottle.datasets.photos import write_image
from mottle.errors import InputError
from mottle.files import write_json, write_record_of
from mottle.formats.ply.vertices import write_point_cloud
from mottle.scene.camera import Camera

HOLDOUT = 8  # the middle view of every 8 is held out, so that none is the lowest or the highest
FOV_DEGREES = 28.0
ELEVATIONS = (0.12, 0.82)  # sines of the lowest and the highest camera's angle above the sea

Entry = dict[str, Any]  # of a transforms file


@dataclass(frozen=True)
class Flaws:
    """Ways to make the capture as awkward as a real one. The island and the usual cameras stay the same."""

    k1: float = 0.0  # radial lens distortion, between -0.5 and 0.5
    # The principal point's offset, over the width and the height.
    off_center: tuple[float, float] = (0.0, 0.0)
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0)  # added to every position
    stray_distance: float | None = None  # of one more training camera


@dataclass(frozen=True)
class _Picture:
    pixels: np.ndarray  # [H, W, 4] uint8, straight alpha
    points: np.ndarray  # [P, 3] some of the surface points that it shows
    colors: np.ndarray  # [P, 3] uint8


def write_demo_capture(
    folder: Path,
    *,
    views: int = 48,
    width: int = 240,
    height: int = 180,
    points: int = 5000,
    flaws: Flaws | None = None,
) -> None:
    """Write RGBA photos, cameras with a held-out split, and about `points` points from training views."""
    if views < 2 or min(width, height) < 8 or points < 0:
        raise InputError(
            f"The demo cannot have {views} views of {width}x{height} and {points} points; "
            "ask for at least 2 views of 8x8 and no negative count."
        )
    require_empty(folder)
    cameras = [_camera(direction, width, height) for direction in spiral(views, *ELEVATIONS)]
    test = range(min(HOLDOUT, views) // 2, views, HOLDOUT)
    train = [index for index in range(views) if index not in test]
    flaws, each = flaws or Flaws(), math.ceil(points / len(train))
    if flaws.stray_distance is not None:
        far = flaws.stray_distance * unit(np.array([[0.6, -0.7, 0.4]]))[0]
        cameras.append(Camera.look_at(far, (0, 0, 0), width=width, height=height, fov_degrees=FOV_DEGREES))
        train.append(views)
    cx, cy = width * (0.5 + flaws.off_center[0]), height * (0.5 + flaws.off_center[1])
    cameras = [replace(camera, cx=cx, cy=cy) for camera in cameras]
    names = [f"images/{index:03}.png" for index in range(len(cameras))]

    with island_studio(height) as (tracer, lighting, pool):

        def shoot(index: int) -> _Picture:
            picture = _photograph(tracer, lighting, cameras[index], flaws.k1, each, index)
            write_image(folder / names[index], picture.pixels)
            return picture

        pictures = list(pool.map(shoot, range(len(cameras))))

    positions = np.concatenate([pictures[index].points for index in train])
    colors = np.concatenate([pictures[index].colors for index in train])
    write_point_cloud(
        folder / "points.ply", positions + flaws.shift if any(flaws.shift) else positions, colors
    )
    lens = {"cx": cx, "cy": cy, "k1": flaws.k1} if flaws.k1 or any(flaws.off_center) else {}
    entries = [[frame_entry(names[i], cameras[i], flaws.shift) for i in part] for part in (train, test)]
    write_cameras(folder, cameras[0], lens, *entries)
    record_capture(folder, names)


def record_capture(folder: Path, photos: list[str]) -> None:
    """Record the files of a demo capture as Mottle's own, so that a later demo may remove them."""
    names = [*photos, "points.ply", "transforms_test.json", "transforms_train.json"]
    write_record_of(folder, [folder / name for name in names])


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} holds other files, and the demo replaces none. Name a new or empty folder."
        )


def write_cameras(folder: Path, camera: Camera, fields: Entry, train: list[Entry], test: list[Entry]) -> None:
    """Write the transforms files of frames that all have the field of view of `camera`."""
    # The training file comes last: without it an interrupted folder is not taken for a capture.
    for part, frames in (("test", test), ("train", train)):
        document = {
            "camera_angle_x": 2 * math.atan(camera.width / 2 / camera.fx),
            **fields,
            "ply_file_path": "points.ply",
            "frames": frames,
        }
        write_json(folder / f"transforms_{part}.json", document)


def _camera(direction: np.ndarray, width: int, height: int) -> Camera:
    """From higher up the dish looks taller, so the camera aims lower and steps back to keep all of it."""
    aim = np.array([0, 0, 0.38 - 0.58 * direction[2]])
    position = aim + (3.55 + 1.35 * direction[2]) * direction
    return Camera.look_at(position, aim.tolist(), width=width, height=height, fov_degrees=FOV_DEGREES)


def frame_entry(name: str, camera: Camera, shift: tuple[float, float, float] = (0, 0, 0)) -> Entry:
    world_from_camera = np.linalg.inv(camera.camera_from_world.numpy())
    world_from_camera[:3, 3] += shift
    return {"file_path": name, "transform_matrix": (world_from_camera * [1, -1, -1, 1]).tolist()}


def _photograph(
    tracer: Tracer, lighting: Lighting, camera: Camera, k1: float, samples: int, seed: int
) -> _Picture:
    exposure = expose(tracer, lighting, camera, k1)
    return _Picture(exposure.pixels(), *exposure.sample(samples, seed))
