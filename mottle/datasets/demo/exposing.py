"""Turns what the rays of a camera hit into a photo, and into points."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from PIL import Image

from mottle.datasets.demo.island import RADIUS, island
from mottle.datasets.demo.lighting import Lighting, unit
from mottle.datasets.demo.tracing import Tracer
from mottle.scene.camera import Camera

RAYS_PER_SIDE = 2  # of a pixel
POINT_NOISE = 0.003  # about a quarter of a pixel at the default size


@dataclass(frozen=True)
class Exposure:
    fine: np.ndarray  # [H, W, 4] uint8, for each ray
    depth: np.ndarray  # [H, W]
    points: np.ndarray  # [P, 3] where rays hit
    colors: np.ndarray  # [P, 3] uint8

    def pixels(self) -> np.ndarray:
        """The photo: uint8 with straight alpha."""
        image = Image.fromarray(self.fine)
        size = image.width // RAYS_PER_SIDE, image.height // RAYS_PER_SIDE
        # Pillow premultiplies by alpha to resize. The tent is wider than a pixel, as a real lens's blur is.
        return np.array(image.resize(size, Image.Resampling.BILINEAR))

    def sample(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Some of the points, a little out of place, and their colours."""
        random = np.random.default_rng(seed)
        chosen = random.choice(len(self.points), min(count, len(self.points)), replace=False)
        noise = random.normal(0, POINT_NOISE, (len(chosen), 3)).astype(np.float32)
        return self.points[chosen] + noise, self.colors[chosen]


@contextmanager
def island_studio(height: int) -> Iterator[tuple[Tracer, Lighting, ThreadPoolExecutor]]:
    """The island, its light for photos of this height, and threads to take them with."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        tracer = Tracer(island())
        yield tracer, Lighting(tracer, RADIUS, max(round(1.6 * height), 64), pool.map), pool


def expose(
    tracer: Tracer, lighting: Lighting, camera: Camera, k1: float = 0.0, *, behind: Exposure | None = None
) -> Exposure:
    """The tracer's shapes, alone or among those of an earlier exposure with the same camera."""
    rays_camera = camera.resized(RAYS_PER_SIDE * camera.width, RAYS_PER_SIDE * camera.height)
    hits = tracer.trace(rays_camera, k1, behind.depth if behind else None)
    # The rays that hit, grouped by shape.
    rays = np.flatnonzero(hits.shape >= 0)
    rays = rays[np.argsort(hits.shape.ravel()[rays], kind="stable")]
    indices, surface = hits.shape.ravel()[rays], hits.surface.reshape(-1, 6).take(rays, axis=0)
    points, normals = surface[:, :3].copy(), unit(surface[:, 3:])

    paint, gloss = np.empty_like(points), np.empty_like(points[:, 0])
    starts = np.searchsorted(indices, np.arange(len(tracer.shapes) + 1))
    for shape, part in zip(tracer.shapes, map(slice, starts, starts[1:]), strict=True):
        paint[part], gloss[part] = shape.paint(points[part]), shape.gloss
    shaded = lighting.shade(points, normals, paint, gloss, camera.position.numpy())
    colors = np.rint(255 * shaded).astype(np.uint8)

    fine = behind.fine.copy() if behind else np.zeros((*hits.shape.shape, 4), np.uint8)
    flat = fine.reshape(-1, 4)
    flat[rays, :3], flat[rays, 3] = colors, 255
    return Exposure(fine, hits.depth, points, colors)
