"""The deformation field: a network that corrects each Gaussian's motion where the control points are too coarse.

It reads a Gaussian's home, and gives a shift and a small turn. Time enters only its last layer, as a blend of one
layer for each wave of the control points. So the corrections lie in the scene's basis too, and bake exactly.
"""

import torch
from torch import Tensor

from mottle.fields import mlp, reference
from mottle.fields.cuda.kernels import MlpShape
from mottle.gpu.launcher import Launcher
from mottle.training.features.deformation.hyperparameters import DeformationSettings

POSE_ROWS = (3, 7, 11, 13, 14, 15)  # that its six outputs are added to; see skinning.py


class DeformationField:
    """Its weights are the hidden layers', and then [6, waves, width + 1] for the last one."""

    def __init__(self, settings: DeformationSettings, waves: int) -> None:
        self._settings, self._waves = settings, waves
        # Precise, so that a GPU trains the same function that is baked.
        self._shape = MlpShape(
            6 * settings.field_octaves,
            6,
            settings.field_width,
            settings.field_layers,
            True,
            0.0,
            precise=True,
        )

    def first_weights(self, generator: torch.Generator) -> Tensor:
        """With which it corrects nothing."""
        last = 6 * (self._shape.width + 1)
        hidden = mlp.first_weights(self._shape, generator)[:-last] * 2**0.5  # ReLU halves the variance
        return torch.cat([hidden, torch.zeros(self._waves * last)])

    def encode(self, places: Tensor) -> Tensor:
        """Of `places` [M, 3] in spans. Short waves are fainter, so that neighbours move alike."""
        octaves = self._settings.field_octaves
        strengths = self._settings.field_fall ** torch.arange(octaves, device=places.device)
        return reference.frequencies(places / 2, octaves) * strengths.repeat(6)

    def corrections(
        self, weights: Tensor, encoded: Tensor, waves: Tensor, launcher: Launcher | None
    ) -> Tensor:
        """[M, 6] at the time when the waves have the values [6, 1, waves]."""
        hidden, layers = self._split(weights)
        matrix, biases = (waves @ layers)[:, 0].split_with_sizes([self._shape.width, 1], dim=1)
        return mlp.evaluate(
            encoded, torch.cat([hidden, matrix.flatten(), biases[:, 0]]), self._shape, launcher
        )

    def strengths(self, weights: Tensor, encoded: Tensor) -> Tensor:
        """[6, waves, M] of each wave in each correction."""
        layers = self._split(weights)[1]
        hidden = reference.mlp(encoded, mlp.layers_of(weights, self._shape)[:-1], 0).relu()
        return layers[..., :-1] @ hidden.T + layers[..., -1:]

    def _split(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        last = 6 * self._waves * (self._shape.width + 1)
        hidden, layers = weights.split_with_sizes([len(weights) - last, last])
        return hidden, layers.view(6, self._waves, -1)
