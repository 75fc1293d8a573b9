"""A scene's materials, and the attributes that hold them.

    albedo [3]   linear, from 0 to 1                 roughness    its square is the width of the GGX lobe
    specular     scales a dielectric's gloss         metallic     as in glTF; zero if it is left out
    normal [3]   in the Gaussian's own axes          lift         from its centre to the surface, in its longest scale

The last two are relative to the Gaussian, so they stay right when the scene is turned or scaled. A row whose normal is
zero has no material: it belongs to the surroundings.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import matrix_from_quaternion

_OPTIONAL = {"roughness": 1.0, "specular": 0.0, "metallic": 0.0, "lift": 0.0}
MATERIAL_ATTRIBUTES = ("albedo", "normal", *_OPTIONAL)


def has_materials(gaussians: Gaussians) -> bool:
    shapes = {name: column.shape[1:] for name, column in gaussians.attributes.items()}
    return shapes.get("albedo") == shapes.get("normal") == (3,) and all(
        shapes.get(name, ()) == () for name in _OPTIONAL
    )


def rows_with_materials(gaussians: Gaussians) -> Tensor:
    """[N] False for the surroundings, and for rows that are damaged."""
    if not has_materials(gaussians):
        raise InputError(
            "The scene has no materials. Fit them with `mottle relight RUN`, or mottle.fit_materials."
        )
    columns = [gaussians.attributes[name] for name in MATERIAL_ATTRIBUTES if name in gaussians.attributes]
    sound = torch.column_stack(columns).isfinite().all(dim=1) & gaussians.finite_rows()
    return sound & gaussians.attributes["normal"].any(dim=1) & gaussians.rotations.any(dim=1)


def in_world(gaussians: Gaussians, vectors: Tensor) -> Tensor:
    """[N, 3] from each Gaussian's own axes."""
    return (matrix_from_quaternion(gaussians.rotations) * vectors[:, None]).sum(dim=2)


def in_own_axes(gaussians: Gaussians, vectors: Tensor) -> Tensor:
    return (matrix_from_quaternion(gaussians.rotations) * vectors[:, :, None]).sum(dim=1)


class Materials(NamedTuple):
    """In the scene's axes and units."""

    albedo: Tensor  # [N, 3]
    normals: Tensor  # [N, 3] unit
    roughness: Tensor  # [N]
    specular: Tensor  # [N]
    metallic: Tensor  # [N]
    lift: Tensor  # [N]

    @staticmethod
    def of(gaussians: Gaussians) -> "Materials":
        given = gaussians.attributes
        roughness, specular, metallic, lift = (
            given.get(name, torch.full_like(gaussians.opacity_logits, default))
            for name, default in _OPTIONAL.items()
        )
        normals = normalize(in_world(gaussians, given["normal"]), dim=1)
        return Materials(
            given["albedo"], normals, roughness, specular, metallic, lift * gaussians.scales.amax(dim=1)
        )

    def as_attributes(self, gaussians: Gaussians) -> dict[str, Tensor]:
        """The inverse of `of`."""
        normal, lift = (
            in_own_axes(gaussians, self.normals),
            self.lift / gaussians.scales.amax(dim=1).clamp_min(1e-30),
        )
        return dict(zip(MATERIAL_ATTRIBUTES, self._replace(normals=normal, lift=lift), strict=True))

    @property
    def diffuse(self) -> Tensor:
        """[N, 3] the albedo of the matte part."""
        return self.albedo * (1 - self.metallic[:, None])
