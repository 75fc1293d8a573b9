"""Writes a model in COLMAP's binary form, with the pictures' own names and pixels."""

import os
import struct
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from torch import Tensor

from mottle.datasets.colmap.records import CAMERA_MODELS
from mottle.poses.job import SourceImage
from mottle.poses.model import Reconstruction
from mottle.poses.starting import camera_models
from mottle.poses.vectors import summed

_KEYPOINT = np.dtype([("pixel", "<f8", 2), ("point", "<u8")])
_POINT = np.dtype(
    [("id", "<u8"), ("position", "<f8", 3), ("colour", "u1", 3), ("error", "<f8"), ("length", "<u8")]
)


def write_model(folder: Path, model: Reconstruction, pictures: list[SourceImage]) -> float:
    """Returns the mean reprojection error. Picture i is image i + 1, and so on; unmatched keypoints are left out."""
    folder.mkdir(parents=True)
    lens_of, placed = model.lenses.of_picture.tolist(), model.placed.nonzero()[:, 0].tolist()
    sizes = np.array([(picture.width, picture.height) for picture in pictures])
    scales = sizes / model.lenses.sizes[model.lenses.of_picture].cpu().numpy()

    cameras, examples = camera_models(model.lenses), {lens_of[index]: index for index in placed}
    with (folder / "cameras.bin").open("wb") as file:
        file.write(struct.pack("<Q", len(examples)))
        for lens, index in sorted(examples.items()):
            name, (x, y) = cameras[lens].name, scales[index]
            factors = {"f": (x + y) / 2, "cx": x, "cy": y, "w": x, "h": y}
            named = zip(CAMERA_MODELS[name], cameras[lens].parameters, strict=True)
            file.write(struct.pack("<IiQQ", lens + 1, list(CAMERA_MODELS).index(name), *sizes[index]))
            file.write(np.array([value * factors.get(key, 1) for key, value in named], "<f8").tobytes())

    owners, order = (each.cpu().numpy() for each in model.pictures.sort(stable=True))
    starts = owners.searchsorted(np.arange(len(pictures) + 1))
    keypoints = np.empty(len(order), _KEYPOINT)
    keypoints["pixel"] = model.features.pixels[model.seen].cpu().numpy()[order] * scales[owners]
    keypoints["point"] = model.point_of.cpu().numpy()[order] + 1
    rotations, centres = model.rotations[placed].cpu().numpy(), model.centres[placed].cpu().numpy()
    quaternions = np.roll(Rotation.from_matrix(rotations).as_quat(), 1, axis=1)
    with (folder / "images.bin").open("wb") as file:
        file.write(struct.pack("<Q", len(placed)))
        for index, quaternion, move in zip(
            placed, quaternions, -(rotations @ centres[..., None])[..., 0], strict=True
        ):
            own = keypoints[starts[index] : starts[index + 1]]
            file.write(struct.pack("<I7dI", index + 1, *quaternion, *move, lens_of[index] + 1))
            file.write(
                os.fsencode(pictures[index].name) + b"\0" + struct.pack("<Q", len(own)) + own.tobytes()
            )

    def mean(values: Tensor) -> np.ndarray:
        return (summed(values, model.point_of, len(model.points)) / model.lengths).cpu().numpy()

    points = np.empty(len(model.points), _POINT)
    points["id"], points["position"] = np.arange(len(points)) + 1, model.points.cpu().numpy()
    points["colour"] = np.rint(mean(model.features.colours[model.seen].T.float()).T)
    points["error"] = mean(model.errors() * model.points.new_tensor(scales[:, 0])[model.pictures])
    points["length"] = lengths = model.lengths.cpu().numpy()
    tracks = np.empty((len(order), 2), "<u4")
    tracks[order] = np.column_stack([owners + 1, np.arange(len(order)) - starts[owners]])
    # Each point's fixed part is followed by its track.
    parts = np.column_stack([np.full_like(lengths, _POINT.itemsize), 8 * lengths]).ravel()
    is_track = np.tile([False, True], len(points)).repeat(parts)
    data = np.empty(len(is_track), np.uint8)
    data[~is_track], data[is_track] = points.view(np.uint8), tracks.view(np.uint8).ravel()
    (folder / "points3D.bin").write_bytes(struct.pack("<Q", len(points)) + data.tobytes())
    return float(points["error"].mean())
