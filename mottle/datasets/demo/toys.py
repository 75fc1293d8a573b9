"""What moves about the island. The periods have no common multiple, so the scene never repeats."""

import math

import numpy as np

from mottle.datasets.demo.island import NAVY, RED, WHITE, YELLOW
from mottle.datasets.demo.paints import plain, segmented, striped
from mottle.datasets.demo.shapes import Shape, ball, block, cone, turning

BLUE, GREEN, PURPLE, ORANGE = 0x1E5FD8, 0x16A05A, 0x7B35C4, 0xFF8A1E
BALL_RADIUS = 0.23


def toys(seconds: float) -> list[Shape]:
    return [*_beach_ball(seconds), *_spinning_top(seconds), *_airship(seconds)]


def _sway(seconds: float, period: float, phase: float = 0.0) -> float:
    return math.sin(math.tau * seconds / period + phase)


def _pose(rotation: np.ndarray, degrees: float, radius: float, z: float) -> np.ndarray:
    """[4, 4] at a bearing from the island's middle, with y along the way round it."""
    placed = rotation.copy()
    placed[:3, 3] = radius, 0, z
    return turning(degrees) @ placed


def _beach_ball(seconds: float) -> list[Shape]:
    bearing = -48 + 36 * _sway(seconds, 3 * math.sqrt(2), -1.3) + 5 * _sway(seconds, math.e)
    phase = (seconds / math.sqrt(1.7) + 0.2) % 1
    height = BALL_RADIUS - 0.02 + 0.3 * 4 * phase * (1 - phase)
    pose = _pose(turning(-55 * seconds, "x") @ turning(65, "y"), bearing, 0.83, height)
    paint = segmented([RED, WHITE, BLUE, YELLOW, GREEN, WHITE])
    return [ball(paint, BALL_RADIUS).glossy(0.2).carried(pose)]


def _spinning_top(seconds: float) -> list[Shape]:
    shapes = [
        cone(striped(NAVY, WHITE, 0.13), 0.0, 0.24, 0.24),
        cone(segmented([PURPLE, YELLOW] * 3), 0.25, 0.25, 0.1, 0.03).at(0, 0, 0.22),
        cone(segmented([RED, WHITE] * 3), 0.23, 0.05, 0.1).at(0, 0, 0.31),
        cone(plain(NAVY), 0.035, 0.035, 0.16, 0.02).at(0, 0, 0.39),
    ]
    bearing = 160 + 38 * _sway(seconds, 2 * math.sqrt(5), -1.4) + 4 * _sway(seconds, math.pi)
    spin = turning(47 * seconds) @ turning(12, "x") @ turning(23 * seconds)
    return [shape.carried(_pose(spin, bearing, 0.9, 0)) for shape in shapes]


def _airship(seconds: float) -> list[Shape]:
    fin = block(plain(RED), (0.02, 0.14, 0.36)).at(0, -0.34, -0.18)
    shapes = [
        ball(striped(ORANGE, NAVY, 0.24, (0, 1, 0)), 0.19).stretched(1, 2.1, 1).glossy(0.2),
        fin,
        fin.turned(90, "y"),
        block(plain(GREEN), (0.09, 0.2, 0.08), 0.025).at(0, 0.02, -0.24),
    ]
    bearing = -110 + 62 * seconds + 6 * _sway(seconds, math.sqrt(11))
    pose = _pose(np.eye(4), bearing, 0.72, 1.0 + 0.04 * _sway(seconds, math.sqrt(7)))
    return [shape.carried(pose) for shape in shapes]
