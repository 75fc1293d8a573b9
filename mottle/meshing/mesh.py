"""A coloured triangle mesh."""

from dataclasses import dataclass

import numpy as np

from mottle.scene.gaussians import Origin


@dataclass(frozen=True, eq=False)
class Texture:
    """A picture of a mesh's surface, laid flat."""

    image: np.ndarray  # [S, S, 3] uint8 sRGB
    uvs: np.ndarray  # [U, 2] float32 from 0 to 1, rightward and downward from the image's top left corner
    corners: np.ndarray  # [T, 3] int32 the row of `uvs` at each triangle's corners; a row serves one vertex
    # [S, S, 2] uint8 roughness and metal, of a scene with materials. `image` is then the albedo, without any light.
    finish: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles with a colour at each vertex, and perhaps a texture."""

    vertices: np.ndarray  # [V, 3] float32, relative to `origin`
    triangles: np.ndarray  # [T, 3] int32, anticlockwise as seen from outside
    colors: np.ndarray  # [V, 3] uint8 sRGB
    origin: Origin = (0.0, 0.0, 0.0)
    texture: Texture | None = None

    def normals(self) -> np.ndarray:
        """[V, 3] float32 unit vectors: the mean of the triangles at each vertex, weighted by area."""
        a, b, c = (self.vertices[corner].astype(np.float64) for corner in self.triangles.T)
        corners, count = self.triangles.ravel(), len(self.vertices)
        sums = np.stack([np.bincount(corners, axis.repeat(3), count) for axis in np.cross(b - a, c - a).T], 1)
        sums[~sums.any(axis=1), 2] = 1
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)
