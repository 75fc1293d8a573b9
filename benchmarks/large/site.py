"""Writes an aerial survey of a generated town, drawn by the demo's ray tracer.

    python -m benchmarks large site FOLDER [--side 48] [--width 320]

There is a view above each of side x side plots, which overlaps its neighbours by about three quarters. Every eighth is
held out, and gives no points. The town is built up towards one corner, so that regions differ in difficulty.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the views take all cores already

import math
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import tyro

from mottle import Camera
from mottle.datasets.demo.exposing import expose
from mottle.datasets.demo.lighting import Lighting
from mottle.datasets.demo.paints import mottled, striped
from mottle.datasets.demo.shapes import Shape, ball, block
from mottle.datasets.demo.tracing import Tracer
from mottle.datasets.demo.writing import frame_entry, write_cameras
from mottle.datasets.photos import write_image
from mottle.formats.ply.vertices import write_point_cloud

PLOT = 0.6  # its side
ALTITUDE = 2.4
REACH = 5  # plots, to each side of a camera, that it can see
_POINTS_PER_VIEW = 300
LAMPS = (5, 12)  # of the sun and the sky
_WORKERS = min(os.cpu_count() or 1, 16)

Sample = tuple[np.ndarray, np.ndarray]
_shoot: Callable[[int], Sample]


def plot(random: np.random.Generator, built_up: float) -> list[Shape]:
    def color(base: int) -> int:
        return int.from_bytes(
            bytes(min(round(part * random.uniform(0.6, 1.3)), 255) for part in base.to_bytes(3))
        )

    ground = mottled(color(0x7CA24A), color(0xB3A36A), random.uniform(10, 40))
    shapes = [block(ground, (1.1 * PLOT, 1.1 * PLOT, 0.1)).at(0, 0, random.uniform(-0.11, -0.1))]
    for x, y in product((-PLOT / 4, PLOT / 4), repeat=2):
        if random.random() < built_up:
            walls = striped(
                color(0xD0C8B8), color(0x905848), random.uniform(0.05, 0.12), (*random.normal(size=2) / 2, 1)
            )
            size = (
                random.uniform(0.12, 0.22),
                random.uniform(0.12, 0.22),
                random.uniform(0.08, 0.15 + 0.4 * built_up),
            )
            shapes.append(
                block(walls, size, taper=random.choice([0.2, 1]))
                .turned(random.uniform(0, 90))
                .at(x, y, -0.01)
            )
        elif random.random() < 0.4:
            radius = random.uniform(0.05, 0.12)
            shapes.append(ball(mottled(color(0x2F6A2E), color(0x6FAA3E), 60), radius).at(x, y, radius / 2))
    return shapes


def centre(place: tuple[int, int], side: int) -> np.ndarray:
    return PLOT * np.array([place[0] - side / 2, place[1] - side / 2, 0])


def town(random: np.random.Generator, side: int) -> dict[tuple[int, int], list[Shape]]:
    """The shapes of each plot."""
    return {
        place: [
            shape.at(*centre(place, side))
            for shape in plot(random, np.clip(sum(place) / (2 * side), 0.05, 0.9))
        ]
        for place in product(range(-REACH, side + REACH), repeat=2)
    }


def shoot_all(shoot: Callable[[int], Sample], count: int) -> list[Sample]:
    """Threads would queue for the interpreter, so where it can it forks, once the first view has compiled the code."""
    global _shoot
    _shoot, first = shoot, shoot(0)
    forks = sys.platform == "linux"
    pool = (
        ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("fork"))
        if forks
        else ThreadPoolExecutor(_WORKERS)
    )
    with pool:
        return [first, *pool.map(_shoot_one, range(1, count), chunksize=8)]


def _shoot_one(index: int) -> Sample:
    return _shoot(index)


def write_aerial_site(folder: Path, /, side: int = 48, width: int = 320) -> None:
    """
    Args:
        folder: The capture to write.
        side: Views along each side; 48 leaves 2,016 to train on.
        width: Of a photo, in pixels.
    """
    random, height = np.random.default_rng(0), 3 * width // 4

    plots = town(random, side)
    places, cameras = list(product(range(side), repeat=2)), []
    for place in places:
        position = centre(place, side) + random.uniform(-0.1, 0.1, 3) + (0, 0, ALTITUDE)
        aim = centre(place, side) + random.uniform(-0.4, 0.4, 3) * (1, 1, 0)
        cameras.append(
            Camera.look_at(position, aim, up=(0, 1, 0), width=width, height=height, fov_degrees=45)
        )
    names = [f"images/{index:05}.jpg" for index in range(len(places))]

    tracer = Tracer([shape for shapes in plots.values() for shape in shapes])
    radius = PLOT * (side / 2 + REACH) * math.sqrt(2)
    with ThreadPoolExecutor(_WORKERS) as pool:
        lighting = Lighting(tracer, radius, min(round(radius * width / 2), 3000), pool.map, LAMPS)

    def shoot(index: int) -> Sample:
        near = product(*(range(at - REACH, at + REACH + 1) for at in places[index]))
        exposure = expose(
            Tracer([shape for place in near for shape in plots[place]]), lighting, cameras[index]
        )
        write_image(folder / names[index], np.ascontiguousarray(exposure.pixels()[..., :3]))
        return exposure.sample(_POINTS_PER_VIEW, index)

    samples = shoot_all(shoot, len(places))

    test = [index for index, (x, y) in enumerate(places) if (3 * x + y) % 8 == 0]
    train = sorted({*range(len(places))} - {*test})
    write_point_cloud(
        folder / "points.ply", *map(np.concatenate, zip(*(samples[index] for index in train), strict=True))
    )
    write_cameras(
        folder, cameras[0], {}, *([frame_entry(names[i], cameras[i]) for i in part] for part in (train, test))
    )


if __name__ == "__main__":
    tyro.cli(write_aerial_site)
