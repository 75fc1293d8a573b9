"""Time and accuracy of solving poses, beside pycolmap's default pipeline.

python -m benchmarks captures poses capture CAPTURE [--peer] [--device cpu]
python -m benchmarks captures poses few CAPTURE [--count 3] [--steps 3 4] [--firsts 0 20] [--device cpu]
python -m benchmarks captures poses flight VIDEO [--frames 200 2000] [--device cpu]
python -m benchmarks captures poses orbit VIDEO [--frames 60 300] [--device cpu]

`capture` solves a folder of photos, or the `images` of a COLMAP capture, whose cameras are then the reference.
`few` solves `count` of its photos, from each of `firsts` and so many `steps` apart. `flight` solves the first frames of
a flight over hills, and `orbit` ten seconds around the demo island; each draws VIDEO unless it exists.
All print JSON lines.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import islice, product
from pathlib import Path

import av
import numpy as np
import psutil
import torch
import tyro
from scipy.spatial.transform import Rotation
from torch.nn.functional import grid_sample

from mottle.datasets.colmap.binary import read_cameras, read_images
from mottle.datasets.demo.island import RADIUS, island
from mottle.datasets.demo.lighting import Lighting
from mottle.datasets.demo.tracing import Tracer
from mottle.datasets.demo.writing import _camera, _photograph
from mottle.errors import InputError
from mottle.files import replacing
from mottle.gpu.devices import choose_device
from mottle.poses.solving import solve_poses
from mottle.scene.camera import Camera

Poses = dict[str, np.ndarray]  # [4, 4] camera from world, by the photo's name without its extension

WIDTH, HEIGHT, FOCAL = 960, 540, 700.0
ALTITUDE, STEP, LANE, FRAMES_PER_LANE = 60.0, 4.0, 40.0, 100  # metres, but for the last
ORBIT_FRAMES = 300
PEER = """
import sys, zlib, pycolmap
photos, folder = sys.argv[1:]
pycolmap.extract_features(f"{folder}/database.db", photos)
pycolmap.match_exhaustive(f"{folder}/database.db")
models = pycolmap.incremental_mapping(f"{folder}/database.db", photos, folder).values()
max(models, key=lambda model: model.num_reg_images(), default=pycolmap.Reconstruction()).write(folder)
"""


def poses_in(model: Path) -> Poses:
    return {Path(image.name).stem: image.camera_from_world() for image in read_images(model / "images.bin")}


def errors(solved: Poses, true: Poses) -> dict[str, float]:
    """Rotations are compared after the best turn, and centres after the best similarity."""
    if len(names := sorted(solved.keys() & true.keys())) < 2:
        return {}
    ours, theirs = (np.linalg.inv([poses[name] for name in names]) for poses in (solved, true))
    turns = Rotation.from_matrix(theirs[:, :3, :3] @ ours[:, :3, :3].mT)
    degrees = np.degrees((turns * turns.mean().inv()).magnitude())
    if len(names) == 2:
        return {"degrees": degrees.sum()}
    a, b = (each[:, :3, 3] - each[:, :3, 3].mean(axis=0) for each in (ours, theirs))
    a = Rotation.align_vectors(b, a)[0].apply(a)
    offsets = np.linalg.norm(a * np.sum(a * b) / np.sum(a * a) - b, axis=1)
    return {
        "median_degrees": np.median(degrees),
        "max_degrees": degrees.max(),
        "mean_centre_error": offsets.mean(),
    }


def show(name: str, solved: Poses, true: Poses, start: tuple[float, float], **more: object) -> None:
    figures = {
        "wall_seconds": clocks()[0] - start[0],
        "cpu_seconds": clocks()[1] - start[1],
        **errors(solved, true),
    }
    rounded = {key: round(float(value), 4) for key, value in figures.items()}
    print(json.dumps({"solver": name, "registered": len(solved), **rounded, **more}), flush=True)


def clocks() -> tuple[float, float]:
    return time.perf_counter(), sum(os.times()[:4])  # Windows does not count child processes


def peak_host_bytes() -> int:
    """Of this process so far."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(source: Path, true: Poses, device: str, frames: int | None = None) -> None:
    stages: dict[str, float] = defaultdict(float)
    current, since = "starting", time.perf_counter()

    def report(stage: str, done: int, total: int) -> None:
        nonlocal current, since
        stages[current] += time.perf_counter() - since
        current, since = stage, time.perf_counter()

    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    with tempfile.TemporaryDirectory() as folder:
        start = clocks()
        solution = solve_poses(source, folder, frames=frames, report=report, device=device)
        report("", 0, 0)
        lenses = read_cameras(Path(folder, "sparse", "0", "cameras.bin")).values()
        show(
            "mottle",
            poses_in(Path(folder, "sparse", "0")),
            true,
            start,
            pictures=solution.total,
            lenses=[np.round(each.parameters, 4).tolist() for each in lenses][:3],
            gpu_gib=round(torch.cuda.max_memory_allocated() / 2**30, 2) if torch.cuda.is_initialized() else 0,
            host_gib=round(peak_host_bytes() / 2**30, 2),
            stage_seconds={name: round(seconds, 1) for name, seconds in stages.items()},
            notes=solution.notes,
        )


