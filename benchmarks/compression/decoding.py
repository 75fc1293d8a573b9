"""Time the decoding of a .mottle file on the CPU.

    python -m benchmarks compression decoding RUN [--gaussians 1000000] [--quality medium]

The run's scene is pruned and coded as for `--quality`, without fine-tuning. A scene that is left with fewer
Gaussians than wanted is repeated side by side first; the codec makes no use of the repetition.
"""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
import tyro

from mottle import CompressSettings, read_capture, read_scene
from mottle.cli.scenes import open_scene
from mottle.compression import reference_views
from mottle.compression.encoding.encoder import Encoder
from mottle.compression.encoding.sparse_fit import SparseFit
from mottle.compression.importance import sensitivity
from mottle.compression.pruning_rounds import Ranking, best_rows
from mottle.compression.settings import Quality
from mottle.formats import native
from mottle.formats.codec.tools import Tools
from mottle.gpu.devices import choose_device


def main(
    run: Path,
    /,
    gaussians: int = 1_000_000,
    quality: Quality = "medium",
    device: str = "auto",
    keep: Path | None = None,
) -> None:
    """
    Args:
        run: A run folder, or a .mottle file to time as it is.
        gaussians: How many the file holds.
        quality: As for `mottle compress`.
        device: Where to encode.
        keep: Where to leave the file.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = run if run.suffix == native.SUFFIX else keep or Path(folder, "scene.mottle")
        if path != run:
            path.write_bytes(coded(run, gaussians, quality, choose_device(device)))
        times = []
        for _ in range(5):
            began = time.perf_counter(), time.process_time()
            count = len(read_scene(path).gaussians)
            times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
        wall, busy = map(statistics.median, zip(*times, strict=True))
        print(
            f"{count:,} Gaussians in {path.stat().st_size / 1e6:.1f} MB, on {torch.get_num_threads()} threads"
        )
        print(f"first read {times[0][0]:.2f} s; median of 5: {wall:.2f} s, {busy:.2f} CPU seconds")


def coded(run: Path, wanted: int, quality: Quality, device: torch.device) -> bytes:
    source, record = open_scene(run)
    scene = source.gaussians.to(device)
    shot = reference_views.from_capture(source, read_capture(record.capture), record, CompressSettings())
    measured = sensitivity(scene, shot.view_set)
    count, lambda_ = Ranking(measured.removal, recovery=1).for_quality(quality, shot.own_error(scene))
    places = torch.arange(wanted, device=device)
    rows = best_rows(measured.removal, count)[places % count]
    shifts = 1.01 * float(scene.means.amax() - scene.means.amin()) * (places // count)
    encoder = Encoder(replace(scene[rows], means=scene.means[rows] + shifts[:, None]), measured[rows])
    ordered = rows[encoder.morton_rows]  # each copy's colours are judged from where its own cameras would be
    encoder.sparse_fit = SparseFit(scene[ordered], measured[ordered], Tools())
    shapes = encoder.geometry(lambda_)
    sections = shapes.writer.finish(), encoder.looks(shapes, lambda_).writer.finish()
    return native.pack(source, native.Coded(wanted, encoder.layout.cube, *sections))


if __name__ == "__main__":
    tyro.cli(main)
