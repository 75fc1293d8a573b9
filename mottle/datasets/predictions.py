"""Reads the cameras and depths that a network such as Depth Anything 3 or VGGT predicts, from one .npz file."""

import zipfile
from functools import lru_cache
from pathlib import Path

import numpy as np

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.finding import (
    MissingPhotosError,
    PhotoHeader,
    child,
    find_photos,
    photos_under,
    refuse_too_many,
)
from mottle.datasets.lens import Calibration
from mottle.datasets.notes import counted
from mottle.datasets.numpy_files import read_archived
from mottle.errors import InputError

PREDICTIONS = "predicted cameras"
_SPELLINGS = {
    "extrinsics": ("extrinsics", "extrinsic"),
    "intrinsics": ("intrinsics", "intrinsic"),
    "depth": ("depth",),
    "conf": ("conf", "depth_conf"),
    "names": ("names",),
}
_MOST_SQUEEZE = 0.06  # that rounding a photo's sides to whole patches changes its shape by; more is a crop
_DOUBTED = 0.1  # share of each map, by confidence, that counts as unknown
_POINTS = 50_000
_GREY = 128


def is_predictions(path: Path) -> bool:
    return {"extrinsics", "intrinsics"} <= _members(path).keys()


def is_damaged(path: Path) -> bool:
    """A file that is no archive at all, as one is that was cut short."""
    return path.is_file() and not zipfile.is_zipfile(path)


def _members(path: Path) -> dict[str, str]:
    """The arrays that it has, by their usual names."""
    try:
        with zipfile.ZipFile(path) as archive:
            files = set(archive.namelist())
    except (OSError, zipfile.BadZipFile, NotImplementedError, ValueError):
        return {}
    return {name: each for name, known in _SPELLINGS.items() for each in known if f"{each}.npy" in files}


