"""What both forms of a COLMAP model hold, and the meaning of its camera models."""

from dataclasses import dataclass

import numpy as np
import torch

from mottle.datasets.lens import Calibration, Distortion
from mottle.errors import InputError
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
OPENCV_MODELS = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
# These are pinholes when the named parameter is zero. A fisheye with zero coefficients is still a fisheye.
_PINHOLE_WITHOUT = {"FOV": "omega", "SIMPLE_DIVISION": "k", "DIVISION": "k", "EUCM": "alpha"}


@dataclass(frozen=True)
class CameraRecord:
    model: str  # a key of CAMERA_MODELS
    width: int
    height: int
    parameters: tuple[float, ...]

    def calibration(self, where: str) -> Calibration:
        values = dict(zip(CAMERA_MODELS[self.model], self.parameters, strict=True))
        plain = self.model in _PINHOLE_WITHOUT and values[_PINHOLE_WITHOUT[self.model]] == 0
        if self.model not in OPENCV_MODELS and not plain:
            raise InputError(
                f"{where} has the model {self.model}, which Mottle cannot undistort. Run "
                "`colmap image_undistorter --image_path PHOTOS --input_path MODEL --output_path NEW` "
                "and use the folder NEW."
            )
        fx, fy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
        distortion = Distortion(*(values.get(name, 0.0) for name in Distortion._fields))
        size = self.width, self.height
        return Calibration(fx, fy, values["cx"], values["cy"], *size, distortion).checked(where)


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
