"""How far the meshes of runs on the demo capture lie from the island's true surface.

    mottle demo --no-viewer --device cpu --out runs/plain
    mottle train runs/plain/capture --out runs/surface --background white --steps 1200 --max-gaussians 20000 --surface
    python -m benchmarks export chamfer runs/plain runs/surface

The truth is what the training cameras see of the island. Accuracy is the mean distance from the mesh to it,
completeness that from it to the mesh, and the Chamfer distance their mean. Both weigh by area, and no outlier
is left out. All are shares of the scene's size, the longest side of its bounding box.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import open3d
import tyro
from scipy.spatial import KDTree

from mottle.cli.mesh import training_cameras
from mottle.cli.scenes import open_scene
from mottle.datasets.demo.surface import visible_surface
from mottle.meshing.extracting import extract_mesh
from mottle.meshing.mesh import Mesh
from mottle.meshing.settings import MeshSettings
from mottle.scene.camera import Camera

SPACING = 0.003  # of the true points, which alone adds about 0.05% to the accuracy of a perfect mesh
SAMPLES = 100_000


class Score(NamedTuple):
    chamfer: float
    accuracy: float
    completeness: float


class Truth:
    def __init__(self, cameras: Sequence[Camera]) -> None:
        self.points = visible_surface([camera.resized(480, 360) for camera in cameras], SPACING)
        self.size, self._tree = float(np.ptp(self.points, axis=0).max()), KDTree(self.points)

    def score(self, mesh: Mesh) -> Score:
        random, vertices = np.random.default_rng(0), (mesh.vertices + mesh.origin).astype(np.float32)
        a, b, c = corners = vertices[mesh.triangles.T].astype(np.float64)
        areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
        chosen = random.choice(len(areas), SAMPLES, p=areas / areas.sum())
        on_mesh = (corners[:, chosen] * random.dirichlet(np.ones(3), SAMPLES).T[..., None]).sum(axis=0)
        accuracy = self._tree.query(on_mesh)[0].mean() / self.size

        scene = open3d.t.geometry.RaycastingScene()
        scene.add_triangles(vertices, mesh.triangles.astype(np.uint32))
        completeness = scene.compute_distance(random.choice(self.points, SAMPLES)).numpy().mean() / self.size
        return Score((accuracy + completeness) / 2, accuracy, completeness)


def main(runs: list[Path], /, *, settings: MeshSettings = MeshSettings(), device: str = "cpu") -> None:
    truth = None
    print("| Run | Chamfer | Accuracy | Completeness | Triangles | Seconds |\n|---|---|---|---|---|---|")
    for folder in runs:
        opened, run = open_scene(folder)
        cameras = training_cameras(run)
        truth = truth or Truth(cameras)
        began = time.perf_counter()
        mesh = extract_mesh(
            opened.gaussians, cameras, settings, antialiased=opened.antialiased, device=device
        )
        seconds, shares = time.perf_counter() - began, " | ".join(f"{each:.3%}" for each in truth.score(mesh))
        print(f"| {folder.name} | {shares} | {len(mesh.triangles):,} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__, config=(tyro.conf.OmitArgPrefixes,))
