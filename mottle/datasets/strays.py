"""Warns of cameras and points that lie far from the rest, and of coordinates that are far from zero."""

import numpy as np

from mottle.datasets.capture import Capture
from mottle.datasets.notes import counted, listed

STRAY_CAMERA = 20  # times the scene's radius
STRAY_POINT = 100  # the distant hills of a real capture are rarely beyond this
FAR_FROM_ZERO = 1_000
ENOUGH_CAMERAS, ENOUGH_POINTS = 5, 100  # to tell what is usual
_BLOCK = 1_000_000


def warnings_about(capture: Capture) -> list[str]:
    photos = {view.photo: view.camera.camera_from_world.numpy() for view in capture.views}
    poses, points, notes = np.stack(list(photos.values())), capture.points, []
    positions = -np.einsum("nji,nj->ni", poses[:, :3, :3], poses[:, :3, 3])
    middle = np.median(positions, axis=0)
    distances = np.linalg.norm(positions - middle, axis=1)
    radius = float(np.quantile(distances, 0.75, method="lower"))
    if len(points) >= ENOUGH_POINTS:
        sample = points[:: len(points) // 100_000 + 1]
        radius = max(radius, float(np.median(np.linalg.norm(sample - middle, axis=1))))
        blocks = (points[start : start + _BLOCK] - middle for start in range(0, len(points), _BLOCK))
        limit = (STRAY_POINT * radius) ** 2
        if far := sum(int((np.einsum("ni,ni->n", block, block) > limit).sum()) for block in blocks):
            notes.append(
                f"Found {counted(far, 'stray point')}, over {STRAY_POINT} times as far out as is usual here. "
                "They do not set the scene's scale."
            )
    if len(positions) < ENOUGH_CAMERAS or radius == 0:
        return notes
    if names := [name for name, far in zip(photos, distances > STRAY_CAMERA * radius, strict=True) if far]:
        notes.append(
            f"Found {counted(len(names), 'stray camera')}, up to {distances.max() / radius:,.0f} times as "
            f"far out as the rest: {listed(names)}. If a pose is wrong, remove that photo."
        )
    if np.linalg.norm(middle) > FAR_FROM_ZERO * radius:
        x, y, z = middle
        notes.append(f"The cameras lie around ({x:.0f}, {y:.0f}, {z:.0f}); positions are kept in float64.")
    return notes
