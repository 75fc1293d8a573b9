"""A densification strategy: it prunes faint Gaussians, and splits those with the largest view-space gradient."""

import sys
from dataclasses import replace

import torch

import mottle


class Halving(mottle.Strategy):
    def change(self, state: mottle.TrainingState, event: mottle.Densification) -> mottle.Change:
        kept = state.gaussians.opacities > 0.005
        room = min(max(event.budget - int(kept.sum()), 0), int(kept.sum()))
        rows = state.statistic("absgrad").where(kept, -1).topk(room).indices
        parents, kept[rows] = state.gaussians[rows], False
        noise = torch.randn(room, 3, generator=event.generator, device=parents.device)
        offsets = 0.5 * parents.scales.mean(dim=1, keepdim=True) * noise
        halves = replace(parents, log_scales=parents.log_scales - 0.35)
        return mottle.Change(kept, [replace(halves, means=halves.means + sign * offsets) for sign in (1, -1)])


def main(capture: mottle.Capture, steps: int = 600) -> mottle.Trainer:
    settings = mottle.TrainSettings(steps=steps, max_size=240, holdout=8)
    trainer = mottle.Trainer(capture, settings, strategy=Halving())
    for _ in trainer.run():
        pass
    print(f"{trainer.finish('run')['psnr']:.1f} dB on held-out views")
    return trainer


if __name__ == "__main__":
    main(mottle.read_capture(sys.argv[1]) if sys.argv[1:] else mottle.demo_capture())
