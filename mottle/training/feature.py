"""The parts from which a training method is made. docs/guides/extending.md is the guide to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext
from mottle.training.problem import Problem

Schedule = float | Callable[[np.ndarray], ArrayLike]  # given the share of the run that is done at every step
Losses = Tensor | Mapping[str, Tensor]  # one number, or several by name


@dataclass(frozen=True, eq=False)
class Parameter:
    """Values that training learns with Adam, for each Gaussian, for each view, or for the whole scene.

    Those of the Gaussians are `step.gaussians.attributes`, follow their rows through densification, and are saved in
    the scene's PLY file. The others are `step.parameters`.
    """

    initial: (
        Tensor | float
    )  # for one Gaussian, one view or the scene; a global `nn.Parameter` is trained in place
    learning_rate: Schedule = 0.0
    domain: Literal["gaussian", "view", "global"] = "global"
    bounds: tuple[float, float] | None = None  # that it is clamped to after each update

    def __post_init__(self) -> None:
        if self.domain not in ("gaussian", "view", "global"):
            raise InputError(f"A parameter's domain is gaussian, view or global, not {self.domain!r}.")

    def values(self, device: torch.device) -> Tensor:
        return torch.as_tensor(self.initial).detach().to(device, torch.float32, copy=True).contiguous()


@dataclass(eq=False)
class Callback:
    """Work between steps, which may wait for the device, and add, remove or reorder Gaussians."""

    steps: Sequence[int]  # ascending; it runs when so many steps are complete
    run: Callable[[], None]
    optional: bool = False  # it is skipped if memory runs out, and not run again after some has been freed
    pages: bool = False  # in a paged run it runs only once, and fetches any further rows itself


class Initial(NamedTuple):
    """What a new run begins with."""

    gaussians: Gaussians
    landmarks: Tensor  # [P, 3] the surest positions, on the CPU; they set the scene's extent
    log_exposures: np.ndarray | None  # [V, 3] if the photos' exposures clearly differ
    values: Mapping[
        str, Tensor
    ] = {}  # of global parameters, in place of their `initial`; any others become buffers


Initialize = Callable[[Gaussians | None], Initial]  # given the scene to start from, if there is one


@dataclass(frozen=True, eq=False)
class Feature:
    """One addition to training, as a record of optional hooks. Features run in their order at each hook.

    On a GPU the hooks of a step are recorded in a CUDA graph, so their Python runs only now and then. They must not
    read tensors on the host or keep state in Python. What changes over a run goes in `schedules`.
    """

    name: str
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    schedules: Mapping[str, Schedule] = field(default_factory=dict)  # for `step.value` and `step.is_on`

    # In every step, in this order.
    before: Callable[[StepContext], None] | None = None  # ahead of projection; may replace `step.gaussians`
    channels: Callable[[StepContext], Tensor | None] | None = (
        None  # [N, C] to blend into `step.channels[name]`
    )
    after: Callable[[StepContext], None] | None = (
        None  # may replace `step.color`, `step.alpha` and `step.weight`
    )
    loss: Callable[[StepContext], Losses] | None = None  # on the rendered pictures, and on anything else
    regularizer: Callable[[StepContext], Losses] | None = None  # on the parameters alone, which costs less
    updated: Callable[[StepContext], None] | None = None  # after the optimizer; may change values in place
    depth: bool = False  # render depth, normals and distortion too
    view_data: Callable[[int], Tensor] | None = None  # given a view's number; it becomes `step.data[name]`
    recordable: bool = True  # False runs the Python of all hooks in every step, which is slower
    # Asked between steps. While it is False the hooks above cost nothing, and the parameters need not exist yet.
    active: Callable[[TrainingState], bool] | None = None

    # Around the steps.
    initialize: Callable[[Gaussians | None, Initialize], Initial] | None = None  # may call the usual one
    hyperparameters: Callable[[Hyperparameters], Hyperparameters] | None = None
    sample_views: Callable[[np.ndarray, TrainingState], np.ndarray] | None = (
        None  # [steps] from the usual order
    )
    callbacks: Callable[[TrainingState, Problem], Sequence[Callback]] | None = None
    prepare: Callable[[TrainingState], None] | None = (
        None  # before the first step, and whenever rows have moved
    )
    bake: Callable[[Gaussians, TrainingState], Gaussians] | None = (
        None  # gives the scene that is shown and saved
    )


def check_features(features: Sequence[Feature]) -> None:
    for feature in features:
        if not isinstance(feature, Feature):
            raise InputError(f"features holds a {type(feature).__name__}; wrap it in a mottle.Feature.")
    for kind, names in {
        "features": ["photometric", *(feature.name for feature in features)],
        "parameters": [name for feature in features for name in feature.parameters],
        "schedules": [name for feature in features for name in feature.schedules],
    }.items():
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two {kind} are called {repeated[0]!r}. Give one of them another name.")


def parameters_of(features: Sequence[Feature]) -> dict[str, Parameter]:
    return {name: parameter for feature in features for name, parameter in feature.parameters.items()}


def active_features(features: Sequence[Feature], state: TrainingState) -> list[Feature]:
    return [feature for feature in features if feature.active is None or feature.active(state)]
