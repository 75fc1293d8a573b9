"""Finds the files of the photos that a camera file names, and reads their headers."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mottle.datasets import images
from mottle.datasets.notes import counted, listed
from mottle.errors import InputError

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mts", ".mpg", ".3gp"})
MASK_FOLDER = re.compile(r"masks?(_\d+)?", re.IGNORECASE)
MASK_ENDINGS = (".mask", "_mask")  # of a mask's name, before its extension
NGP_MASK_PREFIX = "dynamic_mask_"


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    width: int  # of the stored pixels
    height: int
    sideways: bool  # whether its EXIF rotation exchanges width and height


def portable(name: str) -> str:
    """A photo's name with forward slashes and no `./`."""
    return posixpath.normpath(name.replace("\\", "/"))


def view_name(name: str) -> str:
    """A portable name as a relative path that stays inside any folder it is joined to."""
    return re.sub(r"^([A-Za-z]:|/|\.\./)+", "", name)


def images_under(folder: Path) -> Iterator[Path]:
    """Every image in `folder` or below it, in a fixed order. Hidden ones and folders of masks are passed."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _is_aside(name))
        yield from (Path(parent, name) for name in sorted(files) if images.has_image_suffix(name))


def _is_aside(folder_name: str) -> bool:
    return folder_name.startswith((".", "__MACOSX", "@eaDir")) or bool(MASK_FOLDER.fullmatch(folder_name))


def photos_under(folder: Path) -> Iterator[Path]:
    """The images under `folder` that are not named as masks are."""
    for path in images_under(folder):
        stem = path.stem.lower()
        beside_its_photo = images.has_image_suffix(stem) and path.with_suffix("").is_file()  # x.jpg.png
        if not (stem.endswith(MASK_ENDINGS) or stem.startswith(NGP_MASK_PREFIX) or beside_its_photo):
            yield path


def videos_in(folder: Path) -> list[Path]:
    """The videos directly in `folder`, hidden ones aside."""
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return [entry for entry in entries if entry.suffix.lower() in VIDEO_SUFFIXES and entry.is_file()]


def match_photos(names: Sequence[str], folder: Path) -> dict[str, Path]:
    """The file of each name that has one: exact, or else the only one that differs in case or extension."""
    # Unlike Path.is_file, os.path.isfile says no to a name that is too long.
    found = {name: folder / name for name in names if os.path.isfile(folder / name)}  # noqa: PTH113
    missing = [name for name in names if name not in found]
    if not missing:
        return found
    taken = set(found.values())
    by_name, by_stem, rivals = defaultdict(list), defaultdict(list), defaultdict(list)
    for path in photos_under(folder):
        if path not in taken:
            key = folded(path.relative_to(folder).as_posix())
            by_name[key].append(path)
            by_stem[posixpath.splitext(key)[0]].append(path)
    for name in missing:
        key = folded(name)
        matches = by_name.get(key) or by_stem.get(posixpath.splitext(key)[0], [])
        if len(matches) == 1:
            rivals[matches[0]].append(name)
    return found | {claims[0]: path for path, claims in rivals.items() if len(claims) == 1}


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()  # macOS stores accents decomposed


def find_photos(
    names: Sequence[str], folder: Path, source: Path, notes: list[str], *, optional: bool = False
) -> dict[str, PhotoFile]:
    """The readable photos among those that `source` names: at least half, unless they are `optional`."""
    paths = match_photos(names, folder)
    photos, failures = {}, {}
    for name, path in paths.items():
        try:
            with images.opened(path) as image:
                photos[name] = PhotoFile(path, *images.stored_size(image), images.orientation(image) >= 5)
        except InputError as error:
            failures[name] = str(error)
    missing = [name for name in names if name not in paths]
    if 2 * len(photos) < len(names) and not optional:
        if len(failures) > len(missing):
            raise InputError(
                f"Cannot read {len(failures):,} of the {counted(len(names), 'photo')} that {source} names. "
                + next(iter(failures.values()))
            )
        raise InputError(
            f"{source} names {counted(len(names), 'photo')}, but {folder} lacks {len(missing):,} of them: "
            f"{listed(missing)}. Put the photos there under those names."
        )
    if missing:
        notes.append(f"Skipped {counted(len(missing), 'photo')} missing from {folder}: {listed(missing)}.")
    if failures:
        notes.append(f"Skipped {counted(len(failures), 'unreadable photo')}: {listed(list(failures))}.")
    if renamed := [name for name, photo in photos.items() if photo.path != folder / name]:
        notes.append(
            f"Found {counted(len(renamed), 'photo')} under another extension or case, "
            f"such as {photos[renamed[0]].path.name} for {renamed[0]}."
        )
    return photos
