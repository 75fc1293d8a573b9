"""The grid of voxels: even within the subject, and ever coarser around it.

Positions are `local`, in radii of the subject from its centre. Beyond 1 the grid draws a radius r in to
2 - 1/r, as Mip-NeRF 360 does, so one grid without seams holds an object or all that surrounds it.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Space:
    center: np.ndarray  # [3] float64, relative to the scene's origin
    radius: float
    resolution: int  # voxels across the subject

    @property
    def voxel(self) -> float:
        """The side of a voxel in the subject, in local units."""
        return 2 / self.resolution

    def local_from_scene(self, points: np.ndarray) -> np.ndarray:
        return (points - self.center) / self.radius

    def scene_from_local(self, points: np.ndarray) -> np.ndarray:
        return points * self.radius + self.center

    def grid_from_local(self, points: np.ndarray) -> np.ndarray:
        """[P, 3] in voxels."""
        outside = np.maximum(lengths(points), 1)
        return points * ((2 - 1 / outside) / (outside * self.voxel))[:, None]

    def local_from_grid(self, points: np.ndarray) -> np.ndarray:
        drawn_in = np.maximum(lengths(points) * self.voxel, 1)
        return points * (self.voxel / (drawn_in * np.maximum(2 - drawn_in, 1e-3)))[:, None]

    def voxel_at(self, points: np.ndarray) -> np.ndarray:
        """[P] the longest side of the voxels at local `points`, which is the one along the radius."""
        return self.voxel * np.maximum(lengths(points), 1) ** 2


def lengths(points: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", points, points))
