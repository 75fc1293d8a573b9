"""Neural appearance beside harmonics of degree 3: trained anew, baked, and after pruning nine Gaussians in ten.

python -m benchmarks methods neural DATA --out FOLDER [--parts full baked pruned] [--max-size PX] [--steps N] ...

Runs that FOLDER already holds (harmonics, neural, and those after pruning) are used as they are.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Literal

import tyro

import mottle
from mottle.gpu.devices import choose_device
from mottle.training.run.folder import METRICS_FILE, locate_scene

Part = Literal["full", "baked", "pruned"]


def main(
    data: Path,
    /,
    out: Path,
    parts: tuple[Part, ...] = ("full", "baked", "pruned"),
    max_size: int | None = None,
    steps: int | None = None,
    max_gaussians: int | None = None,
    prune_steps: int = 1000,
    mend_steps: int = 2400,
) -> None:
    capture, device = mottle.read_capture(data), choose_device("auto")
    settings = mottle.TrainSettings(holdout=8, max_size=max_size, steps=steps, max_gaussians=max_gaussians)

    def report(name: str, scene: mottle.Gaussians, remark: str = "") -> None:
        scores = mottle.evaluate(scene, capture, holdout=8, max_size=max_size, device=device)
        each = sum(column[0].numel() for column in scene.columns().values())
        print(
            f"{name:22} {scores['psnr']:.2f} dB  SSIM {scores['ssim']:.4f}  {len(scene):,} x {each}  {remark}",
            flush=True,
        )

    def trained(name: str, start: mottle.Gaussians | None = None, **changes: object) -> mottle.Gaussians:
        if not (out / name / METRICS_FILE).exists():
            trainer = mottle.Trainer(capture, replace(settings, **changes), start=start)
            for _ in trainer.run():
                pass
            trainer.finish(out / name)
        metrics = json.loads((out / name / METRICS_FILE).read_text())
        scene = mottle.read_scene(locate_scene(out / name)[0]).gaussians
        report(name, scene, f"{metrics['steps']:,} steps in {metrics['train_seconds']:.1f} s")
        if scene.decoder:
            report("  without its decoder", scene.plain())
        return scene

    harmonics = trained("harmonics")
    if "full" in parts or "baked" in parts:
        neural = trained("neural", appearance="neural")
    if "baked" in parts:
        baked = mottle.bake_harmonics(neural.to(device), run=locate_scene(out / "neural")[1])
        report("  baked", baked.gaussians, f"{baked.psnr:.1f} dB against the neural renders")
    if "pruned" in parts:
        count, file, run = len(harmonics) // 10, out / "pruned.ply", locate_scene(out / "harmonics")[1]
        if not file.exists():
            pruning = mottle.CompressSettings(max_gaussians=count, steps=prune_steps)
            mottle.compress_scene(harmonics.to(device), file, pruning, capture=capture, run=run)
        report("pruned", pruned := mottle.read_scene(file).gaussians)
        for appearance in ("harmonics", "compensated"):
            trained(
                f"pruned-{appearance}", pruned, appearance=appearance, steps=mend_steps, max_gaussians=count
            )


if __name__ == "__main__":
    tyro.cli(main)
