"""Tells why a file or a folder is no capture, and what to give in its place."""

from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path

from mottle.datasets import nerfies, panoptic
from mottle.datasets.colmap.reader import model_folders
from mottle.datasets.finding import RUN_FOLDERS, VIDEO_SUFFIXES, files_in, photos_under, videos_in
from mottle.datasets.notes import listed
from mottle.datasets.recognising import unread_cameras
from mottle.datasets.source import MIN_PICTURES
from mottle.datasets.transforms.reader import MAIN_FILES
from mottle.errors import InputError
from mottle.files import is_own_output, is_run
from mottle.formats.recognition import describe_scene

_EXPECTED = "a folder of photos, alone or with their cameras (a COLMAP model or a transforms.json, say)"
_TRAINERS_FOLDERS = ("point_cloud", "ply", "ckpts", "nerfstudio_models")  # beside which pictures are renders


class NoPosesError(InputError):
    """Photos or video whose cameras have yet to be solved."""

    def __init__(self, path: Path, what: str = "has photos but no camera poses") -> None:
        super().__init__(
            f"{path} {what}. Solve them with `mottle poses {path} --out DIR` and give DIR, "
            "or let `mottle train` do so."
        )


def why_no_camera_file(path: Path) -> InputError:
    suffix = path.suffix.lower()
    if not path.exists():
        return InputError(f"{path} does not exist. Give {_EXPECTED}.")
    if unread := unread_cameras(path):
        return InputError(f"{path} is {unread[0]}, which Mottle does not read. {unread[1]}.")
    if scene := describe_scene(path):
        return InputError(scene)
    if suffix in VIDEO_SUFFIXES:
        return NoPosesError(path, "is a video, which has no camera poses")
    if suffix in (".zip", ".tar", ".gz", ".tgz", ".7z"):
        return InputError(f"{path} is an archive. Unpack it and give the folder.")
    if path.stem.lower() in ("cameras", "images", "points3d"):
        return InputError(f"{path} is one file of a capture. Give its folder, {path.parent}.")
    return InputError(f"{path} is a file, not a capture. Give {_EXPECTED}.")


def why_no_capture(path: Path, is_capture: Callable[[Path], bool]) -> InputError:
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
    if not has_footage and (scene := _scene_in(path)):
        return InputError(scene)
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
    if inner := [entry.name for entry in entries if entry.name not in ours and is_capture(entry)]:
        return InputError(
            f"{path} is not a capture itself, but holds {listed(inner)}. Give {path / inner[0]}, say."
        )
    if path.name.lower().startswith("images") and is_capture(path.parent):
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


def _scene_in(folder: Path) -> str | None:
    """What the scene in a folder is, unless it was merely saved among photos."""
    pictures = list(islice(photos_under(folder), MIN_PICTURES))
    are_renders = any((folder / name).is_dir() for name in _TRAINERS_FOLDERS) and not any(
        picture.parent in (folder, folder / "images") for picture in pictures
    )
    return describe_scene(folder) if len(pictures) < MIN_PICTURES or are_renders else None
