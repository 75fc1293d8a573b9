"""How each headline figure is measured. Every command runs in a process of its own, as a user's would."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import ROOT

Figure = dict[str, Any]

ORDINARY = ("room", "sceaux", "caliterra", "brighton", "courthouse")
TARGET_MB = 7
_KEPT = ("steps", "gaussians", "psnr", "ssim", "train_seconds", "peak_gpu_bytes")
_HOLDOUT = ("--holdout", 8)


@dataclass(frozen=True)
class Bench:
    """Where the figures' inputs and outputs are. All paths are absolute."""

    data: Path
    video: Path
    runs: Path  # kept
    scratch: Path
    training: tuple[str, ...] = ()  # flags that override those of every training
    environment: dict[str, str] | None = None  # of every training


def python(*arguments: object, environment: dict[str, str] | None = None) -> tuple[float, str]:
    """Runs a module. Returns the seconds from its launch to its exit, and its output."""
    command = [sys.executable, "-m", *map(str, arguments)]
    began = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return time.perf_counter() - began, done.stdout


def train(bench: Bench, source: Path, out: Path, *flags: object) -> Figure:
    command = ("mottle", "train", source, "--out", out, "--overwrite", *flags, *bench.training)
    seconds, _ = python(*command, environment=bench.environment)
    metrics = _read(out / "metrics.json")
    return {key: metrics[key] for key in _KEPT if key in metrics} | {"command_seconds": seconds}


def garden(bench: Bench, *flags: object, kept_as: str | None = None) -> Figure:
    out = bench.runs / kept_as if kept_as else bench.scratch / "run"
    return train(bench, bench.data / "garden", out, *_HOLDOUT, *flags)


def first_run(bench: Bench) -> Figure:
    """Mottle's, Numba's and the driver's caches of kernels are all empty."""
    caches = dict.fromkeys(
        ("MOTTLE_CACHE", "NUMBA_CACHE_DIR", "CUDA_CACHE_PATH"), str(bench.scratch / "cache")
    )
    return garden(replace(bench, environment=os.environ | caches), "--preset", "fast")


def lego(bench: Bench, *flags: object) -> Figure:
    return train(bench, bench.data / "lego", bench.scratch / "run", "--background", "white", *flags)


def photos(bench: Bench) -> Figure:
    """The photos are copied, so that no poses lie beside them."""
    bare = Path(shutil.copytree(bench.data / "garden" / "images", bench.scratch / "photos"))
    return train(bench, bare, bench.scratch / "run", *_HOLDOUT) | {"photos": len(list(bare.iterdir()))}


def video(bench: Bench, *flags: object) -> Figure:
    run, file = bench.scratch / "run", bench.scratch / "scene.sog"
    trained = train(bench, bench.video, run, *flags)
    seconds, _ = python("mottle", "export", run, file)
    kept = {key: trained[key] for key in ("gaussians", "train_seconds", "command_seconds")}
    return kept | {"export_seconds": seconds, "bytes": file.stat().st_size}


def compressed(bench: Bench, *flags: object, run: Path | None = None) -> Figure:
    run, file = run or bench.runs / "garden", bench.scratch / "scene.mottle"
    seconds, output = python("mottle", "compress", run, file, "--target-mb", TARGET_MB, "--json", *flags)
    report, before = json.loads(output), _read(run / "metrics.json")
    return {key: report[key] for key in ("bytes", "gaussians", "psnr", "ssim")} | {
        "ply_bytes": (run / "scene.ply").stat().st_size,
        "psnr_before": before["psnr"],
        "command_seconds": seconds,
    }


def ordinary(bench: Bench) -> Figure:
    """Trained and scored by `ordinary captures`, whose picture sheets stay beside the kept runs."""
    out = bench.runs / "ordinary"
    chosen = ("--splits", "usual", "--only", *ORDINARY, "--no-lpips")
    python("benchmarks", "ordinary", "captures", bench.data, out, *chosen, *bench.training)
    folders = {name: out / "default" / f"{name}-usual" for name in ORDINARY}
    return {
        "captures": {
            name: _read(folder / "scores.json")
            | {"train_seconds": _read(folder / "training.json")["seconds"]}
            for name, folder in folders.items()
        }
    }


def beside_gsplat(bench: Bench, run: str, *, steps: bool) -> Figure:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_compare, bench.runs / run, steps).result()


def _compare(run: Path, steps: bool) -> Figure:
    from benchmarks.common.workload import Workload
    from benchmarks.rendering.against_gsplat import compare_rendering, compare_steps

    work = Workload(run)
    rows = compare_rendering(work) | (compare_steps(work) if steps else {})
    return {"gaussians": len(work.gaussians), "rows": rows}


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def _mcmc_garden(bench: Bench, millions: int, steps: int) -> Figure:
    flags = ("--density", "mcmc", "--max-gaussians", millions * 10**6, "--steps", steps)
    return garden(bench, *flags, kept_as=f"garden-{millions}m")


# Scenes for the comparison with gsplat. Their training is not timed.
SCENES: dict[str, Callable[[Bench], Figure]] = {
    "garden-1m": partial(_mcmc_garden, millions=1, steps=15_000),
    "garden-7m": partial(_mcmc_garden, millions=7, steps=3000),
}

# In the order of measuring: the README's come first.
FIGURES: dict[str, Callable[[Bench], Figure]] = {
    "garden": partial(garden, kept_as="garden"),
    "gsplat-1m": partial(beside_gsplat, run="garden-1m", steps=True),
    "photos": photos,
    "video": video,
    "ordinary": ordinary,
    "compressed": compressed,
    "lego": lego,
    "gsplat-7m": partial(beside_gsplat, run="garden-7m", steps=False),
    "quality": lambda bench: garden(bench, "--preset", "quality", kept_as="garden-quality"),
    "fast": lambda bench: garden(bench, "--preset", "fast"),
    "first-run": first_run,
}

_SHORT = ("--steps", 2000)  # long enough for all that the default recipe does in a whole run


def _warm_garden(bench: Bench) -> None:
    garden(bench, *_SHORT)


def _warm_compression(bench: Bench) -> None:
    garden(bench, "--steps", 200, "--max-gaussians", 200_000)
    compressed(bench, "--steps", 50, run=bench.scratch / "run")


def _warm_outdoors(bench: Bench) -> None:
    train(bench, bench.data / "sceaux", bench.scratch / "run", "--steps", 1000)


# Short runs that fill the caches of kernels and bytecode, each with the figures that need it.
WARM_UPS: dict[Callable[[Bench], object], set[str]] = {
    _warm_garden: {"garden", "fast", "quality", "photos", "ordinary"},
    _warm_compression: {"compressed"},
    _warm_outdoors: {"ordinary"},
    lambda bench: lego(bench, "--steps", 500): {"lego"},
    lambda bench: video(bench, "--steps", 700): {"video", "photos"},
}
