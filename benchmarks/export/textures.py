"""How true a mesh's colour is to its scene, from vertex colours and from a texture.

    python -m benchmarks export textures RUN --triangles 20000

The mesh is ray-cast from the run's held-out cameras, and compared with the scene's renders wherever both are solid.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro
from PIL import Image
from scipy.ndimage import map_coordinates

from mottle import Camera, Mesh, MeshSettings, extract_mesh, render
from mottle.cli.mesh import training_cameras
from mottle.cli.scenes import open_edited
from mottle.scene.open3d_extra import import_open3d


def ray_cast(mesh: Mesh, camera: Camera) -> np.ndarray:
    """[H, W, 3] from 0 to 1, and NaN where no triangle is hit."""
    open3d = import_open3d("This benchmark")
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


def main(run: Path, /, settings: MeshSettings, views: int = 6, picture: Path | None = None) -> None:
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
    tyro.cli(main, config=(tyro.conf.OmitArgPrefixes,))
