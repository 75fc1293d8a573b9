"""Draws a scene file from three sides, in colour and in depth. Writes views.png.

    python examples/1_render_a_file.py [SCENE]

SCENE is a run, a splat file of any format, or a point cloud. Without it, island.spz is made first.
"""

import sys
from pathlib import Path

import torch

import mottle

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def main(path: Path | str) -> mottle.Rendering:
    scene = mottle.read_scene(path).gaussians.to(DEVICE)
    frame = mottle.estimate_frame(scene)  # where the subject is, and how large
    cameras = mottle.orbit(frame, count=3, width=400, height=300)
    views = mottle.render(scene, cameras, background=(1, 1, 1))

    distance = float((cameras[0].position - frame.center).norm())
    nearness = views.alpha * (0.5 + (distance - views.depth) / (2 * frame.radius))
    rows = torch.cat([views.color, nearness[..., None].expand_as(views.color)], dim=1)
    mottle.write_picture(torch.cat(list(rows), dim=1), "views.png")
    print(f"Drew {len(scene):,} Gaussians into views.png")
    return views


def make_a_file(capture: mottle.Capture, steps: int = 600) -> Path:
    scene = mottle.train(capture, mottle.TrainSettings(steps=steps))
    cameras = [view.camera for view in capture.views]  # which tell the export which way is up
    return mottle.export_scene(scene, "island.spz", cameras=cameras).path


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else make_a_file(mottle.demo_capture()))
