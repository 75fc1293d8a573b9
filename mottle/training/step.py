"""The one training step. `_take` is all of it; pipeline/ has its parts."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.profiler import record_function

from mottle.gpu.launcher import Launcher
from mottle.rasterizer import backends
from mottle.training.distributed.ranks import ALONE
from mottle.training.distributed.strips import Strips
from mottle.training.feature import Feature, active_features
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.exchange import BuffersMovedError, Exchange
from mottle.training.pipeline.hooks import Hooks
from mottle.training.pipeline.inputs import StepInputs, Variant
from mottle.training.pipeline.optimizer import Optimizer, declare_parameters
from mottle.training.pipeline.recorder import Recorder
from mottle.training.pipeline.stages import Outputs, Stages
from mottle.training.problem import DivergedError, Problem

_HOOKS = ("before", "channels", "after", "loss", "regularizer", "updated")
_POOL_GROWTH = 1.5  # of the count; beyond it, the memory of earlier recordings fits few tensors of the next


class Step:
    """Adam changes only the Gaussians that a step draws. Between calls of `advance`, the state's rows may change."""

    def __init__(
        self,
        state: TrainingState,
        problem: Problem,
        features: Sequence[Feature] = (),
        *,
        batch: int = 1,
        seed: int = 0,
        launcher: Launcher | None = None,
    ) -> None:
        self._state, self._problem, self._batch, self._seed = state, problem, batch, seed
        self._all_features, device = features, state.parameters.device
        self._launcher = launcher or backends.launcher_on(device)
        recordable = device.type == "cuda" and all(each.recordable for each in features)
        self.recorder = Recorder(device, enabled=recordable, watching=False)
        self._assemble(active_features(features, state))

    def _assemble(self, features: list[Feature]) -> None:
        """The stages draw what the active `features` ask for, and no more."""
        state, problem, self._active = self._state, self._problem, features
        declare_parameters(state, features, {})
        self._features = [each for each in features if any(getattr(each, hook) for hook in _HOOKS)]
        self._preparations = [each.prepare for each in features if each.prepare]
        layers = any(each.after or each.loss for each in features)
        outputs = Outputs(
            layers,
            layers and any(each.channels for each in features),
            layers and any(each.depth for each in features),
        )
        self.stages = stages = _stages_for(state, problem, outputs, self._launcher)
        alone = state.ranks is ALONE
        self.exchange = (
            Exchange(stages, problem) if alone else Strips(stages, problem, state.ranks, whole=outputs.layers)
        )
        for prepare in self._preparations:
            prepare(state)
        self._optimizer = Optimizer(state, stages, self._features, self._batch)
        learning_rates = self._optimizer.learning_rates(problem.schedule["view"])
        self._inputs = StepInputs(
            state, problem, self._features, learning_rates, pictures=outputs.layers, seed=self._seed
        )
        self.recorder.watching = bool(self._features)
        self._loss_sums: dict[str, Tensor] = {}
        self._follows_count = (
            False  # whether a hook has read the Gaussians, and so depends on how many there are
        )
        self._sizes, self._pool_count, self._prepared = (0, 0, state.count), 0, True

    def _take(self, variant: Variant) -> None:
        stages, exchange, optimizer = self.stages, self.exchange, self._optimizer
        stages.begin(variant.size)
        step, learning_rates = self._inputs.context(stages, variant, optimizer.leaves())
        hooks = Hooks(self._features, step)
        with stage("before"), torch.enable_grad():
            columns = hooks.before()
        with stage("project"), torch.enable_grad():
            splats = stages.project(columns, step.surfels)
            arrived = exchange.scatter(hooks.channels(splats))
        with stage("blend"):
            layers, saved = stages.blend(arrived)
        with stage("after"), torch.enable_grad():
            image = hooks.after(exchange.assemble(layers))
        with stage("photometric"):
            image_grad = exchange.photometric(image)
        with stage("after_grad"), torch.enable_grad():
            layers_grad = exchange.crop(hooks.after_grad(image_grad, 1 / self._state.ranks.size))
        with stage("blend_grad"), torch.enable_grad():
            gradients = hooks.channels_grad(exchange.gather(stages.blend_grad(saved, layers_grad)))
        with stage("project_grad"):
            sink = optimizer.sink(hooks)
            stages.project_grad(columns, splats, gradients, sink)
        with stage("before_grad"), torch.enable_grad():
            hooks.before_grad(sink.sums)
        with stage("optimizer"):
            exchange.add_up([leaf.grad for leaf in step.parameters.values() if leaf.grad is not None])
            stages.end()
            optimizer.step(hooks, learning_rates, variant.batch)
            hooks.updated()
            self._note(hooks)

    def advance(self, until: int) -> dict[str, float]:
        """Take steps until `state.step == until`, where a batch ends early. Returns the mean of each loss by name.

        A step whose loss is not finite changes nothing, discards its batch and raises `DivergedError`.
        """
        if until > len(self._problem.schedule):
            raise ValueError(f"The schedule has {len(self._problem.schedule)} steps, not {until}.")
        if (features := active_features(self._all_features, self._state)) != self._active:
            pair_capacity = self.stages.pair_capacity
            self.release()
            self._assemble(features)
            self.stages.pair_capacity = pair_capacity
        steps, photometric = range(self._state.step, until), 0.0
        try:
            # Autograd stays on this thread, so that a recording and `HostWaits` see all that it does.
            with torch.no_grad(), torch.autograd.set_multithreading_enabled(False):
                for sums in self._loss_sums.values():
                    sums.zero_()
                while self._state.step < until:
                    photometric += self._queue_and_wait(steps)
        except BaseException:
            self._optimizer.discard_batch()
            raise
        sums_by_name = {"photometric": photometric} | {
            name: float(each) for name, each in self._loss_sums.items()
        }
        return {name: total / max(len(steps), 1) for name, total in sums_by_name.items()}

    def rows_moved(self) -> None:
        """A callback has run, so the features must prepare again."""
        self._prepared = False

    def release(self) -> None:
        """Give back all the memory that the next step can take again."""
        self.recorder.forget(release=True)
        self._optimizer.release()
        self.stages.release()

    def _queue_and_wait(self, steps: range) -> float:
        """Queue as many of the remaining `steps` as there are photos for. Returns the sum of their photometric loss."""
        state, stages, first = self._state, self.stages, self._state.step
        photos = self.exchange.photos(first, min(steps.stop, first + stages.most_steps))
        stages.start(self._schedule_for(first, len(photos)), photos)
        self._refresh()
        try:
            for step, photo in enumerate(photos, first):
                taken = (step - steps.start) % self._batch + 1
                variant = self._inputs.load(step, photo, taken * (taken == self._batch or step == steps[-1]))
                self.exchange.announce(step)
                generators = [self._inputs.generator] if self._inputs.generator else []
                self.recorder.run(variant, partial(self._take, variant), generators)
        except BuffersMovedError:
            stages.wait()
            self.recorder.forget(release=True)
        finally:
            outcome = stages.wait()
            state.step = outcome.step
        if outcome.diverged:
            raise DivergedError(state.step)
        return outcome.loss_sum

    def _schedule_for(self, first: int, count: int) -> np.ndarray:
        state, rows = self._state, self._problem.schedule[first : first + count].copy()
        total = state.scene_count() if state.parameters.motion is None else state.total()  # of a time window
        if total > state.count:  # the kernels take these means over the rows on the device
            rows["opacity_penalty"] *= state.count / total
            rows["scale_penalty"] *= state.count / total
        return rows

    def _refresh(self) -> None:
        """Drop the recordings that no longer hold."""
        state, stages = self._state, self.stages
        stages.pair_capacity = max(
            state.ranks.counts(stages.pair_capacity)
        )  # or they would disagree on a fault
        old, self._sizes = self._sizes, (state.capacity, stages.pair_capacity, state.count)
        stale = self._follows_count and state.count != old[2]
        if self._preparations and (not self._prepared or state.count != old[2]):
            stale = True
            for prepare in self._preparations:
                prepare(state)
        self._prepared = True
        if state.capacity != old[0]:
            self._optimizer.release()
        if self._sizes[:2] != old[:2] or (stale and state.count > _POOL_GROWTH * self._pool_count):
            self.recorder.forget(release=True)
            self._pool_count = state.count
        elif stale:
            self.recorder.forget(release=False)

    def _note(self, hooks: Hooks) -> None:
        self._follows_count |= bool(hooks.leaves)
        for name, loss in hooks.losses.items():
            if name not in self._loss_sums:
                self._loss_sums[name] = torch.zeros_like(loss)
            self._loss_sums[name].add_(loss.where(hooks.step.succeeded, 0))


def stage(name: str) -> AbstractContextManager[object]:
    """A profiler's range. Ten of them cost a CPU half a millisecond, so there is none unless a profiler runs."""
    return record_function(name) if torch.autograd._profiler_enabled() else nullcontext()


def _stages_for(
    state: TrainingState, problem: Problem, outputs: Outputs, launcher: Launcher | None
) -> Stages:
    if launcher:
        from mottle.training.cuda.stages import CudaStages

        return CudaStages(state, problem, outputs, launcher)
    from mottle.training.cpu.stages import CpuStages

    return CpuStages(state, problem, outputs)
