"""The solver's inner loops, which exist once in CUDA and once in Numba. All else is torch, on either device."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import torch
from torch import Tensor

from mottle.poses.threads import Item, Result

LEVELS = 6  # Gaussian blurs in an octave, which give three differences with a neighbour on each side
BORDER = 4  # pixels of an octave in which no extremum is sought
MAX_CURVATURE_RATIO = 10.0  # beyond it an extremum lies on an edge, along which it could slide
DIRECTIONS = 36  # bins of the histogram from which a keypoint's orientation is read
# A match supports another within this reach, in sizes of the picture, if the two moved alike.
SUPPORT_REACH = 0.15


class SolverKernels(Protocol):
    """Tensors are contiguous and on `device`; numbers are float32 and indices int64 unless stated."""

    device: torch.device

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """As `map`, on as many threads as suit the device."""

    def batch_size(self, pixels: int) -> int:
        """How many pictures of that many pixels to search for keypoints at once."""

    def blur(self, source: Tensor, taps: Tensor, out: Tensor) -> None:
        """Convolve [B, H, W] across and down with an odd number of `taps`, repeating the edge."""

    def extrema(self, levels: Tensor, least: Tensor) -> Tensor:
        """[K, 5] x, y, level, contrast and picture of the extrema among the differences of `levels` [LEVELS, B, H, W].

        They are interpolated, have a contrast of at least `least` [1], and come in any order.
        """

    def directions(self, pyramid: Tensor, planes: Tensor, points: Tensor) -> Tensor:
        """[K, DIRECTIONS] smoothed histograms of the gradients around `points` [K, 4]: x, y, scale, angle.

        `planes` [K, 3] are the offset in `pyramid`, the width and the height of each point's level.
        """

    def describe(self, pyramid: Tensor, planes: Tensor, points: Tensor) -> Tensor:
        """[K, 128] SIFT's histograms, not yet normalised."""

    def nearest(self, descriptors: Tensor, spans: Tensor, total: int, ratio: float) -> Tensor:
        """int32 [total]: for each descriptor the nearest one of the other picture, or -1 if that is not distinct.

        `descriptors` are uint8 [T, 128]. `spans` [P, 2, 3], on the host, give for each side of each pair its first
        descriptor, their count, and where its answers go. Answers count from the other side's first descriptor.
        """

    def support(self, moves: Tensor, starts: Tensor) -> Tensor:
        """int32 [M]: how many matches of the same pair lie nearby and moved alike.

        `moves` [M, 6] are x and y in both pictures, in sizes of the picture, and the complex number that turns
        and scales the first keypoint into the second. Pair p has the rows from starts[p] to starts[p + 1].
        """

    def fundamentals(self, rays: Tensor, starts: Tensor, limits: Tensor, samples: int, seed: int) -> Tensor:
        """[P, 10] the best matrix from seven-point samples of each pair's matches, and its count of inliers.

        `rays` [M, 6] are two unit vectors for each match, and `limits` [P] the largest Sampson error.
        """

    def sum_products(self, blocks: Tensor, first: Tensor, second: Tensor, starts: Tensor) -> Tensor:
        """float64 [S, R, R]: over each span of `starts`, the sum of blocks[first] @ blocks[second].T.

        `blocks` are float64 [B, R, C], with R at most 11 and C at most 3; `first` and `second` are int32.
        """
