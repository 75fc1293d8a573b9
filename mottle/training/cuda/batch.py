"""The fused step with `--batch`: each photo replays one graph, and each batch adds one launch."""

from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.rasterizer.stages import Columns
from mottle.scene.motion import Basis
from mottle.training.cuda.step import CudaStep, update_kernel
from mottle.training.optim.state import TrainingState
from mottle.training.step import Problem


@cache
def batch_kernel(name: str, coefficients: int, basis: Basis | None = None) -> Kernel:
    update = update_kernel(coefficients, basis)
    return Kernel(replace(update.source, path="training/cuda/batch.cu"), name, update.threads)


class BatchStep(CudaStep):
    """A batch ends early at `until`. A loss that is not finite discards the gradients of its whole batch."""

    def __init__(
        self, state: TrainingState, problem: Problem, launcher: Launcher, batch: int, **options: Any
    ) -> None:
        super().__init__(state, problem, launcher, **options)
        self._batch_size, self._steps = batch, range(0)
        self._batch: tuple[Tensor, ...] = ()
        if batch > 1:
            views = state.statistics.new_zeros(state.capacity, dtype=torch.int32)
            self._batch = *map(torch.zeros_like, Columns.of(state.parameters)), views

    def advance(self, until: int) -> float:
        self._steps = range(self.state.step, until)
        try:
            return super().advance(until)
        except BaseException:
            for sums in self._batch:
                sums.zero_()
            raise

    def _queue_step(self, step: int) -> None:
        self._queue_photo(step)
        state, size = self.state, (step - self._steps.start) % self._batch_size + 1
        if self._batch and (size == self._batch_size or step == self._steps[-1]):
            kernel, tables = self._kernel("apply_batch"), (Columns.of(state.parameters), state.moments)
            blocks = blocks_for(state.count, kernel.threads)
            self.launcher.launch(kernel, blocks, *tables, self._batch, self._control.memory, size)

    def _queue_photo(self, step: int) -> None:
        super()._queue_step(step)

    def _sink(self) -> tuple[Kernel, tuple[Tensor, ...]]:
        return (self._kernel("accumulate"), self._batch) if self._batch else super()._sink()

    def _kernel(self, name: str) -> Kernel:
        return batch_kernel(name, self.state.parameters.sh.shape[1], self._basis)
