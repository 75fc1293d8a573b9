"""Trains on the demo capture, traced again with one flaw at a time, and compares each with the clean one.

    python -m benchmarks captures awkward [--steps 1000]

Each scene is scored on the clean capture's held-out photos, and on its own. Only the first compares like
with like: undistortion changes how much of a photo the island fills, and the empty rest is free of error.
Exits with 1 if the first is over 0.5 dB below the clean scene's, or a scene is not where its points are.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from mottle.datasets.demo import Flaws, write_demo_capture
from mottle.datasets.reading import read_capture
from mottle.formats.names import SCENE_FILE
from mottle.formats.ply.vertices import read_ply
from mottle.metrics.evaluation import evaluate
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer

CASES = {
    "clean": Flaws(),
    "barrel distortion": Flaws(k1=-0.4),
    "pincushion distortion": Flaws(k1=0.4),
    "off-centre principal point": Flaws(off_center=(0.06, -0.04)),
    "shifted by (500000, 4500000, 100)": Flaws(shift=(500_000, 4_500_000, 100)),
    "one camera 10,000 units away": Flaws(stray_distance=10_000),
}
TOLERANCE_DB = 0.5
TOLERANCE_GAP = 1.25  # times the clean scene's


@dataclass(frozen=True)
class Outcome:
    psnr: float  # on the clean capture's held-out views
    own_psnr: float
    gap: float  # the median distance from a point of the capture to the nearest Gaussian in the saved file
    origin: tuple[float, float, float]

    def passes(self, clean: "Outcome") -> bool:
        return self.psnr > clean.psnr - TOLERANCE_DB and self.gap < TOLERANCE_GAP * clean.gap


def train(data: Path, clean: Path, flaws: Flaws, **settings: Any) -> Outcome:
    """Train on `data`, which has `flaws`, into a folder beside it."""
    run = data.with_name(f"{data.name} run")
    capture = read_capture(data)
    trainer = Trainer(capture, TrainSettings(device="cpu", background="white", **settings))
    for _ in trainer.run():
        pass
    own_psnr = trainer.finish(run)["psnr"]
    scene = read_ply(run / SCENE_FILE)
    distances, _ = KDTree(scene.means.double().numpy() + scene.origin).query(capture.points)
    x, y, z = np.subtract(scene.origin, flaws.shift).tolist()
    psnr = evaluate(replace(scene, origin=(x, y, z)), read_capture(clean), background="white")["psnr"]
    return Outcome(psnr, own_psnr, float(np.median(distances)), scene.origin)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options, outcomes = parser.parse_args(), {}
    print(f"{'capture':36}{'PSNR':>7}{'change':>8}{'own':>7}{'change':>8}{'gap':>9}  offset")
    with tempfile.TemporaryDirectory() as folder:
        for name, flaws in CASES.items():
            write_demo_capture(Path(folder, name), flaws=flaws)
            outcomes[name] = found = train(Path(folder, name), Path(folder, "clean"), flaws, **vars(options))
            clean = outcomes["clean"]
            print(
                f"{name:36}{found.psnr:7.2f}{found.psnr - clean.psnr:+8.2f}{found.own_psnr:7.2f}"
                f"{found.own_psnr - clean.own_psnr:+8.2f}{found.gap:9.4f}  {found.origin}"
                + ("" if found.passes(clean) else "  FAILS"),
                flush=True,
            )
    return 0 if all(outcome.passes(outcomes["clean"]) for outcome in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
