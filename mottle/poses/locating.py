"""Finds where a picture that the mapper left out was taken, by matching its features with the model's points.

The mapper knows only matches that were unambiguous between two whole pictures and fitted a relative pose,
which is found from five or seven right ones. Here the only rivals are the model's points, and three suffice.
"""

import numpy as np
import pycolmap
from scipy.spatial import KDTree

from mottle.poses.mapping import Model

RATIO = 0.9  # of the distances to the best point and to the next best
MAX_ERROR = 4.0  # working pixels
MIN_SEEDS = 20  # matches that agree on a pose; unrelated pictures reach about 6
MIN_MATCHES = 40  # once that pose has shown where to look for more
CLOSE = 0.45  # radians between descriptors, within which a feature beside a projected point is that point
_ROWS = 512  # features compared at a time


def locate(
    model: Model, database: pycolmap.Database, image_id: int, neighbours: list[int], seed: int
) -> bool:
    """Add the image to `model` if its pose is clear from the points that the images `neighbours` see."""
    point_ids, known = _observations(model, database, neighbours)
    pixels = database.read_keypoints(image_id)[:, :2].astype(float)
    if min(len(point_ids), len(pixels)) < MIN_MATCHES:
        return False
    descriptors = _descriptors(database, image_id)
    positions = np.array([model.point3D(point).xyz for point in point_ids.tolist()])
    camera_id = database.read_image(image_id).camera_id
    calibrated = any(model.image(index).camera_id == camera_id for index in model.reg_image_ids())
    camera = model.camera(camera_id) if calibrated else database.read_camera(camera_id)

    estimation = pycolmap.AbsolutePoseEstimationOptions()
    refinement = pycolmap.AbsolutePoseRefinementOptions()
    estimation.ransac.mergedict({"max_error": MAX_ERROR, "min_inlier_ratio": 0.02, "random_seed": seed})
    estimation.estimate_focal_length = not (calibrated or camera.has_prior_focal_length)
    refinement.refine_focal_length = not calibrated
    features, rows = _distinct_matches(descriptors, known, point_ids)
    for needed in (MIN_SEEDS, MIN_MATCHES, MIN_MATCHES):
        if len(rows) < needed:
            return False
        found = pycolmap.estimate_and_refine_absolute_pose(
            pixels[features], positions[rows], camera, estimation, refinement
        )
        if found is None or found["num_inliers"] < needed:
            return False
        pose, inliers = found["cam_from_world"], found["inlier_mask"]
        seen = dict(zip(features[inliers].tolist(), point_ids[rows[inliers]].tolist(), strict=True))
        projected = np.asarray(camera.img_from_cam(pose * positions))
        features, rows = _matches_beside(projected, known, point_ids, pixels, descriptors)

    _add_image(model, pycolmap.Image(str(image_id), pixels, camera_id, image_id), camera, pose)
    for feature, point in seen.items():
        model.add_observation(point, pycolmap.TrackElement(image_id, feature))
    return True


def _descriptors(database: pycolmap.Database, image_id: int) -> np.ndarray:
    descriptors = np.array(database.read_descriptors(image_id).data, np.float32)
    return descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True).clip(1)


def _observations(model: Model, database: pycolmap.Database, ids: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """[O] point ids, and [O, 128] how those points look in these images."""
    point_ids, descriptors = [], []
    for image in map(model.image, ids):
        point_ids += [point.point3D_id for point in image.get_observation_points2D()]
        descriptors.append(_descriptors(database, image.image_id)[image.get_observation_point2D_idxs()])
    return np.array(point_ids, np.int64), np.concatenate(descriptors)


def _distinct_matches(
    descriptors: np.ndarray, known: np.ndarray, point_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Features, and the rows of `known` that they resemble clearly more than any other point."""
    rows, cosines = [], []
    for start in range(0, len(descriptors), _ROWS):
        likeness = descriptors[start : start + _ROWS] @ known.T
        rows.append(likeness.argmax(axis=1))
        best = likeness.max(axis=1)
        likeness[point_ids == point_ids[rows[-1], None]] = 0
        cosines.append(np.stack([best, likeness.max(axis=1)]))
    nearest, rival = np.arccos(np.concatenate(cosines, axis=1).clip(0, 1))
    features = np.flatnonzero(nearest < RATIO * rival)
    return _one_to_one(features, np.concatenate(rows)[features], nearest[features], point_ids)


def _matches_beside(
    projected: np.ndarray,
    known: np.ndarray,
    point_ids: np.ndarray,
    pixels: np.ndarray,
    descriptors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Features, and the rows of `known` that are `projected` beside them and look like them."""
    visible = np.flatnonzero(np.isfinite(projected).all(axis=1))
    gaps, nearest = KDTree(pixels).query(projected[visible], 4, distance_upper_bound=2 * MAX_ERROR)
    near = np.isfinite(gaps)
    features, rows = nearest[near], visible[np.nonzero(near)[0]]
    angles = np.arccos(np.einsum("ij,ij->i", descriptors[features], known[rows]).clip(0, 1))
    close = angles < CLOSE
    return _one_to_one(features[close], rows[close], angles[close], point_ids)


def _one_to_one(
    features: np.ndarray, rows: np.ndarray, costs: np.ndarray, point_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(costs, kind="stable")
    for keys in (features, point_ids[rows]):
        order = order[np.sort(np.unique(keys[order], return_index=True)[1])]
    return features[order], rows[order]


def _add_image(model: Model, image: pycolmap.Image, camera: pycolmap.Camera, pose: pycolmap.Rigid3d) -> None:
    if model.exists_camera(camera.camera_id):
        model.camera(camera.camera_id).params = camera.params
    else:
        model.add_camera_with_trivial_rig(camera)
    if model.exists_image(image.image_id):
        model.frame(image.image_id).rig_from_world = pose
        model.register_frame(image.image_id)
    else:
        model.add_image_with_trivial_frame(image, pose)
