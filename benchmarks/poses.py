"""Time and accuracy of solving poses from a video of the demo island, for several numbers of frames.

python benchmarks/poses.py VIDEO [--frames 50 100 200 300]

VIDEO is ray-traced first unless it exists. Prints one JSON line for each number of frames.
"""

import json
import math
import os
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import av
import numpy as np
import tyro
from scipy.spatial.transform import Rotation

from mottle.datasets.demo.island import RADIUS, island
from mottle.datasets.demo.lighting import Lighting
from mottle.datasets.demo.tracing import Tracer
from mottle.datasets.demo.writing import _camera, _photograph
from mottle.files import replacing
from mottle.scene.camera import Camera

LENGTH, RATE, WIDTH, HEIGHT = 300, 30, 640, 480


def true_camera(frame: int) -> Camera:
    """One turn around the island, rising and falling twice."""
    angle = 2 * math.pi * frame / LENGTH
    z = 0.47 + 0.15 * math.sin(2 * angle)
    ring = math.sqrt(1 - z * z)
    return _camera(np.array([ring * math.sin(angle), -ring * math.cos(angle), z]), WIDTH, HEIGHT)


def film(path: Path) -> None:
    tracer = Tracer(island())
    lighting = Lighting(tracer, RADIUS, 512)
    with replacing(path) as temporary, av.open(str(temporary), "w") as container:
        stream = container.add_stream("libx264", RATE, {"crf": "18", "preset": "veryfast"})
        stream.width, stream.height = WIDTH, HEIGHT
        for frame in range(LENGTH):
            pixels = _photograph(tracer, lighting, true_camera(frame), 0, 0, frame).pixels
            on_white = 255 - (255 - pixels[..., :3]) * (pixels[..., 3:] / 255)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(on_white.round().astype(np.uint8))))
        container.mux(stream.encode())


def errors(capture: Path) -> dict[str, float]:
    """Against the true cameras, after the similarity that best aligns the positions."""
    from mottle.datasets.reading import read_capture

    views = read_capture(capture).views
    solved = [view.camera for view in views]
    true = [true_camera(int(Path(view.name).stem.rpartition("_")[2])) for view in views]
    ours, theirs = (np.stack([camera.position.numpy() for camera in cameras]) for cameras in (solved, true))
    ours, theirs = ours - ours.mean(axis=0), theirs - theirs.mean(axis=0)
    turn = Rotation.align_vectors(theirs, ours)[0]
    radius = np.linalg.norm(theirs, axis=1).mean()
    offsets = turn.apply(ours) * radius / np.linalg.norm(ours, axis=1).mean() - theirs
    a, b = (
        Rotation.from_matrix(np.stack([camera.camera_from_world[:3, :3].numpy() for camera in cameras]))
        for cameras in (solved, true)
    )
    degrees = np.degrees((b * turn * a.inv()).magnitude())
    return {
        "median_degrees": np.median(degrees),
        "max_degrees": degrees.max(),
        "median_percent_of_radius": 100 * np.median(np.linalg.norm(offsets, axis=1)) / radius,
        "focal_percent": 100 * (solved[0].fx / true[0].fx - 1),
    }


def measure(video: Path, frames: int) -> dict[str, object]:
    from mottle.poses.solving import solve_poses

    stages: dict[str, float] = defaultdict(float)
    current, since = "starting", time.perf_counter()

    def report(stage: str, done: int, total: int) -> None:
        nonlocal current, since
        stages[current] += time.perf_counter() - since
        current, since = stage, time.perf_counter()

    with tempfile.TemporaryDirectory() as folder:
        start, cpu_start = time.perf_counter(), sum(os.times()[:4])  # Windows does not count the child
        solution = solve_poses(video, Path(folder), frames=frames, report=report)
        figures = {
            "wall_seconds": time.perf_counter() - start,
            "cpu_seconds": sum(os.times()[:4]) - cpu_start,
            **errors(Path(folder)),
        }
    return {
        "frames": solution.total,
        "registered": solution.registered,
        **{name: round(float(value), 3) for name, value in figures.items()},
        "stage_wall_seconds": {name: round(seconds, 1) for name, seconds in stages.items()},
    }


def main(video: Path, /, frames: tuple[int, ...] = (50, 100, 200, 300)) -> None:
    if not video.exists():
        film(video)
    for count in frames:
        print(json.dumps(measure(video, count)), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