def capture(folder: Path, /, peer: bool = False, device: str = "auto") -> None:
    photos = folder / "images" if (folder / "images").is_dir() else folder
    true = poses_in(folder / "sparse" / "0") if (folder / "sparse" / "0").is_dir() else {}
    for file in sorted((folder / "surveyed").glob("*")):  # Strecha's layout
        numbers = np.array(file.read_text(encoding="ascii").split(), float)
        pose = np.vstack([np.column_stack([numbers[12:21].reshape(3, 3), numbers[21:24]]), [0, 0, 0, 1]])
        true[file.name.partition(".")[0]] = np.linalg.inv(pose)
    measure(photos, true, device)
    if peer:
        with tempfile.TemporaryDirectory() as out:
            start = clocks()
            subprocess.run([sys.executable, "-P", "-c", PEER, photos, out], check=True, capture_output=True)
            show("pycolmap", poses_in(Path(out)), true, start)


def few(
    folder: Path,
    /,
    count: int = 3,
    steps: tuple[int, ...] = (3, 4),
    firsts: tuple[int, ...] = (0, 20, 40, 60),
    device: str = "auto",
) -> None:
    true, photos = poses_in(folder / "sparse" / "0"), sorted((folder / "images").iterdir())
    for step, first in product(steps, firsts):
        chosen = photos[first::step][:count]
        turns = Rotation.from_matrix([true[photo.stem][:3, :3] for photo in chosen])
        apart = np.degrees((turns[1:] * turns[:-1].inv()).magnitude()).round().tolist()
        with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as out:
            for photo in chosen:
                shutil.copy(photo, source)
            start, solved = clocks(), {}
            try:
                notes = solve_poses(source, out, device=device).notes
                solved = poses_in(Path(out, "sparse", "0"))
            except InputError as error:
                notes = [str(error)]
            show("mottle", solved, true, start, first=first, degrees_apart=apart, notes=notes)


def flight_pose(frame: int) -> np.ndarray:
    """World from camera: to and fro in lanes, looking steeply down and swaying a little."""
    phase = math.pi * frame / FRAMES_PER_LANE
    along = math.asin(0.99 * math.sin(phase)) * STEP * FRAMES_PER_LANE / math.pi
    angles = 195 + 4 * math.sin(frame / 9), 4 * math.sin(frame / 13), 15 * math.sin(frame / 31)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    pose[:3, 3] = along, LANE * frame / FRAMES_PER_LANE, ALTITUDE + 3 * math.sin(frame / 17)
    return pose


