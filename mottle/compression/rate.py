"""The rate term of fine-tuning: the loss gains lambda times the bits that the file will take.

The codec's own predictions are the entropy model, and are refreshed now and then. The term needs no view,
so its gradient is applied for several steps at once, scaled by Adam's second moments like the image's.
That leaves Adam fused with the backward pass. Motion is left out of the term.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.compression.encoding.encoder import Encoder, Section
from mottle.compression.encoding.sparse_fit import MORE_BITS, weights_of
from mottle.formats.codec import colors, geometry
from mottle.formats.codec.columns import Column
from mottle.formats.codec.fixed import ONE, exp2
from mottle.formats.codec.groups import GROUP
from mottle.formats.codec.harmonics import BASIS_UNIT
from mottle.training.feature import Feature
from mottle.training.optim.moments import EPSILON, second_of
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext

STEPS_PER_UPDATE = {"cpu": 10, "cuda": 20}
# Near its least, L1 with SSIM grows by about this much over its own value for each unit of squared error.
EXCHANGE = 3.0


class _Bell(NamedTuple):
    """Where some values are cheapest, and how far from there they usually lie."""

    center: Tensor
    spread: Tensor

    def slopes(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The distance from the centre, and the bits' slope over it: Gaussian in the middle, then Laplacian."""
        away = values - self.center
        return away, (1.5 / math.log(2)) / (self.spread * (away.abs() + self.spread))


class EntropyModel:
    """What one encoding expects of each Gaussian, in some `rows` of the scene that was encoded."""

    def __init__(
        self, rows: slice, encoder: Encoder, shapes: Section, looks: Section, lambda_: float
    ) -> None:
        self.rows, self.lambda_ = rows, lambda_
        coded_rows, morton_rows = encoder.rows.argsort(), encoder.morton_rows.argsort()

        def bell(section: Section, *columns: Column) -> _Bell:
            parts = zip(*(section.forecasts[column.name] for column in columns), strict=True)
            center, spread = (torch.stack(part, dim=1)[coded_rows] / ONE for part in parts)
            return _Bell(center, spread.clamp_min(0.02))

        self.scales, self.opacities = bell(shapes, *geometry.SCALES), bell(looks, colors.OPACITY)
        self.base = bell(looks, *colors.CHANNELS)
        self.mixes = colors.CHANNELS_FROM_RGB.to(coded_rows.device)
        self.harmonics = None
        if coded := looks.harmonics:
            steps = exp2(coded.members.log_steps)[morton_rows] / ONE
            self.harmonics = _Bell(
                weights_of(coded.anchors).flatten(1)[morton_rows // GROUP], steps[:, None] / 2
            )
            self.analysis = torch.kron(encoder.sparse_fit.analysis.contiguous(), self.mixes)
            self.constants = torch.kron(coded.basis[:, :1] / BASIS_UNIT, torch.eye(3, device=steps.device))
            self.steepest = float(torch.linalg.matrix_norm(self.analysis.cpu(), 2)) ** 2


class RateTerm:
    """Its `feature` adds the rate term to the loss, once it has `models`."""

    def __init__(self, schedule: np.ndarray, device: torch.device) -> None:
        self._schedule, self._interval = schedule, STEPS_PER_UPDATE[device.type]
        self._running = torch.zeros(
            2, device=device
        )  # the decayed sum of the photometric loss, and of its weights
        self.models: list[EntropyModel] = []

    @property
    def feature(self) -> Feature:
        """Each of its schedules is zero, or else a column's learning rates summed since the term was last applied."""
        steps = np.arange(len(self._schedule))
        due = ((steps + 1) % self._interval == 0) | (steps == len(steps) - 1)

        def summed(name: str, done: np.ndarray) -> np.ndarray:
            return (
                due
                * np.bincount(steps // self._interval, self._schedule[f"{name}_lr"])[steps // self._interval]
            )

        schedules = {
            f"rate {name}": partial(summed, name)
            for name in ("scales", "opacities", "base_color", "harmonics")
        }
        return Feature("rate", schedules=schedules, updated=self._update, prepare=self._take_models)

    def _take_models(self, state: TrainingState) -> None:
        self._in_use = [*self.models]

    def _update(self, step: StepContext) -> None:
        latest = pad(step.photometric_loss[None], (0, 1), value=1.0)
        self._running.copy_(
            self._running.lerp(latest, 0.2 / self._interval).where(step.succeeded, self._running)
        )
        if step.is_on("rate opacities"):
            inverse_loss = (self._running[1] / self._running[0]).nan_to_num(0, 0) * step.succeeded
            for model in self._in_use:
                _descend(step, model, EXCHANGE * model.lambda_ * inverse_loss)


def _descend(step: StepContext, model: EntropyModel, worth: Tensor) -> None:
    """Move the values toward where they are cheapest. `worth` is what a bit adds to the loss."""
    gaussians, moments = step.state.rows.only(model.rows)

    def moves(name: str, words: Tensor, away: Tensor, slopes: Tensor, most: float = 1.0) -> Tensor:
        """Never past the centre, and no faster than Adam moves anything."""
        learning_rate = step.value(f"rate {name}")
        gain = learning_rate * worth / (second_of(words).sqrt() + EPSILON)
        if gaussians.motion is not None:  # a row whose time has not come up yet has nothing to hold it back
            gain *= words != 0
        return (slopes * gain).clamp_max_(most).mul_(away).clamp_(-learning_rate, learning_rate)

    if step.is_on("rate scales"):
        ordered, axes = gaussians.log_scales.sort(dim=1, descending=True)
        words = moments["log_scales"].gather(1, axes)
        gaussians.log_scales.scatter_(
            1, axes, ordered - moves("scales", words, *model.scales.slopes(ordered))
        )

    column = colors.opacity_column(gaussians.opacity_logits)[:, None] / ONE
    away, slopes = model.opacities.slopes(column)
    per_logit = column.square() / (1 + column.square())
    words = moments["opacity_logits"][:, None]
    gaussians.opacity_logits.sub_(moves("opacities", words, away * per_logit, slopes)[:, 0])

    # One second moment stands for all of a Gaussian's colour coefficients, which see the same pixels.
    words, base = moments["sh"][:, 0, 1:2], gaussians.sh[:, 0] @ model.mixes.T
    if model.harmonics:
        rest = gaussians.sh.flatten(1)[:, 3:]
        weights = rest @ model.analysis.T
        base -= weights @ model.constants
        away = weights.sub_(model.harmonics.center)
        size, core = away.abs(), model.harmonics.spread
        slopes = (size + core).mul_(size.add_(core / 4)).reciprocal_().mul_(MORE_BITS / math.log(2))
        rest.sub_(moves("harmonics", words, away, slopes, 1 / model.steepest) @ model.analysis)
    gaussians.sh[:, 0] -= moves("base_color", words, *model.base.slopes(base)) @ model.mixes
