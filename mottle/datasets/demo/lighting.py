"""Soft light without noise: the sun and the sky are fixed sets of distant lamps, each with a depth map."""

import math
from collections.abc import Callable

import numba
import numpy as np

from mottle.datasets.demo.tracing import Tracer
from mottle.scene.camera import Camera

SUN = np.array([-0.64, -0.48, 0.60])  # the unit vector towards it
SUN_SPREAD = 0.13  # its angular radius
SUN_COLOR = np.array([0.80, 0.71, 0.54], np.float32)  # linear
SKY_COLOR = np.array([0.55, 0.57, 0.63], np.float32)
BOUNCE = 0.38  # the share of the sky's light that reaches even the deepest corner
SUN_LAMPS, SKY_LAMPS = 14, 36
LAMP_DISTANCE = 60.0  # far enough for parallel rays
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def spiral(count: int, low: float, high: float) -> np.ndarray:
    """[count, 3] unit vectors, spread evenly over the band of the sphere from z = `low` to `high`."""
    steps = np.arange(count)
    z = low + (high - low) * (steps + 0.5) / count
    ring = np.sqrt(1 - z * z)
    return np.stack([ring * np.cos(GOLDEN_ANGLE * steps), ring * np.sin(GOLDEN_ANGLE * steps), z], axis=1)


class Lighting:
    """The light on shapes within `radius` of the origin, from depth maps of `size` pixels a side."""

    def __init__(
        self,
        tracer: Tracer,
        radius: float,
        size: int,
        mapper: Callable = map,
        lamp_counts: tuple[int, int] = (SUN_LAMPS, SKY_LAMPS),
    ) -> None:
        self._sun_lamps, sky_lamps = lamp_counts
        across = np.cross(SUN, (0, 0, 1)) / math.hypot(*SUN[:2])
        sun = spiral(self._sun_lamps, math.cos(SUN_SPREAD), 1) @ np.stack(
            [across, np.cross(SUN, across), SUN]
        )
        fov = math.degrees(2 * radius / LAMP_DISTANCE)
        lamps = [
            Camera.look_at(LAMP_DISTANCE * direction, (0, 0, 0), width=size, height=size, fov_degrees=fov)
            for direction in np.concatenate([sun, spiral(sky_lamps, -0.25, 1)])
        ]
        self._depths = np.stack(list(mapper(lambda lamp: tracer.trace(lamp).depth.astype(np.float32), lamps)))
        self._poses = np.stack([lamp.camera_from_world.numpy() for lamp in lamps]).astype(np.float32)
        self._focal, self._texel = lamps[0].fx, 2 * radius / size

    def shade(
        self, points: np.ndarray, normals: np.ndarray, colors: np.ndarray, gloss: np.ndarray, eye: np.ndarray
    ) -> np.ndarray:
        """sRGB [P, 3] in 0..1 of surface points with unit `normals` and sRGB `colors`, seen from `eye`."""
        lifted = points + 1.5 * self._texel * normals  # so that no surface shadows itself
        sun, sky = (
            _gather(lifted, normals, self._poses[lamps], self._depths[lamps], self._focal)[:, None]
            for lamps in (slice(self._sun_lamps), slice(self._sun_lamps, None))
        )
        # An open, level surface gathers 0.4 of the sky's lamps.
        light = sun * SUN_COLOR + (BOUNCE + (1 - BOUNCE) / 0.4 * sky) * SKY_COLOR
        halfway = unit(unit(eye.astype(np.float32) - points) + SUN.astype(np.float32))
        shine = gloss * np.einsum("pi,pi->p", halfway, normals).clip(0.1, 1) ** 24
        return (colors**2.2 * light + shine[:, None] * sun * SUN_COLOR).clip(0, 1) ** (1 / 2.2)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("pi,pi->p", vectors, vectors))[:, None]


def _gather(
    points: np.ndarray, normals: np.ndarray, poses: np.ndarray, depths: np.ndarray, focal: float
) -> np.ndarray:
    """[P] the mean over lamps of the cosine of incidence, counted as zero in a lamp's shadow."""
    total = np.zeros(len(points), np.float32)
    for pose, depth in zip(poses, depths, strict=True):
        _add_lamp(points, normals, pose, depth, np.float32(focal), total)
    return total / len(poses)


@numba.njit(nogil=True, fastmath=True, error_model="numpy")
def _add_lamp(
    points: np.ndarray,
    normals: np.ndarray,
    pose: np.ndarray,
    depth: np.ndarray,
    focal: float,
    total: np.ndarray,
) -> None:
    m, size = pose, depth.shape[0]
    for i in range(points.shape[0]):
        cosine = -(m[2, 0] * normals[i, 0] + m[2, 1] * normals[i, 1] + m[2, 2] * normals[i, 2])
        if cosine > 0:
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            distance = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
            column = int((m[0, 0] * x + m[0, 1] * y + m[0, 2] * z) * (focal / distance) + size / 2)
            row = int((m[1, 0] * x + m[1, 1] * y + m[1, 2] * z) * (focal / distance) + size / 2)
            if not (0 <= row < size and 0 <= column < size) or distance < depth[row, column]:
                total[i] += cosine
