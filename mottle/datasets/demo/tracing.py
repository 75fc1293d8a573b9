"""Finds the first surface along the ray through each pixel."""

import itertools
import math
from dataclasses import dataclass

import numba
import numpy as np

from mottle.datasets.demo.shapes import Shape
from mottle.scene.camera import Camera

TOUCH = 1e-4  # a ray this close to a surface has hit it
MAX_STEPS = 48
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


@dataclass(frozen=True)
class Hits:
    depth: np.ndarray  # [H, W] along the camera's z; infinite, or its limit, where the ray hits nothing
    shape: np.ndarray  # [H, W] index, or -1
    surface: np.ndarray  # [H, W, 6] world position and normal, of any length


class Tracer:
    """Traces a fixed list of shapes, for cameras that have all of them in front."""

    def __init__(self, shapes: list[Shape]) -> None:
        self.shapes = shapes
        placements = np.stack([shape.world_from_shape for shape in shapes])
        self._shape_from_world = np.linalg.inv(placements)
        self._forms = np.array(
            [(s.bottom, s.top, s.half_height, s.rounding, s.half_length, s.ring) for s in shapes]
        )
        corners = np.stack([_CORNERS * shape.half_size for shape in shapes])
        self._corners = corners @ placements[:, :3, :3].mT + placements[:, None, :3, 3]

    def trace(self, camera: Camera, k1: float = 0.0, limits: np.ndarray | None = None) -> Hits:
        """What `camera` sees through a lens that moves a ray from radius r to r (1 + k1 r^2).

        Nothing is hit beyond the depths `limits` [H, W].
        """
        pose = camera.camera_from_world.numpy()
        lens = np.array([[camera.fx, 0, camera.cx - 0.5], [0, camera.fy, camera.cy - 0.5], [0, 0, 1]])
        # Each shape meets only the rays in the rectangle of pixels that its bounding box covers.
        corners = (self._corners @ pose[:3, :3].T + pose[:3, 3]) @ lens.T
        pixels = corners[..., :2] / corners[..., 2:]
        bounds = np.concatenate([pixels.min(axis=1), pixels.max(axis=1) + 1], axis=1)
        bent = _unbend(camera, k1) if k1 else None
        if bent is not None:
            bounds = _covering(bent, bounds)
        rectangles = bounds.clip(0, [camera.width, camera.height] * 2).astype(np.int64)

        world_from_pixel = np.linalg.inv(pose)  # of (column, row, 1) * depth
        world_from_pixel[:3, :3] = world_from_pixel[:3, :3] @ np.linalg.inv(lens)
        size = camera.height, camera.width
        depth = np.full(size, np.inf) if limits is None else limits.copy()
        hits = Hits(depth, np.full(size, -1, np.int16), np.empty((*size, 6), np.float32))
        for index, nearest in enumerate(corners[..., 2].min(axis=1)):
            to_shape = self._shape_from_world[index]
            frames = world_from_pixel, to_shape @ world_from_pixel, to_shape
            shape = index, self._forms[index], rectangles[index], nearest
            _trace_shape(*shape, bent, *frames, *vars(hits).values())
        return hits


def _unbend(camera: Camera, k1: float) -> np.ndarray:
    """[H, W, 2] the column and row at which a pinhole would show each pixel's ray."""
    center, focal = np.array([camera.cx, camera.cy]) - 0.5, np.array([camera.fx, camera.fy])
    seen = (
        np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1) - center
    ) / focal
    r2, stretch = (seen * seen).sum(axis=-1, keepdims=True), np.float64(1)
    for _ in range(6):  # Newton's method for s (1 + k1 s^2 r^2) = 1
        bend = k1 * r2 * stretch * stretch
        stretch = stretch - (stretch * (1 + bend) - 1) / (1 + 3 * bend)
    return seen * stretch * focal + center


def _covering(bent: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """[N, 4] rectangles of pixels that hold every ray within a pinhole's `bounds`."""
    lines = bent[..., 0].T, bent[..., 1]  # what each column and each row sees, which grows along its axis
    low = [np.searchsorted(line.max(axis=1), bounds[:, axis]) for axis, line in enumerate(lines)]
    high = [np.searchsorted(line.min(axis=1), bounds[:, 2 + axis]) for axis, line in enumerate(lines)]
    return np.stack(low + high, axis=1)


@numba.njit(fastmath=True, error_model="numpy")
def _from_core(form: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    """The vector to a point from the nearest point of a shape's core."""
    bottom, top, half_height, half_length, ring = form[0], form[1], form[2], form[4], form[5]
    radius = math.sqrt(x * x + y * y) + 1e-12
    signed = x if half_length > 0 else radius - ring
    u = abs(signed)
    # The nearest point of the trapezoid is straight above or below, or else on its slanted side.
    slant, rise = top - bottom, 2 * half_height
    level = min(max((z + half_height) / (rise + 1e-12), 0.0), 1.0)
    if u > bottom + level * slant:
        along = (u - bottom) * slant + (z + half_height) * rise
        level = min(max(along / (slant * slant + rise * rise + 1e-12), 0.0), 1.0)
    du = math.copysign(max(u - bottom - level * slant, 0.0), signed)
    dz = z + half_height - level * rise
    if half_length > 0:
        return du, y - min(max(y, -half_length), half_length), dz
    return du * x / radius, du * y / radius, dz


@numba.njit(nogil=True, error_model="numpy")
def _trace_shape(
    index: int,
    form: np.ndarray,
    rectangle: np.ndarray,
    nearest: float,
    bent: np.ndarray | None,
    world_from_pixel: np.ndarray,
    shape_from_pixel: np.ndarray,
    shape_from_world: np.ndarray,
    depths: np.ndarray,
    indices: np.ndarray,
    surface: np.ndarray,
) -> None:
    """Record where one shape, no closer than `nearest`, lies in front of what was hit so far."""
    m, rounding, convex = shape_from_pixel, form[3], form[5] == 0
    for row in range(rectangle[1], rectangle[3]):
        for column in range(rectangle[0], rectangle[2]):
            a, b = float(column), float(row)
            if bent is not None:
                a, b = bent[row, column, 0], bent[row, column, 1]
            dx = m[0, 0] * a + m[0, 1] * b + m[0, 2]
            dy = m[1, 0] * a + m[1, 1] * b + m[1, 2]
            dz = m[2, 0] * a + m[2, 1] * b + m[2, 2]
            depth = nearest
            for _ in range(MAX_STEPS):
                if depth >= depths[row, column]:
                    break
                x, y, z = _from_core(form, m[0, 3] + depth * dx, m[1, 3] + depth * dy, m[2, 3] + depth * dz)
                length = math.sqrt(x * x + y * y + z * z)
                gap = length - rounding
                if gap < TOUCH:
                    depths[row, column], indices[row, column] = depth, index
                    w, s = world_from_pixel, shape_from_world
                    for i in range(3):
                        surface[row, column, i] = w[i, 3] + depth * (w[i, 0] * a + w[i, 1] * b + w[i, 2])
                        surface[row, column, 3 + i] = s[0, i] * x + s[1, i] * y + s[2, i] * z
                    break
                # A convex shape lies wholly behind its nearest tangent plane, so the ray can jump to that.
                approach = -(x * dx + y * dy + z * dz) / length
                speed = approach if convex else math.sqrt(dx * dx + dy * dy + dz * dz)
                if speed <= 0:
                    break
                depth += gap / speed
