"""Pairs the frames of a transforms.json with their photos, masks and points, and holds some out."""

from collections.abc import Iterator
from pathlib import Path

from mottle.datasets.assembly import PosedPhoto, views_from_photos
from mottle.datasets.capture import Capture, Mask
from mottle.datasets.depths import OWN_MAPS
from mottle.datasets.finding import (
    PHOTO_FOLDERS,
    PhotoHeader,
    child,
    find_photos,
    fullest_folder,
    match_photos,
    portable,
    view_name,
)
from mottle.datasets.json_files import Document, Entry
from mottle.datasets.notes import ROLLING_SHUTTER, counted, listed
from mottle.datasets.timing import timed
from mottle.datasets.transforms.cameras import calibration_of, model_of, pose_of
from mottle.datasets.transforms.frames import frames_of, photo_name, read_document
from mottle.datasets.transforms.lamps import lamp_of
from mottle.datasets.transforms.points import points_of
from mottle.datasets.transforms.times import camera_of, moves, rate_of, time_of, with_rig, with_times
from mottle.errors import InputError

MAIN_FILES = ("transforms_train.json", "transforms.json")  # the first that exists is read
_DEPTH_KEYS = ("depth_file_path", "depth_path")  # nerfstudio's and instant-ngp's
_SHUTTER_KEYS = ("rolling_shutter", "rolling_shutter_time")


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
    notes += _remarks(train, train_shots)
    layout = ("D-NeRF" if moving else "Blender") if _is_blender(main) else "transforms.json"
    held = {shot.name for shot in test_shots}
    test_names = frozenset(view.name for view in views if view.photo in held)
    points = points_of(Entry("", document, main), views, notes)
    capture = Capture(main.parent, layout, views, *points, test_names, notes)
    return timed(capture, rate_of(train[0])) if moving else capture


def _remarks(train: list[Entry], photos: list[PosedPhoto]) -> Iterator[str]:
    if count := sum(photo.depth is not None for photo in photos):
        yield f"The frames name {counted(count, 'depth map')}. To train with them, pass --depths {OWN_MAPS}."
    if count := sum(photo.lamp is not None for photo in photos):
        yield f"The frames place a point light in {counted(count, 'photo')}, so the scene can be relit."
    if any(
        frame.fields.get(key) not in (None, 0, [0] * 3, [0] * 4) for frame in train for key in _SHUTTER_KEYS
    ):
        yield ROLLING_SHUTTER
    elif any("transform_matrix_end" in frame.fields for frame in train):
        yield "Motion during an exposure is ignored: each photo has one pose."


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
    masks, depths = (
        _named_files(frames, ("mask_path",), "mask", notes),
        _named_files(frames, _DEPTH_KEYS, "depth map", notes),
    )
    return [
        PosedPhoto(
            view_name(f.name),
            photos[f.name],
            pose_of(f),
            calibration_of(f, photos[f.name]),
            Mask(masks[f.name]) if f.name in masks else None,
            *((time_of(f), camera_of(f)) if moving else (None, None)),
            depth=depths.get(f.name),
            lamp=lamp_of(f),
        )
        for f in frames
    ]


def _photos(frames: list[Entry], notes: list[str], *, optional: bool) -> dict[str, PhotoHeader]:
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


def _named_files(frames: list[Entry], keys: tuple[str, ...], noun: str, notes: list[str]) -> dict[str, Path]:
    """The file that each frame names under one of `keys`."""
    named = {f.name: portable(str(f.fields[key])) for f in frames for key in keys if f.fields.get(key)}
    if not named:
        return {}
    source = frames[0].source
    paths = match_photos(list(named.values()), source.parent, masks=True)
    if missing := sorted(set(named.values()) - paths.keys()):
        notes.append(f"{source.name} names {counted(len(missing), f'missing {noun}')}: {listed(missing)}.")
    return {name: paths[file] for name, file in named.items() if file in paths}
