"""Parses a transforms.json into frames."""

from collections import ChainMap
from pathlib import Path

from mottle.datasets.finding import portable, refuse_too_many
from mottle.datasets.images import has_image_suffix
from mottle.datasets.json_files import Document, Entry, read_json
from mottle.errors import InputError

FOCAL_KEYS = ("x_fov", "fl_x", "camera_angle_x", "y_fov", "fl_y", "camera_angle_y")


def read_document(path: Path) -> Document:
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("frames"), list):
        raise InputError(f'{path} has no list of "frames", so it holds no cameras. Export it again.')
    refuse_too_many(len(document["frames"]), path)
    return document


def frames_of(path: Path, document: Document) -> list[Entry]:
    unfocused = {key: value for key, value in document.items() if key not in FOCAL_KEYS}
    frames = []
    for index, own in enumerate(document["frames"]):
        if not isinstance(own, dict) or not isinstance(own.get("file_path"), str):
            raise InputError(f'Frame {index} of {path} has no "file_path". Name its photo or remove it.')
        # A frame's focal length wins in whichever way it is written.
        shared = unfocused if own.keys() & FOCAL_KEYS else document
        name, suffix = own["file_path"].strip(), own.get("file_ext", document.get("file_ext"))  # of NRHints
        if has_image_suffix(name) or not str(suffix).startswith("."):
            suffix = ""
        if suffix in (".exr", ".npy"):
            raise InputError(
                f"{path} names {suffix} pictures, which Mottle does not read. Convert them to sRGB in PNG."
            )
        frames.append(Entry(photo_name(f"{name}{suffix}"), ChainMap(own, shared), path))
    return frames


def photo_name(file_path: str) -> str:
    name = portable(file_path.strip())
    return name if has_image_suffix(name.rpartition("/")[2]) else name + ".png"