def read_predictions(path: Path) -> Capture:
    members, notes = _members(path), list[str]()
    if not is_predictions(path):
        raise InputError(
            f"{path} is no archive of cameras. Save extrinsics [N, 3, 4], intrinsics [N, 3, 3] and depth [N, H, W] "
            "in it with numpy.savez."
        )
    poses = _numbers(path, members["extrinsics"], ((3, 4), (4, 4)))
    lenses = _numbers(path, members["intrinsics"], ((3, 3),), len(poses))
    refuse_too_many(len(poses), path)
    depths = depth_maps(path) if "depth" in members else None
    if depths is not None and len(depths) != len(poses):
        raise InputError(
            f"{path} has {len(poses)} cameras and {len(depths)} depth maps. Save one for each photo."
        )
    folder, names = _photo_names(path, "names" in members, len(poses), notes)
    photos, shots, points = find_photos(names, folder, path, notes), [], [np.empty((0, 3))]
    for index, (name, pose, lens) in enumerate(zip(names, poses, lenses, strict=True)):
        if name not in photos:
            continue
        where, rotation = f"In {path}, {name} has", pose[:3, :3]
        with np.errstate(all="ignore"):
            pose = pose_from_axes(rotation.T, -rotation.T @ pose[:3, 3], f"{where} a pose")
        size = 2 * lens[:2, 2] if depths is None else np.array(depths.shape[:0:-1])
        calibration = _calibration(lens, size, photos[name], where).checked(
            f"In {path}, the camera of {name}"
        )
        map_path = None if depths is None else path / str(index)
        shots.append(PosedPhoto(name, photos[name], pose, calibration, depth=map_path))
        if depths is not None:
            points.append(_points(depths[index], lens, pose, _POINTS // len(poses) + 1))
    cloud = np.concatenate(points)
    views = views_from_photos(shots, path, notes)
    return Capture(path.parent, PREDICTIONS, views, cloud, np.full(cloud.shape, _GREY, np.uint8), notes=notes)


def depth_maps(path: Path) -> np.ndarray:
    """[N, H, W] float32, with NaN where unknown. `View.depth` names one of them as `path / number`."""
    status = path.stat()
    return _depth_maps(path, status.st_mtime_ns, status.st_size)


@lru_cache(1)
def _depth_maps(path: Path, *_version: int) -> np.ndarray:
    members = _members(path)
    depths = _maps(path, "depth")
    depths[~(np.isfinite(depths) & (depths > 0))] = np.nan
    if "conf" in members:
        if (confidence := _maps(path, members["conf"])).shape != depths.shape:
            raise InputError(f"In {path}, {members['conf']} does not have the shape of depth. Leave it out.")
        for depth, each in zip(depths, np.nan_to_num(confidence), strict=True):
            depth[each < np.quantile(each, _DOUBTED)] = np.nan
    return depths


def _maps(path: Path, name: str) -> np.ndarray:
    array = read_archived(path, name)
    array = array[..., 0] if array.ndim > 3 and array.shape[-1] == 1 else array
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.ndim != 3 or array.dtype.kind not in "fiu" or not array.size:
        raise InputError(
            f"In {path}, {name} holds {array.dtype} of shape {list(array.shape)}; save it as [N, H, W]."
        )
    with np.errstate(over="ignore"):
        return np.array(array, np.float32)


def _numbers(
    path: Path, name: str, shapes: tuple[tuple[int, int], ...], count: int | None = None
) -> np.ndarray:
    array = read_archived(path, name)
    array = array[0] if array.ndim == 4 and len(array) == 1 else array  # a batch of one scene
    if (
        array.shape[1:] not in shapes
        or array.dtype.kind not in "fiu"
        or not 0 < len(array) == (count or len(array))
    ):
        raise InputError(
            f"In {path}, {name} holds {array.dtype} of shape {list(array.shape)}; "
            f"save one {shapes[0][0]}x{shapes[0][1]} matrix for each photo."
        )
    if not np.isfinite(array).all():
        raise InputError(f"In {path}, {name} has a number that is not finite. Predict the cameras again.")
    return array.astype(np.float64)


def _photo_names(path: Path, named: bool, count: int, notes: list[str]) -> tuple[Path, list[str]]:
    inner = child(path.parent, "images")
    folder = inner if inner.is_dir() else path.parent
    if named:
        names = read_archived(path, "names")
        if names.shape != (count,) or names.dtype.kind != "U":
            raise InputError(
                f"In {path}, names must hold the file name of each of the {counted(count, 'photo')}."
            )
        return folder, names.tolist()
    found = sorted(photo.relative_to(folder).as_posix() for photo in photos_under(folder))
    if len(found) != count:
        raise MissingPhotosError(
            f"{path} has cameras for {counted(count, 'photo')}, but {folder} has {len(found):,}. Put exactly those "
            "photos there, or save their file names in the archive as names."
        )
    notes.append(
        f"The cameras of {path.name} are paired with the photos in {folder}, in the order of their names."
    )
    return folder, found


def _calibration(lens: np.ndarray, size: np.ndarray, photo: PhotoHeader, where: str) -> Calibration:
    """From intrinsics for a picture of that `size`, to which the whole photo was squeezed."""
    shapes = [(photo.width, photo.height), *[(photo.height, photo.width)] * photo.sideways]
    for width, height in shapes if size.min() > 0 else ():
        x, y = width / size[0], height / size[1]
        if abs(np.log(x / y)) < _MOST_SQUEEZE:
            return Calibration(x * lens[0, 0], y * lens[1, 1], x * lens[0, 2], y * lens[1, 2], width, height)
    raise InputError(
        f"{where} a camera for {size[0]:.0f}x{size[1]:.0f} pixels, and the photo is {photo.width}x{photo.height}, "
        "another shape. If the network cropped or padded it, give the pictures that the network saw."
    )


def _points(depth: np.ndarray, lens: np.ndarray, pose: np.ndarray, most: int) -> np.ndarray:
    rows, columns = np.nonzero(np.isfinite(depth))
    chosen = np.random.default_rng(0).permutation(len(rows))[:most]
    rows, columns = rows[chosen], columns[chosen]
    x, y = (columns + 0.5 - lens[0, 2]) / lens[0, 0], (rows + 0.5 - lens[1, 2]) / lens[1, 1]
    return (np.c_[x, y, np.ones_like(x)] * depth[rows, columns, None] - pose[:3, 3]) @ pose[:3, :3]
