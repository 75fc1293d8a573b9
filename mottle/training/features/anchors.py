"""`--model anchors`: the step draws Gaussians of degree 0, whose colours a shared network corrects for each view.

scene/anchors.py defines the model. As in Scaffold-GS (Lu et al. 2024), anchors hold features and grow with the scene;
as in CompGS (Liu et al. 2024), each Gaussian adds a short code of its own.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.fields import mlp
from mottle.fields.cuda.kernels import MlpShape
from mottle.fields.encodings import harmonics_of
from mottle.scene import anchors as model
from mottle.scene.anchors import ANCHOR, CODE, Anchors
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import C0
from mottle.scene.neighbours import morton_order
from mottle.training.config.setup import Setup
from mottle.training.feature import Callback, Feature, Initial, Initialize, Parameter
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext
from mottle.training.problem import Problem

FEATURES, WEIGHTS = "anchor_features", "anchor_decoder"
_USED = "anchors_used"  # rows of the features
SHAPE = MlpShape(model.INPUTS, model.OUTPUTS, model.WIDTH, 1, True, 0.0)
_GAUSSIANS_PER_ANCHOR = 8
_MOST_ANCHORS = 2**24 - 1  # that a float32 attribute can number
_RATES = {FEATURES: 0.02, CODE: 0.02, WEIGHTS: 2e-3}
_FIRST_SIZE = 0.1  # of the features
_WARM_UP, _DECAY_FROM, _FINAL_SHARE = 30, 0.65, 0.1
# The share of the run from which colour depends on the view. It could imitate exposure, so it waits for that.
_START, _START_AFTER_EXPOSURE = 0.1, 0.4


def anchors_feature(setup: Setup, densifications: Sequence[int]) -> Feature:
    generator, start = torch.Generator().manual_seed(setup.settings.seed), _START
    room = min(setup.limits.max_gaussians // _GAUSSIANS_PER_ANCHOR + 1, _MOST_ANCHORS)
    weights = mlp.first_weights(SHAPE, generator)
    mlp.layers_of(weights, SHAPE)[-1][0].zero_()
    rows = gains = torch.zeros(0)

    def initialize(scene: Gaussians | None, usual: Initialize) -> Initial:
        initial = usual(scene)
        order = morton_order(initial.gaussians.means)
        numbers = (1 + order.argsort() // _GAUSSIANS_PER_ANCHOR).clamp_max(room)
        values = {**initial.values, _USED: 1 + numbers.max().float()}
        return initial._replace(
            gaussians=initial.gaussians.with_columns({ANCHOR: numbers.float()}), values=values
        )

    def prepare(state: TrainingState) -> None:
        nonlocal rows, gains
        rows = state.gaussians.attributes[ANCHOR].long()
        gains = model.GAIN / C0 * (rows > 0)[:, None, None]

    def decode(step: StepContext) -> None:
        if not step.is_on("anchors"):
            return
        scene = step.gaussians
        inputs = model.network_inputs(step.parameters[FEATURES], rows, scene)
        higher = mlp.evaluate(inputs, step.parameters[WEIGHTS], SHAPE, step.launcher).view(-1, 3, 15)
        away = scene.means.detach() - step.camera.position
        basis = harmonics_of((away / away.norm(dim=1, keepdim=True)).nan_to_num_(0, 0, 0), 3, step.launcher)[
            :, None, 1:
        ]
        step.gaussians = replace(
            scene, sh=torch.addcmul(scene.sh, gains, (basis * higher).sum(dim=2)[:, None])
        )

    def callbacks(state: TrainingState, problem: Problem) -> list[Callback]:
        nonlocal start
        start = _START_AFTER_EXPOSURE if problem.schedule["exposure_lr"].any() else _START
        return [Callback(densifications, lambda: split_crowded(state), optional=True, cumulative=True)]

    def parameter(initial: Tensor, name: str) -> Parameter:
        def learning_rate(done: np.ndarray) -> np.ndarray:
            warm = np.minimum((done >= start).cumsum() / _WARM_UP, 1)
            return _RATES[name] * warm * np.interp(done, [_DECAY_FROM, 1], [1, _FINAL_SHARE])

        return Parameter(initial, learning_rate, "gaussian" if name == CODE else "global")

    parameters = {
        FEATURES: parameter(
            _FIRST_SIZE * torch.randn(1 + room, model.FEATURES, generator=generator), FEATURES
        ),
        WEIGHTS: parameter(weights, WEIGHTS),
        CODE: parameter(torch.zeros(model.CODE_VALUES), CODE),
        ANCHOR: Parameter(0.0, domain="gaussian"),
    }
    return Feature(
        "anchors",
        parameters,
        {"anchors": lambda done: done >= start},
        before=decode,
        initialize=initialize,
        callbacks=callbacks,
        prepare=prepare,
    )


def anchors_in(state: TrainingState) -> Anchors | None:
    """They share the state's memory."""
    if FEATURES not in state.groups:
        return None
    return Anchors(state.groups[FEATURES].values, state.groups[WEIGHTS].values)


def split_crowded(state: TrainingState) -> None:
    """Halve the anchors with the most Gaussians across their widest axis, until there are enough anchors again.

    Both halves begin with the same features, so the picture stays as it is. No row of the features is used
    twice, since a paged run may hold that anchor's Gaussians elsewhere.
    """
    group, numbers, means = state.groups[FEATURES], state.gaussians.attributes[ANCHOR], state.gaussians.means
    rows, size = numbers.long(), len(group.values)
    counts = torch.bincount(rows, minlength=size)
    used, lacking = (
        int(state.buffers[_USED]),
        state.count // _GAUSSIANS_PER_ANCHOR - int((counts[1:] > 0).sum()),
    )
    wanted = min(lacking, size - used, int((counts[1:] > 1).sum()))
    if wanted <= 0:
        return
    parents, children = (
        1 + counts[1:].topk(wanted).indices,
        torch.arange(used, used + wanted, device=rows.device),
    )

    def sums(values: Tensor) -> Tensor:
        return values.new_zeros(size, 3).index_add_(0, rows, values)

    offsets = means - (sums(means) / counts[:, None])[rows]
    beyond = offsets.gather(1, sums(offsets.square()).argmax(dim=1)[rows, None])[:, 0] > 0
    halves = torch.arange(size, device=rows.device).index_copy_(0, parents, children)
    moved = halves[rows].where(beyond, rows)
    for table in group:
        table[children] = table[parents]
    numbers.copy_(moved)
    state.buffers[_USED] += wanted
