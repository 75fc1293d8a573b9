"""What the host knows of each step: its scheduled values, its random seed, and its view's photo and data."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.training.feature import Feature
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext
from mottle.training.pipeline.optimizer import evaluate
from mottle.training.pipeline.stages import Stages
from mottle.training.problem import Pixels, Problem


class Variant(NamedTuple):
    """All that the Python of a step may depend on. Each variant is recorded once, and replayed."""

    batch: int  # the views of the batch that this step ends, or zero
    size: tuple[int, int] | None  # of the picture, if hooks look at it
    active: frozenset[str]  # the schedules that are not zero
    inputs: tuple[
        tuple[str | int, torch.Size, torch.dtype], ...
    ]  # data by feature, and the photo's layers by number


class StepInputs:
    def __init__(
        self,
        state: TrainingState,
        problem: Problem,
        features: Sequence[Feature],
        learning_rates: Mapping[str, np.ndarray],
        *,
        pictures: bool,
        seed: int,
    ) -> None:
        self._state, self._problem, self._features = state, problem, features
        self._pictures, self._seed, self._step = pictures, seed, 0
        self._device, steps = state.parameters.device, len(problem.schedule) if features else 0
        schedules = {name: each for feature in features for name, each in feature.schedules.items()}
        values = {
            name: evaluate(name, each, steps) for name, each in ({"": lambda done: done} | schedules).items()
        }
        self._names, self._parameters = [*values], [*learning_rates]
        table = np.stack([*values.values(), *learning_rates.values()], axis=1, dtype=np.float32)
        self._table = torch.from_numpy(table).to(self._device)
        self._is_on = table[:, 1 : len(values)] != 0
        self._background = torch.tensor(problem.background, device=self._device)
        self._buffers: dict[tuple[str | int, torch.Size, torch.dtype], Tensor] = {}
        self.generator: torch.Generator | None = None  # once a hook has asked for it

    def load(self, step: int, photo: Pixels, batch: int) -> Variant:
        """Queue copies of the step's inputs to the addresses at which its recording reads them."""
        if not self._features:
            return Variant(batch, None, frozenset(), ())
        self._step, view = step, int(self._problem.schedule["view"][step])
        given: dict[str | int, Tensor] = {
            each.name: each.view_data(view) for each in self._features if each.view_data
        }
        if self._pictures:
            given |= {index: layer for index, layer in enumerate(photo) if layer is not None}
        for name, tensor in given.items():
            self._buffer(name, tensor.shape, tensor.dtype).copy_(tensor, non_blocking=True)
        if self.generator:
            self._reseed(self.generator)
        camera = self._problem.cameras[view]
        return Variant(
            batch,
            (camera.width, camera.height) if self._pictures else None,
            frozenset(name for name, on in zip(self._names[1:], self._is_on[step], strict=True) if on),
            tuple((name, tensor.shape, tensor.dtype) for name, tensor in given.items()),
        )

    def context(
        self, stages: Stages, variant: Variant, parameters: Mapping[str, Tensor]
    ) -> tuple[StepContext, dict[str, Tensor]]:
        """What the hooks see of the step that has begun, and the [1] learning rate of each of their parameters."""
        row = (
            self._table.index_select(0, stages.step_index)[0] if self._features else self._table.new_empty(1)
        )
        values = dict(zip(self._names, row.unbind(), strict=False))
        learning_rates = dict(zip(self._parameters, row[len(self._names) :].split(1), strict=False))
        inputs = {key[0]: self._buffer(*key) for key in variant.inputs}
        pixels = Pixels(inputs[0], inputs.get(1), inputs.get(2)) if self._pictures else None
        data = {name: tensor for name, tensor in inputs.items() if isinstance(name, str)}
        known = values, variant.active, self._generator, variant.size, pixels, self._background
        return StepContext(parameters, data, stages, self._state, *known), learning_rates

    def _buffer(self, name: str | int, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        """Inputs of about one size share their memory, so that many sizes of photos take little more than one."""
        key = name, torch.Size([1 << shape.numel().bit_length()]), dtype
        if key not in self._buffers:
            self._buffers[key] = torch.empty(key[1], dtype=dtype, device=self._device)
        return self._buffers[key][: shape.numel()].view(shape)

    def _generator(self) -> torch.Generator:
        if self.generator is None:
            self.generator = torch.Generator(self._device)
            self._reseed(self.generator)
        return self.generator

    def _reseed(self, generator: torch.Generator) -> None:
        keys = np.random.SeedSequence([self._seed, self._step, 2]).generate_state(self._state.ranks.size)
        generator.manual_seed(int(keys[self._state.ranks.rank]))
