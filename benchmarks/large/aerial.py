"""Whether a large site trains its worst region as well as that region trains alone.

    python -m benchmarks large aerial_site site
    python -m benchmarks large aerial site [--regions 4]

The site is cut into regions x regions by where its cameras are, and each is scored on its held-out views. The worst
is then trained alone with the same flags, from the training views within `margin` of its held-out cameras.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import tyro

from mottle import Gaussians, Trainer, evaluate, read_capture
from mottle.datasets.capture import Capture
from mottle.training.settings import TrainSettings


def train(
    name: str, capture: Capture, settings: TrainSettings, per_view: tuple[int, int] | None
) -> tuple[Gaussians, Trainer]:
    if per_view:
        steps, gaussians = (each * len(capture.split(None)[0]) for each in per_view)
        settings = replace(settings, steps=steps, max_gaussians=gaussians)
    trainer = Trainer(capture, settings)
    for note in [*trainer.notes, *(note for progress in trainer.run() for note in progress.notes)]:
        print(note)
    scene = trainer.gaussians
    print(
        f"{name}: {len(trainer.views):,} views, {trainer.state.step:,} steps, {len(scene):,} Gaussians, "
        f"{trainer.checkpoint().train_seconds:.0f} s",
        flush=True,
    )
    return scene, trainer


def main(
    site: Path,
    /,
    regions: int = 4,
    margin: float = 2.0,
    per_view: tuple[int, int] | None = None,
    settings: Annotated[TrainSettings, tyro.conf.arg(name="")] = TrainSettings(),
) -> None:
    """
    Args:
        site: A capture with Z up and a held-out split of its own.
        regions: Along each side.
        margin: In the capture's units; about the width of a view on the ground.
        per_view: Steps and Gaussians for each training view, in place of the defaults.
    """
    capture = read_capture(site)
    ground = np.stack([view.camera.position[:2].numpy() for view in capture.views])
    cells = (
        (regions * (ground - ground.min(axis=0)) / np.ptp(ground, axis=0)).astype(int).clip(0, regions - 1)
    )
    held_out = np.array([view.name in capture.test_names for view in capture.views])
    members = {
        (x, y): held_out & (cells == (x, y)).all(axis=1)
        for x, y in np.unique(cells[held_out], axis=0).tolist()
    }

    scene, trainer = train("The site", capture, settings, per_view)
    options = {
        "max_size": trainer.limits.max_size,
        "background": settings.background,
        "device": trainer.device,
    }
    del trainer

    def psnr(scene: Gaussians, region: tuple[int, int]) -> float:
        names = frozenset(capture.views[index].name for index in np.flatnonzero(members[region]))
        return evaluate(scene, replace(capture, test_names=names), **options)["psnr"]

    scores = {region: psnr(scene, region) for region in members}
    print("Regions, dB:", *(f"{score:.2f}" for score in scores.values()))
    worst = min(scores, key=scores.__getitem__)
    del scene

    def near(places: np.ndarray, distance: float) -> np.ndarray:
        low, high = ground[members[worst]].min(axis=0), ground[members[worst]].max(axis=0)
        return ((places > low - distance) & (places < high + distance)).all(axis=1)

    views = [capture.views[index] for index in np.flatnonzero(near(ground, margin))]
    kept = near(capture.points[:, :2], 2 * margin)  # what those views see
    part = replace(capture, views=views, points=capture.points[kept], point_colors=capture.point_colors[kept])
    alone = psnr(train("The worst region alone", part, settings, per_view)[0], worst)
    print(
        f"Region {worst}: {scores[worst]:.2f} dB in the site, {alone:.2f} dB alone, {scores[worst] - alone:+.2f} dB."
    )


if __name__ == "__main__":
    tyro.cli(main)
