"""Reads a capture, whatever its layout. No photo is decoded and nothing is written."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import get_args

import numpy as np

from mottle.datasets import inria, meshroom, nerfies, opensfm, panoptic
from mottle.datasets.capture import Capture, View
from mottle.datasets.colmap.reader import find_models, model_folders, read_colmap
from mottle.datasets.duplicates import without_copies
from mottle.datasets.finding import (
    RUN_FOLDERS,
    VIDEO_SUFFIXES,
    MissingPhotosError,
    child,
    files_in,
    photos_under,
    videos_in,
)
from mottle.datasets.llff import POSES_FILE, read_llff
from mottle.datasets.masks import MaskUse, with_masks
from mottle.datasets.metashape.reader import is_metashape, read_metashape
from mottle.datasets.multiview import camera_videos, read_multiview
from mottle.datasets.notes import listed
from mottle.datasets.realityscan import is_realityscan, read_realityscan
from mottle.datasets.recognising import PROJECT_SUFFIXES, scene_kind, unread_cameras
from mottle.datasets.registration import in_one_system
from mottle.datasets.sequence import as_sequence, check_unsolved
from mottle.datasets.source import list_source
from mottle.datasets.strays import warnings_about
from mottle.datasets.transforms.reader import MAIN_FILES, read_transforms
from mottle.errors import InputError
from mottle.files import is_own_output, is_run, user_path
from mottle.scene.camera import Camera

_EXPECTED = "a folder of photos, alone or with their cameras (a COLMAP model or a transforms.json, say)"
_MOVING_FILES = (panoptic.TRAIN_FILE, POSES_FILE, nerfies.MAIN_FILE)
_FILE_READERS = {
    ".json": read_transforms,
    ".npy": read_llff,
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


class NoPosesError(InputError):
    """Photos or video whose cameras have yet to be solved."""

    def __init__(self, path: Path, what: str = "has photos but no camera poses") -> None:
        super().__init__(
            f"{path} {what}. Solve them with `mottle poses {path} --out DIR` and give DIR, "
            "or let `mottle train` do so."
        )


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
    raise failures[0] if failures else _why_no_capture(path)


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
        *opensfm.opensfm_files(path),
        *meshroom.meshroom_files(path),
        *(file for file in [child(path, inria.MAIN_FILE)] if file.is_file() and inria.is_inria(file)),
    ]
    for file in files:
        if file not in moving:
            yield file.relative_to(path).as_posix(), partial(_read_file, file)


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
    if not path.exists():
        raise InputError(f"{path} does not exist. Give {_EXPECTED}.")
    if unread := unread_cameras(path):
        raise InputError(f"{path} is {unread[0]}, which Mottle does not read. {unread[1]}.")
    if suffix in _FILE_READERS and path.is_file():
        _refuse_scene(path)
        readers = (read for knows, read in _JSON_READERS.items() if suffix == ".json" and knows(path))
        return (_reader_of_moving(path) or next(readers, _FILE_READERS[suffix]))(path)
    if suffix in VIDEO_SUFFIXES:
        raise NoPosesError(path, "is a video, which has no camera poses")
    if suffix in (".zip", ".tar", ".gz", ".tgz", ".7z"):
        raise InputError(f"{path} is an archive. Unpack it and give the folder.")
    if path.stem.lower() in ("cameras", "images", "points3d"):
        raise InputError(f"{path} is one file of a capture. Give its folder, {path.parent}.")
    raise InputError(f"{path} is a file, not a capture. Give {_EXPECTED}.")


def _refuse_scene(path: Path) -> None:
    if kind := scene_kind(path):
        raise InputError(f"{path} is {kind}, not a capture. Give the photos that it was trained from.")


def _why_no_capture(path: Path) -> InputError:
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    names = {entry.name.lower() for entry in entries}
    if not entries:
        return InputError(f"{path} is empty. Give {_EXPECTED}.")
    # A run may have been written into the folder of its photos.
    has_footage = is_run(path) and not all(map(is_own_output, chain(photos_under(path), videos_in(path))))
    if not has_footage and (is_run(path) or {"scene.ply", "previews"} <= names):
        return InputError(
            f"{path} is the output of a training run, not a capture. Give the folder it was trained from."
        )
    _refuse_scene(path)
    for folder in model_folders(path):
        for found in files_in(folder, ".bin") + files_in(folder, ".txt"):
            if lacking := {"cameras": "images", "images": "cameras"}.get(found.stem.lower()):
                return InputError(
                    f"The COLMAP model in {folder} lacks {lacking}{found.suffix}. Copy or export all of it."
                )
    if names & {"transforms_test.json", "transforms_val.json"}:
        return InputError(f"{path} has held-out frames but no {MAIN_FILES[0]}. Copy the whole capture.")
    if panoptic.TEST_FILE in names:
        return InputError(f"{path} has held-out frames but no {panoptic.TRAIN_FILE}. Copy the whole capture.")
    if "rgb" in names and len(parts := names & {"camera", nerfies.MAIN_FILE}) == 1:
        lacking = "camera" if nerfies.MAIN_FILE in parts else nerfies.MAIN_FILE
        return InputError(f"{path} is laid out as for Nerfies, but has no {lacking}. Copy the whole capture.")
    if odd := [name for name in sorted(names) if name.startswith("transforms") and ".json" in name]:
        return InputError(f"{path} has {odd[0]} but no {MAIN_FILES[1]}. Rename it.")
    ours = RUN_FOLDERS if has_footage else ()
    if inner := [entry.name for entry in entries if entry.name not in ours and _looks_like_capture(entry)]:
        return InputError(
            f"{path} is not a capture itself, but holds {listed(inner)}. Give {path / inner[0]}, say."
        )
    if path.name.lower().startswith("images") and _looks_like_capture(path.parent):
        return InputError(
            f"{path} holds only the photos of a capture. Give the folder above it, {path.parent}."
        )
    unread, has_photos = unread_cameras(path), next(photos_under(path), None)
    if unread and has_photos:
        return NoPosesError(
            path, f"has {unread[0]}, which Mottle does not read. {unread[1]}, or else start from the photos"
        )
    if unread:
        return InputError(f"{path} has {unread[0]}, which Mottle does not read. {unread[1]}.")
    if has_photos:
        return NoPosesError(path)
    if videos_in(path):
        return NoPosesError(path, "has video but no camera poses")
    return InputError(f"{path} has neither photos nor camera poses. Give {_EXPECTED}.")


def _looks_like_capture(path: Path) -> bool:
    try:
        return path.is_dir() and next(_sources(path), None) is not None
    except OSError:
        return False
