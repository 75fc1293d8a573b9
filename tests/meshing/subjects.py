"""Scenes whose surface is known exactly."""

import numpy as np

from mottle import Camera
from mottle.datasets.demo.lighting import spiral
from mottle.scene.clouds import splats_from_points

RED, BLUE = (220, 40, 30), (20, 60, 200)


def ball(radius=1.0, center=(0, 0, 0), count=3000):
    """Red above its equator and blue below."""
    points = spiral(count, -1, 1)
    return splats_from_points(
        radius * points + center, np.where(points[:, 2:] > 0, RED, BLUE).astype(np.uint8)
    )


def cameras_all_round(count=14, low=-0.95, high=0.95, distance=3.5):
    return [
        Camera.look_at(distance * direction, (0, 0, 0), width=80, height=64, fov_degrees=45)
        for direction in spiral(count, low, high)
    ]
