"""Times the reading of large captures, which it writes to a temporary folder (about 3 GB). Linux only.

python -m benchmarks captures reading [--points 30000000] [--only models|photos|videos]
"""

import argparse
import io
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.common.machine import host_bytes
from mottle.datasets.color.spaces import RgbSpace
from mottle.datasets.photos import load_photos
from mottle.datasets.reading import read_capture

BLOCK = 1_000_000
TRACK = 3  # photos that see each point


def write_model(folder: Path, photos: int, *, own_lenses: bool = False) -> None:
    Image.new("RGB", (640, 480)).save(jpeg := io.BytesIO(), "JPEG")
    (folder / "images").mkdir(parents=True)
    for index in range(photos):
        (folder / f"images/{index}.jpg").write_bytes(jpeg.getvalue() + b"%d" % index)  # no two alike
    lenses = range(photos if own_lenses else 1)
    cameras = (f"{i} SIMPLE_RADIAL 640 480 500 320 240 {0.05 + i * 1e-7}\n" for i in lenses)
    images = (f"{i} 1 0 0 0 {i / photos} 0 5 {i * own_lenses} {i}.jpg\n\n" for i in range(photos))
    (folder / "cameras.txt").write_text("".join(cameras))
    (folder / "images.txt").write_text("".join(images))


def write_large_photos(folder: Path, count: int, size: tuple[int, int], profile: bytes | None) -> None:
    write_model(folder, count)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8))
    noise.resize(size).save(jpeg := io.BytesIO(), "JPEG", icc_profile=profile)
    for index in range(count):
        (folder / f"images/{index}.jpg").write_bytes(jpeg.getvalue() + b"%d" % index)
    (folder / "cameras.txt").write_text("0 SIMPLE_PINHOLE 640 480 500 320 240\n")


def write_points(path: Path, blocks: int) -> None:
    """One block of random points, over and over."""
    positions, count = np.random.default_rng(0).normal(size=(BLOCK, 3)), blocks * BLOCK
    if path.suffix == ".txt":
        header, line = b"", "1 {} {} {} 9 9 9 0.5" + " 1 2" * TRACK + "\n"
        block = "".join(line.format(*position) for position in positions.tolist()).encode()
    elif path.suffix == ".bin":
        fields = [("id", "<u8"), ("at", "<f8", 3), ("color", "u1", 3), ("error", "<f8"), ("seen", "<u8")]
        table = np.zeros(BLOCK, [*fields, ("track", "<u8", TRACK)])
        table["at"], table["seen"] = positions, TRACK
        header, block = count.to_bytes(8, "little"), table.tobytes()
    else:
        table = np.zeros(BLOCK, [("at", "<f4", 3), ("color", "u1", 3)])
        table["at"] = positions
        columns = ["float x", "float y", "float z", "uchar red", "uchar green", "uchar blue"]
        lines = ["ply", "format binary_little_endian 1.0", f"element vertex {count}"]
        lines += [f"property {column}" for column in columns] + ["end_header\n"]
        header, block = "\n".join(lines).encode(), table.tobytes()
    with path.open("wb") as file:
        file.writelines([header, *[block] * blocks])


def write_rig(folder: Path, cameras: int, frames: int) -> None:
    """Neural 3D Video of a drifting texture. Its one key frame makes every seek start from the beginning."""
    folder.mkdir()
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8))
    texture = np.asarray(noise.resize((640, 480)))
    with av.open(str(first := folder / "cam01.mp4"), "w") as container:
        options = {"g": str(frames), "sc_threshold": "0", "preset": "superfast"}
        stream = container.add_stream("libx264", 30, options, width=640, height=480)
        for frame in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(texture, frame, axis=1))))
        container.mux(stream.encode())
    for camera in range(2, cameras + 1):
        (folder / f"cam{camera:02}.mp4").hardlink_to(first)
    rows = [[0, 1, 0, x, 480, 1, 0, 0, 0, 640, 0, 0, -1, 0, 500, 1, 9] for x in range(cameras)]
    np.save(folder / "poses_bounds.npy", np.array(rows, float))


