"""Gives times to a capture that has none, when the user says that one camera filmed a moving scene."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from mottle.datasets.capture import Capture
from mottle.datasets.finding import natural
from mottle.datasets.notes import counted, listed
from mottle.datasets.solved import RECORD_FILE, Record, read_record
from mottle.datasets.source import SourceFiles
from mottle.datasets.timing import MAX_TIME, USUAL_RATE, timed
from mottle.errors import InputError

MAX_SPREAD = 4  # photos whose numbers span over this many times their count are numbered by something else
_DATE = re.compile(r"(?<!\d)(19|20)\d\d\D?(0[1-9]|1[0-2])\D?[0-3]\d")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,20})(\D*)", re.DOTALL)


def as_sequence(capture: Capture) -> Capture:
    """`capture` with the timestamps that were recorded in solving it, or else in the order of its names."""
    photos = sorted({view.photo for view in capture.views}, key=natural)
    if len(photos) < 2 or capture.views[0].rig_camera is not None:
        raise InputError(f"{capture.path} shows a single instant. Add more frames, or leave out --dynamic.")
    record = _record(capture)
    stamps = _stamps(record, capture) if record else {}
    if stamps and stamps.keys() & set(photos):
        clips = {stamps[photo][0] if photo in stamps else None: photo for photo in reversed(photos)}
        _refuse_several(capture.path, sorted(clips.values()))
        seconds = [stamps[photo][1] for photo in photos]
        capture.notes.append("The times of the frames are those in their video.")
    else:
        series = _clip_of if stamps is None else _series
        _refuse_several(capture.path, _firsts(photos, series))
        numbers = _frame_numbers(photos, series)
        seconds = [number / USUAL_RATE for number in numbers or range(len(photos))]
        capture.notes.append(
            f"No times are recorded, so the photos are timed by the {'numbers' if numbers else 'order'} of "
            f"their names, from {photos[0]} to {photos[-1]}, at {USUAL_RATE:g} a second."
        )
    times = dict(zip(photos, seconds, strict=True))
    return timed(replace(capture, views=[view.at(times[view.photo]) for view in capture.views]), rate=None)


def check_unsolved(source: SourceFiles) -> None:
    """Refuse what `as_sequence` would, before minutes are spent on its poses."""
    photos = sorted((photo.relative_to(source.path).as_posix() for photo in source.photos), key=natural)
    examples = [clip.name for clip in source.clips] + (_firsts(photos, _series) or photos[:1])
    _refuse_several(source.path, examples)


def _record(capture: Capture) -> Record | None:
    model = capture.path.resolve()
    folder = model.parents[1] if model.parent.name == "sparse" else model
    try:
        return read_record(folder) if (folder / RECORD_FILE).is_file() else None
    except InputError:  # some other tool's, or damaged; the note on the order of names tells of it
        return None


def _stamps(record: Record, capture: Capture) -> dict[str, tuple[int, float]] | None:
    """The clip and the second of each picture that is a video's frame, or None if the record cannot tell."""
    if record.times is None:
        return None
    with suppress(AttributeError, TypeError, ValueError, OverflowError):
        stamps = {name: (int(clip), float(seconds)) for name, (clip, seconds) in record.times.items()}
        if all(abs(seconds) < MAX_TIME for _, seconds in stamps.values()):
            return stamps
    capture.notes.append(f"The times in {RECORD_FILE} are damaged, and are ignored.")
    return None


def _series(photo: str) -> str:
    """What the photos of one camera share: their folder, and their name but for its date or last number."""
    folder, name = posixpath.split(photo)
    stem = posixpath.splitext(name)[0].casefold()
    if date := _DATE.search(stem):
        return posixpath.join(folder, stem[: date.start()])
    return posixpath.join(folder, match[1] + match[3] if (match := _LAST_NUMBER.fullmatch(stem)) else stem)


def _clip_of(photo: str) -> str:
    """Solved frames are named after their clip and their number."""
    return match[1] if (match := re.fullmatch(r"(.*)_\d{6}\.jpg", photo)) else _series(photo)


def _frame_numbers(photos: list[str], series: Callable[[str], str]) -> list[float] | None:
    """The numbers in their names, in units of the usual step, so that a lost photo leaves its gap."""
    stems = [posixpath.splitext(posixpath.basename(photo))[0] for photo in photos]
    matches = [match for stem in stems if (match := _LAST_NUMBER.fullmatch(stem))]
    clock = series is _series and any(map(_DATE.search, stems))  # on which 1200 follows 1159
    if clock or len(matches) < len(photos) or len(set(map(series, photos))) > 1:
        return None
    numbers = np.array([int(match[2]) - int(matches[0][2]) for match in matches], float)
    steps = np.diff(numbers)
    usual = np.quantile(steps, 0.5, method="lower")
    return (numbers / usual).tolist() if steps.min() > 0 and steps.mean() <= MAX_SPREAD * usual else None


def _firsts(photos: list[str], series: Callable[[str], str]) -> list[str]:
    """The first photo of each series that has several."""
    sizes, firsts = Counter(map(series, photos)), {series(photo): photo for photo in reversed(photos)}
    return sorted(photo for key, photo in firsts.items() if sizes[key] > 1)


def _refuse_several(path: Path, examples: list[str]) -> None:
    if len(examples) > 1:
        raise InputError(
            f"{path} holds {counted(len(examples), 'clip')} or series of photos ({listed(examples)}), and "
            "nothing says how they line up in time. Give --dynamic only one of them; or, for cameras that "
            "filmed at once, add a poses_bounds.npy with a row for each video, or a transforms.json with a "
            '"time" and a "camera" for each photo.'
        )
