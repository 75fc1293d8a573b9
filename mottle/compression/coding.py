"""Makes a .mottle file: sets the price of a bit, fine-tunes for it, and meets a size.

After pruning, fine-tuning lowers distortion plus price times bits. Then the geometry is rounded and fixed
as it will decode, and the last steps let opacity and colour make up for that.
"""

from collections.abc import Callable

import torch

from mottle.compression.codec.encoder import Encoder, Section
from mottle.compression.formats import native
from mottle.compression.importance import Audience, Sensitivity, sensitivity
from mottle.compression.rate import EntropyModel
from mottle.compression.scene_file import SceneFile
from mottle.compression.searching import search
from mottle.compression.thinning import ROUNDS_END, Ranking, best_rows
from mottle.compression.tuning import Job, Tuner
from mottle.scene.gaussians import Gaussians

GEOMETRY_UNTIL = 0.75  # share of the fine-tuning
PRICES = 1e-20, 1e-2
SIZE_BY_PRICE = -0.2  # the power that a size roughly follows
LEAST_SHARE = 0.98  # of a target, aimed for; 0.95 is promised
_BYTES_PER_GAUSSIAN = 8
_LOOKS_LEEWAY = 4.0  # how far the price of the looks may stray from that of the geometry to meet a size


def count_for_size(gaussians: Gaussians, measured: Sensitivity, ranking: Ranking, target: int) -> int:
    """How many Gaussians make the best use of `target` bytes."""

    def make(count: float) -> tuple[float, None]:
        rows = best_rows(ranking.errors, round(count))
        return _estimate(Encoder(gaussians[rows], measured[rows]), ranking.price_at(round(count)))[0], None

    sizes = 0.93 * target, 1.07 * target
    return round(search(make, target / _BYTES_PER_GAUSSIAN, (1, ranking.visible), sizes, 1.3).setting)


class Coding:
    """Give its `jobs` to the tuner after those that prune, and then call `finish`."""

    def __init__(self, tuner: Tuner, audience: Audience, price: float, target: int | None) -> None:
        self._tuner, self._audience, self._price, self._target = tuner, audience, price, target

    @property
    def jobs(self) -> list[Job]:
        halfway = (ROUNDS_END + GEOMETRY_UNTIL) / 2
        return [
            (ROUNDS_END, self._measure),
            (ROUNDS_END, self._refresh),
            (halfway, self._refresh),
            (GEOMETRY_UNTIL, self._fix_geometry),
        ]

    def finish(self, scene: SceneFile) -> bytes:
        """The file. It is over the target only if one Gaussian is."""
        encoder, shapes, price = self._encoder, self._shapes, self._price
        if self._tuner.state.step:
            encoder.recolor(self._tuner.state.gaussians)

        def pack(encoder: Encoder, shapes: Section, price: float) -> tuple[float, bytes]:
            sections = shapes.writer.finish(), encoder.looks(shapes, price).writer.finish()
            data = native.pack(scene, native.Coded(len(encoder.rows), encoder.layout.cube, *sections))
            return len(data), data

        def with_fewer(count: float) -> tuple[float, bytes]:
            rows = best_rows(self._measured.removal, round(count))
            fewer = Encoder(encoder.gaussians[rows], self._measured[rows])
            return pack(fewer, fewer.geometry(price), price)

        if (target := self._target) is None:
            return pack(encoder, shapes, price)[1]
        count, near = len(encoder.rows), (price / _LOOKS_LEEWAY, price * _LOOKS_LEEWAY)
        # From the least harmful way to change the size to the most.
        attempts: list[tuple[Callable[[float], tuple[float, bytes]], float, tuple[float, float], float]] = [
            (lambda each: pack(encoder, shapes, each), price, near, SIZE_BY_PRICE / 2),
            (lambda each: pack(encoder, encoder.geometry(each), each), price, PRICES, SIZE_BY_PRICE),
            (with_fewer, count, (1, count), 1.0),
        ]
        for done, (make, guess, limits, power) in enumerate(attempts):
            data = search(make, guess, limits, (LEAST_SHARE * target, target), power).made
            if len(data) <= target and (done or len(data) >= 0.95 * target):
                break
        return data

    def _measure(self) -> None:
        self._measured = sensitivity(self._tuner.state.gaussians, self._audience)

    def _refresh(self) -> None:
        if self._tuner.step:
            self._encode(0.04)

    def _fix_geometry(self) -> None:
        looks, gaussians = self._encode(0.015), self._tuner.state.gaussians
        decoded = self._encoder.decoded(looks)
        for name in ("means", "log_scales", "rotations"):
            getattr(gaussians, name)[self._encoder.morton_rows] = getattr(decoded, name)

    def _encode(self, tolerance: float) -> Section:
        """Encode the scene as it stands, at a price that meets any target, and learn from that what bits cost."""
        encoder = self._encoder = Encoder(self._tuner.state.gaussians.map(torch.clone), self._measured)
        if self._target is None:
            _, (self._shapes, looks) = _estimate(encoder, self._price)
        else:
            sizes = (1 - tolerance) * self._target, (1 + tolerance) * self._target
            trial = search(lambda price: _estimate(encoder, price), self._price, PRICES, sizes, SIZE_BY_PRICE)
            self._price, _, (self._shapes, looks) = trial
        if self._tuner.step:
            self._tuner.step.model = EntropyModel(encoder, self._shapes, looks, self._price)
        return looks


def _estimate(encoder: Encoder, price: float) -> tuple[float, tuple[Section, Section]]:
    shapes = encoder.geometry(price)
    sections = shapes, encoder.looks(shapes, price)
    return sum(sum(section.writer.sizes().values()) for section in sections), sections
