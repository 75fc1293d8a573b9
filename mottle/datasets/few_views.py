"""Chooses a few well-spread photos of a capture, by rules that depend on nothing but their cameras or their order."""

from collections.abc import Sequence

import numpy as np

from mottle.scene.camera import Camera

RULE = "farthest-point 1"  # runs record it; a changed rule needs a new name


def spread_out(cameras: Sequence[Camera], count: int) -> list[int]:
    """The one farthest from their mean, and then always the one farthest from those chosen; ties to the first.

    A camera is six numbers: its position over the cameras' root-mean-square spread, and its direction. A smaller
    choice is part of every larger one. Papers mostly take photos at even steps by name, so scores do not compare.
    """
    positions = np.stack([camera.position.double().numpy() for camera in cameras])
    positions -= positions.mean(axis=0)
    spread = np.sqrt(np.square(positions).sum(axis=1).mean())
    directions = np.stack([camera.camera_from_world[2, :3].double().numpy() for camera in cameras])
    places = np.hstack([positions / (spread if spread > 1e-9 else np.inf), directions])

    def distances(place: np.ndarray) -> np.ndarray:
        return np.linalg.norm(places - place, axis=1).round(6)  # rounding errors must not break ties

    chosen, gaps = [int(distances(places.mean(axis=0)).argmax())], np.full(len(places), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, distances(places[chosen[-1]]))
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
    return chosen


def spread_views(views: int, count: int) -> list[int]:
    """At most `count` numbers of so many `views`, evenly apart in their order."""
    return sorted({index * views // count for index in range(count)})
