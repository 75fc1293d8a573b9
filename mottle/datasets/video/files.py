"""Opens a video, lists its frames without decoding them, and turns a decoded frame into a picture."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from mottle.datasets.color.converting import to_srgb
from mottle.datasets.color.spaces import HLG, PQ, RgbSpace
from mottle.datasets.color.tones import tone_map
from mottle.datasets.images import turn
from mottle.errors import InputError

JITTER = 0.25  # of a frame; stamps this close to the stated rate differ from it only by rounding
_BT709, _UNSPECIFIED, _BT601, _BT2020 = 1, (2, 3), 6, 9  # matrices, as H.273 numbers them
_MATRIX_OF_PRIMARIES = {1: _BT709, 5: _BT601, 6: _BT601, 9: _BT2020, 11: _BT709, 12: _BT709}
# Before version 19, PyAV refuses tags that are not UTF-8 unless it is told this. Since then it has no such argument.
_LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@dataclass(frozen=True, eq=False)
class Index:
    times: np.ndarray  # [F] seconds at which the frames are shown, ascending
    rate: float  # as stated
    stamps: list[int]  # of the frames, in the stream's unit; none if they do not tell which frame is which
    keys: list[int]  # the frames that decoding can start from, 0 first
    cut_short: bool

    def instants(self) -> list[float]:
        """Seconds from the first frame, exactly equal in videos of one rate, whatever their containers."""
        steps = (self.times - self.times[0]) * self.rate
        whole = np.rint(steps)
        regular = np.abs(steps - whole).max() < JITTER and np.diff(whole).all()
        return ((whole if regular else steps) / self.rate).tolist()


class Still:
    """A decoded frame, whose pixels have the width `aspect` for a height of 1."""

    def __init__(self, frame: av.VideoFrame, aspect: float) -> None:
        # Its tags are read now, since PyAV changes them while it converts the frame, perhaps on another thread.
        self.frame, self.aspect, self._orientation = frame, aspect, _orientation(frame)
        self._space = RgbSpace.coded(frame.color_primaries, frame.color_trc)
        profile = frame.side_data.get("ICC_PROFILE")
        self._profile = None if profile is None else bytes(profile)
        if frame.colorspace in _UNSPECIFIED and not frame.format.is_rgb:
            frame.colorspace = _likely_matrix(frame)

    @property
    def is_hdr(self) -> bool:
        return self._space.hdr is not None

    @property
    def size(self) -> tuple[int, int]:
        """Upright, with square pixels."""
        width = round(self.frame.width * self.aspect) if 0.25 <= self.aspect <= 4 else self.frame.width
        return self._turned((width, self.frame.height))

    def picture(self, size: tuple[int, int] | None = None) -> Image.Image:
        """Upright sRGB. Shrinking it here is quicker than later, since fewer pixels are converted."""
        width, height = self._turned(size or self.size)
        # Frames are converted on threads of their own, which may share a frame but not its reformatter.
        rgb = VideoReformatter().reformat(
            self.frame, width, height, "rgb48le" if self.is_hdr else "rgb24", interpolation=_EXACT, threads=1
        )
        if self._space.hdr:
            image = Image.fromarray(
                tone_map(rgb.to_ndarray(), self._space.hdr, primaries=self._space.primaries)
            )
        else:
            image = to_srgb(Image.fromarray(rgb.to_ndarray()), self._profile or self._space)
        return turn(image, self._orientation, upright=True)

    def _turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self._orientation >= 5 else size


def _likely_matrix(frame: av.VideoFrame) -> int:
    """From Y'CbCr to RGB, for a video that does not state it: by its other tags, or by its size as players do."""
    if frame.color_primaries in _MATRIX_OF_PRIMARIES:
        return _MATRIX_OF_PRIMARIES[frame.color_primaries]
    if frame.color_trc in (PQ, HLG):
        return _BT2020
    short, long = sorted((frame.width, frame.height))
    return _BT709 if short > 576 or long >= 1280 else _BT601


def _orientation(frame: av.VideoFrame) -> int:
    """The EXIF orientation that is nearest to the frame's display matrix. An angle alone cannot tell a mirror."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))  # x and y go to a x + c y and b x + d y
    if abs(a) >= abs(b):
        return ((1, 4), (2, 3))[a < 0][d < 0]
    return ((5, 8), (6, 7))[c < 0][b < 0]


@contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # A playlist under a video's name must not make FFmpeg fetch anything.
        options = {"protocol_whitelist": "file"}
        with av.open(str(path.absolute()), container_options=options, **_LENIENT) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise InputError(f"{path} has no picture that Mottle can decode. Save it as H.264 or HEVC.")
            yield container, stream
    except av.FFmpegError as error:
        raise InputError(
            f"Cannot read the video {path}: {error.strerror}. "
            "It may be cut short; copy it again, or save it as MP4."
        ) from error


def read_index(path: Path) -> Index:
    """Remembered while the file stays the same, since it takes a pass over all of it."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read the video {path}: {error.strerror}. Put it back there.") from error
    return _read_index(path.absolute(), (status.st_size, status.st_mtime_ns, status.st_ino))


@lru_cache(maxsize=256)
def _read_index(path: Path, version: tuple[int, ...]) -> Index:
    with opened(path) as (container, stream):
        packets = [
            (p.pts, p.is_keyframe, p.is_corrupt, p.is_discard) for p in container.demux(stream) if p.size
        ]
        if torn := bool(packets and packets[-1][2]):
            packets.pop()
        cut_short = torn or len(packets) < stream.frames
        shown = [(stamp, key) for stamp, key, _, discarded in packets if not discarded]
        if not shown:
            raise InputError(f"{path} holds no frames. Copy the video again from the camera.")
        rate, stamps = float(stream.guessed_rate or 30), sorted({s for s, _ in shown if s is not None})
        if len(stamps) < len(shown) or not stream.time_base:  # a bare stream
            return Index(np.arange(len(shown)) / rate, rate, [], [0], cut_short)
        times = np.array(stamps, float) * float(stream.time_base)
        if container.format.name == "avi" and stream.codec_context.has_b_frames:  # stamped as stored
            return Index(times, rate, [], [0], cut_short)
        # An MPEG program stream stamps only some frames, and after a seek the rest are guessed wrongly.
        starts = {stamp for stamp, key in shown if key and container.format.name != "mpeg"}
        keys = [frame for frame, stamp in enumerate(stamps) if stamp in starts or not frame]
        return Index(times, rate, stamps, keys, cut_short)
