"""Finds SIFT features and stores them in a COLMAP database, where picture i is image i + 1."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap
from PIL import Image

from mottle.datasets import images
from mottle.errors import InputError
from mottle.poses.job import Picture, Report
from mottle.poses.masking import clearance

# SIFT doubles a picture before it looks, which takes 0.5 GB a thread at this size.
PHOTO_SIZE, FRAME_SIZE = 1600, 1280
# Neighbouring frames are so alike that fewer features tie them together.
PHOTO_FEATURES, FRAME_FEATURES = 8192, 2048
USUAL_PEAK, FAINT_PEAK = 0.02 / 3, 0.0015  # contrast thresholds; the second for pictures with few features
FEW_FEATURES = 1000
THREADS = min(os.cpu_count() or 1, 8)
BATCH = max(4, 2 * THREADS)  # pictures between two reports of progress
GUESSED_FOCAL = 1.2  # times the longer side

Features = tuple[np.ndarray, np.ndarray]  # keypoints [K, 6], x and y first, and uint8 descriptors [K, 128]
_NO_FEATURES = np.empty((0, 6), np.float32), np.empty((0, 128), np.uint8)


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
    faint = False
    with pycolmap.Database.open(database_path) as database:
        _add_pictures(database, pictures)
        for _, alike in groupby(pictures, key=lambda picture: picture.clip):
            run = list(alike)
            for start in range(0, len(run), BATCH):
                report("finding features", len(counts), len(pictures))
                with TemporaryDirectory(dir=database_path.parent) as folder:
                    found, faint = _batch_features(run[start : start + BATCH], Path(folder), faint)
                for features in map(_unmasked, found, run[start:]):
                    counts.append(None if features is None else len(features[0]))
                    keypoints, descriptors = features or _NO_FEATURES
                    database.write_keypoints(len(counts), keypoints)
                    database.write_descriptors(
                        len(counts),
                        pycolmap.FeatureDescriptors(pycolmap.FeatureExtractorType.SIFT, descriptors),
                    )
    report("finding features", len(counts), len(pictures))
    return counts


def _unmasked(features: Features | None, picture: Picture) -> Features | None:
    if features is None or (room := clearance(picture, working_size(picture))) is None:
        return features
    keypoints, descriptors = features
    x, y = keypoints[:, :2].astype(int).T
    scales = np.hypot(keypoints[:, 2], keypoints[:, 4])
    clear = room[y.clip(0, len(room) - 1), x.clip(0, room.shape[1] - 1)] > 2 * scales
    return keypoints[clear], descriptors[clear]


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


def _batch_features(pictures: list[Picture], folder: Path, faint: bool) -> tuple[list[Features | None], bool]:
    """Also returns whether these pictures were `faint`, which spares the next batch a futile first look."""

    # COLMAP reads files, and only then uses several threads. Ours have what training will see, upright.
    def save(index: int) -> str | None:
        try:
            pixels = working_pixels(pictures[index], "L")
        except InputError:
            return None
        Image.fromarray(pixels).save(folder / f"{index}.pgm")
        return f"{index}.pgm"

    with ThreadPoolExecutor(THREADS) as pool:
        names = list(pool.map(save, range(len(pictures))))
    limit = PHOTO_FEATURES if pictures[0].clip is None else FRAME_FEATURES
    readable = [name for name in names if name]
    found = {} if faint else _sift(folder, readable, limit, USUAL_PEAK)
    poor = [name for name in readable if name not in found or len(found[name][0]) < FEW_FEATURES]
    found |= _sift(folder, poor, limit, FAINT_PEAK)
    still_poor = sum(len(found[name][0]) < 2 * FEW_FEATURES for name in poor)
    return [found[name] if name else None for name in names], 2 * still_poor > len(pictures)


def _sift(folder: Path, names: list[str], limit: int, peak: float) -> dict[str, Features]:
    if not names:
        return {}
    options = pycolmap.FeatureExtractionOptions(num_threads=THREADS)
    options.sift.max_num_features, options.sift.peak_threshold = limit, peak
    path = folder / f"{peak}.db"
    pycolmap.extract_features(path, folder, names, extraction_options=options, device=pycolmap.Device.cpu)
    with pycolmap.Database.open(path) as database:
        return dict.fromkeys(names, _NO_FEATURES) | {
            image.name: (
                np.array(database.read_keypoints(image.image_id)),
                np.array(database.read_descriptors(image.image_id).data),
            )
            for image in database.read_all_images()
        }