def read(folder: Path) -> str:
    capture = read_capture(folder)
    return f"{len(capture.views):,} views, {len(capture.points):,} points"


def load(folder: Path) -> str:
    """As training does: every view, in the capture's order."""
    photos = load_photos(read_capture(folder).views, max_size=None, background=(0, 0, 0))
    return f"{sum(1 for _ in photos):,} frames"


def load_small(folder: Path) -> str:
    photos = load_photos(read_capture(folder).views, max_size=1600, background=(0, 0, 0))
    return f"{sum(1 for _ in photos):,} photos"


def decode_small(folder: Path) -> str:
    """The baseline: Pillow alone, which ignores the profile."""
    Image.MAX_IMAGE_PIXELS = None
    for path in (paths := list(folder.glob("images/*"))):
        with Image.open(path) as image:
            image.thumbnail((1600, 1600))
    return f"{len(paths):,} photos"


def decode(folder: Path) -> str:
    """The baseline: PyAV alone, with its quicker and rougher conversion to RGB."""
    count = 0
    for video in folder.glob("*.mp4"):
        with av.open(str(video)) as container:
            count += sum(frame.to_ndarray(format="rgb24").size > 0 for frame in container.decode(video=0))
    return f"{count:,} frames"


def measure(label: str, folder: Path, work: Callable[[Path], str]) -> None:
    before, began, began_cpu = host_bytes("VmRSS"), time.perf_counter(), time.process_time()
    found = work(folder)
    seconds = f"{time.perf_counter() - began:6.1f} s{time.process_time() - began_cpu:6.1f} s of CPU"
    print(f"{label:36}{seconds}{(host_bytes('VmHWM') - before) / 1e6:7.0f} MB  {found}", flush=True)


def measure_apart(label: str, folder: Path, work: Callable[[Path], str] = read) -> None:
    """In a new process, whose peak memory is its own."""
    process = multiprocessing.get_context("spawn").Process(target=measure, args=(label, folder, work))
    process.start()
    process.join()


def measure_models(root: Path, blocks: int) -> None:
    for photos, own_lenses in ((1_000, False), (4_000, False), (16_000, False), (4_000, True)):
        write_model(folder := root / f"{photos}-{own_lenses}", photos, own_lenses=own_lenses)
        measure_apart(f"{photos:,} photos" + ", a lens each" * own_lenses, folder)
    write_model(folder := root / "points", 10)
    for suffix in (".bin", ".txt", ".ply"):
        write_points(path := folder / f"points3D{suffix}", blocks)
        measure_apart(f"{blocks} million points, {path.name}", folder)
        path.unlink()


def measure_photos(root: Path) -> None:
    p3 = RgbSpace.coded(12, 13).profile()
    kinds = {
        "12 MP, sRGB": (20, (4000, 3000), None),
        "12 MP, P3": (20, (4000, 3000), p3),
        "200 MP, P3": (4, (16320, 12240), p3),
    }
    for label, (count, size, profile) in kinds.items():
        write_large_photos(folder := root / label, count, size, profile)
        for work in (load_small, decode_small):
            measure_apart(f"{count} of {label}, {work.__name__}", folder, work)


def measure_videos(root: Path) -> None:
    for cameras, frames, works in ((20, 300, [read]), (2, 150, [load, decode]), (2, 1_500, [load, decode])):
        write_rig(folder := root / f"{cameras}x{frames}", cameras, frames)
        for work in works:
            measure_apart(f"{cameras} videos of {frames:,} frames, {work.__name__}", folder, work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=30_000_000)
    parser.add_argument("--only", choices=["models", "photos", "videos"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        if options.only in (None, "models"):
            measure_models(Path(root), max(1, options.points // BLOCK))
        if options.only in (None, "photos"):
            measure_photos(Path(root))
        if options.only in (None, "videos"):
            measure_videos(Path(root))


if __name__ == "__main__":
    main()
