"""Makes pictures of a source: photos stay where they are if they can, and frames are saved as JPEG."""

import shutil
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path, PurePosixPath

from PIL import Image

from mottle.datasets import images
from mottle.datasets.finding import folded
from mottle.datasets.notes import counted, listed
from mottle.datasets.source import MIN_PICTURES, SourceFiles
from mottle.errors import InputError
from mottle.poses.exif import describe
from mottle.poses.job import MAX_PICTURES, Report, SourceImage
from mottle.poses.masking import find_masks, save_mask
from mottle.poses.threads import THREADS, in_threads
from mottle.poses.video import VideoClip, read_clip, share_frames, sharp_frames


class _Store:
    """The folder of pictures that go with the model. No two get names that some file system would confuse."""

    def __init__(self, folder: Path, pool: ThreadPoolExecutor) -> None:
        self.folder, self.masks = folder, folder.with_name("masks")
        self._taken: set[str] = set()
        self._pool, self._saving = pool, deque[Future[None]]()

    def place(self, name: str) -> tuple[str, Path]:
        wanted, number = PurePosixPath(name), 1
        while folded(name) in self._taken:
            number += 1
            name = str(wanted.with_name(f"{number}_{wanted.name}"))
        self._taken.add(folded(name))
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return name, self.folder / name

    def save(self, image: Image.Image, stem: str) -> tuple[str, Path]:
        """The file is whole after `wait`."""
        name, path = self.place(stem + (".png" if image.mode == "RGBA" else ".jpg"))
        self._saving.append(self._pool.submit(image.save, path, quality=95, subsampling=0, exif=b""))
        self.wait(THREADS)
        return name, path

    def wait(self, pending: int = 0) -> None:
        while len(self._saving) > pending:
            self._saving.popleft().result()


def gather(
    source: SourceFiles, folder: Path, frames: int | None, report: Report, notes: list[str]
) -> list[SourceImage]:
    """`folder` is made only if some picture is not a file of the source, and then gets them all.

    Their masks then go to `masks` beside it.
    """
    _check_count(source, len(source.photos))
    failures: dict[str, InputError] = {}
    photos, to_convert = _read_headers(source, failures)
    photos = find_masks(photos, source.path)
    if source.drawn:
        names = [path.relative_to(source.path).as_posix() for path in source.drawn]
        notes.append(f"Left out {counted(len(names), 'file')} that Mottle drew: {listed(names)}.")
    clips = _read_clips(source, failures)
    counts = share_frames(clips, frames) if clips else []
    _check_count(source, len(photos) + sum(counts))
    if 2 * len(failures) > len(source.photos) + len(source.clips) and not clips:
        raise next(iter(failures.values()))

    with ThreadPoolExecutor(THREADS) as pool:
        store = _Store(folder, pool)
        if clips or to_convert:
            photos = _store_photos(photos, to_convert, store, report, failures)
            if to_convert:
                notes.append(f"Converted {counted(len(to_convert), 'photo')} to upright JPEG.")
        pictures = photos + _store_frames(clips, counts, store, report, notes)
        store.wait()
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


def _check_count(source: SourceFiles, count: int) -> None:
    if count > MAX_PICTURES:
        raise InputError(
            f"{source.path} gives {count:,} pictures, and Mottle solves at most {MAX_PICTURES:,}. "
            "Use fewer, or solve them with COLMAP and give its model."
        )


def _read_headers(source: SourceFiles, failures: dict[str, InputError]) -> tuple[list[SourceImage], set[str]]:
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


def _read_clips(source: SourceFiles, failures: dict[str, InputError]) -> list[VideoClip]:
    clips = []
    for path in source.clips:
        try:
            clips.append(read_clip(path))
        except InputError as error:
            failures[path.name] = error
    return clips


def _store_photos(
    photos: list[SourceImage],
    to_convert: set[str],
    store: _Store,
    report: Report,
    failures: dict[str, InputError],
) -> list[SourceImage]:
    def upright(photo: SourceImage) -> Image.Image | None:
        try:
            with images.opened(Path(photo.path)) as image:
                return images.decode(image, turned=True).copy() if photo.name in to_convert else None
        except InputError as error:
            failures[photo.name] = error
            return None

    stored = []
    for done, (photo, image) in enumerate(zip(photos, in_threads(upright, photos, THREADS), strict=True), 1):
        if photo.name in failures:
            continue
        if image is not None:
            name, path = store.save(image, photo.name.rpartition(".")[0])
        else:
            name, path = store.place(photo.name)
            shutil.copyfile(photo.path, path)
        stored.append(replace(photo, name=name, path=str(path), mask=save_mask(photo, store.masks, name)))
        report("copying photos", done, len(photos))
    return stored


def _store_frames(
    clips: list[VideoClip], counts: list[int], store: _Store, report: Report, notes: list[str]
) -> list[SourceImage]:
    pictures: list[SourceImage] = []
    for number, (clip, count) in enumerate(zip(clips, counts, strict=True)):
        first, hdr = len(pictures), False
        report("picking frames", first, sum(counts))
        for frame in sharp_frames(clip, count) if count else ():
            name, path = store.save(frame.image, f"{clip.path.stem.lstrip('.')}_{frame.index:06}")
            picture = SourceImage(name, str(path), *frame.image.size, lens=f"clip {number}", clip=number)
            picture = replace(picture, clip_length=len(clip.times))
            pictures.append(replace(picture, seconds=float(clip.times[frame.index] - clip.times[0])))
            hdr |= frame.tone_mapped
            report("picking frames", len(pictures), sum(counts))
        store.wait()
        pictures[first:] = [
            replace(frame, mask=save_mask(frame, store.masks, frame.name))
            for frame in find_masks(pictures[first:], clip.path.parent, clip.path)
        ]
        took = len(pictures) - first
        remarks = ", tone-mapped from HDR" * hdr + "; part of it is damaged" * (took < count)
        notes.append(
            f"Took {took:,} of the {counted(len(clip.times), 'frame')} of {clip.path.name} "
            f"({clip.seconds:.1f} s){remarks}."
        )
    return pictures
