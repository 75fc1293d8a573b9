"""The quality of levels of detail, the cost of making them, and the bytes before a streamed first picture.

    python -m benchmarks export levels quality RUN FOLDER    # each level against splat-transform's decimation
    python -m benchmarks export levels speed FOLDER --millions 1 10
    python -m benchmarks export levels first-picture FOLDER/10

`quality` needs `npm ci --ignore-scripts --prefix tests/node`, and `first-picture` Chromium and Playwright.
"""

import json
import math
import subprocess
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
import tyro

from benchmarks.common.machine import host_bytes
from benchmarks.common.web import SPLAT_TRANSFORM, chromium, serving
from mottle import Camera, Edits, Gaussians, concatenate, export_scene, read_scene, render
from mottle.cli.scenes import open_scene, read_run_capture
from mottle.datasets.photos import load_layers
from mottle.formats.ply.tables import read_tables
from mottle.metrics.images import psnr
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.scene.ellipsoids import widened
from mottle.scene.sky import sky_rows

SPACING, ALTITUDE = 0.1, 40.0  # of the generated site's Gaussians and cameras, in metres


def quality(
    run: Path, folder: Path, /, steps: int | None = None, cameras: bool = True, device: str = "cpu"
) -> None:
    """PSNR at the held-out views, to the run's own renders and to the photos.

    The peer gets the best of its two methods, and of two ways to draw its opacities above 1. Ours are read
    from their SOG, and the peer's are scored both as floats and through the same encoder.

    Args:
        run: A run that held out some views.
        folder: For the files. Those that are there are used again.
        steps: Of training, for each level.
        cameras: Whether the export gets the training cameras, as that of a run does.
        device: Where to compute.
    """
    scene, record = open_scene(run)
    assert record is not None and record.held_out
    whole, sky = replace(scene.gaussians, attributes={}), sky_rows(scene.gaussians)
    views = [view for view in read_run_capture(record, record.capture).views if view.name in record.held_out]
    background = BACKGROUNDS.get(record.settings["background"], BACKGROUNDS["black"])
    layers = load_layers(views, max_size=record.settings["max_size"], background=background)
    photos = [torch.from_numpy(photo.color).to(device) / 255 for _, photo in layers]

    def pictures(gaussians: Gaussians) -> list[torch.Tensor]:
        there = gaussians.to(device)
        return [
            render(there, record.cameras[each.name], background=background).color.clamp(0, 1)
            for each in views
        ]

    def scores(gaussians: Gaussians) -> np.ndarray:
        drawn = pictures(gaussians)
        return np.mean([[*map(float, map(psnr, drawn, each))] for each in (renders, photos)], axis=1)

    renders, index, as_it_is = pictures(whole), folder / "lod-meta.json", Edits(upright=False)
    if not index.exists():
        used = [camera for name, camera in record.cameras.items() if cameras and name not in record.held_out]
        export_scene(scene.gaussians, index, cameras=used, edits=as_it_is, lod_steps=steps, device=device)
    export_scene(whole[~sky], folder / "whole.ply")
    for level in range(1, json.loads(index.read_bytes())["lodLevels"]):
        ours, theirs = read_scene(index, level=level).gaussians, []
        count = len(ours) - int(sky.sum())
        for method in ("decimate", "decimate-adaptive"):
            if not (file := folder / f"{method}-{level}.ply").exists():
                command = [
                    SPLAT_TRANSFORM,
                    "-q",
                    "-g",
                    "cpu",
                    folder / "whole.ply",
                    f"--{method}",
                    count,
                    file,
                ]
                subprocess.run(["node", *map(str, command)], check=True)
            clamped = read_scene(file).gaussians
            opacities = torch.tensor(read_tables(file).columns("vertex", ["opacity_linear"]))[:, 0]
            wide = replace(clamped, log_scales=widened(clamped.log_scales, opacities))
            theirs += [concatenate([each, whole[sky]]) for each in (clamped, wide)]
        best, chosen = max(((scores(each), each) for each in theirs), key=lambda pair: pair[0][0])
        rounded = read_scene(export_scene(chosen, folder / "peer.sog", edits=as_it_is).path).gaussians
        print(
            f"level {level}, {count:,}: {scores(ours).round(2)} dB; splat-transform {best.round(2)}, "
            f"and as SOG {scores(rounded).round(2)}",
            flush=True,
        )


