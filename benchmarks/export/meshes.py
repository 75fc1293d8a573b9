"""How true a mesh's shape and colour are.

    python -m benchmarks export meshes chamfer RUN...
    python -m benchmarks export meshes textures RUN --triangles 20000

`chamfer` takes runs on the demo capture, and compares their meshes with what the training cameras see of the island.
Accuracy is the mean distance from the mesh to that surface, completeness the reverse, and the Chamfer distance their
mean. Both weigh by area, and no outlier is left out. All are shares of the longest side of the scene's bounding box.

`textures` ray-casts a mesh from the run's held-out cameras, with vertex colours and with a texture, and compares it
with the scene's renders wherever both are solid.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import open3d
import tyro
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from mottle import Camera, Mesh, MeshSettings, extract_mesh, render
from mottle.cli.mesh import training_cameras
from mottle.cli.scenes import open_edited, open_scene
from mottle.datasets.demo.surface import visible_surface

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


def chamfer(runs: list[Path], /, *, settings: MeshSettings, device: str = "cpu") -> None:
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


def ray_cast(mesh: Mesh, camera: Camera) -> np.ndarray:
    """[H, W, 3] from 0 to 1, and NaN where no triangle is hit."""
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(mesh.vertices, mesh.triangles.astype(np.uint32))
    lens = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    pose = camera.relative_to(mesh.origin).camera_from_world.double().numpy()
    hits = scene.cast_rays(scene.create_rays_pinhole(lens, pose, camera.width, camera.height))
    solid = np.isfinite(hits["t_hit"].numpy())
    rows, (u, v) = hits["primitive_ids"].numpy()[solid], hits["primitive_uvs"].numpy()[solid].T
    shares, picture = np.stack([1 - u - v, u, v], axis=1)[:, None], np.full((*solid.shape, 3), np.nan)
    if (texture := mesh.texture) is None:
        picture[solid] = (shares @ mesh.colors[mesh.triangles[rows]])[:, 0]
    else:
        texels = (shares @ texture.uvs[texture.corners[rows]])[:, 0, ::-1].T * len(texture.image) - 0.5
        for channel in range(3):
            picture[solid, channel] = map_coordinates(
                texture.image[..., channel], texels, float, 1, "nearest"
            )
    return picture / 255


def textures(run: Path, /, settings: MeshSettings, views: int = 6, picture: Path | None = None) -> None:
    """With `picture`, the first view is saved there: the scene, the vertex colours and the texture."""
    scene, trained = open_edited(run)
    assert trained and trained.held_out, "Give a run that has held-out views."
    began = time.process_time()
    cameras = scene.cameras_in_file_frame(training_cameras(trained))
    textured = extract_mesh(scene.gaussians, cameras, replace(settings, texture=True))
    print(f"{len(textured.triangles):,} triangles in {time.process_time() - began:.0f} CPU seconds.")
    names, errors = trained.held_out[:: max(len(trained.held_out) // views, 1)][:views], []
    for camera in scene.cameras_in_file_frame(trained.cameras[name] for name in names):
        drawn = render(scene.gaussians, camera)
        truth = (drawn.color / drawn.alpha[..., None].clamp_min(0.5)).clamp(0, 1).numpy()
        casts = [ray_cast(mesh, camera) for mesh in (replace(textured, texture=None), textured)]
        if picture and not errors:
            Image.fromarray((255 * np.nan_to_num(np.hstack([truth, *casts]))).astype(np.uint8)).save(picture)
        errors.append([np.nanmean((cast - truth)[drawn.alpha.numpy() > 0.95] ** 2) for cast in casts])
    plain, baked = (-10 * np.log10(errors)).mean(axis=0)
    print(f"PSNR against the scene: {plain:.2f} dB from vertex colours, {baked:.2f} dB from the texture.")


if __name__ == "__main__":
    commands = {"chamfer": chamfer, "textures": textures}
    tyro.extras.subcommand_cli_from_dict(commands, description=__doc__, config=(tyro.conf.OmitArgPrefixes,))
