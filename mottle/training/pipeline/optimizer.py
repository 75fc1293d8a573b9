"""Chooses where each column's gradient goes, and updates whatever the fused kernel has not."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.rasterizer.autograd import dense
from mottle.training.feature import Feature, Parameter, Schedule, active_features, parameters_of
from mottle.training.optim.adam import adam
from mottle.training.optim.moments import GLOBAL, PER_GAUSSIAN, PER_VIEW
from mottle.training.optim.state import ParameterGroup, TrainingState
from mottle.training.pipeline.hooks import Hooks
from mottle.training.pipeline.stages import DRAWN_COLUMNS, Sink, Stages

_SETTINGS = {"gaussian": PER_GAUSSIAN, "view": PER_VIEW, "global": GLOBAL}


class Optimizer:
    """The Gaussians' parameters change at the end of a batch, and all others after every view."""

    def __init__(self, state: TrainingState, stages: Stages, features: Sequence[Feature], batch: int) -> None:
        self._state, self._stages, self._batch = state, stages, batch
        self._parameters = parameters_of(features)
        self._sums: dict[str, Tensor] = {}  # of the batch so far, for the columns that have needed one
        self._views: Tensor | None = None
        self._accumulated: list[str] = []

    def learning_rates(self, views: np.ndarray) -> dict[str, np.ndarray]:
        """[steps] for each of the features' parameters, with its bias correction, given every step's view."""
        steps, order = np.arange(len(views)), views.argsort(kind="stable")
        visits = np.empty_like(steps)
        visits[order] = steps - np.searchsorted(views[order], views[order])
        return {
            name: evaluate(name, each.learning_rate, len(views))
            * _SETTINGS[each.domain].bias_correction(1 + (visits if each.domain == "view" else steps))
            for name, each in self._parameters.items()
        }

    def leaves(self) -> dict[str, Tensor]:
        """The per-view and global parameters of one step, ready for a gradient."""
        leaves = {}
        for name, parameter in self._parameters.items():
            if parameter.domain == "view":
                leaves[name] = self._state.groups[name].values.index_select(0, self._stages.view_index)[0]
            elif _belongs_to_a_module(parameter):
                assert isinstance(parameter.initial, Tensor)
                leaves[name], parameter.initial.grad = parameter.initial, None
            elif parameter.domain == "global":
                leaves[name] = self._state.groups[name].values.detach()
        return {name: leaf.requires_grad_() for name, leaf in leaves.items()}

    def sink(self, hooks: Hooks) -> Sink:
        """A column is fused with Adam unless it must wait: for the rest of its batch, or for `before_grad`."""
        state, leaves, waiting = self._state, hooks.leaves, hooks.inputs_of_before()
        drawn = state.parameters.drawn_columns()
        learned = [
            name for name in leaves if name in self._parameters and self._parameters[name].learning_rate
        ]
        self._accumulated = [name for name in drawn if self._batch > 1 or name in waiting] + learned
        if self._accumulated and self._views is None:
            self._views = state.statistics.new_zeros(state.capacity, dtype=torch.int32)
        for name in self._accumulated:
            if name not in self._sums:
                self._sums[name] = torch.zeros_like(state.parameters.columns()[name])
        sums = {name: self._sums[name] for name in self._accumulated if name in drawn}
        sums |= {name: column.new_zeros(column.shape) for name, column in hooks.replaced.items()}
        extra = {}
        for name in drawn.keys() & leaves.keys() - waiting:
            if (gradient := leaves[name].grad) is not None:
                extra[name], leaves[name].grad = dense(gradient), None
        return Sink(sums, extra, self._views if self._accumulated else None)

    def step(self, hooks: Hooks, learning_rates: Mapping[str, Tensor], batch: int) -> None:
        """After `Stages.end`. `batch` counts the views of the batch that ends here, or is zero."""
        state, stages, step, leaves = self._state, self._stages, hooks.step, hooks.leaves
        pending = {name: leaves[name].grad for name in self._accumulated if name in leaves}
        gradients = {name: gradient for name, gradient in pending.items() if gradient is not None}
        # Without a batch, an attribute's gradient need not be summed: Adam skips the same values.
        direct = {
            name: gradients.pop(name) for name in self._parameters if self._batch == 1 and name in gradients
        }
        if gradients:
            drawn = step.visible & step.succeeded
            for name, each in gradients.items():
                counted = each.nan_to_num(0, 0, 0).where(drawn.view(-1, *(1,) * (each.ndim - 1)), 0)
                self._sums[name][: len(each)].add_(counted)

        for name, parameter in self._parameters.items():
            given = learning_rates[name], _SETTINGS[parameter.domain]
            if parameter.domain != "gaussian" and (gradient := step.parameters[name].grad) is not None:
                values, moments = state.groups[name]
                row = stages.view_index if parameter.domain == "view" else None
                tables = (values[None], moments[None]) if row is None else (values, moments)
                adam(
                    stages.launcher,
                    *tables,
                    gradient.contiguous()[None],
                    *given,
                    first_row=row,
                    fault=stages.fault,
                )
            elif batch and name in self._accumulated:
                values = state.gaussians.attributes[name]
                tables = values, state.moments[name]
                sums = dense(direct[name]) if name in direct else self._sums[name][: len(values)]
                adam(
                    stages.launcher, *tables, sums, *given, batch=batch, drawn=self._views, fault=stages.fault
                )
            else:
                continue
            if parameter.bounds:
                values.clamp_(*parameter.bounds)
        if batch and self._accumulated:
            assert self._views is not None
            sums_of_columns = {name: self._sums[name] for name in self._accumulated if name in DRAWN_COLUMNS}
            stages.apply(sums_of_columns, self._views, batch)

    def discard_batch(self) -> None:
        for sums in (*self._sums.values(), self._views):
            if sums is not None:
                sums.zero_()

    def release(self) -> None:
        """Between batches."""
        self._sums, self._views = {}, None


