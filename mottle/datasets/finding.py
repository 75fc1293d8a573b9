"""Finds the files of the photos that a camera file names, and reads their headers."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from mottle.datasets import images
from mottle.datasets.color.converting import is_damaged, name_unless_srgb
from mottle.datasets.color.tags import color_space_of
from mottle.datasets.exif import gps_of
from mottle.datasets.notes import counted, listed
from mottle.datasets.text_files import beginning, unescaped
from mottle.errors import InputError
from mottle.files import is_own_output, is_run

MAX_PHOTOS = 100_000
PHOTO_FOLDERS = ("images", "images_2", "images_4", "images_8", ".")
VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mts", ".mpg", ".3gp"})
MASK_FOLDER = re.compile(r"masks?(_\d+)?", re.IGNORECASE)
MASK_ENDINGS = (".mask", "_mask")  # of a mask's name, before its extension
NGP_MASK_PREFIX = "dynamic_mask_"
RUN_FOLDERS = frozenset({"previews", "capture", "earlier-capture"})  # in which a run keeps pictures


class MissingPhotosError(InputError):
    """Most of the photos that a camera file names are not there."""


@dataclass(frozen=True)
class PhotoHeader:
    path: Path
    width: int  # of the stored pixels
    height: int
    sideways: bool  # whether its EXIF rotation exchanges width and height
    color_space: str | None = None  # its name, unless it is sRGB
    bad_profile: bool = False

    def named(self, label: str) -> str:
        """`label` with the photo's extension, which some camera files leave out."""
        return label if label.lower().endswith(self.path.suffix.lower()) else label + self.path.suffix


def refuse_too_many(count: int, source: Path) -> None:
    if count > MAX_PHOTOS:
        raise InputError(f"{source} has over {MAX_PHOTOS:,} cameras, which is the limit. Split the capture.")


def child(folder: Path, name: str) -> Path:
    """`folder / name`, or else what is there under that name in another letter case."""
    if not os.path.exists(exact := folder / name):  # noqa: PTH110 (no error if too long)
        with suppress(OSError, ValueError):
            for entry in os.listdir(folder):  # noqa: PTH208 (making a Path of every photo is slow)
                if entry.lower() == name.lower():
                    return folder / entry
    return exact


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """The files directly in `folder` with one of `suffixes` in any letter case, hidden ones aside."""
    names = [name for name in os.listdir(folder) if name.lower().endswith(suffixes)]  # noqa: PTH208
    return [folder / name for name in sorted(names) if name[0] != "." and (folder / name).is_file()]


def portable(name: str) -> str:
    """A photo's name with forward slashes and no `./`."""
    return posixpath.normpath(name.replace("\\", "/").encode(errors="replace").decode())


