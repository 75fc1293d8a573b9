"""How long it takes to select a connected piece.

python -m benchmarks viewer pieces [--device cuda] [--scene FILE]
"""

import argparse
import time
from pathlib import Path

import torch
from torch.nn.functional import normalize

from mottle import Gaussians, read_scene
from mottle.scene.pieces import piece_of


def balls_on_a_floor(count: int) -> Gaussians:
    torch.manual_seed(0)
    means = torch.randn(count, 3) * torch.tensor([3.0, 0.002, 3.0])
    centres = torch.randn(20, 3).mul(2)[torch.randint(20, (count // 2,))]
    means[: count // 2] = centres + 0.4 * normalize(torch.randn(count // 2, 3), dim=1)
    log_scales, sh = torch.full((count, 3), -5.0), torch.zeros(count, 1, 3)
    return Gaussians(means, log_scales, torch.randn(count, 4), 2 * torch.randn(count), sh)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scene", type=Path, help="by default a million Gaussians of balls on a floor")
    arguments = parser.parse_args()
    scene = read_scene(arguments.scene).gaussians if arguments.scene else balls_on_a_floor(1_000_000)
    scene = scene.to(arguments.device)
    piece_of(scene, 0)
    for row in range(1, len(scene), len(scene) // 5):
        began, used = time.perf_counter(), time.process_time()
        size = int(piece_of(scene, row).sum())
        seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - used
        print(f"{size:>9,} of {len(scene):,} in {seconds:.3f} s ({cpu_seconds:.3f} CPU s)")


if __name__ == "__main__":
    main()