def declare_parameters(
    state: TrainingState, features: Sequence[Feature], values: Mapping[str, Tensor]
) -> None:
    """Give the state the active features' parameters, unless it has them. `values` are as in `Initial`."""
    device, parameters = state.parameters.device, parameters_of(active_features(features, state))
    state.buffers |= {
        name: value.to(device, copy=True) for name, value in values.items() if name not in parameters
    }
    for name, parameter in parameters.items():
        initial = (
            values[name].to(device, copy=True).contiguous() if name in values else parameter.values(device)
        )
        if parameter.domain == "gaussian":
            if name in DRAWN_COLUMNS:
                raise InputError(
                    f"{name!r} is a column that every scene has. Give the parameter another name."
                )
            state.add_attribute(name, initial)
            found, wanted = state.parameters.attributes[name].shape[1:], initial.shape
        else:
            if parameter.domain == "view":
                initial = initial.expand(len(state.camera_parameters), *initial.shape).contiguous()
            found, wanted = (
                state.groups.setdefault(name, ParameterGroup.fresh(initial)).values.shape,
                initial.shape,
            )
        if found != wanted:
            raise InputError(
                f"The run's {name!r} has the shape {list(found)}, not {list(wanted)}. Give the parameter another name."
            )
        if _belongs_to_a_module(parameter):
            assert isinstance(parameter.initial, Tensor)
            parameter.initial.data = state.groups[name].values


def evaluate(name: str, schedule: Schedule, steps: int) -> np.ndarray:
    """[steps]"""
    values = np.asarray(schedule(np.arange(steps) / max(steps, 1)) if callable(schedule) else schedule, float)
    if values.shape not in ((), (steps,)) or not np.isfinite(values).all():
        raise InputError(
            f"The schedule of {name!r} must give one finite number, or one for each of {steps:,} steps."
        )
    return np.broadcast_to(values, steps)


def _belongs_to_a_module(parameter: Parameter) -> bool:
    return parameter.domain == "global" and isinstance(parameter.initial, torch.nn.Parameter)
