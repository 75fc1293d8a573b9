"""What both forms of a COLMAP model hold, and the meaning of its camera models."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from mottle.datasets.lens import Calibration
from mottle.datasets.projections import Distortion, DivisionModel, FieldOfView, Fisheye, Projection, Unified
from mottle.scene.rotations import matrix_from_quaternion

# The parameters of each camera model, in the order of the models' ids.
CAMERA_MODELS = {
    name: parameters.split()
    for name, parameters in {
        "SIMPLE_PINHOLE": "f cx cy",
        "PINHOLE": "fx fy cx cy",
        "SIMPLE_RADIAL": "f cx cy k1",
        "RADIAL": "f cx cy k1 k2",
        "OPENCV": "fx fy cx cy k1 k2 p1 p2",
        "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
        "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
        "FOV": "fx fy cx cy omega",
        "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
        "RADIAL_FISHEYE": "f cx cy k1 k2",
        "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
        "RAD_TAN_THIN_PRISM_FISHEYE": "fx fy cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3",
        "SIMPLE_DIVISION": "f cx cy k",
        "DIVISION": "fx fy cx cy k",
        "SIMPLE_FISHEYE": "f cx cy",
        "FISHEYE": "fx fy cx cy",
        "EUCM": "fx fy cx cy alpha beta",
        "EQUIRECTANGULAR": "w h",
    }.items()
}


def projection(model: str, values: Mapping[str, float]) -> Projection:
    """The lens of any model but EQUIRECTANGULAR, from its parameters by name. Those left out are zero."""

    def take(names: str) -> tuple[float, ...]:
        return tuple(values.get(name, 0.0) for name in names.split())

    if model == "RAD_TAN_THIN_PRISM_FISHEYE":
        p1, p2 = take("p1 p0")
        return Fisheye(take("k0 k1 k2 k3 k4 k5"), p1, p2, take("s0 s1 s2 s3"), radial_first=True)
    if model.endswith("FISHEYE"):  # with zero coefficients it is still a fisheye
        p1, p2, along_x, along_y = take("p1 p2 sx1 sy1")
        return Fisheye(take("k1 k2 k3 k4"), p1, p2, (along_x, 0.0, along_y, 0.0))
    if model == "FOV" and values.get("omega"):
        return FieldOfView(*take("omega"))
    if model.endswith("DIVISION") and values.get("k"):
        return DivisionModel(*take("k"))
    if model == "EUCM" and values.get("alpha"):
        return Unified(*take("alpha beta"))
    return Distortion(*take("k1 k2 p1 p2 k3 k4 k5 k6"))


@dataclass(frozen=True)
class CameraRecord:
    model: str  # a key of CAMERA_MODELS
    width: int
    height: int
    parameters: tuple[float, ...]

    def calibration(self, where: str) -> Calibration:
        values = dict(zip(CAMERA_MODELS[self.model], self.parameters, strict=True))
        if self.model == "EQUIRECTANGULAR":
            return Calibration.panorama(self.width, self.height).checked(where)
        fx, fy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
        size, lens = (self.width, self.height), projection(self.model, values)
        return Calibration(fx, fy, values["cx"], values["cy"], *size, lens).checked(where)


@dataclass(frozen=True)
class ImageRecord:
    name: str
    camera_id: int
    pose: tuple[float, ...]  # camera from world: qw qx qy qz tx ty tz

    def camera_from_world(self) -> np.ndarray:
        """[4, 4]; not finite if the quaternion is zero."""
        matrix = np.eye(4)
        matrix[:3, :3] = matrix_from_quaternion(torch.tensor(self.pose[:4], dtype=torch.float64)).numpy()
        matrix[:3, 3] = self.pose[4:]
        return matrix
