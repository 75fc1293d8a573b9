"""Reads a capture, whatever its layout. No pixels are decoded and nothing is written."""

from pathlib import Path
from typing import get_args

from mottle.datasets.capture import Capture
from mottle.datasets.colmap.reader import find_models, model_folders, read_colmap
from mottle.datasets.finding import VIDEO_SUFFIXES, photos_under, videos_in
from mottle.datasets.masks import MaskUse, with_masks
from mottle.datasets.notes import listed
from mottle.datasets.transforms import MAIN_FILES, read_transforms
from mottle.errors import InputError

_EXPECTED = "a folder with `images` and a COLMAP model in `sparse`, or with a transforms.json"


class NoPosesError(InputError):
    """Photos or video whose cameras have yet to be solved."""

    def __init__(self, path: Path, what: str = "has photos but no camera poses") -> None:
        super().__init__(
            f"{path} {what}. Solve them with `mottle poses {path} --out DIR` and give DIR, "
            "or let `mottle train` do so."
        )


def read_capture(path: Path, *, masks: MaskUse = "auto") -> Capture:
    """The views and points in the folder `path`: a COLMAP model or a transforms.json, with its photos."""
    path = Path(path)
    if masks not in get_args(MaskUse):
        raise InputError(f"--masks {masks} is not known; use auto, inverted or none.")
    try:
        capture = with_masks(_read(path), masks)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. Check path and permissions."
        ) from error
    return capture


def _read(path: Path) -> Capture:
    if not path.is_dir():
        raise InputError(_why_no_folder(path))
    models = find_models(path)
    main = next((path / name for name in MAIN_FILES if (path / name).is_file()), None)
    if main is None:
        if not models:
            raise InputError(_why_no_capture(path))
        return read_colmap(path, models)
    # nerfstudio keeps the model that its transforms.json came from, under `colmap`, with other photo names.
    # Anywhere else a model wins, since it has the points.
    if own := [model for model in models if not model.folder.is_relative_to(path / "colmap")]:
        capture = read_colmap(path, own)
        capture.notes.append(f"Using the COLMAP model, not {main.name}.")
        return capture
    return read_transforms(main)


def _why_no_folder(path: Path) -> str:
    if not path.exists():
        return f"{path} does not exist. Give {_EXPECTED}."
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise NoPosesError(path, "is a video, which has no camera poses")
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z"):
        return f"{path} is an archive. Unpack it and give the folder."
    if path.name in MAIN_FILES or path.stem in ("cameras", "images", "points3D"):
        return f"{path} is one file of a capture. Give its folder, {path.parent}."
    return f"{path} is a file, not a capture. Give {_EXPECTED}."


def _why_no_capture(path: Path) -> str:
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    names = {entry.name for entry in entries}
    if not entries:
        return f"{path} is empty. Give {_EXPECTED}."
    if "scene.ply" in names or "metrics.json" in names:
        return f"{path} is the output of a training run, not a capture. Give the folder it was trained from."
    for folder in model_folders(path):
        for found in sorted(folder.glob("*.bin")) + sorted(folder.glob("*.txt")):
            if found.stem in ("cameras", "images"):
                lacking = ("images" if found.stem == "cameras" else "cameras") + found.suffix
                return f"The COLMAP model in {folder} lacks {lacking}. Copy or export the whole model."
    if names & {"transforms_test.json", "transforms_val.json"}:
        return f"{path} has held-out frames but no {MAIN_FILES[0]}. Copy the whole capture."
    if "poses_bounds.npy" in names:
        return f"{path} has its poses only in LLFF's poses_bounds.npy, which Mottle does not read."
    if inner := [entry.name for entry in entries if _looks_like_capture(entry)]:
        return f"{path} is not a capture itself, but holds {listed(inner)}. Give {path / inner[0]}, say."
    if path.name.startswith("images") and _looks_like_capture(path.parent):
        return f"{path} holds only the photos of a capture. Give the folder above it, {path.parent}."
    if next(photos_under(path), None):
        raise NoPosesError(path)
    if videos_in(path):
        raise NoPosesError(path, "has video but no camera poses")
    return f"{path} has neither photos nor camera poses. Give {_EXPECTED}."


def _looks_like_capture(path: Path) -> bool:
    try:
        return path.is_dir() and (
            any((path / name).is_file() for name in MAIN_FILES) or bool(find_models(path))
        )
    except OSError:
        return False
