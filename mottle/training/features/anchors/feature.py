"""The Gaussians grow as usual, and are then gathered into anchors. From there on the step draws what those decode to.

The state keeps a row for each Gaussian, with its position and a share of its anchor's features, so that paging moves
the features too. The rows' other columns are then no longer trained.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.scene.anchors import FEATURES, GAUSSIANS, WEIGHTS, Anchors
from mottle.scene.gaussians import Gaussians
from mottle.training.config.overrides import chosen
from mottle.training.config.setup import Setup
from mottle.training.densify.strategy import Strategy
from mottle.training.feature import Callback, Feature, Parameter
from mottle.training.features.anchors import teacher
from mottle.training.features.anchors.grouping import in_groups
from mottle.training.features.anchors.network import LinearFit, decode, network_of, outputs_for
from mottle.training.optim.moments import GLOBAL, PER_GAUSSIAN
from mottle.training.optim.schedule import MIDDLE_STEPS
from mottle.training.optim.state import TOGETHER, ParameterGroup, TrainingState
from mottle.training.pipeline.context import StepContext
from mottle.training.problem import Problem

SHARE, NETWORK, TEACHER = "anchor_share", "anchor_network", "anchor_teacher"
_BEGAN = "anchors_began"  # the step, in the state's records
ANCHORED_FROM, _DENSIFIED_BY = 0.65, 0.55  # shares of the run
_RATES = {SHARE: 0.01, NETWORK: 1e-4}
_WARM_UP, _FINAL_SHARE = 20, 0.1


def finishing_early(strategy: Strategy) -> Strategy:
    """Its schedule is hastened, so that it ends before there are anchors."""
    schedule = strategy.schedule
    pace = _DENSIFIED_BY / max(schedule.stop, _DENSIFIED_BY)
    times = {name: pace * getattr(schedule, name) for name in ("start", "full_at", "stop")}
    return replace(strategy, schedule=replace(schedule, **times))


def anchors_feature(setup: Setup) -> Feature:
    """It must come first, so that the other features see the decoded Gaussians."""
    began = first_step = round(ANCHORED_FROM * setup.limits.steps)
    teacher_weight = chosen(setup.settings.loss_weights.teacher, 0.0)

    def callbacks(state: TrainingState, problem: Problem) -> list[Callback]:
        nonlocal began  # a run may be resumed with another length
        began = state.records.get(_BEGAN, max(first_step, state.step + 1))
        return [Callback([began], lambda: _gather(state, setup.settings.seed), pages=True)]

    def draw(step: StepContext) -> None:
        features = step.gaussians.attributes[SHARE].view(-1, FEATURES)
        step.gaussians = step.gaussians.with_columns(decode(features, network_of(step.parameters[NETWORK])))

    def consistency(step: StepContext) -> dict[str, Tensor]:
        features = step.gaussians.attributes[SHARE].view(-1, FEATURES)
        networks = step.parameters[NETWORK], step.state.buffers[TEACHER]
        return {"teacher": teacher_weight * teacher.disagreement(features, *networks)}

    def updated(step: StepContext) -> None:
        if teacher_weight:
            teacher.follow(step.state.buffers[TEACHER], step.parameters[NETWORK], step.succeeded)
        if setup.resident:  # paging goes by these two
            step.state.gaussians.log_scales.copy_(step.gaussians.log_scales)
            step.state.gaussians.opacity_logits.copy_(step.gaussians.opacity_logits)

    def parameter(name: str, initial: Tensor) -> Parameter:
        def learning_rate(done: np.ndarray) -> np.ndarray:
            steps, adam = np.arange(1, len(done) + 1), PER_GAUSSIAN if name == SHARE else GLOBAL
            taken = np.maximum(steps - began, 1)
            warm = np.minimum(taken / _WARM_UP, 1) * adam.bias_correction(taken) / adam.bias_correction(steps)
            pace = (MIDDLE_STEPS / max(first_step, 100)) ** 0.4  # a short run must move faster
            return _RATES[name] * pace * warm * np.interp(done, [ANCHORED_FROM, 1], [1, _FINAL_SHARE])

        return Parameter(initial, learning_rate, "gaussian" if name == SHARE else "global")

    return Feature(
        "anchors",
        {
            SHARE: parameter(SHARE, torch.zeros(FEATURES // GAUSSIANS)),
            NETWORK: parameter(NETWORK, torch.zeros(WEIGHTS)),
        },
        before=draw,
        regularizer=consistency if teacher_weight else None,
        updated=updated,
        active=lambda state: NETWORK in state.groups,
        hyperparameters=lambda usual: replace(usual, all_harmonics_by=ANCHORED_FROM * usual.all_harmonics_by),
        callbacks=callbacks,
        bake=_decoded,
    )


def anchors_of(gaussians: Gaussians, state: TrainingState) -> Anchors | None:
    """Those of some of the state's rows, once it has any."""
    if NETWORK not in state.groups:
        return None
    weights = network_of(state.groups[NETWORK].values).packed().to(gaussians.device)
    return Anchors(gaussians.attributes[SHARE].reshape(-1, FEATURES), weights)


def _decoded(gaussians: Gaussians, state: TrainingState) -> Gaussians:
    others = {name: column for name, column in gaussians.attributes.items() if name != SHARE}
    anchors = anchors_of(gaussians, state)
    return replace(gaussians, attributes=others).with_columns(anchors.decoded() if anchors else {})


def _gather(state: TrainingState, seed: int) -> None:
    """Until its last lines the Gaussians are only reordered, so it can be run again if memory runs out."""
    if min(state.scene_count(), state.budget) < GAUSSIANS:
        return
    state.add_attribute(SHARE, torch.zeros(FEATURES // GAUSSIANS))
    fit = None
    for _ in in_groups(state):
        outputs = outputs_for(state.gaussians)
        fit = fit or LinearFit(outputs)
        state.gaussians.attributes[SHARE].view(-1, FEATURES).copy_(fit.features(outputs))
    assert fit
    weights = fit.weights(torch.Generator().manual_seed(seed))
    state.buffers[TEACHER], state.groups[NETWORK] = weights.clone(), ParameterGroup.fresh(weights)
    state.records |= {TOGETHER: GAUSSIANS, _BEGAN: state.step}
