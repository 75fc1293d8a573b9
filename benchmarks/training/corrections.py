"""Spoils the demo capture's poses and exposures by known amounts, and sees how well training recovers them.

    python -m benchmarks training corrections [--width 960] [--views 64] [--steps 10000] [--shift]

Errors are measured after the one rotation and the one gain that all views share, which no training can know.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import torch
import tyro
from scipy.spatial.transform import Rotation

from mottle import Camera
from mottle.datasets.capture import Capture, View
from mottle.datasets.demo import write_demo_capture
from mottle.datasets.reading import read_capture
from mottle.training.run.folder import Run
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer

DEGREES = 0.5
GAINS = 0.7, 1.3


def spoil(capture: Capture, *, shift: bool = False, seed: int = 0) -> tuple[Capture, dict[str, np.ndarray]]:
    """Turn each training camera about a random axis, and rescale its photo in place.

    With `shift` it also moves in a random direction, by the same angle as seen from the subject.
    """
    random, views, gains = np.random.default_rng(seed), [], {}
    for view in capture.views:
        if view.name not in capture.test_names:
            axis, direction = (each / np.linalg.norm(each) for each in random.normal(size=(2, 3)))
            motion = np.eye(4)
            motion[:3, :3] = Rotation.from_rotvec(DEGREES * axis, degrees=True).as_matrix()
            motion[:3, 3] = shift * direction * np.radians(DEGREES) * float(view.camera.position.norm())
            pose = torch.from_numpy(motion) @ view.camera.camera_from_world
            view = replace(view, camera=replace(view.camera, camera_from_world=pose))

            gains[view.name] = random.uniform(*GAINS, 3)
            pixels = imageio.imread(view.path)
            pixels[..., :3] = (pixels[..., :3] * gains[view.name]).round().clip(0, 255)
            imageio.imwrite(view.path, pixels)
        views.append(view)
    return replace(capture, views=views), gains


def rotation_errors(cameras: dict[str, Camera], truth: list[View]) -> np.ndarray:
    """Degrees, per view."""
    pairs = [(cameras[view.name].camera_from_world, view.camera.camera_from_world) for view in truth]
    offsets = Rotation.from_matrix([(found[:3, :3].T @ true[:3, :3]).numpy() for found, true in pairs])
    return np.degrees((offsets * offsets.mean().inv()).magnitude())


def gain_errors(run: Run, gains: dict[str, np.ndarray]) -> np.ndarray:
    """Percent, per view and channel."""
    ratios = np.log([run.gains.get(name, 1.0) / true for name, true in gains.items()])
    return 100 * abs(np.expm1(ratios - ratios.mean(axis=0)))


def main(
    device: str = "auto", width: int = 960, views: int = 64, steps: int = 10_000, shift: bool = False
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_demo_capture(Path(scratch, "capture"), views=views, width=width, height=width * 3 // 4)
        clean = read_capture(Path(scratch, "capture"))
        spoilt, gains = spoil(clean, shift=shift)
        for switch in ("off", "on"):
            settings = TrainSettings(
                steps=steps,
                max_size=width,
                max_gaussians=width * width // 3,
                background="white",
                device=device,
                exposure=switch,
                refine_poses=switch,
            )
            trainer = Trainer(spoilt, settings)
            for _ in trainer.run():
                pass
            psnr, run = trainer.finish(Path(scratch, switch))["psnr"], trainer.record()
            turns, shares = (
                rotation_errors(run.cameras | run.refined_cameras, clean.split(None)[0]),
                gain_errors(run, gains),
            )
            print(
                f"corrections {switch:<3}: {psnr:.2f} dB held out; poses off by {turns.mean():.3f} degrees "
                f"(worst {turns.max():.3f}); gains by {shares.mean():.2f}% (worst {shares.max():.2f}%)"
            )


if __name__ == "__main__":
    tyro.cli(main)