def site(count: int, device: str) -> tuple[Gaussians, list[Camera]]:
    """Terraced ground of SH degree 3, in host memory, and a survey of it whose views overlap by three quarters."""
    side, generator = SPACING * math.sqrt(count), torch.Generator(device).manual_seed(0)
    whole = Gaussians(
        *(torch.empty(count, *shape) for shape in ((3,), (3,), (4,), (), (16, 3))), up=(0, 0, 1)
    )
    for first in range(0, count, 500_000):
        noise = torch.randn(min(count - first, 500_000), 58, generator=generator, device=device)
        ground = side * torch.rand(len(noise), 2, generator=generator, device=device) - side / 2
        waves = (ground[:, :, None] * ground.new_tensor([0.07, 0.31, 1.3])).sin().prod(dim=1)
        sh = 0.04 * noise[:, :48].reshape(-1, 16, 3)
        sh[:, 0] = 0.3 * noise[:, :1] + waves @ ground.new_tensor(
            [[0.7, 0.2, -0.3], [0.3, 0.6, 0.2], [0.3] * 3]
        )
        part = Gaussians(
            torch.cat([ground, (4 * waves[:, :1]).round() + waves[:, 1:2]], dim=1),
            0.4 * noise[:, 48:51] + ground.new_tensor([0.8, 0.8, 0.15]).mul(SPACING).log(),
            noise[:, 51:55] * ground.new_tensor([1, 0.1, 0.1, 1]),
            1.5 + noise[:, 55],
            sh,
        )
        for name, column in whole[first : first + len(part)].columns().items():
            column.copy_(getattr(part, name))
    stops = torch.linspace(-side / 2, side / 2, math.ceil(side / 10)).tolist()
    cameras = [
        Camera.look_at((x, y, ALTITUDE), (x, y, 0), up=(0, 1, 0), width=1600, height=1200)
        for x, y in product(stops, stops)
    ]
    return whole, cameras


def speed(
    folder: Path, /, millions: tuple[float, ...] = (1, 10), name: str = "lod-meta.json", device: str = "cuda"
) -> None:
    """Seconds and peak memory of exporting a generated site from host memory. A small one loads the kernels."""
    for size in (0.02, *millions):
        gaussians, cameras = site(round(1e6 * size), device)
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, start = host_bytes("VmRSS"), time.perf_counter()
        report = export_scene(gaussians, folder / f"{size:g}" / name, cameras=cameras, device=device)
        seconds = time.perf_counter() - start
        print(
            f"{size:g} million: {seconds:.2f} s, {seconds / size:.2f} s a million, {report.bytes / 1e6:.1f} MB; "
            f"{torch.cuda.max_memory_allocated() / 1e9 if device == 'cuda' else 0:.2f} GB on the GPU, and "
            f"{(host_bytes('VmHWM') - before) / 1e9:.2f} GB on the host beside the scene",
            flush=True,
        )


def first_picture(folder: Path, /, screenshot: Path | None = None) -> None:
    """The bytes that the folder's page has loaded when it first draws, with nothing compressed on the way."""
    with serving(scene=folder) as (address, _), chromium(software=True) as browser:
        page = browser.new_page(viewport={"width": 800, "height": 500})
        page.set_default_timeout(600_000)
        page.goto(f"{address}/scene/index.html")
        page.wait_for_function("performance.getEntriesByName('drawn').length", polling=200)
        loaded = page.evaluate("""() => {
          const drawn = performance.getEntriesByName("drawn")[0].startTime;
          const entries = performance.getEntries().filter((each) => each.responseEnd <= drawn);
          return entries.reduce((sum, each) => sum + each.transferSize, 0);
        }""")
        print(f"First picture after {loaded / 1e6:.2f} MB", flush=True)
        if screenshot:
            page.screenshot(path=screenshot)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"quality": quality, "speed": speed, "first-picture": first_picture})
