"""Finds the depth map of each photo, and resamples it as that photo's view sees it."""

import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mottle.datasets import images
from mottle.datasets.capture import Capture, View
from mottle.datasets.finding import folded
from mottle.datasets.lens import Calibration
from mottle.datasets.notes import counted, listed
from mottle.datasets.numpy_files import map_array
from mottle.datasets.pinholes import Pinhole
from mottle.datasets.predictions import depth_maps
from mottle.datasets.warping import warps
from mottle.errors import InputError
from mottle.files import user_path
from mottle.scene.camera import Camera

OWN_MAPS = "capture"  # in place of a folder: the maps that the camera file names

_SUFFIXES = (".png", ".npy")  # of two with one name, the later is taken
_ENDINGS = ("", "_depth", ".depth")
_PNG_STEP = 1e-3  # sensors write millimetres
KINDS = {
    "absolute": "absolute depth, in the capture's units",
    "scaled": "scaled depth, whose unit is fitted to each view",
    "inverse": "inverse depth, whose scale and offset are fitted to each view",
}


@dataclass(frozen=True)
class DepthFiles:
    folder: Path
    views: Sequence[View]
    paths: list[Path | None]  # for each view

    def note(self, kind: str, chosen: bool) -> str:
        """How many maps there are and how they are read; `chosen` if that was left to `--depth-kind auto`."""
        photos = {view.photo: path for view, path in zip(self.views, self.paths, strict=True)}
        bare = [photo for photo, path in photos.items() if path is None]
        return (
            f"Found depth maps for {len(photos) - len(bare):,} of {counted(len(photos), 'training photo')} in "
            f"{self.folder}. They are read as {KINDS[kind]}"
            + (" (chosen by --depth-kind auto)." if chosen else ".")
            + (f" There is none for {listed(bare)}." if bare else "")
        )


def find_depths(capture: Capture, views: Sequence[View], given: Path | str) -> DepthFiles:
    """The maps of the training `views` in the folder `given`, from the working folder or else from the capture."""
    given, named = user_path(given), [view.depth for view in views if view.depth]
    if str(given) == OWN_MAPS and named:
        return DepthFiles(_common_folder(named), views, _checked([view.depth for view in views], views))
    home = capture.path if capture.path.is_dir() else capture.path.parent
    photos = _common_folder([view.path for view in views])  # solved poses lie apart from their photos
    folders = [base / given for base in (Path(), home, photos, photos.parent) if (base / given).is_dir()]
    if not folders:
        raise InputError(
            f"There is no folder {given}, here or in {home}. Give --depths a folder with a map for each photo."
        )
    # Another capture's folder of that name may lie in the working folder.
    folder = max(dict.fromkeys(folders), key=lambda each: sum(map(bool, _matched(each, views))))
    return DepthFiles(folder, views, find_depth_maps(folder, views))


def _common_folder(files: list[Path]) -> Path:
    try:
        return Path(os.path.commonpath([file.absolute().parent for file in files]))
    except ValueError:  # on several drives
        return files[0].parent


def find_depth_maps(folder: Path, views: Sequence[View]) -> list[Path | None]:
    """For each view. Leading folders of a photo's name may be left out, where that leaves no doubt."""
    if not any(found := _matched(folder, views)):
        raise InputError(
            f"Nothing in {folder} matches a training photo. Name the depth maps after them, such as "
            f"{Path(views[0].photo).stem}.png or .npy."
        )
    return _checked(found, views)


def _matched(folder: Path, views: Sequence[View]) -> list[Path | None]:
    """A map that the camera file names is taken first, if it lies in `folder`."""
    files = {
        folded(path.relative_to(folder).with_suffix("").as_posix()): path
        for suffix in _SUFFIXES
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() == suffix
    }
    inside = folder.resolve()
    return [
        view.depth
        if view.depth and view.depth.parent.resolve().is_relative_to(inside)
        else next((files[name] for name in _names(view) if name in files), None)
        for view in views
    ]


def _checked(found: list[Path | None], views: Sequence[View]) -> list[Path | None]:
    claims = Counter(
        path for path, _ in {(path, view.photo) for path, view in zip(found, views, strict=True)}
    )
    for path, view in zip(found, views, strict=True):
        if path and view.cut_from:
            raise InputError(
                f"{path} belongs to a fisheye or 360 photo, which has no one axis of depth. "
                "Remove it, or leave out --depths."
            )
        if path and claims[path] > 1:
            raise InputError(
                f"{path} could belong to {claims[path]} photos. Put each map in a folder named as its photo's is."
            )
    return found


def load_depth_map(path: Path, view: View, camera: Camera) -> np.ndarray:
    """[H, W] float32 for `camera`, which is the view's at any size. NaN is unknown. No two values are mixed."""
    archived = path.parent.is_file()  # its shape was checked with its cameras
    values = depth_maps(path.parent)[int(path.name)] if archived else _read(path)
    (height, width), (photo_width, photo_height) = values.shape, view.photo_size
    if not archived and not images.same_shape((width, height), view.photo_size):
        raise InputError(
            f"The depth map {path} is {width}x{height}, but its photo is {photo_width}x{photo_height}, "
            "another shape. Make it again from that photo, or remove it."
        )
    x = (np.arange(camera.width) + 0.5) / camera.width
    y = (np.arange(camera.height)[:, None] + 0.5) / camera.height
    seen = None
    if view.lens is not None:
        pinhole = Calibration(camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height)
        (warp,) = warps(view.lens, (Pinhole(pinhole, view.aim),))
        x, y, seen = warp.grid[..., 0], warp.grid[..., 1], warp.seen
    rows, columns = (y * height).astype(int).clip(max=height - 1), (x * width).astype(int).clip(max=width - 1)
    with np.errstate(over="ignore"):
        result = np.array(values[rows, columns], np.float32)
    return np.where(np.isfinite(result) & (True if seen is None else seen), result, np.nan)


def _names(view: View) -> list[str]:
    parts = folded(view.photo).split("/")
    names = ["/".join(parts[first:]) for first in range(len(parts))]
    return [base + end for name in names for base in (name, posixpath.splitext(name)[0]) for end in _ENDINGS]


def _read(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        values = map_array(path)
        values = values.squeeze() if values.ndim > 2 else values
        if values.ndim != 2 or values.dtype.kind not in "fiu" or not values.size:
            raise InputError(
                f"The depth map {path} holds {values.dtype} of shape {list(values.shape)}; "
                "save one number for each pixel, as [height, width]."
            )
        return values
    try:
        with Image.open(path) as file:
            values = np.asarray(file if file.mode.startswith("I") else file.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the depth map {path}: {error}. Replace it or remove it.") from error
    if values.ndim == 3 and (values != values[..., :1]).any():
        raise InputError(
            f"The depth map {path} is in false colours. Save it as a 16-bit grey PNG, or as .npy."
        )
    return (values if values.ndim == 2 else values[..., 0]) * np.float32(_PNG_STEP)
