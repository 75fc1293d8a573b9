"""The rate term of fine-tuning: the loss gains the price of a bit times the bits that the file will take.

The codec's own predictions are the entropy model, and are refreshed now and then. The term needs no view,
so its gradient is applied for several steps at once, scaled by Adam's second moments like the image's.
That leaves the fused steps, and their CUDA graph, as they are. Motion is left out of the term.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.compression.encoding.encoder import Encoder, Section
from mottle.compression.encoding.sparse_fit import MORE_BITS, weights_of
from mottle.errors import MottleError
from mottle.formats.codec import colors, geometry
from mottle.formats.codec.columns import Column
from mottle.formats.codec.fixed import ONE, exp2
from mottle.formats.codec.groups import GROUP
from mottle.formats.codec.harmonics import BASIS_UNIT
from mottle.training.optim.moments import unpack
from mottle.training.optim.state import TrainingState
from mottle.training.step import EPSILON, DivergedError, Problem, Step

STEPS_PER_PULL = {"cpu": 10, "cuda": 20}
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

    def __init__(self, rows: slice, encoder: Encoder, shapes: Section, looks: Section, price: float) -> None:
        self.rows, self.price = rows, price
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


class RateStep:
    """A `Step` that adds the rate term to another's loss, once it has `models`."""

    def __init__(self, state: TrainingState, problem: Problem, inner: Step) -> None:
        self._state, self._plan, self._inner = state, problem.plan, inner
        self._loss = 0.0  # a running mean
        self.models: list[EntropyModel] = []

    def advance(self, until: int) -> float:
        state, total, first = self._state, 0.0, self._state.step
        while (start := state.step) < until:
            try:
                loss = self._inner.advance(min(until, start + STEPS_PER_PULL[state.parameters.device.type]))
            except DivergedError as error:  # the loop would drop rows, which the model is not told of
                raise MottleError("Fine-tuning diverged. Compress without it: --steps 0.") from error
            total += loss * (state.step - start)
            self._loss = 0.8 * self._loss + 0.2 * loss if self._loss else loss
            for model in self.models if self._loss > 0 else ():
                self._pull(model, start)
        return total / max(until - first, 1)

    def _pull(self, model: EntropyModel, start: int) -> None:
        state, (gaussians, moments) = self._state, self._state.rows.only(model.rows)
        worth = EXCHANGE * model.price / self._loss

        def rate(name: str) -> float:
            return float(self._plan[f"{name}_rate"][start : state.step].sum())

        def moves(name: str, words: Tensor, away: Tensor, slopes: Tensor, most: float = 1.0) -> Tensor:
            """Never past the centre, and no faster than Adam moves anything."""
            gain = rate(name) * worth / (unpack(words)[1].sqrt() + EPSILON)
            if (
                gaussians.motion is not None
            ):  # a row whose time has not come up yet has nothing to hold it back
                gain *= words != 0
            return (slopes * gain).clamp_max_(most).mul_(away).clamp_(-rate(name), rate(name))

        if rate("scales"):
            ordered, axes = gaussians.log_scales.sort(dim=1, descending=True)
            words = moments.scales.gather(1, axes)
            gaussians.log_scales.scatter_(
                1, axes, ordered - moves("scales", words, *model.scales.slopes(ordered))
            )

        column = colors.opacity_column(gaussians.opacity_logits)[:, None] / ONE
        away, slopes = model.opacities.slopes(column)
        per_logit = column.square() / (1 + column.square())
        words = moments.opacities[:, None]
        gaussians.opacity_logits.sub_(moves("opacities", words, away * per_logit, slopes)[:, 0])

        # One second moment stands for all of a Gaussian's colour coefficients, which see the same pixels.
        words, base = moments.sh[:, 0, 1:2], gaussians.sh[:, 0] @ model.mixes.T
        if model.harmonics:
            rest = gaussians.sh.flatten(1)[:, 3:]
            weights = rest @ model.analysis.T
            base -= weights @ model.constants
            away = weights.sub_(model.harmonics.center)
            size, core = away.abs(), model.harmonics.spread
            slopes = (size + core).mul_(size.add_(core / 4)).reciprocal_().mul_(MORE_BITS / math.log(2))
            rest.sub_(moves("harmonics", words, away, slopes, 1 / model.steepest) @ model.analysis)
        gaussians.sh[:, 0] -= moves("base_color", words, *model.base.slopes(base)) @ model.mixes
