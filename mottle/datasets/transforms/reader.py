"""Pairs the frames of a transforms.json with their photos, masks and points, and holds some out."""

import os
from pathlib import Path

from mottle.datasets.assembly import PosedPhoto, views_from_photos
from mottle.datasets.capture import Capture, Mask, View
from mottle.datasets.finding import (
    PHOTO_FOLDERS,
    PhotoFile,
    child,
    find_photos,
    fullest_folder,
    match_photos,
    portable,
    view_name,
)
from mottle.datasets.json_files import Document, Entry
from mottle.datasets.notes import counted, listed
from mottle.datasets.points import Points, gather, points_beside
from mottle.datasets.timing import timed
from mottle.datasets.transforms.cameras import calibration_of, model_of, pose_of
from mottle.datasets.transforms.frames import frames_of, photo_name, read_document
from mottle.datasets.transforms.times import camera_of, moves, rate_of, time_of, with_rig, with_times
from mottle.errors import InputError
from mottle.formats.ply.vertices import point_cloud_blocks

MAIN_FILES = ("transforms_train.json", "transforms.json")  # the first that exists is read
_IGNORED = {
    ("depth_file_path", "depth_path"): "The frames have depth maps, which are ignored.",
    (
        "rolling_shutter",
        "transform_matrix_end",
    ): "Motion during an exposure is ignored: each photo has one pose.",
}


def read_transforms(main: Path) -> Capture:
    """The capture whose training frames, or all of whose frames, are in the file `main`."""
    notes: list[str] = []
    document = read_document(main)
    train, test = _split(main, document, notes)
    if shared := {frame.name for frame in train} & {frame.name for frame in test}:
        notes.append(f"Not holding out {counted(len(shared), 'photo')} also listed for training.")
        test = [frame for frame in test if frame.name not in shared]
    if moving := moves(train, notes):
        train, test = with_times(train, notes), with_times(test, notes)

    train_shots, test_shots = _shots(train, notes, moving), _shots(test, notes, moving, optional=True)
    trained = {shot.photo.path for shot in train_shots}  # two spellings of a name can find one file
    test_shots = [shot for shot in test_shots if shot.photo.path not in trained]
    shots = train_shots + test_shots
    views = views_from_photos(with_rig(shots) if moving else shots, main, notes)
    for keys, note in _IGNORED.items():
        if any(key in frame.fields for frame in train for key in keys):
            notes.append(note)
    layout = ("D-NeRF" if moving else "Blender") if _is_blender(main) else "transforms.json"
    held = {shot.name for shot in test_shots}
    test_names = frozenset(view.name for view in views if view.photo in held)
    capture = Capture(main.parent, layout, views, *_points(main, document, views, notes), test_names, notes)
    return timed(capture, rate_of(train[0])) if moving else capture


def _is_blender(main: Path) -> bool:
    return main.name.lower() == MAIN_FILES[0]


def _split(main: Path, document: Document, notes: list[str]) -> tuple[list[Entry], list[Entry]]:
    """Training and held-out frames. The test frames are held out, or failing those the validation frames."""
    frames, parts = frames_of(main, document), {}
    for part in ("train", "test", "val"):
        path, names = child(main.parent, f"transforms_{part}.json"), document.get(f"{part}_filenames")
        if part != "train" and path.is_file() and main.name.lower() in MAIN_FILES:
            parts[part] = frames_of(path, read_document(path))
        elif names is not None:
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise InputError(
                    f'"{part}_filenames" in {main} is not a list of paths. Correct or remove it.'
                )
            wanted = set(map(photo_name, names))
            parts[part] = [frame for frame in frames if frame.name in wanted]
    test, val = parts.get("test", []), parts.get("val", [])
    # Beside transforms_train.json the other files add frames; in transforms.json they pick some out.
    reserved = set() if _is_blender(main) else {frame.name for frame in test + val}
    train = parts.get("train", [frame for frame in frames if frame.name not in reserved])
    if not train:
        raise InputError(f"{main} has no frames to train on. Add some or export the cameras again.")
    if test and (unused := {frame.name for frame in val} - {frame.name for frame in train + test}):
        notes.append(f"Left out {counted(len(unused), 'validation view')}; the test views are held out.")
    return train, test or val


def _shots(
    frames: list[Entry], notes: list[str], moving: bool, *, optional: bool = False
) -> list[PosedPhoto]:
    if not frames:
        return []
    for frame in frames:
        model_of(frame)  # a camera that cannot be read matters more than missing photos
    photos = _photos(frames, notes, optional=optional)
    frames = [frame for frame in frames if frame.name in photos]
    masks = _masks(frames, notes)
    return [
        PosedPhoto(
            view_name(f.name),
            photos[f.name],
            pose_of(f),
            calibration_of(f, photos[f.name]),
            masks.get(f.name),
            *((time_of(f), camera_of(f)) if moving else (None, None)),
        )
        for f in frames
    ]


def _photos(frames: list[Entry], notes: list[str], *, optional: bool) -> dict[str, PhotoFile]:
    """nerfstudio names the photos in `images`, and people often keep only its smaller copies."""
    source, names = frames[0].source, [frame.name for frame in frames]
    if all(frame.name.startswith("images/") and "w" in frame.fields for frame in frames):
        inner = [name.removeprefix("images/") for name in names]
        folders = [child(source.parent, name) for name in PHOTO_FOLDERS[:-1]]
        if (folder := fullest_folder(inner, folders)) != folders[0]:
            notes.append(f"The photos are read from {folder}.")
            found = find_photos(inner, folder, source, notes, optional=optional)
            return {f"images/{name}": photo for name, photo in found.items()}
    return find_photos(names, source.parent, source, notes, optional=optional)


def _masks(frames: list[Entry], notes: list[str]) -> dict[str, Mask]:
    named = {f.name: portable(str(f.fields["mask_path"])) for f in frames if f.fields.get("mask_path")}
    if not named:
        return {}
    source = frames[0].source
    paths = match_photos(list(named.values()), source.parent, masks=True)
    if missing := sorted(set(named.values()) - paths.keys()):
        notes.append(f"{source.name} names {counted(len(missing), 'missing mask')}: {listed(missing)}.")
    return {name: Mask(paths[mask]) for name, mask in named.items() if mask in paths}


def _points(main: Path, document: Document, views: list[View], notes: list[str]) -> Points:
    if name := document.get("ply_file_path"):
        path = main.parent / portable(str(name))
        if os.path.isfile(path := child(path.parent, path.name)):  # noqa: PTH113 (no error if too long)
            return gather(point_cloud_blocks(path), path, notes)
        notes.append(f"{main.name} names the points {portable(str(name))}, which are missing.")
    return points_beside(main.parent, views, notes)
