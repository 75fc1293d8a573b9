"""The camera that everything is drawn from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from mottle.errors import InputError, whole_number
from mottle.gpu.arrays import shared_tensor
from mottle.scene.motion import check_time

Vector = Sequence[float] | Tensor

_RIGID_TOLERANCE = 0.01  # passes a pose that was rounded to three decimals or to half precision


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole with OpenCV axes: x right, y down, z forward. Pixel centres lie at +0.5.

    If it is `orthographic`, its rays are parallel, and `fx` and `fy` are pixels to a unit of length.
    """

    camera_from_world: Tensor  # [4, 4] rigid; float32 or float64, on any device; may require a gradient
    fx: float  # focal lengths and principal point, in pixels
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    near: float = 0.01  # Gaussians whose centre is not beyond this depth are not drawn
    time: float | None = None  # at which it sees a moving scene, from 0 to 1
    orthographic: bool = False

    def __post_init__(self) -> None:
        pose = shared_tensor(self.camera_from_world, "camera_from_world")
        object.__setattr__(self, "camera_from_world", pose)
        if not isinstance(pose, Tensor) or not pose.is_floating_point():
            raise InputError(
                f"camera_from_world must be a floating-point torch.Tensor, got "
                f"{pose.dtype if isinstance(pose, Tensor) else type(pose).__name__}; "
                "convert it with torch.as_tensor(..., dtype=torch.float64)."
            )
        if pose.shape != (4, 4):
            raise InputError(
                f"camera_from_world must have shape [4, 4], got {list(pose.shape)}; "
                "end a 3x4 pose with the row (0, 0, 0, 1), and pass a batch as a list of cameras."
            )
        _require_rigid(pose)
        for name in ("width", "height"):
            object.__setattr__(self, name, whole_number(getattr(self, name), f"A camera's {name}", 1))
        for name in ("fx", "fy", "cx", "cy", "near"):
            try:
                value, positive = float(getattr(self, name)), name not in ("cx", "cy")
            except (TypeError, ValueError):
                raise InputError(f"A camera's {name} is {getattr(self, name)!r}; give a number.") from None
            if not math.isfinite(value) or (positive and value <= 0):
                raise InputError(
                    f"A camera's {name} is {value}; give a finite{' positive' * positive} number."
                )
            object.__setattr__(self, name, value)
        if self.time is not None:
            object.__setattr__(self, "time", check_time(self.time))
        if self.orthographic not in (False, True):
            raise InputError(f"A camera's orthographic is {self.orthographic!r}; give True or False.")
        object.__setattr__(self, "orthographic", bool(self.orthographic))

    @staticmethod
    def look_at(
        position: Vector,
        target: Vector,
        *,
        up: Vector = (0.0, 0.0, 1.0),
        width: int,
        height: int,
        fov_degrees: float = 50.0,
        orthographic: bool = False,
    ) -> "Camera":
        """A camera at `position` facing `target`, with a vertical field of view of `fov_degrees`.

        An `orthographic` one shows as much as that does at the target's depth.
        """
        eye, aim, sky = (
            torch.as_tensor(vector, dtype=torch.float64).cpu() for vector in (position, target, up)
        )
        if not all(vector.shape == (3,) and vector.isfinite().all() for vector in (eye, aim, sky)):
            raise InputError("A camera's position, target and up each need three finite numbers.")
        if not 0 < fov_degrees < 180:
            raise InputError(
                f"A camera's field of view is {fov_degrees} degrees; give one between 0 and 180."
            )
        right = torch.linalg.cross(aim - eye, sky)
        if not right.norm() > 0:
            raise InputError(
                "A camera cannot look at its own position or along `up`; move it or change `up`."
            )
        forward, right = (aim - eye) / (aim - eye).norm(), right / right.norm()
        pose = torch.eye(4, dtype=torch.float64)
        pose[:3, :3] = torch.stack([right, torch.linalg.cross(forward, right), forward])
        pose[:3, 3] = -pose[:3, :3] @ eye
        focal = height / 2 / math.tan(math.radians(fov_degrees) / 2)
        focal /= float((aim - eye).norm()) if orthographic else 1
        return Camera(pose, focal, focal, width / 2, height / 2, width, height, orthographic=orthographic)

    @property
    def position(self) -> Tensor:
        """[3] the optical centre, in the world."""
        return -self.camera_from_world[:3, :3].T @ self.camera_from_world[:3, 3]

    def resized(self, width: int, height: int) -> "Camera":
        """The same view on another pixel grid."""
        x, y = width / self.width, height / self.height
        return replace(
            self, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y, width=width, height=height
        )

    def limited_to(self, max_size: int | None) -> "Camera":
        """The same view, shrunk if its longest side is over `max_size` pixels."""
        if max_size is None or max(self.width, self.height) <= max_size:
            return self
        scale = max_size / max(self.width, self.height)
        return self.resized(max(1, round(self.width * scale)), max(1, round(self.height * scale)))

    def corrected(self, refined: "Camera") -> "Camera":
        """With the pose and the focal length of `refined`, which is the same view on any pixel grid."""
        fitted = refined.resized(self.width, self.height)
        return replace(self, camera_from_world=fitted.camera_from_world, fx=fitted.fx, fy=fitted.fy)

    def relative_to(self, origin: Sequence[float]) -> "Camera":
        """The same camera, for positions measured from `origin`."""
        if not any(origin):
            return self
        shift = torch.eye(4, dtype=torch.float64)
        shift[:3, 3] = torch.tensor(origin, dtype=torch.float64)
        pose = self.camera_from_world.double()
        return replace(self, camera_from_world=pose @ shift.to(pose.device))

    def to_json(self) -> dict[str, Any]:
        """Its fields as plain numbers and lists."""
        fields = {**vars(self), "camera_from_world": self.camera_from_world.tolist()}
        return {name: value for name, value in fields.items() if value is not None and value is not False}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Camera":
        """The inverse of `to_json`."""
        if not isinstance(fields, dict):
            raise InputError("A camera is not a set of named fields.")
        try:
            pose = torch.tensor(fields["camera_from_world"], dtype=torch.float64)
        except (TypeError, ValueError, OverflowError):
            raise InputError("A camera's camera_from_world is not four rows of four numbers.") from None
        fx, fy, cx, cy, near = (fields[name] for name in ("fx", "fy", "cx", "cy", "near"))
        rest = near, fields.get("time"), fields.get("orthographic", False)
        return Camera(pose, fx, fy, cx, cy, fields["width"], fields["height"], *rest)

    def require_perspective(self) -> "Camera":
        """This camera, for code that assumes a pinhole."""
        if self.orthographic:
            raise InputError(
                "An orthographic camera serves only to draw, with mottle.render or a Renderer; give a pinhole here."
            )
        return self


