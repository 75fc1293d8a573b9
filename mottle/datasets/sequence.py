"""Gives times to a capture that has none, when the user says that one camera filmed a moving scene."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mottle.datasets.capture import Capture
from mottle.datasets.finding import natural
from mottle.datasets.notes import counted, listed
from mottle.datasets.poses.result import RECORD_FILE, Record, read_record
from mottle.datasets.poses.source import list_source
from mottle.datasets.timing import MAX_TIME, USUAL_RATE, timed
from mottle.errors import InputError


def as_sequence(capture: Capture) -> Capture:
    """`capture` with the timestamps that were recorded in solving it, or else in the order of its names."""
    photos = sorted({view.photo for view in capture.views}, key=natural)
    if len(photos) < 2 or capture.views[0].rig_camera is not None:
        raise InputError(f"{capture.path} shows a single instant. Add more frames, or leave out --dynamic.")
    record = _record(capture)
    stamps = _stamps(record, capture) if record else {}
    if stamps.keys() & set(photos):
        clips = {stamps[photo][0] if photo in stamps else None: photo for photo in reversed(photos)}
        _refuse_several(capture.path, sorted(clips.values()))
        times, rate = {photo: stamps[photo][1] for photo in photos}, None
        capture.notes.append("The times of the frames are those in their video.")
    else:
        _refuse_several(
            capture.path, _firsts(photos, _clip_of if record and record.times is None else _series)
        )
        times, rate = {photo: float(number) for number, photo in enumerate(photos)}, USUAL_RATE
        capture.notes.append(
            f"No times are recorded, so the photos are taken in the order of their names, from {photos[0]} to "
            f"{photos[-1]}, at {USUAL_RATE:g} a second."
        )
    return timed(replace(capture, views=[view.at(times[view.photo]) for view in capture.views]), rate)


def check_unsolved(path: Path) -> None:
    """Refuse what `as_sequence` would, before minutes are spent on its poses."""
    source = list_source(path.resolve(), out=path.resolve().parent)
    photos = sorted((photo.relative_to(source.path).as_posix() for photo in source.photos), key=natural)
    _refuse_several(path, [clip.name for clip in source.clips] + (_firsts(photos, _series) or photos[:1]))


def _record(capture: Capture) -> Record | None:
    model = capture.path.resolve()
    folder = model.parents[1] if model.parent.name == "sparse" else model
    try:
        return read_record(folder) if (folder / RECORD_FILE).is_file() else None
    except InputError:  # some other tool's, or damaged; the note on the order of names tells of it
        return None


def _stamps(record: Record, capture: Capture) -> dict[str, tuple[int, float]]:
    try:
        stamps = {name: (int(clip), float(seconds)) for name, (clip, seconds) in (record.times or {}).items()}
        if all(abs(seconds) < MAX_TIME for _, seconds in stamps.values()):
            return stamps
    except (AttributeError, TypeError, ValueError, OverflowError):
        pass
    capture.notes.append(f"The times in {RECORD_FILE} are damaged, and are ignored.")
    return {}


def _series(photo: str) -> str:
    """What the photos of one camera share: their folder, and their name but for its numbers."""
    folder, name = posixpath.split(photo)
    return posixpath.join(folder, re.sub(r"\d+", "", posixpath.splitext(name)[0].casefold()))


def _clip_of(photo: str) -> str:
    """Solved frames are named after their clip and their number."""
    return match[1] if (match := re.fullmatch(r"(.*)_\d{6}\.jpg", photo)) else _series(photo)


def _firsts(photos: list[str], series: Callable[[str], str]) -> list[str]:
    """The first photo of each series that has several."""
    sizes, firsts = Counter(map(series, photos)), {series(photo): photo for photo in reversed(photos)}
    return sorted(photo for key, photo in firsts.items() if sizes[key] > 1)


def _refuse_several(path: Path, examples: list[str]) -> None:
    if len(examples) > 1:
        raise InputError(
            f"{path} holds {counted(len(examples), 'clip')} or series of photos ({listed(examples)}), and "
            "nothing says how they line up in time. Give --dynamic only one of them; or, for cameras that "
            'filmed at once, write a transforms.json with a "time" and a "camera" for each frame.'
        )
