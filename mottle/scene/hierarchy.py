"""A temporal hierarchy (after Xu et al. 2024), so that a device holds only what a time window of a clip can show.

Level l cuts the clip into 2^l segments. A Gaussian belongs to the segment that holds its time, on the finest
level where it reaches no farther than four segments. Level 0 is one endless segment. As segments overlap
by that reach, a brief Gaussian on a boundary stays in a brief segment. Segment i of level l has the key 2^l + i.
"""

import math

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.motion import REACH, check_time

_OVERLAP_LEVELS = 2  # a Gaussian reaches at most 2^this segments
_FRAMES_AT_ONCE = 16  # loaded together, so that most frames of a playback need no transfer


def segments_of(gaussians: Gaussians) -> Tensor:
    """[N] int64 keys. No segment is much shorter than a frame."""
    times, log_lifetimes, _, _ = (part.detach().double().nan_to_num() for part in gaussians.moves)
    finest = math.ceil(math.log2(gaussians.clip.frames))
    levels = (_OVERLAP_LEVELS - (log_lifetimes + math.log(REACH)) / math.log(2)).floor().clamp(0, finest)
    counts = 2 ** levels.long()
    return counts + (times.clamp(0, 1) * counts).long().minimum(counts - 1)


def active_during(keys: Tensor, start: float, end: float) -> Tensor:
    """Whether each segment may show at some time from `start` to `end`. Those at the ends go on forever."""
    counts = 2 ** (torch.frexp(keys.double()).exponent.long() - 1)
    places, overlap, scale = keys - counts, 2**_OVERLAP_LEVELS, counts.double()
    begun = (places == 0) | (places - overlap <= end * scale)
    return begun & ((places == counts - 1) | (places + 1 + overlap >= start * scale))


class Hierarchy:
    """Plays a scene that stays in host memory. A static scene goes to the device whole."""

    def __init__(self, gaussians: Gaussians, device: torch.device | str) -> None:
        self.gaussians, self._device = gaussians, torch.device(device)
        keys, by_segment = segments_of(gaussians).cpu().sort(stable=True)
        self._keys, self._sizes = keys.unique_consecutive(return_counts=True)
        self._members = by_segment.split_with_sizes(self._sizes.tolist())
        self._held = torch.zeros_like(self._keys, dtype=torch.bool)
        self._loaded = gaussians[:0].to(self._device)
        self._places = torch.zeros(2, 0, dtype=torch.int32, device=self._device)  # each one's row and segment
        self._span = (math.inf, -math.inf)

    def active(self, time: float) -> Gaussians:
        """On the device, in their order, the rows of the segments around `time`: all that can show then."""
        if not self._span[0] <= check_time(time) <= self._span[1]:
            length = _FRAMES_AT_ONCE * self.gaussians.clip.interval
            start = math.floor(time / length) * length
            self._load(span := (min(start, time), max(start + length, time)))
            self._span = span
        return self._loaded

    def _load(self, span: tuple[float, float]) -> None:
        wanted = active_during(self._keys, *span)
        if torch.equal(wanted, self._held):
            return
        staying = wanted.to(self._device)[self._places[1]]
        coming = self._places_of(wanted & ~self._held)
        places = torch.cat([self._places[:, staying], coming.to(self._places)], dim=1)
        parts = self._loaded[staying], self.gaussians[coming[0]].to(self._device)
        order = places[0].argsort()
        self._loaded, self._places, self._held = concatenate(parts)[order], places[:, order], wanted

    def _places_of(self, chosen: Tensor) -> Tensor:
        """[2, N] the rows of the `chosen` segments, and the segment of each."""
        segments = chosen.nonzero()[:, 0]
        rows = torch.cat([segments[:0], *(self._members[index] for index in segments.tolist())])
        return torch.stack([rows, segments.repeat_interleave(self._sizes[segments])])
