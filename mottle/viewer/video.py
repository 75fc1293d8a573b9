"""Writes frames as a video file."""

from collections.abc import Iterable
from pathlib import Path

import imageio.v3 as iio
import numpy as np

from mottle.errors import InputError
from mottle.files import MARK, replacing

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
    codec, options = _ENCODERS[path.suffix.lower()]
    with replacing(path) as temporary, iio.imopen(temporary, "w", plugin="pyav") as video:
        video.container_metadata["comment"] = MARK  # type: ignore[union-attr]
        video.init_video_stream(codec, fps=float(fps), pixel_format="yuv420p")
        encoder = video._video_stream.codec_context  # type: ignore[union-attr]  # imageio has no options
        encoder.options = dict(options)
        encoder.colorspace, encoder.color_range = _BT601_MATRIX, _LIMITED_RANGE
        encoder.color_primaries, encoder.color_trc = _BT709_PRIMARIES, _SRGB_TRANSFER
        for frame in frames:
            video.write_frame(frame)


def check_fps(fps: float) -> None:
    if not 0.01 <= fps <= MAX_FPS:
        raise InputError(f"--fps {fps} is not a frame rate. Give 0.01 to {MAX_FPS}, such as 30.")
