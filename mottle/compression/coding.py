"""Makes a .mottle file: sets the price of a bit, fine-tunes for it, and meets a size.

After pruning, fine-tuning lowers distortion plus price times bits. Then geometry and motion are rounded and
fixed as they will decode, and the last steps let opacity and colour make up for that.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch

from mottle.compression.encoding.encoder import Section
from mottle.compression.fine_tuning import Job, Tuner
from mottle.compression.importance import Audience, Sensitivity, sensitivity
from mottle.compression.parts import Draft, Parts
from mottle.compression.pruning_rounds import ROUNDS_END, Ranking, best_rows
from mottle.compression.rate import EntropyModel
from mottle.compression.searching import search
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians

GEOMETRY_UNTIL = 0.75  # share of the fine-tuning
PRICES = 1e-20, 1e-2
SIZE_BY_PRICE = -0.2  # the power that a size roughly follows
LEAST_SHARE = 0.98  # of a target, aimed for; 0.95 is promised
_BYTES_PER_GAUSSIAN = 8
_LOOKS_LEEWAY = 4.0  # how far the price of the looks may stray from that of the geometry to meet a size


class Packed(NamedTuple):
    data: bytes
    parts: Parts
    draft: Draft


def count_for_size(gaussians: Gaussians, measured: Sensitivity, ranking: Ranking, target: int) -> int:
    """How many Gaussians make the best use of `target` bytes."""

    def make(count: float) -> tuple[float, None]:
        rows = best_rows(ranking.errors, round(count))
        return Parts(gaussians[rows], measured[rows]).draft(ranking.price_at(round(count))).size(), None

    # The price falls to nothing over the last few Gaussians, where the size would take many trials to meet.
    guess, sizes = target / _BYTES_PER_GAUSSIAN, (0.93 * target, 1.07 * target)
    return round(search(make, guess, (1, ranking.visible), sizes, 1.3, resolution=0.03).setting)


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

    def finish(self, scene: SceneFile) -> Packed:
        """The file. It is over the target only if one Gaussian is."""
        parts, shapes, price = self._parts, self._shapes, self._price
        if self._tuner.state.step:
            parts.recolor(self._tuner.state.gaussians)

        def pack(parts: Parts, price: float, shapes: list[Section] | None = None) -> tuple[float, Packed]:
            draft = parts.draft(price, shapes)
            data = parts.pack(scene, draft)
            return len(data), Packed(data, parts, draft)

        def with_fewer(count: float) -> tuple[float, Packed]:
            rows = best_rows(self._measured.removal, round(count))
            return pack(Parts(parts.gaussians[rows], self._measured[rows]), price)

        if (target := self._target) is None:
            return pack(parts, price, shapes)[1]
        count, near = len(parts.gaussians), (price / _LOOKS_LEEWAY, price * _LOOKS_LEEWAY)
        # From the least harmful way to change the size to the most.
        attempts: list[tuple[Callable[[float], tuple[float, Packed]], float, tuple[float, float], float]] = [
            (lambda each: pack(parts, each, shapes), price, near, SIZE_BY_PRICE / 2),
            (lambda each: pack(parts, each), price, PRICES, SIZE_BY_PRICE),
            (with_fewer, count, (1, count), 1.0),
        ]
        for done, (make, guess, limits, power) in enumerate(attempts):
            _, size, packed = search(make, guess, limits, (LEAST_SHARE * target, target), power)
            if size <= target and (done or size >= 0.95 * target):
                break
        return packed

    def _measure(self) -> None:
        self._measured = sensitivity(self._tuner.state.gaussians, self._audience)

    def _refresh(self) -> None:
        if self._tuner.step:
            self._encode(0.04)

    def _fix_geometry(self) -> None:
        draft, gaussians = self._encode(0.015), self._tuner.state.gaussians
        for name, column in self._parts.decoded(draft).columns().items():
            if name not in ("opacity_logits", "sh"):
                getattr(gaussians, name)[self._parts.file_rows] = column

    def _encode(self, tolerance: float) -> Draft:
        """Encode the scene as it stands, at a price that meets any target, and learn from that what bits cost."""
        parts = self._parts = Parts(self._tuner.state.gaussians.map(torch.clone), self._measured)

        def make(price: float) -> tuple[float, Draft]:
            draft = parts.draft(price)
            return draft.size(), draft

        if self._target is None:
            draft = parts.draft(self._price)
        else:
            sizes = (1 - tolerance) * self._target, (1 + tolerance) * self._target
            self._price, _, draft = search(make, self._price, PRICES, sizes, SIZE_BY_PRICE)
        self._shapes = draft.shapes
        if self._tuner.step:
            self._tuner.step.models = [
                EntropyModel(*part, self._price)
                for part in zip(parts.rows, parts.encoders, *draft, strict=True)
            ]
        return draft
