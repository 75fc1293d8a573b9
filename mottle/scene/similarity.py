"""A change of frame that keeps shapes: a rotation, a uniform scale and a translation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.camera import Vector
from mottle.scene.rotations import matrix_from_quaternion

# Matrices arrive from float32 files and from people who type four decimals.
ROTATION_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Similarity:
    """Takes a point p to scale * rotation @ p + translation. Its tensors are float64, on the CPU."""

    rotation: Tensor = field(default_factory=lambda: torch.eye(3))  # [3, 3]
    translation: Tensor = field(default_factory=lambda: torch.zeros(3))  # [3]
    scale: float = 1.0

    def __post_init__(self) -> None:
        rotation, translation = as_float64(self.rotation), as_float64(self.translation)
        if not 0 < self.scale < math.inf:
            raise InputError(f"A scale of {self.scale} cannot be applied; give a finite positive number.")
        if translation.shape != (3,) or not translation.isfinite().all():
            raise InputError(f"A translation of {translation.tolist()} is unusable; give 3 finite numbers.")
        if rotation.shape != (3, 3) or not (
            (rotation @ rotation.T - torch.eye(3)).abs().max() < ROTATION_TOLERANCE and rotation.det() > 0
        ):
            raise InputError(
                f"{rotation.tolist()} is not a rotation; give a finite 3x3 matrix that neither mirrors, "
                "shears nor stretches."
            )
        object.__setattr__(self, "rotation", rotation)
        object.__setattr__(self, "translation", translation)

    @staticmethod
    def from_matrix(matrix: Tensor | Sequence[Sequence[float]]) -> "Similarity":
        """The similarity that a 4x4 or 3x4 matrix applies to column vectors."""
        matrix = as_float64(matrix)
        if matrix.shape not in ((4, 4), (3, 4)):
            raise InputError(f"A transform must have shape [4, 4] or [3, 4], got {list(matrix.shape)}.")
        scale = float(matrix[:3, :3].square().sum().div(3).sqrt())
        return Similarity(matrix[:3, :3] / scale, matrix[:3, 3], scale)

    @staticmethod
    def from_euler(degrees: Vector, translation: Vector = (0, 0, 0), scale: float = 1.0) -> "Similarity":
        """Scale, turn about the fixed axes x, then y, then z by `degrees`, and translate."""
        halves = as_float64(degrees).deg2rad() / 2
        x, y, z = matrix_from_quaternion(torch.cat([halves.cos()[:, None], halves.sin().diag()], dim=1))
        return Similarity(z @ y @ x, as_float64(translation), scale)

    @property
    def matrix(self) -> Tensor:
        """[4, 4]"""
        matrix = torch.eye(4, dtype=torch.float64)
        matrix[:3, :3], matrix[:3, 3] = self.scale * self.rotation, self.translation
        return matrix

    @property
    def turns(self) -> bool:
        return not torch.allclose(self.rotation, torch.eye(3, dtype=torch.float64), rtol=0, atol=1e-9)

    @property
    def shifts(self) -> bool:
        return bool(self.translation.any())

    def inverse(self) -> "Similarity":
        """The similarity that undoes this one."""
        rotation = self.rotation.inverse()
        return Similarity(rotation, -rotation @ self.translation / self.scale, 1 / self.scale)

    def __matmul__(self, first: "Similarity") -> "Similarity":
        return Similarity(self.rotation @ first.rotation, self(first.translation), self.scale * first.scale)

    def __call__(self, points: Tensor) -> Tensor:
        """[..., 3] where `points` [..., 3] go, as float64 on their device."""
        matrix = self.matrix.to(points.device)
        return points.double() @ matrix[:3, :3].T + matrix[:3, 3]


def as_float64(values: Any) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float64).detach().cpu()
