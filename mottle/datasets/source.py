"""Lists the photos and clips that a user gave, and fingerprints them."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mottle.datasets import images
from mottle.datasets.finding import MASK_FOLDER, images_under, photos_under, videos_in
from mottle.datasets.solved import is_solved
from mottle.errors import InputError
from mottle.files import is_run

MIN_PICTURES = 2

_EXPECTED = "Give a folder of photos, a video, or a folder of clips."
_MASK_NAME = re.compile(r"mask|\.\w{3,4}\.\w{3,4}$", re.IGNORECASE)  # the latter as in x.jpg.png
_SAMPLES, _SAMPLE_BYTES = 16, 4096


@dataclass(frozen=True)
class SourceFiles:
    path: Path  # absolute
    photos: list[Path]
    clips: list[Path]
    masks: dict[str, Path]  # the files that may be their masks, by relative name
    drawn: list[Path]  # pictures and videos that Mottle drew, which are neither photos nor clips

    def fingerprint(self) -> str:
        """Of names, sizes and samples of the content: quick, and the same for a copy."""
        return fingerprint(
            {path.relative_to(self.path).as_posix(): path for path in self.photos + self.clips}
        )


def fingerprint(files: dict[str, Path]) -> str:
    digest = hashlib.sha256()
    for name, path in files.items():
        size = path.stat().st_size
        digest.update(ascii((name, size)).encode())
        with path.open("rb") as file:
            for sample in range(_SAMPLES):
                file.seek(size * sample // _SAMPLES)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def list_source(path: Path, out: Path) -> SourceFiles:
    """What is in `path`, less what Mottle itself wrote below it. Both paths are absolute."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {_EXPECTED}")
    if not path.is_dir():
        if images.has_image_suffix(path.name):
            raise InputError(f"{path} is one photo, and poses need several. Give its folder, {path.parent}.")
        return SourceFiles(path, [], [path], _masks_beside(path), [])
    if out == path:
        raise InputError(f"{out} is the source, which is never written to. Choose another folder for --out.")

    @cache
    def is_output(folder: Path) -> bool:
        if folder == path:
            return False
        return folder == out or is_run(folder) or is_solved(folder) or is_output(folder.parent)

    drawn: list[Path] = []
    # os.path.isfile passes over broken links and pipes.
    photos = [p for p in photos_under(path, drawn) if not is_output(p.parent) and os.path.isfile(p)]  # noqa: PTH113
    # A live photo comes with a short clip of the same name, filmed from the same spot.
    stills = {photo.with_suffix("") for photo in photos} if len(photos) > MIN_PICTURES else set()
    clips = [clip for clip in videos_in(path, drawn) if clip.with_suffix("") not in stills]
    if not photos and not clips:
        raise InputError(f"{path} has neither photos nor video. {_EXPECTED}")
    masks = {
        name: file
        for file in images_under(path, masks=True)
        if _MASK_NAME.search(name := file.relative_to(path).as_posix())
        and not is_output(file.parent)
        and file.is_file()
    }
    beside = _masks_beside(path) if path.name.lower().startswith("images") else {}
    return SourceFiles(
        path,
        _without_copies(photos),
        clips,
        masks | beside,
        [file for file in drawn if not is_output(file.parent)],
    )


def _masks_beside(path: Path) -> dict[str, Path]:
    """Those of a clip, or of a folder called `images`."""
    files: list[Path] = []
    for entry in sorted(path.parent.iterdir()):
        if MASK_FOLDER.fullmatch(entry.name):
            files += images_under(entry)
        elif entry.name.startswith(path.stem) and images.has_image_suffix(entry.name):
            files.append(entry)
    return {f"../{file.relative_to(path.parent).as_posix()}": file for file in files if file.is_file()}


def _without_copies(photos: list[Path]) -> list[Path]:
    """Less RAW files beside their JPEGs, and `images_2` and the like beside `images`."""
    developed = {p.with_suffix("") for p in photos if p.suffix.lower() in images.READABLE_SUFFIXES}
    folders = {photo.parent for photo in photos}

    def is_copy(photo: Path) -> bool:
        base, _, factor = photo.parent.name.rpartition("_")
        if base == "images" and factor in ("2", "4", "8") and photo.parent.with_name(base) in folders:
            return (photo.parent.with_name(base) / photo.stem) in developed
        return photo.suffix.lower() not in images.READABLE_SUFFIXES and photo.with_suffix("") in developed

    return [photo for photo in photos if not is_copy(photo)]
