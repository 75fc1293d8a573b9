"""Picks sharp frames from a clip in one pass, holding only the best frame so far."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from mottle.datasets.video.files import Still, opened, read_index
from mottle.poses.threads import THREADS, in_threads

FRAMES_PER_SECOND = 3
MOVING_FRAMES_PER_SECOND = 10  # of a moving scene, where each frame is also a sample of the motion
USUAL_FRAMES = (60, 300)  # the least and the most that are picked unasked
JUDGED_SIZE = 640  # the longer side at which sharpness is judged; smaller hides blur, larger rewards noise
CENTRE_PULL = 0.2  # what a frame at the edge of its stretch loses in score, so that picks are evenly spaced


@dataclass(frozen=True, eq=False)
class VideoClip:
    path: Path
    times: np.ndarray  # [F] seconds at which the frames are shown, ascending

    @property
    def seconds(self) -> float:
        return float(self.times[-1] - self.times[0])


@dataclass(frozen=True)
class PickedFrame:
    index: int  # in its clip
    image: Image.Image  # upright sRGB with square pixels
    tone_mapped: bool


def read_clip(path: Path) -> VideoClip:
    """Reads the timestamps; nothing is decoded."""
    return VideoClip(path, read_index(path).times)


def usual_frames(seconds: float, per_second: int) -> int:
    return int(np.clip(round(per_second * seconds), *USUAL_FRAMES))


def share_frames(clips: list[VideoClip], frames: int | None) -> list[int]:
    """How many frames to take from each clip: by duration, and never more than it has."""
    seconds, lengths = np.array([clip.seconds for clip in clips]), np.array([len(c.times) for c in clips])
    if frames is None:
        frames = usual_frames(seconds.sum(), FRAMES_PER_SECOND)
    counts = np.zeros(len(clips), int)
    for _ in range(min(frames, int(lengths.sum()))):  # the next goes to the clip with the widest gaps
        counts[np.where(counts < lengths, seconds / (counts + 0.5), -1).argmax()] += 1
    return counts.tolist()


def stretches(times: np.ndarray, count: int) -> np.ndarray:
    """[count + 1] frame indices that cut a clip into stretches of equal duration, none of them empty."""
    step = (times[-1] - times[0]) / max(len(times) - 1, 1)
    cuts = np.searchsorted(times, np.linspace(times[0] - step / 2, times[-1] + step / 2, count + 1))
    cuts[-1] = len(times)
    least = np.arange(count + 1)
    return np.maximum.accumulate(cuts - least).clip(0, len(times) - count) + least


def sharp_frames(clip: VideoClip, count: int) -> Iterator[PickedFrame]:
    """The sharpest frame of each of `count` stretches; fewer if the clip is damaged."""
    return in_threads(_developed, _sharpest(clip, count), THREADS)


def _sharpest(clip: VideoClip, count: int) -> Iterator[tuple[int, Still]]:
    cuts = stretches(clip.times, count)
    shrinker = VideoReformatter()  # kept, since each new one sets up its own scaler
    best: tuple[float, int, av.VideoFrame] | None = None
    with opened(clip.path) as (container, stream):
        aspect = float(stream.sample_aspect_ratio or 1)
        end = 0
        for index, frame in _decoded(container, stream, clip):
            if index >= end:
                if best:
                    yield best[1], Still(best[2], aspect)
                stretch = min(int(np.searchsorted(cuts, index, side="right")), count)
                start, end, best = cuts[stretch - 1], cuts[stretch], None
            off_centre = (2 * index + 1 - start - end) / (end - start)
            score = _sharpness(frame, shrinker) * (1 - CENTRE_PULL * off_centre**2) if end > start + 1 else 0
            if best is None or score > best[0]:
                best = score, index, frame
        if best:
            yield best[1], Still(best[2], aspect)


def _decoded(
    container: InputContainer, stream: av.VideoStream, clip: VideoClip
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Frames with their indices, less those that are damaged. Counted, since AVI's stamps mislead."""
    stream.thread_type = "AUTO"
    index = -1
    for packet in container.demux(stream):
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            index += 1
            continue
        for frame in frames:
            index += 1
            if index < len(clip.times) and not frame.is_corrupt:
                yield index, frame


def _sharpness(frame: av.VideoFrame, shrinker: VideoReformatter) -> float:
    """The geometric mean of the curvature across and down, since shake blurs one direction only."""
    scale = min(1.0, JUDGED_SIZE / max(frame.width, frame.height))
    width, height = (max(3, round(side * scale)) for side in (frame.width, frame.height))
    grey = shrinker.reformat(frame, width, height, "gray", interpolation="AREA").to_ndarray()
    across, down = (np.square(np.diff(grey.astype(np.float32), 2, axis)).mean() for axis in (1, 0))
    return float(np.sqrt(across * down))


def _developed(picked: tuple[int, Still]) -> PickedFrame:
    index, still = picked
    return PickedFrame(index, still.picture(), still.is_hdr)
