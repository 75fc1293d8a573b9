"""Makes a .mottle file: sets lambda, fine-tunes for it, and meets a size.

After pruning, fine-tuning lowers distortion plus lambda times bits. Then geometry and motion are rounded and
fixed as they will decode, and the last steps let opacity and colour make up for that.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch

from mottle.compression.encoding.encoder import Section
from mottle.compression.fine_tuning import Job, Tuner
from mottle.compression.importance import Sensitivity, ViewSet, sensitivity
from mottle.compression.parts import Draft, Parts
from mottle.compression.pruning_rounds import ROUNDS_END, Ranking, best_rows
from mottle.compression.rate import EntropyModel
from mottle.compression.searching import search
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians

GEOMETRY_UNTIL = 0.75  # share of the fine-tuning
LAMBDAS = 1e-20, 1e-2
SIZE_BY_LAMBDA = -0.2  # the power that a size roughly follows
LEAST_SHARE = 0.98  # of a target, aimed for; 0.95 is promised
_BYTES_PER_GAUSSIAN = 8
_LOOKS_LEEWAY = 4.0  # how far the lambda of the looks may stray from that of the geometry to meet a size


class Packed(NamedTuple):
    data: bytes
    parts: Parts
    draft: Draft


def count_for_size(gaussians: Gaussians, measured: Sensitivity, ranking: Ranking, target: int) -> int:
    """How many Gaussians make the best use of `target` bytes."""

    def make(count: float) -> tuple[float, None]:
        rows = best_rows(ranking.errors, round(count))
        return Parts(gaussians[rows], measured[rows]).draft(ranking.lambda_at(round(count))).size(), None

    # The lambda falls to nothing over the last few Gaussians, where the size would take many trials to meet.
    guess, sizes = target / _BYTES_PER_GAUSSIAN, (0.93 * target, 1.07 * target)
    return round(search(make, guess, (1, ranking.visible), sizes, 1.3, resolution=0.03).setting)


class Coding:
    """Give its `jobs` to the tuner after those that prune, and then call `finish`."""

    def __init__(self, tuner: Tuner, view_set: ViewSet, lambda_: float, target: int | None) -> None:
        self._tuner, self._view_set, self._lambda, self._target = tuner, view_set, lambda_, target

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
        parts, shapes, lambda_ = self._parts, self._shapes, self._lambda
        if self._tuner.state.step:
            parts.recolor(self._tuner.state.gaussians)

        def pack(parts: Parts, lambda_: float, shapes: list[Section] | None = None) -> tuple[float, Packed]:
            draft = parts.draft(lambda_, shapes)
            data = parts.pack(scene, draft)
            return len(data), Packed(data, parts, draft)

        def with_fewer(count: float) -> tuple[float, Packed]:
            rows = best_rows(self._measured.removal, round(count))
            return pack(Parts(parts.gaussians[rows], self._measured[rows]), lambda_)

        if (target := self._target) is None:
            return pack(parts, lambda_, shapes)[1]
        count, near = len(parts.gaussians), (lambda_ / _LOOKS_LEEWAY, lambda_ * _LOOKS_LEEWAY)
        # From the least harmful way to change the size to the most.
        attempts: list[tuple[Callable[[float], tuple[float, Packed]], float, tuple[float, float], float]] = [
            (lambda each: pack(parts, each, shapes), lambda_, near, SIZE_BY_LAMBDA / 2),
            (lambda each: pack(parts, each), lambda_, LAMBDAS, SIZE_BY_LAMBDA),
            (with_fewer, count, (1, count), 1.0),
        ]
        for done, (make, guess, limits, power) in enumerate(attempts):
            _, size, packed = search(make, guess, limits, (LEAST_SHARE * target, target), power)
            if size <= target and (done or size >= 0.95 * target):
                break
        return packed

    def _measure(self) -> None:
        self._measured = sensitivity(self._tuner.state.gaussians, self._view_set)

    def _refresh(self) -> None:
        if self._tuner.rate:
            self._encode(0.1)

    def _fix_geometry(self) -> None:
        draft, gaussians = self._encode(0.015), self._tuner.state.gaussians
        for name, column in self._parts.decoded(draft).drawn_columns().items():
            if name not in ("opacity_logits", "sh"):
                getattr(gaussians, name)[self._parts.file_rows] = column

    def _encode(self, tolerance: float) -> Draft:
        """Encode the scene as it stands, at a lambda that meets any target, and learn from that what bits cost."""
        parts = self._parts = Parts(self._tuner.state.gaussians.map(torch.clone), self._measured)

        def make(lambda_: float) -> tuple[float, Draft]:
            draft = parts.draft(lambda_)
            return draft.size(), draft

        if self._target is None:
            draft = parts.draft(self._lambda)
        else:
            sizes = (1 - tolerance) * self._target, (1 + tolerance) * self._target
            self._lambda, size, draft = search(make, self._lambda, LAMBDAS, sizes, SIZE_BY_LAMBDA)
            if sizes[0] <= size <= sizes[1]:  # the rest of the way needs no draft
                self._lambda *= (self._target / size) ** (1 / SIZE_BY_LAMBDA)
        self._shapes = draft.shapes
        if self._tuner.rate:
            self._tuner.rate.models = [
                EntropyModel(*part, self._lambda)
                for part in zip(parts.rows, parts.encoders, *draft, strict=True)
            ]
        return draft