def film_flight(path: Path, frames: int, device: torch.device) -> None:
    noise = torch.randn(1, 1, 8192, 8192, generator=torch.Generator(device).manual_seed(0), device=device)
    y, x = torch.meshgrid(
        *(torch.arange(n, device=device) + 0.5 - n / 2 for n in (HEIGHT, WIDTH)), indexing="ij"
    )
    pixels = torch.stack([x, y, torch.full_like(x, FOCAL)], 2)

    def field(points: torch.Tensor, metres: float) -> torch.Tensor:
        """Noise with a grain of that size, which does not repeat within the flight."""
        grid = points[None, ..., :2] / (4096 * metres)
        return grid_sample(noise, grid, "bicubic", "reflection", align_corners=False)[0, 0]

    with replacing(path) as temporary, av.open(str(temporary), "w") as container:
        stream = container.add_stream("libx264", 3, {"crf": "20", "preset": "superfast", "bf": "0"})
        stream.width, stream.height, stream.thread_type = WIDTH, HEIGHT, "FRAME"
        for frame in range(frames):
            pose = torch.from_numpy(flight_pose(frame)).float().to(device)
            rays, heights = pixels @ pose[:3, :3].T, torch.zeros_like(x)
            for _ in range(10):  # the hills are gentle, so this finds where each ray meets them
                points = pose[:3, 3] + rays * ((heights - pose[2, 3]) / rays[..., 2])[..., None]
                heights = 4 * field(points, 30)
            grey = 128 + 20 * sum(field(points, metres) for metres in (0.4, 0.9, 2.1, 5.0))
            picture = av.VideoFrame.from_ndarray(grey.clamp(0, 255).byte().cpu().numpy(), "gray")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def flight(video: Path, /, frames: tuple[int, ...] = (200, 2000), device: str = "auto") -> None:
    """The first size is solved twice, as the first solve also loads kernels."""
    if not video.exists():
        film_flight(video, max(frames), choose_device(device))
    for count in (frames[0], *frames):
        with tempfile.TemporaryDirectory() as folder:
            cut(video, clip := Path(folder, "flight.mp4"), count)
            true = {f"flight_{frame:06}": np.linalg.inv(flight_pose(frame)) for frame in range(count)}
            measure(clip, true, device, count)


def cut(video: Path, out: Path, frames: int) -> None:
    with av.open(str(video)) as source, av.open(str(out), "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for packet in islice(source.demux(), frames):
            packet.stream = stream
            container.mux(packet)


def orbit_camera(frame: int) -> Camera:
    """One turn around the island, rising and falling twice."""
    angle = 2 * math.pi * frame / ORBIT_FRAMES
    z = 0.47 + 0.15 * math.sin(2 * angle)
    ring = math.sqrt(1 - z * z)
    return _camera(np.array([ring * math.sin(angle), -ring * math.cos(angle), z]), 640, 480)


def film_orbit(path: Path) -> None:
    tracer = Tracer(island())
    lighting = Lighting(tracer, RADIUS, 512)
    with replacing(path) as temporary, av.open(str(temporary), "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "18", "preset": "veryfast"})
        stream.width, stream.height = 640, 480
        for frame in range(ORBIT_FRAMES):
            pixels = _photograph(tracer, lighting, orbit_camera(frame), 0, 0, frame).pixels
            on_white = 255 - (255 - pixels[..., :3]) * (pixels[..., 3:] / 255)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(on_white.round().astype(np.uint8))))
        container.mux(stream.encode())


def orbit(video: Path, /, frames: tuple[int, ...] = (60, 300), device: str = "auto") -> None:
    if not video.exists():
        film_orbit(video)
    true = {f"{video.stem}_{n:06}": orbit_camera(n).camera_from_world.numpy() for n in range(ORBIT_FRAMES)}
    for count in frames:
        measure(video, true, device, count)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"capture": capture, "few": few, "flight": flight, "orbit": orbit})
