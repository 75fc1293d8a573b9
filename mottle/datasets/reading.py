"""Reads a capture, whatever its layout. Nothing is written, and of photos only the headers are decoded."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from mottle.datasets import images, inria, meshroom, nerfies, opensfm, panoptic, tensoir
from mottle.datasets.capture import Capture, View
from mottle.datasets.colmap.reader import find_models, read_colmap
from mottle.datasets.duplicates import without_copies
from mottle.datasets.finding import (
    MissingPhotosError,
    child,
    files_in,
)
from mottle.datasets.georeferencing import with_georeference
from mottle.datasets.llff import POSES_FILE, read_llff
from mottle.datasets.masks import MaskUse, with_masks
from mottle.datasets.metashape.reader import is_metashape, read_metashape
from mottle.datasets.multiview import camera_videos, read_multiview
from mottle.datasets.notes import listed
from mottle.datasets.one_photo import read_one_photo
from mottle.datasets.predictions import is_damaged, is_predictions, read_predictions
from mottle.datasets.realityscan import is_realityscan, read_realityscan
from mottle.datasets.recognising import PROJECT_SUFFIXES, unread_cameras
from mottle.datasets.refusals import NoPosesError, why_no_camera_file, why_no_capture
from mottle.datasets.registration import in_one_system
from mottle.datasets.sequence import as_sequence, check_unsolved
from mottle.datasets.source import list_source
from mottle.datasets.strays import warnings_about
from mottle.datasets.transforms.reader import MAIN_FILES, read_transforms
from mottle.errors import InputError
from mottle.files import user_path
from mottle.formats.recognition import describe_scene
from mottle.scene.camera import Camera

_MOVING_FILES = (panoptic.TRAIN_FILE, POSES_FILE, nerfies.MAIN_FILE)
_FILE_READERS = {
    ".json": read_transforms,
    ".npy": read_llff,
    ".npz": read_predictions,
    ".csv": read_realityscan,
    ".tsv": read_realityscan,
    ".xml": read_metashape,
    ".sfm": meshroom.read_meshroom,
}
_JSON_READERS = {
    opensfm.is_opensfm: opensfm.read_opensfm,
    inria.is_inria: inria.read_inria,
    meshroom.is_meshroom: meshroom.read_meshroom,
}
CAMERA_FILE_SUFFIXES = frozenset(_FILE_READERS) | PROJECT_SUFFIXES


def read_capture(
    path: Path | str,
    *,
    masks: MaskUse = "auto",
    dynamic: bool = False,
    keep_copies: bool = False,
    photos: Path | str | None = None,
) -> Capture:
    """The views and points of a folder of posed photos, or of one camera file or COLMAP model in it.

    A layout with times gives a moving capture. With `dynamic`, so does any other, as one camera's sequence.
    Of photos with the same bytes only one is kept, unless `keep_copies` is set. `photos` is the folder of a
    COLMAP model's photos, if they have moved.
    """
    path, moved = user_path(path), None if photos is None else user_path(photos)
    if masks not in get_args(MaskUse):
        raise InputError(f"--masks {masks} is not known; use auto, inverted or none.")
    try:
        capture = in_one_system(_read_folder(path, moved) if path.is_dir() else _read_file(path))
        capture = with_masks(capture, masks)
        if dynamic and capture.clip is None:
            capture = as_sequence(capture)
        if not keep_copies:
            capture = without_copies(capture)
        capture = with_georeference(capture)
    except NoPosesError:
        if dynamic:
            check_unsolved(list_source(path.resolve(), out=path.resolve().parent))
        raise
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. Check path and permissions."
        ) from error
    capture.notes.extend(warnings_about(capture))
    # Reading this path again makes the same choice.
    return replace(capture, path=path, views=_with_near_planes(capture.views))


def _with_near_planes(views: list[View]) -> list[View]:
    """The usual near plane suits a capture some units across, and would hide one measured in smaller numbers."""
    sample = np.stack([view.camera.position.numpy() for view in views[:: len(views) // 1000 + 1]])
    size = 4 * float(np.median(np.linalg.norm(sample - np.median(sample, axis=0), axis=1)))
    if not 1e-9 < size < 1:
        return views
    if views[0].camera.near != Camera.near:  # the layout has its own
        return views
    return [replace(view, camera=replace(view.camera, near=Camera.near * size)) for view in views]


def _read_folder(path: Path, moved: Path | None) -> Capture:
    """The capture of the first set of cameras whose photos are there."""
    sources, failures = dict(_sources(path, moved)), []
    for name, read in sources.items():
        try:
            capture = read()
        except MissingPhotosError as error:
            failures.append(error)
            continue
        if others := [other for other in sources if other != name]:
            capture.notes.append(f"Using {name}, not {listed(others)}; give a camera file to choose it.")
        capture.notes.extend(map(str, failures))
        return capture
    raise failures[0] if failures else why_no_capture(path, _looks_like_capture)


def _sources(path: Path, moved: Path | None = None) -> Iterator[tuple[str, Callable[[], Capture]]]:
    """Each set of cameras in a folder, by name, the best first."""
    # The layouts of moving scenes lead, since a model beside them covers one instant or has no times.
    moving = [file for name in _MOVING_FILES if _reader_of_moving(file := child(path, name))]
    for file in moving:
        yield file.name, partial(_read_file, file)
    models = find_models(path)
    main = [file for name in MAIN_FILES if (file := child(path, name)).is_file()][:1]
    if main:  # nerfstudio keeps the model that its file came from under `colmap`, with other photo names
        models = [model for model in models if not model.folder.is_relative_to(child(path, "colmap"))]
    if models:  # a model leads, since it has the points
        yield "the COLMAP model", partial(read_colmap, path, models, moved)
    files = [
        *main,
        *filter(is_metashape, files_in(path, ".xml")),
        *filter(is_realityscan, files_in(path, ".csv", ".tsv")),
        *filter(Path.is_file, [child(path, POSES_FILE)]),
        *filter(is_predictions, files_in(path, ".npz")),
        *opensfm.opensfm_files(path),
        *meshroom.meshroom_files(path),
        *(file for file in [child(path, inria.MAIN_FILE)] if file.is_file() and inria.is_inria(file)),
    ]
    for file in files:
        if file not in moving:
            yield file.relative_to(path).as_posix(), partial(_read_file, file)
    if not models and not files and tensoir.view_folders(path, "train"):
        yield "the folders of views", partial(tensoir.read_tensoir, path)
    if not models and not files and is_damaged(file := child(path, "cameras.npz")):
        yield file.name, partial(read_predictions, file)  # which refuses it by name


def _reader_of_moving(file: Path) -> Callable[[Path], Capture] | None:
    """If `file` is the main one of a layout that only moving scenes have."""
    name = file.name.lower() if file.is_file() else None
    if name == panoptic.TRAIN_FILE:
        return panoptic.read_panoptic
    if name == POSES_FILE and camera_videos(file.parent):
        return read_multiview
    if name == nerfies.MAIN_FILE and child(file.parent, "camera").is_dir():
        return nerfies.read_nerfies
    return None


def _read_file(path: Path) -> Capture:
    suffix = path.suffix.lower()
    if path.is_file() and images.has_image_suffix(path.name) and not describe_scene(path):
        return read_one_photo(path)
    if suffix not in _FILE_READERS or not path.is_file() or unread_cameras(path) or describe_scene(path):
        raise why_no_camera_file(path)
    readers = (read for knows, read in _JSON_READERS.items() if suffix == ".json" and knows(path))
    return (_reader_of_moving(path) or next(readers, _FILE_READERS[suffix]))(path)


def _looks_like_capture(path: Path) -> bool:
    try:
        return path.is_dir() and next(_sources(path), None) is not None
    except OSError:
        return False
