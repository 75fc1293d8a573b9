"""Finds SIFT features and stores them in a COLMAP database, where picture i is image i + 1."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image

from mottle.datasets import images
from mottle.datasets.poses.job import Picture, Report
from mottle.errors import InputError

# SIFT doubles a picture before it looks, which takes 0.5 GB a thread at this size.
PHOTO_SIZE, FRAME_SIZE = 1600, 1280
# Neighbouring frames are so alike that fewer features tie them together.
PHOTO_FEATURES, FRAME_FEATURES = 8192, 2048
FAINT_PEAK = 0.001  # a seventh of the usual contrast threshold, for pictures that yield few features
FEW_FEATURES = 1000
MAX_THREADS = 8
GUESSED_FOCAL = 1.2  # times the longer side


def working_scale(picture: Picture) -> float:
    """Pixels in which features are found, and errors judged, per pixel of the picture."""
    size = PHOTO_SIZE if picture.clip is None else FRAME_SIZE
    return min(1.0, size / max(picture.width, picture.height))


def working_size(picture: Picture) -> tuple[int, int]:
    scale = working_scale(picture)
    return max(1, round(picture.width * scale)), max(1, round(picture.height * scale))


def working_pixels(picture: Picture, mode: str) -> np.ndarray:
    size = working_size(picture)
    with images.opened(Path(picture.path)) as image:
        image.draft(None, size if image.width == picture.width else size[::-1])
        upright = images.over(images.decode(image, turned=True), (1.0, 1.0, 1.0))
        return np.asarray(upright.convert(mode).resize(size, Image.Resampling.LANCZOS))


def extract_features(database_path: Path, pictures: list[Picture], report: Report) -> list[int | None]:
    """Fill the database. Returns each picture's number of features, or None where it cannot be decoded."""
    counts: list[int | None] = []
    report("finding features", 0, len(pictures))
    with (
        pycolmap.Database.open(database_path) as database,
        ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool,
    ):
        _add_pictures(database, pictures)
        for image_id, features in enumerate(pool.map(_features, pictures), 1):
            keypoints, descriptors = features or (np.empty((0, 4), np.float32), np.empty((0, 128), np.uint8))
            database.write_keypoints(image_id, keypoints)
            database.write_descriptors(
                image_id, pycolmap.FeatureDescriptors(pycolmap.FeatureExtractorType.SIFT, descriptors)
            )
            counts.append(None if features is None else len(keypoints))
            report("finding features", image_id, len(pictures))
    return counts


def _add_pictures(database: pycolmap.Database, pictures: list[Picture]) -> None:
    sensors: dict[tuple[str, int, int], pycolmap.sensor_t] = {}
    for image_id, picture in enumerate(pictures, 1):
        key = picture.lens, picture.width, picture.height
        if key not in sensors:
            sensors[key] = _add_camera(database, picture, len(sensors) + 1)
        sensor = sensors[key]
        # Named by number, since COLMAP's lists of pairs cannot hold a name with a space.
        image = pycolmap.Image(name=str(image_id), camera_id=sensor.id, image_id=image_id)
        database.write_image(image, use_image_id=True)
        frame = pycolmap.Frame(frame_id=image_id, rig_id=sensor.id)
        frame.add_data_id(pycolmap.data_t(sensor, image_id))
        database.write_frame(frame, use_frame_id=True)


def _add_camera(database: pycolmap.Database, picture: Picture, camera_id: int) -> pycolmap.sensor_t:
    size = working_size(picture)
    focal = picture.focal * working_scale(picture) if picture.focal else GUESSED_FOCAL * max(size)
    camera = pycolmap.Camera.create_from_model_name(camera_id, "SIMPLE_RADIAL", focal, *size)
    camera.has_prior_focal_length = picture.focal is not None
    database.write_camera(camera, use_camera_id=True)
    rig = pycolmap.Rig(rig_id=camera_id)
    rig.add_ref_sensor(camera.sensor_id)
    database.write_rig(rig, use_rig_id=True)
    return camera.sensor_id


def _features(picture: Picture) -> tuple[np.ndarray, np.ndarray] | None:
    """Keypoints [K, 4] as x, y, scale and angle, and descriptors [K, 128]."""
    try:
        grey = working_pixels(picture, "L")
    except InputError:
        return None
    options = pycolmap.FeatureExtractionOptions(num_threads=1)
    options.sift.max_num_features = PHOTO_FEATURES if picture.clip is None else FRAME_FEATURES
    for peak in (options.sift.peak_threshold, FAINT_PEAK):
        options.sift.peak_threshold = peak
        extractor = pycolmap.FeatureExtractor.create(options, pycolmap.Device.cpu)
        keypoints, descriptors = extractor.extract_from_uint8_array(grey)
        if len(keypoints) >= FEW_FEATURES:
            break
    return pycolmap.keypoints_to_matrix(keypoints), np.array(descriptors.data)
