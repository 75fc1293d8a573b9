"""Neural appearance: the first degree of harmonics is also splatted as features, which a small network decodes."""

from dataclasses import replace

import numpy as np
import torch

from mottle.scene.decoder import WEIGHTS, Decoder
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity, as_float64
from mottle.training.config.overrides import chosen
from mottle.training.config.setup import Setup
from mottle.training.data import frame
from mottle.training.feature import Feature, Initial, Initialize, Parameter
from mottle.training.features.decoder.kernels import Decode
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext

_LEARNING_RATE, _FINAL_SHARE, _WARM_UP = 2e-3, 0.03, 30
# On the square of what the decoder adds, so that the harmonics alone stay a fair picture for other programs.
_RESTRAINT = 0.5
_FEATURES_FACTOR = 2.0  # on the harmonics' learning rate, where the first degree is all there is
# The decoder doubles the cost of a step, and has little to add until the Gaussians are in place. So a new one joins
# for the last half of a run, or for as many steps as it needs to learn.
_LEAST_SHARE, _LEAST_STEPS = 0.5, 3_000


def decoder_feature(setup: Setup) -> Feature:
    settings, restraint = setup.settings, chosen(setup.settings.loss_weights.decoder, _RESTRAINT)
    first_share = 0.0

    def initialize(scene: Gaussians | None, usual: Initialize) -> Initial:
        start = max(1 - max(_LEAST_SHARE, _LEAST_STEPS / max(setup.limits.steps, 1)), 0.0)
        if scene is not None and scene.decoder is not None:
            start = 0.0
            decoder = scene.decoder.moved(
                Similarity(translation=as_float64(setup.origin) - as_float64(scene.origin)).matrix
            )
        else:
            decoder = Decoder.untrained(
                frame.positions_of(setup.cameras), torch.Generator().manual_seed(settings.seed)
            )
        initial, values = (
            usual(scene),
            {"decoder": decoder.weights.detach(), "decoder_placing": decoder.placing},
        )
        return initial._replace(values={**initial.values, **values, "decoder_start": torch.tensor(start)})

    def prepare(state: TrainingState) -> None:
        nonlocal first_share
        first_share = float(state.buffers.get("decoder_start", 0))

    def hyperparameters(given: Hyperparameters) -> Hyperparameters:
        return replace(
            given, least_sh_degree=1, harmonics_factor=_FEATURES_FACTOR if settings.sh_degree == 1 else 1
        )

    def learning_rate(done: np.ndarray) -> np.ndarray:
        taken = (done >= first_share).cumsum()
        decay = np.interp(taken / taken.max(initial=1), [0.3, 1], [1, _FINAL_SHARE])
        return (
            chosen(settings.learning_rates.decoder, _LEARNING_RATE) * decay * np.minimum(taken / _WARM_UP, 1)
        )

    def after(step: StepContext) -> None:
        if not step.is_on("decoding"):
            return
        decoder = Decoder(step.parameters["decoder"], step.state.buffers["decoder_placing"])
        time = step.camera.time if setup.capture.clip else None
        given, view = step.channels["decoder"], step.camera.packed
        if step.launcher:  # no feature before this one changes the colour
            gates, first = decoder.row_gates(view, time, step.camera.height), given.storage_offset()
            step.color, mean_square = Decode.apply(
                step.layers.color, step.alpha, gates, decoder.weights, first, step.launcher
            )
        else:
            change = decoder.change(step.color, given, step.alpha, view, time)
            step.color, mean_square = step.color + change, change.square().mean()
        step.losses["decoder"] = restraint * mean_square

    return Feature(
        "decoder",
        {"decoder": Parameter(torch.zeros(WEIGHTS), learning_rate)},
        {"decoding": lambda done: done >= first_share},
        channels=lambda step: step.gaussians.sh[:, 1:4].flatten(1) if step.is_on("decoding") else None,
        prepare=prepare,
        after=after,
        initialize=initialize,
        hyperparameters=hyperparameters,
        bake=lambda gaussians, state: replace(gaussians, decoder=decoder_in(state)),
    )


def decoder_in(state: TrainingState) -> Decoder | None:
    """A copy, which later steps leave alone."""
    if "decoder" not in state.groups:
        return None
    return Decoder(state.groups["decoder"].values.clone(), state.buffers["decoder_placing"])