def natural(name: str) -> tuple[str, str]:
    """A key that sorts 2.jpg before 10.jpg."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(32), name.casefold()), name


def view_name(name: str) -> str:
    """A portable name as a relative path that stays inside any folder it is joined to."""
    return re.sub(r"^([A-Za-z]:|/|\.\./)+", "", name)


def images_under(folder: Path, *, masks: bool = False) -> Iterator[Path]:
    """Every image in `folder` or below it, in a fixed order.

    Hidden ones and those of a run are passed, and by default masks.
    """
    for parent, folders, files in os.walk(folder):
        of_run = RUN_FOLDERS if not RUN_FOLDERS.isdisjoint(folders) and is_run(Path(parent)) else ()
        folders[:] = sorted(name for name in folders if name not in of_run and not _is_aside(name, masks))
        yield from (Path(parent, name) for name in sorted(files) if images.has_image_suffix(name))


def _is_aside(name: str, masks: bool) -> bool:
    return name.startswith((".", "__MACOSX", "@eaDir")) or (not masks and bool(MASK_FOLDER.fullmatch(name)))


def photos_under(folder: Path, skipped: list[Path] | None = None) -> Iterator[Path]:
    """The photos under `folder`. Pictures that Mottle drew are added to `skipped`, unless they are all there is."""
    drawn, has_photos = [], False
    for path in _without_masks(folder):
        if is_own_output(path):
            drawn.append(path)
        else:
            has_photos = True
            yield path
    if drawn and not has_photos and all(map(is_own_output, files_in(folder, *VIDEO_SUFFIXES))):
        yield from drawn
    elif skipped is not None:
        skipped += drawn


def _without_masks(folder: Path) -> Iterator[Path]:
    """The images under `folder`, but for those that are named as the mask of another, or belong to a SOG scene."""
    for _, group in groupby(images_under(folder), key=lambda path: path.parent):
        paths = list(group)
        if any(path.suffix == ".webp" for path in paths) and is_sog_folder(paths[0].parent):
            paths = [path for path in paths if path.suffix != ".webp"]
        names = {name.lower() for path in paths for name in (path.name, path.stem)}
        for path in paths:
            stem = path.stem.lower()
            owners = {stem.removesuffix(ending) for ending in MASK_ENDINGS} | {
                stem.removeprefix(NGP_MASK_PREFIX)
            }
            if not (owners - {stem}) & names and not (
                images.has_image_suffix(stem) and path.with_suffix("").is_file()  # x.jpg.png
            ):
                yield path


def is_sog_folder(folder: Path) -> bool:
    """Whether it holds a scene whose Gaussians are stored as WebP images."""
    return (meta := child(folder, "meta.json")).is_file() and '"means"' in beginning(meta)


def videos_in(folder: Path, skipped: list[Path] | None = None) -> list[Path]:
    """The videos directly in `folder`. Those that Mottle drew are added to `skipped`, unless they are all there is."""
    videos = files_in(folder, *VIDEO_SUFFIXES)
    drawn = list(filter(is_own_output, videos))
    if not drawn or (drawn == videos and all(map(is_own_output, _without_masks(folder)))):
        return videos
    if skipped is not None:
        skipped += drawn
    return [video for video in videos if video not in drawn]


def match_photos(
    names: Sequence[str], folder: Path, *, anywhere: bool = False, masks: bool = False
) -> dict[str, Path]:
    """The file of each name that has one: exact, or else the only one that differs in case or extension.

    An absolute name may also match by its end. With `anywhere`, a name's folders do not count at all.
    """
    # Unlike Path.is_file, os.path.isfile says no to a name that is too long.
    found = {name: folder / name for name in names if os.path.isfile(folder / name)}  # noqa: PTH113
    missing = [name for name in dict.fromkeys(names) if name not in found]
    rivals = defaultdict(list)
    for name, files in candidate_files(missing, folder, set(found.values()), anywhere, masks).items():
        if len(files) == 1:
            rivals[files[0]].append(name)
    return found | {claims[0]: path for path, claims in rivals.items() if len(claims) == 1}


def candidate_files(
    names: Sequence[str], folder: Path, taken: set[Path], anywhere: bool, masks: bool = False
) -> dict[str, list[Path]]:
    """The files that match each name equally well, whatever their case or extension, but for those `taken`."""
    if not names:
        return {}
    by_name, by_stem, found = defaultdict(list), defaultdict(list), {}
    for path in images_under(folder, masks=masks):
        if path not in taken:
            relative = folded(path.relative_to(folder).as_posix())
            for key in _endings(relative) if anywhere else [relative]:
                by_name[key].append(path)
                by_stem[posixpath.splitext(key)[0]].append(path)
    for name in names:
        for key in _endings(folded(name)) if anywhere or view_name(name) != name else [folded(name)]:
            stem = posixpath.splitext(key)[0] if images.has_image_suffix(key) else key
            if matches := by_name.get(key) or by_stem.get(stem):
                # Cameras often save a RAW file beside each JPEG.
                found[name] = [p for p in matches if p.suffix.lower() in images.READABLE_SUFFIXES] or matches
                break
    # Renders are named after the photos. They are taken only where there are no photos at all.
    drawn = set() if masks else set(filter(is_own_output, {path for each in found.values() for path in each}))
    photos = {name: [path for path in files if path not in drawn] for name, files in found.items()}
    photos = {name: files for name, files in photos.items() if files}
    return photos if photos or taken else found


def _endings(name: str) -> list[str]:
    """a/b/c, b/c and c."""
    parts = name.split("/")[-16:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def folded(name: str) -> str:
    """What two spellings of a name share. macOS stores accents decomposed, and old archives not as UTF-8.

    A backslash parts folders on Windows, and ends up within a file's name when its archive is unpacked elsewhere.
    """
    if not name.isascii():
        name = unicodedata.normalize("NFKC", unescaped(name))  # also makes every kind of space one
    return (portable(name).lstrip("/") if "\\" in name else name).casefold()


def fullest_folder(names: Sequence[str], folders: Sequence[Path], *, anywhere: bool = False) -> Path:
    """The first of the `folders` that hold most of the photos."""
    counts = {}
    for folder in dict.fromkeys(folders):
        counts[folder] = len(match_photos(names, folder, anywhere=anywhere)) if folder.is_dir() else 0
        if counts[folder] == len(set(names)):
            break
    return max(counts, key=counts.__getitem__)


def gps_in(path: Path) -> np.ndarray | None:
    """The longitude, latitude and height in a photo's EXIF, with a height of zero if it has none."""
    with suppress(InputError), images.opened(path) as image:
        if fix := gps_of(image):
            return np.array([fix[1], fix[0], fix[2] or 0.0])
    return None


def _read_header(path: Path) -> PhotoHeader:
    with images.opened(path) as image:
        size, sideways, space = (
            images.stored_size(image),
            images.orientation(image) >= 5,
            color_space_of(image),
        )
        return PhotoHeader(path, *size, sideways, name_unless_srgb(space, image.mode), is_damaged(space))


def find_photos(
    names: Sequence[str],
    folder: Path,
    source: Path,
    notes: list[str],
    *,
    optional: bool = False,
    anywhere: bool = False,
) -> dict[str, PhotoHeader]:
    """The readable photos among those that `source` names: at least half, unless they are `optional`."""
    paths = match_photos(names, folder, anywhere=anywhere)
    photos, failures = {}, {}
    for name, path in paths.items():
        try:
            photos[name] = _read_header(path)
        except InputError as error:
            failures[name] = str(error)
    missing = [name for name in names if name not in paths]
    if 2 * len(photos) < len(names) and not optional:
        if len(failures) > len(missing):
            raise InputError(
                f"Cannot read {len(failures):,} of the {counted(len(names), 'photo')} that {source} names. "
                + next(iter(failures.values()))
            )
        raise MissingPhotosError(
            f"{source} names {counted(len(names), 'photo')}, but {folder} lacks {len(missing):,} of them: "
            f"{listed(missing)}. Put the photos there under those names."
        )
    if missing:
        notes.append(f"Skipped {counted(len(missing), 'photo')} missing from {folder}: {listed(missing)}.")
    if failures:
        notes.append(
            f"Skipped {counted(len(failures), 'unreadable photo')}: {listed(list(failures))}. "
            + next(iter(failures.values()))
        )
    if renamed := [
        name
        for name, photo in photos.items()
        if photo.path != folder / name
        and portable(str(photo.path)) != portable(f"{folder}/{name}")
        and not (anywhere and posixpath.basename(name) in (photo.path.name, photo.path.stem))
    ]:
        notes.append(
            f"Found {counted(len(renamed), 'photo')} under another extension or case, or in another folder, "
            f"such as {photos[renamed[0]].path.name} for {renamed[0]}."
        )
    return photos
