"""Many cameras as two tensors on the device.

Geometry here uses no matrix product, which TF32 or autocast would round to three digits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.scene.camera import Camera


@dataclass(frozen=True, eq=False)
class CameraBatch:
    """V cameras for each of B scenes, all of one size, with the conventions of `Camera`."""

    camera_from_world: Tensor  # [B, V, 4, 4] float32
    intrinsics: Tensor  # [B, V, 4] fx, fy, cx and cy, in pixels
    width: int
    height: int

    def __post_init__(self) -> None:
        poses, lenses = self.camera_from_world, self.intrinsics
        if poses.shape[2:] != (4, 4) or lenses.shape != (*poses.shape[:2], 4) or not poses.numel():
            raise InputError(
                f"A CameraBatch needs poses [B, V, 4, 4] and intrinsics [B, V, 4], got {list(poses.shape)} and "
                f"{list(lenses.shape)}. CameraBatch.of makes them from lists of cameras."
            )

    @staticmethod
    def of(scenes: Sequence[Sequence[Camera]], device: torch.device | str = "cpu") -> "CameraBatch":
        """From a list of cameras for each scene."""
        shapes = {(len(cameras), each.width, each.height) for cameras in scenes for each in cameras}
        if len(shapes) != 1 or not all(scenes):
            raise InputError(
                "Every scene of a batch needs as many cameras, all of one size. Use camera.resized."
            )
        poses = torch.stack([torch.stack([each.camera_from_world for each in cameras]) for cameras in scenes])
        lenses = torch.tensor(
            [[[each.fx, each.fy, each.cx, each.cy] for each in cameras] for cameras in scenes]
        )
        return CameraBatch(poses.to(device, torch.float32), lenses.to(device), *shapes.pop()[1:])

    def camera(self, scene: int, view: int) -> Camera:
        """It waits for the device."""
        fx, fy, cx, cy = self.intrinsics[scene, view].tolist()
        return Camera(self.camera_from_world[scene, view].cpu(), fx, fy, cx, cy, self.width, self.height)

    @property
    def shape(self) -> torch.Size:
        """B and V."""
        return self.intrinsics.shape[:2]

    @property
    def rotations(self) -> Tensor:
        """[B, V, 3, 3] camera from world."""
        return self.camera_from_world[..., :3, :3]

    @property
    def positions(self) -> Tensor:
        """[B, V, 3] in the world."""
        return -(self.rotations * self.camera_from_world[..., :3, 3:]).sum(dim=-2)

    def take(self, views: Tensor) -> "CameraBatch":
        """The views with the numbers [B, K]."""
        return replace(
            self,
            camera_from_world=taken(self.camera_from_world, views),
            intrinsics=taken(self.intrinsics, views),
        )

    def resized(self, width: int, height: int) -> "CameraBatch":
        fx, fy, cx, cy = self.intrinsics.unbind(-1)
        x, y = width / self.width, height / self.height
        return CameraBatch(
            self.camera_from_world, torch.stack([fx * x, fy * y, cx * x, cy * y], dim=-1), width, height
        )

    def directions(self, shifts: Tensor | None = None) -> Tensor:
        """[B, V, H, W, 3] unit rays in the world, through the pixels' centres plus any `shifts` [B, V, H, W, 2]."""
        fx, fy, cx, cy = self.intrinsics[:, :, None, None].unbind(-1)
        x = torch.arange(self.width, device=fx.device) + 0.5
        y = torch.arange(self.height, device=fx.device)[:, None] + 0.5
        if shifts is not None:
            x, y = x + shifts[..., 0], y + shifts[..., 1]
        right, down, forward = self.rotations[:, :, None, None].unbind(-2)
        return normalize(
            ((x - cx) / fx)[..., None] * right + ((y - cy) / fy)[..., None] * down + forward, dim=-1
        )

    def plucker(self) -> Tensor:
        """[B, V, H, W, 6] each ray as (o x d, d), which does not depend on where along it the camera stands."""
        directions = self.directions()
        origins = self.positions[:, :, None, None].expand_as(directions)
        return torch.cat([torch.linalg.cross(origins, directions), directions], dim=-1)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Pixels [B, V, P, 2] and depths [B, V, P] of `points` [B, V, P, 3]. Behind a camera, pixels mean nothing."""
        poses, lenses = self.camera_from_world[:, :, None, :3], self.intrinsics[:, :, None]
        local = poses[..., 3]
        for axis in range(3):
            local = local + poses[..., axis] * points[..., axis, None]
        return lenses[..., :2] * local[..., :2] / local[..., 2:].clamp_min(1e-6) + lenses[..., 2:], local[
            ..., 2
        ]

    def separations(self) -> Tensor:
        """[B, V, V] the distance between each two cameras."""
        positions = self.positions
        return (positions[:, :, None] - positions[:, None]).norm(dim=-1)


def taken(values: Tensor, rows: Tensor) -> Tensor:
    """[B, K, ...] the `rows` [B, K] of each scene's `values` [B, N, ...]."""
    index = rows.reshape(*rows.shape, *[1] * (values.ndim - 2)).expand(-1, -1, *values.shape[2:])
    return values.gather(1, index)
