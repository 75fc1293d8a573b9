"""Films the island and its toys with a fixed rig, and writes the result as an ordinary moving capture."""

import math
from pathlib import Path

import numpy as np

from mottle.datasets.demo.exposing import Exposure, expose, island_studio
from mottle.datasets.demo.toys import toys
from mottle.datasets.demo.tracing import Tracer
from mottle.datasets.demo.writing import (
    FOV_DEGREES,
    frame_entry,
    record_capture,
    require_empty,
    write_cameras,
)
from mottle.datasets.photos import write_image
from mottle.errors import InputError
from mottle.formats.ply.vertices import write_point_cloud
from mottle.scene.camera import Camera

RATE = 12  # frames a second
ELEVATIONS = (0.3, 0.6)  # sines of the angles above the sea of the rig's two rings
DISTANCE, AIM = 5.0, (0.0, 0.0, 0.33)


def write_moving_demo_capture(
    folder: Path,
    *,
    frames: int = 24,
    cameras: int = 12,
    width: int = 192,
    height: int = 144,
    points: int = 4000,
) -> None:
    """Write RGBA frames of `cameras` training cameras and two held-out ones, and points of what is still.

    More frames make a longer clip, which begins with the shorter one.
    """
    if frames < 2 or cameras < 2 or min(width, height) < 8 or points < 0:
        raise InputError(
            f"The demo cannot have {frames} frames from {cameras} cameras of {width}x{height} and {points} "
            "points; ask for at least 2 frames from 2 cameras of 8x8, and no negative count."
        )
    require_empty(folder)
    train, test = _rig(cameras, width, height)
    with island_studio(height) as (tracer, lighting, pool):
        movers = [Tracer(toys(frame / RATE)) for frame in range(frames)]

        def film(name: str, camera: Camera) -> Exposure:
            """The toys cast no shadows, so the island is traced once and stays exactly the same."""
            still = expose(tracer, lighting, camera)
            for frame, moving in enumerate(movers):
                pixels = expose(moving, lighting, camera, behind=still).pixels()
                write_image(folder / _photo(name, frame), pixels)
            return still

        stills = list(pool.map(film, [*train, *test], [*train.values(), *test.values()]))[:cameras]
    samples = [still.sample(math.ceil(points / cameras), seed) for seed, still in enumerate(stills)]
    write_point_cloud(folder / "points.ply", *map(np.concatenate, zip(*samples, strict=True)))
    entries = [
        [
            frame_entry(_photo(name, frame), camera) | {"camera": name, "time": frame / RATE}
            for name, camera in part.items()
            for frame in range(frames)
        ]
        for part in (train, test)
    ]
    write_cameras(folder, next(iter(train.values())), {"fps": RATE}, *entries)
    record_capture(folder, [str(entry["file_path"]) for part in entries for entry in part])


def _photo(camera: str, frame: int) -> str:
    return f"images/{camera}/{frame:05}.png"


def _rig(count: int, width: int, height: int) -> tuple[dict[str, Camera], dict[str, Camera]]:
    """Training cameras that go round in a zigzag, and two held-out ones, each between two of those."""

    def camera(step: float, sine: float) -> Camera:
        angle, ring = math.tau * step / count, math.sqrt(1 - sine * sine)
        position = AIM + DISTANCE * np.array([ring * math.sin(angle), -ring * math.cos(angle), sine])
        return Camera.look_at(position, AIM, width=width, height=height, fov_degrees=FOV_DEGREES)

    train = {f"cam{step:02}": camera(step, ELEVATIONS[step % 2]) for step in range(count)}
    steps = 0.5, 2 * count // 3 + 0.5
    return train, {f"test{index}": camera(step, sum(ELEVATIONS) / 2) for index, step in enumerate(steps)}
