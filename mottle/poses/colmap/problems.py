"""What crosses to pycolmap's process and back. It needs neither torch nor pycolmap."""

from typing import NamedTuple

import numpy as np


class CameraModel(NamedTuple):
    name: str  # COLMAP's
    width: int
    height: int
    parameters: list[float]
    known: bool  # whether the focal length is more than a guess


class Link(NamedTuple):
    first: int
    second: int
    matches: np.ndarray  # uint32 [M, 2] keypoints of the two pictures
    fundamental: np.ndarray  # [3, 3] for pixels


class Graph(NamedTuple):
    cameras: list[CameraModel]
    camera_of: list[int]  # for each picture
    keypoints: list[np.ndarray]  # for each picture, float32 [K, 2]
    links: list[Link]


class Placement(NamedTuple):
    poses: dict[int, np.ndarray]  # by picture, [3, 4] camera from world
    parameters: dict[int, list[float]]  # by camera


class Correspondences(NamedTuple):
    """Known points that a picture seems to show."""

    camera: CameraModel
    pixels: np.ndarray  # [K, 2]
    points: np.ndarray  # [K, 3]
    free_focal: bool


class Located(NamedTuple):
    pose: np.ndarray  # [3, 4]
    inliers: np.ndarray  # bool [K]
    focal: float
