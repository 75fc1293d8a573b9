"""Learns what lies behind the Gaussians, such as a sky, as a small map of directions. Writes the run to run/.

At the end the map becomes a shell of ordinary Gaussians, so the saved scene needs nothing else.
"""

import math
import sys

import torch
from torch.nn.functional import grid_sample

import mottle

SHELL = 2_000  # Gaussians


def color_toward(directions: torch.Tensor, texels: torch.Tensor) -> torch.Tensor:
    """[H, W, 3] from unit directions [H, W, 3], which are looked up in a cube of texels [3, S, S, S]."""
    colors = grid_sample(texels[None], directions[None, None], align_corners=True)
    return colors[0, :, 0].permute(1, 2, 0)


def fill(step: mottle.StepContext) -> None:
    # The map is smooth, so it is looked up for every eighth pixel only.
    coarse = color_toward(step.camera.rays()[::8, ::8], step.parameters["background"])
    behind = torch.nn.functional.interpolate(coarse.permute(2, 0, 1)[None], step.alpha.shape)[0].permute(
        1, 2, 0
    )
    step.color = step.color + (1 - step.alpha[..., None]) * behind
    step.alpha = torch.ones_like(step.alpha)


def with_shell(scene: mottle.Gaussians, state: mottle.TrainingState) -> mottle.Gaussians:
    index = torch.arange(SHELL, device=scene.device) + 0.5
    z, turn = 1 - 2 * index / SHELL, math.pi * (3 - math.sqrt(5)) * index
    directions = torch.stack([(1 - z * z).sqrt() * turn.cos(), (1 - z * z).sqrt() * turn.sin(), z], dim=1)
    colors = color_toward(directions[None], state.groups["background"].values)[0]
    radius = 20 * scene.means.std(dim=0).norm()
    sh = scene.sh.new_zeros(SHELL, *scene.sh.shape[1:])
    sh[:, 0] = (colors - 0.5) * 2 * math.sqrt(math.pi)
    shell = scene[torch.zeros_like(index).long()].with_columns(
        {
            "means": scene.means.mean(dim=0) + radius * directions,
            "log_scales": (radius * math.sqrt(4 * math.pi / SHELL)).log().expand(SHELL, 3),
            "opacity_logits": torch.full_like(index, 5),
            "sh": sh,
        }
    )
    return mottle.concatenate([scene, shell])


texels = mottle.Parameter(
    torch.full((3, 4, 4, 4), 0.5), learning_rate=lambda done: 0.03 * (1 - done), bounds=(0, 1)
)
feature = mottle.Feature("background", {"background": texels}, after=fill, bake=with_shell)


def main(capture: mottle.Capture, steps: int = 600) -> mottle.Trainer:
    settings = mottle.TrainSettings(steps=steps, max_size=240, holdout=8, sky="off")
    trainer = mottle.Trainer(capture, settings, features=[feature])
    for _ in trainer.run():
        pass
    print(f"{trainer.finish('run')['psnr']:.1f} dB on held-out views")
    return trainer


if __name__ == "__main__":
    main(mottle.read_capture(sys.argv[1]) if sys.argv[1:] else mottle.demo_capture())
