"""Decodes chosen frames of videos: onward from the last one if that is nearer, or else from a key frame."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path

import av

from mottle.datasets.video.files import Index, Still, opened, read_index
from mottle.errors import InputError

MAX_OPEN = 32  # videos at once; each decoder holds about ten frames
THREADS = 4  # of one decoder


def stills(wanted: Iterable[tuple[Path, int]]) -> Generator[Still, None, None]:
    """The frame of each video and index, in this order. A video stays open until its last frame is given."""
    wanted = list(wanted)
    remaining = Counter(path for path, _ in wanted)
    cursors: dict[Path, _Cursor] = {}
    try:
        for path, frame in wanted:
            if path not in cursors:
                if len(cursors) >= MAX_OPEN:  # the newest goes, since cameras take turns
                    cursors.popitem()[1].close()
                cursors[path] = _Cursor(path)
            yield cursors[path].at(frame)
            remaining[path] -= 1
            if not remaining[path]:
                cursors.pop(path).close()
    finally:
        for cursor in cursors.values():
            cursor.close()


def first_still(path: Path) -> Still:
    with closing(stills([(path, 0)])) as frames:
        return next(frames)


class _Cursor:
    """A place in one video."""

    def __init__(self, path: Path) -> None:
        self._path, self._index = path, read_index(path)
        self._frames: Generator[tuple[int, Still], None, None] | None = None
        self._last: tuple[int, Still] | None = None

    def at(self, frame: int) -> Still:
        after = bisect_right(self._index.keys, frame)
        keys = self._index.keys[max(after - 2, 0) : after]
        if self._last and keys[-1] - 1 <= self._last[0] <= frame and (still := self._onward(frame)):
            return still
        # Some containers seek only roughly, and may land past the key frame that was asked for.
        for key in dict.fromkeys([*reversed(keys), 0]):
            self.close()
            self._frames = _decoded(self._path, self._index, key)
            if still := self._onward(frame):
                return still
        raise _damaged(self._path, frame)

    def close(self) -> None:
        if self._frames:
            self._frames.close()
        self._frames = self._last = None

    def _onward(self, frame: int) -> Still | None:
        while self._frames and (self._last is None or self._last[0] < frame):
            if (following := next(self._frames, None)) is None:
                return None
            self._last = following
        return self._last[1] if self._last and self._last[0] == frame else None


def _decoded(path: Path, index: Index, key: int) -> Generator[tuple[int, Still], None, None]:
    """Frames with their indices, from about the key frame `key`. Those after a damaged one are unusable too."""
    with opened(path) as (container, stream):
        stream.thread_type, stream.thread_count = "AUTO", THREADS
        aspect, started, number = float(stream.sample_aspect_ratio or 1), not key, key - 1
        if key and index.stamps:
            container.seek(index.stamps[key], stream=stream)
        for packet in container.demux(stream):
            if packet.is_corrupt and index.cut_short:  # the torn end, which the index leaves out
                continue
            started |= packet.is_keyframe
            try:
                frames = stream.decode(packet) if started else []
            except av.InvalidDataError as error:
                raise _damaged(path, number + 1) from error
            for frame in frames:
                stamped = index.stamps and frame.pts is not None
                number = bisect_right(index.stamps, frame.pts or 0) - 1 if stamped else number + 1
                if frame.is_corrupt:
                    raise _damaged(path, number)
                yield number, Still(frame, aspect)


def _damaged(path: Path, frame: int) -> InputError:
    return InputError(
        f"The video {path} is damaged or cut short near frame {frame:,}. Copy it again, or trim it before there."
    )
