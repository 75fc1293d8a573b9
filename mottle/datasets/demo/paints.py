"""Colours and patterns, as functions of the position in the world. Colours are written as 0xRRGGBB."""

import numpy as np

from mottle.datasets.demo.shapes import Paint, Triple


def _rgb(color: int) -> np.ndarray:
    return np.array(list(color.to_bytes(3)), np.float32) / 255


def _mix(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    share = share.clip(0, 1)[:, None]
    return first + (second - first) * (share * share * (3 - 2 * share))


def _noise(points: np.ndarray, frequency: float) -> np.ndarray:
    """[P] smooth and irregular, in -1..1."""
    x, y, z = (frequency * points).T
    return (np.sin(x + 1.3 * np.sin(0.8 * y + z)) + np.sin(1.1 * y - 0.6 * z + 1.7 * np.sin(0.7 * x + 2))) / 2


def plain(color: int) -> Paint:
    return lambda points: _rgb(color)


def mottled(first: int, second: int, frequency: float) -> Paint:
    return lambda points: _mix(_rgb(first), _rgb(second), 0.5 + 0.6 * _noise(points, frequency))


def striped(first: int, second: int, period: float, direction: Triple = (0, 0, 1), edge: float = 4) -> Paint:
    """Bands across `direction`; a larger `edge` gives them crisper borders."""
    wave = np.array(direction, np.float32) * (2 * np.pi / period)
    return lambda points: _mix(_rgb(first), _rgb(second), 0.5 + edge * np.sin(points @ wave))


def segmented(colors: list[int]) -> Paint:
    """Equal wedges about the z axis."""
    table = np.stack([_rgb(color) for color in colors])

    def paint(points: np.ndarray) -> np.ndarray:
        turns = np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) + 1
        return table[(turns * len(table)).astype(int) % len(table)]

    return paint


def wood(light: int, dark: int) -> Paint:
    def paint(points: np.ndarray) -> np.ndarray:
        grain = np.sin(75 * points[:, 2] + 4 * _noise(points, 3.5))
        return _mix(_rgb(light), _rgb(dark), 0.45 + 0.3 * grain + 0.2 * _noise(points, 2))

    return paint


def sea(shores: list[Triple]) -> Paint:
    """Water that grows pale towards round shores, each given as x, y and radius, with foam along them."""

    def paint(points: np.ndarray) -> np.ndarray:
        offshore = np.min([np.hypot(points[:, 0] - x, points[:, 1] - y) - r for x, y, r in shores], axis=0)
        offshore += 0.012 * _noise(points, 14) - 1.5 * points[:, 2]
        water = _mix(_rgb(0x62DCD2), _rgb(0x1789C4), offshore / 0.42)
        water = _mix(water, _rgb(0xBDF3F0), 0.36 * np.sin(52 * offshore) * np.exp(-2.2 * offshore.clip(0)))
        return _mix(water, _rgb(0xF4FCFA), 1.6 - offshore / 0.022)

    return paint
