"""Writes frames as a video file."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from mottle.errors import InputError
from mottle.files import MARK, check_output, replacing

_H264 = ("libx264", {"crf": "18"})  # a constant quality at which the loss is hard to see
_VP9 = ("libvpx-vp9", {"crf": "24", "b": "0", "cpu-used": "4", "row-mt": "1"})
_ENCODERS = {".mp4": _H264, ".mov": _H264, ".mkv": _H264, ".webm": _VP9}
VIDEO_SUFFIXES = tuple(_ENCODERS)
MAX_FPS = 1000

# FFmpeg's numbers. It converts RGB by the BT.601 matrix, and players assume BT.709 unless told.
_BT601_MATRIX, _BT709_PRIMARIES, _SRGB_TRANSFER, _LIMITED_RANGE = 6, 1, 13, 1


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Encode uint8 frames [H, W, 3], one at a time. They share one size, and both its sides are even."""
    if path.suffix.lower() not in _ENCODERS:
        raise InputError(f"{path} is not named as a video. End it in {', '.join(VIDEO_SUFFIXES)}.")
    check_fps(fps)
    path = check_output(path)
    codec, options = _ENCODERS[path.suffix.lower()]
    try:
        # FFmpeg would take the start of a relative path such as `take:2/a.mp4` for a protocol.
        with replacing(path) as temporary, av.open(str(temporary.absolute()), mode="w") as video:
            video.metadata["comment"] = MARK
            stream = video.add_stream(codec, Fraction(fps).limit_denominator(1001), dict(options))
            assert isinstance(stream, av.VideoStream)
            encoder = stream.codec_context
            encoder.pix_fmt, encoder.colorspace, encoder.color_range = (
                "yuv420p",
                _BT601_MATRIX,
                _LIMITED_RANGE,
            )
            encoder.color_primaries, encoder.color_trc = _BT709_PRIMARIES, _SRGB_TRANSFER
            for index, pixels in enumerate(frames):
                if index == 0:
                    encoder.height, encoder.width = pixels.shape[:2]
                frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                frame.pts = index
                video.mux(stream.encode(frame))
            video.mux(stream.encode())
    except (
        av.FFmpegError
    ) as error:  # those about the file are also `OSError`s, which `replacing` has answered
        raise InputError(
            f"Cannot encode {path}: {error.strerror}. Try a smaller --width, or a folder of pictures."
        ) from error


def check_fps(fps: float) -> None:
    if not 0.01 <= fps <= MAX_FPS:
        raise InputError(f"--fps {fps} is not a frame rate. Give 0.01 to {MAX_FPS}, such as 30.")
