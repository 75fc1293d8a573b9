"""Makes pictures of a source: photos stay where they are if they can, and frames are saved as JPEG."""

import shutil
from dataclasses import replace
from pathlib import Path, PurePosixPath

from PIL import Image

from mottle.datasets import images
from mottle.datasets.finding import folded
from mottle.datasets.notes import counted, listed
from mottle.datasets.source import MIN_PICTURES, Source
from mottle.errors import InputError
from mottle.poses.exif import describe
from mottle.poses.job import Picture, Report
from mottle.poses.masking import find_masks, save_mask
from mottle.poses.video import Clip, read_clip, share_frames, sharp_frames

MAX_PICTURES = 10_000  # the global mapper holds every match in memory


class _Shelf:
    """The folder of pictures that go with the model. No two get names that some file system would confuse."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.masks = folder, folder.with_name("masks")
        self._taken: set[str] = set()

    def place(self, name: str) -> tuple[str, Path]:
        wanted, number = PurePosixPath(name), 1
        while folded(name) in self._taken:
            number += 1
            name = str(wanted.with_name(f"{number}_{wanted.name}"))
        self._taken.add(folded(name))
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return name, self.folder / name

    def save(self, image: Image.Image, stem: str) -> tuple[str, Path]:
        name, path = self.place(stem + (".png" if image.mode == "RGBA" else ".jpg"))
        image.save(path, quality=95, subsampling=0, exif=b"")
        return name, path


def gather(
    source: Source, folder: Path, frames: int | None, report: Report, notes: list[str]
) -> list[Picture]:
    """`folder` is made only if some picture is not a file of the source, and then gets them all.

    Their masks then go to `masks` beside it.
    """
    _check_count(source, len(source.photos))
    failures: dict[str, InputError] = {}
    photos, to_convert = _read_headers(source, failures)
    photos = find_masks(photos, source.path)
    clips = _read_clips(source, failures)
    counts = share_frames(clips, frames) if clips else []
    _check_count(source, len(photos) + sum(counts))
    if 2 * len(failures) > len(source.photos) + len(source.clips) and not clips:
        raise next(iter(failures.values()))

    shelf = _Shelf(folder)
    if clips or to_convert:
        photos = _shelve_photos(photos, to_convert, shelf, report, failures)
        if to_convert:
            notes.append(f"Converted {counted(len(to_convert), 'photo')} to upright JPEG.")
    pictures = photos + _shelve_frames(clips, counts, shelf, report, notes)
    if frames is not None and not clips:
        notes.append("--frames applies to video only; every photo is used.")
    if failures:
        first = next(iter(failures.values()))
        notes.append(
            f"Skipped {counted(len(failures), 'unreadable file')}: {listed(list(failures))}. {first}"
        )
    if len(pictures) < MIN_PICTURES:
        raise InputError(
            f"{source.path} gives {counted(len(pictures), 'picture')}, and poses need {MIN_PICTURES}. "
            f"Take 30 or more from different places. {' '.join(notes)}".strip()
        )
    return pictures


def _check_count(source: Source, count: int) -> None:
    if count > MAX_PICTURES:
        raise InputError(
            f"{source.path} gives {count:,} pictures, and Mottle solves at most {MAX_PICTURES:,}. "
            "Use fewer, or solve them with COLMAP and give its model."
        )


def _read_headers(source: Source, failures: dict[str, InputError]) -> tuple[list[Picture], set[str]]:
    photos, to_convert = [], set()
    for path in source.photos:
        name = path.relative_to(source.path).as_posix()
        try:
            with images.opened(path) as image:
                photos.append(describe(image, name, str(path)))
                if _needs_converting(image):
                    to_convert.add(name)
        except InputError as error:
            failures[name] = error
    return photos, to_convert


def _needs_converting(image: Image.Image) -> bool:
    """Cameras are solved upright, and a reader turns a photo only where its shape shows that it must."""
    orientation = images.orientation(image)
    evident = orientation >= 5 and not images.same_shape(image.size, image.size[::-1])
    return image.format == "HEIF" or not (orientation == 1 or evident)


def _read_clips(source: Source, failures: dict[str, InputError]) -> list[Clip]:
    clips = []
    for path in source.clips:
        try:
            clips.append(read_clip(path))
        except InputError as error:
            failures[path.name] = error
    return clips


def _shelve_photos(
    photos: list[Picture],
    to_convert: set[str],
    shelf: _Shelf,
    report: Report,
    failures: dict[str, InputError],
) -> list[Picture]:
    shelved = []
    for done, photo in enumerate(photos, 1):
        if photo.name in to_convert:
            try:
                with images.opened(Path(photo.path)) as image:
                    upright = images.decode(image, turned=True).copy()
            except InputError as error:
                failures[photo.name] = error
                continue
            name, path = shelf.save(upright, photo.name.rpartition(".")[0])
        else:
            name, path = shelf.place(photo.name)
            shutil.copyfile(photo.path, path)
        shelved.append(replace(photo, name=name, path=str(path), mask=save_mask(photo, shelf.masks, name)))
        report("copying photos", done, len(photos))
    return shelved


def _shelve_frames(
    clips: list[Clip], counts: list[int], shelf: _Shelf, report: Report, notes: list[str]
) -> list[Picture]:
    pictures: list[Picture] = []
    for number, (clip, count) in enumerate(zip(clips, counts, strict=True)):
        first, hdr = len(pictures), False
        report("picking frames", first, sum(counts))
        for frame in sharp_frames(clip, count) if count else ():
            name, path = shelf.save(frame.image, f"{clip.path.stem.lstrip('.')}_{frame.index:06}")
            picture = Picture(name, str(path), *frame.image.size, lens=f"clip {number}", clip=number)
            pictures.append(replace(picture, seconds=float(clip.times[frame.index] - clip.times[0])))
            hdr |= frame.tone_mapped
            report("picking frames", len(pictures), sum(counts))
        pictures[first:] = [
            replace(frame, mask=save_mask(frame, shelf.masks, frame.name))
            for frame in find_masks(pictures[first:], clip.path.parent, clip.path)
        ]
        took = len(pictures) - first
        remarks = ", tone-mapped from HDR" * hdr + "; part of it is damaged" * (took < count)
        notes.append(
            f"Took {took:,} of the {counted(len(clip.times), 'frame')} of {clip.path.name} "
            f"({clip.seconds:.1f} s){remarks}."
        )
    return pictures
