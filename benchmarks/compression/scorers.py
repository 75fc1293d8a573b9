"""Compare the ways to rank Gaussians, by pruning a run's scene to one count with each.

    python -m benchmarks compression scorers RUN [--share 0.2] [--steps 0]

Nothing is rounded: the result is a PLY, scored on the run's held-out views.
"""

import tempfile
from pathlib import Path

import tyro

from mottle import CompressSettings, compress_scene, read_capture
from mottle.cli.scenes import open_scene
from mottle.compression.settings import Scorer
from mottle.gpu.devices import choose_device


def main(
    run: Path,
    /,
    share: float = 0.2,
    scorers: tuple[Scorer, ...] = ("error", "variation", "weight"),
    steps: int | None = None,
    device: str = "auto",
) -> None:
    """
    Args:
        run: A run folder with held-out views.
        share: Of the Gaussians, to be kept.
        scorers: As for `mottle compress`.
        steps: Of fine-tuning; by default those of the device.
        device: Where to prune and to draw.
    """
    source, record = open_scene(run)
    gaussians = source.gaussians.to(choose_device(device))
    capture = read_capture(record.capture, dynamic=gaussians.motion is not None)
    for scorer in scorers:
        settings = CompressSettings(max_gaussians=round(share * len(gaussians)), scorer=scorer, steps=steps)
        with tempfile.TemporaryDirectory() as folder:
            report = compress_scene(gaussians, Path(folder, "a.ply"), settings, capture=capture, run=record)
        psnr, ssim, before = (report.scores[name] for name in ("psnr", "ssim", "psnr_before"))
        print(
            f"{scorer:10}{report.gaussians:10,}{psnr:8.3f} dB, from {before:.3f}  SSIM {ssim:.3f}", flush=True
        )


if __name__ == "__main__":
    tyro.cli(main)
