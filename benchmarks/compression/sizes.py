"""Measure .mottle files of several sizes beside SOG and SPZ files of the same Gaussians.

    python -m benchmarks compression sizes RUN --target-mb 3 5 7 16 --out garden.json
    python -m benchmarks compression sizes RUN --target-mb 2 4 8 --out basketball.json

Every score is of the decoded file on the run's held-out views. SOG and SPZ are pruned to the count of each
.mottle file, with the same fine-tuning. Last, the run's bare PLY is compressed with neither its photos nor
its cameras.

SOG and SPZ hold no motion, so a moving scene is measured beside its PLY alone. Each .mottle file's loss is
printed, and the bytes that a Gaussian takes for each attribute.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from mottle import CompressSettings, compress_scene, export_scene, read_capture, read_scene
from mottle.cli.scenes import open_scene
from mottle.compression import reference_views
from mottle.files import write_json
from mottle.formats.scene_file import SceneFile
from mottle.gpu.devices import choose_device, device_name


def main(
    run: Path,
    /,
    target_mb: tuple[float, ...],
    out: Path,
    steps: int | None = None,
    bare_ratio: float = 15.0,
    bare_size: int | None = None,
    device: str = "auto",
) -> None:
    """
    Args:
        run: A run folder with held-out views.
        target_mb: The sizes of the .mottle files.
        out: The JSON file for the results.
        steps: Of fine-tuning; by default those of the device.
        bare_ratio: How many times smaller the bare PLY is made; 0 leaves that out.
        bare_size: The width of the views rendered for that; by default that of `mottle compress`.
        device: Where to encode and to draw.
    """
    source, record = open_scene(run)
    moves = source.gaussians.motion is not None
    gaussians, capture = (
        source.gaussians.to(choose_device(device)),
        read_capture(record.capture, dynamic=moves),
    )
    score = reference_views.from_capture(SceneFile(gaussians), capture, record, CompressSettings()).score
    ply_bytes = (run / "scene.ply").stat().st_size
    results: dict[str, Any] = {
        "title": f"{record.capture.name}, {record.settings['max_size']} px, {len(gaussians):,} Gaussians",
        "device": device_name(gaussians.device),
        "ply": {"mb": ply_bytes / 1e6, "psnr": score(source)["psnr"]},
        **{name: [] for name in (".mottle", ".sog", ".spz", "bare")},
    }
    print(results["title"], results["device"], results["ply"], sep="; ")

    def measure(name: str, path: Path, began: float, parts: dict[str, Any] | None = None) -> int:
        seconds, decoded = time.perf_counter() - began, read_scene(path)
        row = {"mb": path.stat().st_size / 1e6, "seconds": seconds, "parts": parts} | score(decoded)
        scores = (
            f"{row['psnr']:8.3f} dB ({row['psnr'] - results['ply']['psnr']:+.2f})  SSIM {row['ssim']:.3f}"
        )
        print(f"{name:8}{row['mb']:8.3f} MB{row['gaussians']:10,}{scores}{seconds:7.1f} s", flush=True)
        results[name].append(row)
        write_json(out, results)
        return row["gaussians"]

    with tempfile.TemporaryDirectory() as folder:
        coded, pruned = Path(folder, "scene.mottle"), Path(folder, "pruned.ply")
        for size in target_mb:
            began = time.perf_counter()
            settings = CompressSettings(target_mb=size, steps=steps)
            report = compress_scene(gaussians, coded, settings, capture=capture, run=record)
            settings = CompressSettings(
                max_gaussians=measure(".mottle", coded, began, report.parts), steps=steps
            )
            print_parts(report.parts)
            if moves:
                continue
            compress_scene(gaussians, pruned, settings, capture=capture, run=record)
            for suffix in (".sog", ".spz"):
                began, path = time.perf_counter(), coded.with_suffix(suffix)
                export_scene(
                    read_scene(pruned).gaussians.to(gaussians.device),
                    path,
                    cameras=list(record.cameras.values()),
                )
                measure(suffix, path, began)
        if bare_ratio:
            began = time.perf_counter()
            settings = CompressSettings(
                target_mb=ply_bytes / 1e6 / bare_ratio, steps=steps, max_size=bare_size
            )
            compress_scene(gaussians, coded, settings)
            measure("bare", coded, began)

    for suffix in filter(results.get, (".sog", ".spz")):
        for psnr in sorted(row["psnr"] for row in results[".mottle"] + results[suffix]):
            if np.isfinite(share := size_at(psnr, results[".mottle"]) / size_at(psnr, results[suffix])):
                print(f"At {psnr:.2f} dB, .mottle takes {share:.0%} of the size of {suffix}.")


def print_parts(parts: dict[str, dict[str, int]]) -> None:
    for name, part in parts.items():
        count = part["gaussians"]
        each = {attribute: size / count for attribute, size in part.items() if attribute != "gaussians"}
        listed = ", ".join(f"{attribute} {size:.2f}" for attribute, size in each.items())
        print(f"    {count:,} {name}, {sum(each.values()):.2f} bytes each: {listed}")


def size_at(psnr: float, rows: list[dict[str, Any]]) -> float:
    """Interpolated in the logarithm; not a number beyond the measured scores."""
    scores, sizes = zip(*sorted((row["psnr"], row["mb"]) for row in rows), strict=True)
    return float(np.exp(np.interp(psnr, scores, np.log(sizes), left=np.nan, right=np.nan)))


if __name__ == "__main__":
    tyro.cli(main)
