"""What a user can choose about a mesh. It imports nothing heavy, as the command line reads it."""

import math
from dataclasses import dataclass

from mottle.errors import InputError

MIN_RESOLUTION, MAX_RESOLUTION = 16, 4096
MAX_REACH = 50.0
MIN_TEXTURE, MAX_TEXTURE = 128, 8192
TEXELS_PER_TRIANGLE = 40  # with fewer, the gaps between charts take most of a texture

Box = tuple[float, float, float, float, float, float]


@dataclass(frozen=True)
class MeshSettings:
    """How finely, and how far, to mesh."""

    resolution: int = 384
    """Voxels across the subject. Twice as many give four times the triangles."""
    triangles: int | None = None
    """Simplify the mesh to at most so many triangles."""
    reach: float = 8.0
    """How far from its centre the mesh extends, in radii of the subject; 1 leaves out the surroundings."""
    crop: Box | None = None
    """Mesh only what lies between a box's lowest and highest corner, and spend the resolution there."""
    min_piece: float = 0.0002
    """Drop loose pieces with less than this share of the largest one's triangles; 1 keeps only that."""
    smoothing: int = 4
    """Passes that even out ripples of about a voxel."""
    max_views: int = 160
    """Fuse at most so many views, spread evenly over the cameras."""
    close_holes: bool = False
    """Patch every hole up to the subject's own width, such as an underside that no camera saw."""
    texture: bool = False
    """Bake the colour into a texture, for GLB and OBJ. The mesh is simplified to suit it."""
    texture_size: int = 2048
    """The texture's side in pixels."""
    materials: bool = True
    """Texture a relit scene with its captured light, not its albedo and roughness."""

    @property
    def most_triangles(self) -> int | None:
        return self.triangles or (self.texture_size**2 // TEXELS_PER_TRIANGLE if self.texture else None)

    def check(self) -> None:
        for name, low, high in (
            ("resolution", MIN_RESOLUTION, MAX_RESOLUTION),
            ("triangles", 4, math.inf),
            ("reach", 1, MAX_REACH),
            ("min_piece", 0, 1),
            ("smoothing", 0, 1000),
            ("max_views", 1, math.inf),
            ("texture_size", MIN_TEXTURE, MAX_TEXTURE),
        ):
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                allowed = f"{low:g} or more" if high == math.inf else f"{low:g} to {high:g}"
                raise InputError(f"--{name.replace('_', '-')} {value} is out of range. Give {allowed}.")
        if self.texture_size != MeshSettings.texture_size and not self.texture:
            raise InputError("--texture-size is for a mesh with a texture. Add --texture.")
        if self.texture and (self.triangles or 0) > (room := 4 * self.texture_size**2 // TEXELS_PER_TRIANGLE):
            raise InputError(
                f"A texture of {self.texture_size:,} pixels has no room for {self.triangles:,} triangles. "
                f"Raise --texture-size, or give --triangles {room} or fewer."
            )
        if (box := self.crop) is not None and not (
            len(box) == 6 and all(low < high for low, high in zip(box[:3], box[3:], strict=True))
        ):
            raise InputError(
                f"--crop {' '.join(map(str, box))} is not a box. "
                "Give the three lowest coordinates, then the three highest."
            )
