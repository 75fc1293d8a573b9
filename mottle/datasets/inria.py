"""Reads the cameras.json in an output folder of Inria's trainer, and of the many that are derived from it."""

import ast
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.finding import (
    PHOTO_FOLDERS,
    MissingPhotosError,
    child,
    natural,
    portable,
    refuse_too_many,
    view_name,
)
from mottle.datasets.json_files import Entry, read_json
from mottle.datasets.lens import Calibration
from mottle.datasets.pairing import ListedPhoto, find_listed_photos
from mottle.datasets.points import points_beside
from mottle.datasets.text_files import beginning
from mottle.datasets.transforms.reader import MAIN_FILES, read_transforms
from mottle.errors import InputError
from mottle.scene.camera import Camera

MAIN_FILE, SETTINGS_FILE = "cameras.json", "cfg_args"
_HOLDOUT = 8  # with --eval


def is_inria(path: Path) -> bool:
    """OpenDroneMap has a cameras.json too, with lenses alone."""
    return '"img_name"' in beginning(path).lower()


def read_inria(path: Path) -> Capture:
    """The folder holds no photos, so they are looked for where the run found them, and then around it."""
    notes: list[str] = []
    entries, settings = _entries(path), _settings(path.parent)
    stated = portable(str(settings["source_path"])) if settings.get("source_path") else None
    sources = _sources(path.parent, stated)
    for source in sources:
        # A Blender scene's names are not unique, and the run keeps the frame of its cameras.
        if not child(source, "sparse").is_dir() and child(source, MAIN_FILES[0]).is_file():
            capture = read_transforms(child(source, MAIN_FILES[0]))
            first = entries[0].array("position", (3,))
            if any(np.allclose(view.camera.position.numpy(), first, atol=1e-4) for view in capture.views):
                capture.notes.append(
                    f"The cameras and photos are read from {source}, which the run was trained on."
                )
                return capture
    names = [portable(str(settings.get("images") or "images")), *PHOTO_FOLDERS]
    folders = [child(base, name) for base in (*sources, path.parent) for name in names[:-1]]
    folders += [path.parent] * (
        not child(path.parent, "point_cloud").is_dir()
    )  # a run's own pictures are renders
    try:
        found = find_listed_photos([ListedPhoto(entry.name) for entry in entries], path, notes, folders)
    except MissingPhotosError as error:
        raise MissingPhotosError(_why_no_photos(path, stated)) from error
    photos = {}
    for index, (entry, each) in enumerate(zip(entries, found, strict=True)):
        if each is not None:
            photos[index] = PosedPhoto(
                view_name(each[1].named(each[0])), each[1], _pose(entry), _calibration(entry)
            )
    views = views_from_photos(list(photos.values()), path, notes)
    notes.append(f"The photos are read from {views[0].path.parent}.")
    held = frozenset(photos[index].name for index in _held_out(entries, settings) if index in photos)
    return Capture(path.parent, "Inria output", views, *points_beside(path.parent, views, notes), held, notes)


def inria_cameras(path: Path) -> dict[str, Camera]:
    """The cameras of a cameras.json by name, for drawing its scene where the photos are not at hand."""
    cameras = {}
    for number, entry in enumerate(_entries(path)):
        c, name = _calibration(entry), view_name(entry.name)
        camera = Camera(torch.from_numpy(_pose(entry)), c.fx, c.fy, c.cx, c.cy, c.width, c.height)
        cameras[f"{number}/{name}" if name in cameras else name] = camera
    return cameras


def _entries(path: Path) -> list[Entry]:
    records = read_json(path)
    if (
        not records
        or not isinstance(records, list)
        or not all(isinstance(each, dict) and "img_name" in each for each in records)
    ):
        raise InputError(f'{path} is not a list of cameras that each have an "img_name". Copy it again.')
    refuse_too_many(len(records), path)
    return [Entry(portable(str(each["img_name"]).strip()), each, path, noun="camera") for each in records]


def _settings(folder: Path) -> dict[str, Any]:
    """The file is a call in Python's syntax, which is parsed and never run."""
    settings = {}
    if (path := child(folder, SETTINGS_FILE)).is_file():
        with suppress(SyntaxError, ValueError, RecursionError):
            call = ast.parse(beginning(path).strip(), mode="eval").body
            for keyword in call.keywords if isinstance(call, ast.Call) else ():
                if isinstance(keyword.value, ast.Constant):
                    settings[str(keyword.arg)] = keyword.value.value
    return settings


def _sources(folder: Path, stated: str | None) -> list[Path]:
    """The run's data set, also if the two have been moved together, as in `output/garden` and `data/garden`."""
    above = list(folder.absolute().parents)[:2]
    parts = view_name(stated).split("/") if stated else []
    moved = [base.joinpath(*parts[-count:]) for base in above for count in (3, 2, 1) if parts]
    places = [Path(stated), *moved] if stated else []
    others = [each for each in dict.fromkeys(places + above[:1]) if each != folder.absolute()]
    return list(
        filter(os.path.isdir, others)
    )  # unlike Path.is_dir, it raises no error for a name that is too long


def _why_no_photos(path: Path, stated: str | None) -> str:
    where = f"They were in {stated[:999]}. " if stated else ""
    scenes = sorted(
        path.parent.glob("point_cloud/iteration_*/point_cloud.ply"), key=lambda each: natural(str(each))
    )
    return (
        f"{path} has the cameras of a Gaussian splatting run, but most of their photos are not there. "
        f"{where}Put them in {path.parent / 'images'}, or give the capture that the run was trained on."
        + (f" Its scene is {scenes[-1]}." if scenes else "")
    )


def _held_out(entries: list[Entry], settings: dict[str, Any]) -> range:
    """With --eval the file begins with every eighth photo by name, on which the scene was not trained."""
    names = [entry.name for entry in entries]
    eighths = sorted(names)[::_HOLDOUT]
    return range(len(eighths) if settings.get("eval") is True and names[: len(eighths)] == eighths else 0)


def _pose(entry: Entry) -> np.ndarray:
    axes = entry.array("rotation", (3, 3), (9,)).reshape(3, 3)
    return pose_from_axes(axes, entry.array("position", (3,)), f"{entry.where} has a pose")


def _calibration(entry: Entry) -> Calibration:
    """The trainer puts the principal point in the centre; some that are derived from it state their own."""
    width, height = round(entry.number("width")), round(entry.number("height"))
    center = entry.number("cx", width / 2), entry.number("cy", height / 2)
    return Calibration(entry.number("fx"), entry.number("fy"), *center, width, height).checked(entry.where)