def _require_rigid(pose: Tensor) -> None:
    """Any other matrix would be drawn without a word, and wrongly."""
    # Reading a GPU's memory waits for it. A graph that is being recorded cannot, and an optimisation should not.
    if pose.is_cuda and (pose.grad_fn is not None or torch.cuda.is_current_stream_capturing()):
        return
    try:
        (a, b, c, x), (d, e, f, y), (g, h, i, z), last = pose.tolist()
    except RuntimeError:  # inside torch.func's transforms a tensor has no values to read
        return
    if not math.isfinite(a + b + c + d + e + f + g + h + i + x + y + z + sum(last)):
        raise InputError("camera_from_world has values that are not finite. Check how the pose was computed.")
    if math.dist(last, (0, 0, 0, 1)) > _RIGID_TOLERANCE:
        raise InputError(
            f"camera_from_world ends in the row ({', '.join(f'{each:.4g}' for each in last)}), and not (0, 0, 0, 1). "
            "If it acts on row vectors, as the matrices of the original 3DGS code do, give its transpose."
        )
    squares = a * a + b * b + c * c, d * d + e * e + f * f, g * g + h * h + i * i
    products = a * d + b * e + c * f, a * g + b * h + c * i, d * g + e * h + f * i
    if max(*(abs(each - 1) for each in squares), *map(abs, products)) > _RIGID_TOLERANCE:
        raise InputError(
            "camera_from_world is not rigid: its upper left 3x3 is scaled or sheared, and so no rotation. "
            "Scale the scene and the translation instead, and give the intrinsics as fx, fy, cx and cy."
        )
    if a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g) < 0:
        raise InputError(
            "camera_from_world is not rigid: it mirrors the scene, and so is no rotation. "
            "To come from OpenGL's axes, negate both y and z."
        )
