"""The control points, and the deformation network that poses them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mottle.gpu.launcher import Launcher
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.features.deformation import kernels, network
from mottle.training.features.deformation.field import POSE_ROWS, DeformationField
from mottle.training.features.deformation.hyperparameters import DeformationSettings
from mottle.training.features.deformation.keyframes import MIDDLE, Keyframes
from mottle.training.features.deformation.skinning import (
    NEAREST,
    ROUNDED_BELOW,
    Binding,
    displacements,
    nearest,
    poses_of,
)

_POINTS_PER_ANCHOR = 12  # that it is placed by
_UNIT = 0.2  # what an output of 1 stands for, in spans and in half radians
_FALL = 1.25  # the k-th wave in time counts 1 / k to this power, so that slow motion is learned first


class ControlPoints:
    def __init__(
        self,
        values: Mapping[str, Tensor],
        keyframes: Keyframes,
        settings: DeformationSettings,
        ranks: Ranks = ALONE,
    ) -> None:
        """It shares the memory of `values`, as `first_values` names them. Each of the `ranks` has an equal copy."""
        self.keyframes, self.settings, self._ranks = keyframes, settings, ranks
        self.anchors, self.weights = values["control_points"], values["deformation"]
        self._centre, self.span = values["deformation_frame"][:3], float(values["deformation_frame"][3])

        self._span = values["deformation_frame"][3:]

        # The network gives the strength of a trend and of waves. All are zero in the middle of the clip.
        times, orders = keyframes.times[:, None], torch.arange(keyframes.basis.terms)
        waves = (torch.pi * orders * times).sin() - (torch.pi * orders * MIDDLE).sin()
        waves[:, :1] = 3 * (times - MIDDLE)
        units = torch.tensor([_UNIT * self.span] * 3 + [_UNIT] * 3)
        self._waves = (units[:, None, None] * waves / (orders + 1) ** _FALL).to(self.anchors).contiguous()
        self.field = DeformationField(settings, keyframes.basis.terms)
        self.field_weights = values.get("deformation_field")  # which a run may lack
        self._bound: tuple[Tensor, Binding] | None = None
        self._survey()

    @staticmethod
    def first_values(
        centre: Tensor, span: float, keyframes: Keyframes, settings: DeformationSettings, seed: int
    ) -> dict[str, Tensor]:
        """On the device of `centre`. The control points have yet to be scattered."""
        weights = network.first_weights(6 * keyframes.basis.terms, torch.Generator().manual_seed(seed))
        return {
            "deformation": weights.to(centre.device),
            "deformation_frame": torch.cat([centre, centre.new_tensor([span])]),
            "control_points": centre.repeat(max(settings.anchors, NEAREST + 1), 1),
        }

    def scatter(self, points: Tensor, chances: Tensor, generator: torch.Generator) -> None:
        """Spread the anchors evenly among `points`, drawn by their `chances`. The motion stays in the network."""
        points, chances = self._ranks.pooled(points), self._ranks.pooled(chances)
        count, sums = len(self.anchors), chances.double().cumsum(dim=0)
        draws = sums.new_empty(count * _POINTS_PER_ANCHOR).uniform_(generator=generator) * sums[-1]
        sample = points[torch.searchsorted(sums, draws).clamp_max(len(points) - 1)]
        anchors = sample[:count]
        for _ in range(2):  # of k-means
            owners = nearest(sample, anchors, 1)[1][:, 0]
            sizes = 1 + torch.bincount(owners, minlength=count)
            anchors = anchors.index_add(0, owners, sample) / sizes[:, None]
        self.anchors.copy_(self._ranks.gathered(anchors)[0])  # GPUs add in no fixed order
        self._survey()

    def bind(self, homes: Tensor) -> Binding:
        if self._bound is None or not torch.equal(self._bound[0], homes):
            self._bound = homes.clone(), Binding(homes, self.anchors)
        return self._bound[1]

    def key_poses(self, weights: Tensor | None = None) -> Tensor:
        """[16, S, A] at the keyframes; differentiable in other `weights` than the network's own."""
        terms = self.keyframes.basis.terms
        outputs = network.evaluate(self.weights if weights is None else weights, self._encoded, 6 * terms)
        shifts, turns = (self._waves @ outputs.T.reshape(6, terms, -1)).chunk(2)
        return poses_of(self._places, shifts, turns)

    def poses(self, weights: Tensor, blends: Tensor, view: Tensor, launcher: Launcher | None) -> Tensor:
        """[16, A] at the time of `view` [1], among the `blends` that `Keyframes.weights` gives."""
        if launcher:
            outputs = network.evaluate(weights, self._encoded, 6 * self.keyframes.basis.terms)
            return kernels.Pose.apply(outputs, self._waves, blends, view, self.anchors, launcher)
        return (blends.index_select(0, view)[0, :, None] @ self.key_poses(weights))[:, 0]

    def field_inputs(self, homes: Tensor) -> Tensor:
        return self.field.encode((homes - self._centre) / self.span)

    def field_waves(self, blends: Tensor) -> Tensor:
        """[T, 6, 1, waves] for the field, from `Keyframes.weights`."""
        return self.settings.field_share * blends[:, POSE_ROWS, None] @ self._waves

    def key_corrections(self, field_weights: Tensor, inputs: Tensor) -> Tensor:
        """[6, S, M] the field's, at the keyframes."""
        return self.settings.field_share * self._waves @ self.field.strengths(field_weights, inputs)

    def field_coefficients(self, homes: Tensor) -> tuple[Tensor, Tensor]:
        """[3, 1 + terms, M] of the field's shifts and [3, 1 + turns, M] of its turns: a constant, then the basis."""
        assert self.field_weights is not None
        strengths = self.field.strengths(self.field_weights, self.field_inputs(homes))
        travel, turning = self.keyframes.coefficients(self.settings.field_share * self._waves)
        return travel[:3] @ strengths[:3], turning[3:] @ strengths[3:]

    def strain(self, poses: Tensor, launcher: Launcher | None = None) -> Tensor:
        """The mean distance, in spans, from where `poses` [16, A] put an anchor to where its neighbours would."""
        if launcher:
            return kernels.Strain.apply(poses, self.anchors, self._neighbours, self._span, launcher)
        theirs = poses[:12].index_select(1, self._neighbours.flatten()).view(12, *self._neighbours.shape)
        gaps = displacements(theirs - poses[:12, None], self._places[:, None]) / self.span
        return lengths(gaps).mean()

    def _survey(self) -> None:
        self._places = self.anchors.T.contiguous()
        self._encoded = network.encode((self.anchors - self._centre) / self.span)
        count = min(self.settings.neighbours + 1, len(self.anchors))
        self._neighbours = nearest(self.anchors, self.anchors, count)[1][:, 1:].T.contiguous()
        self._bound = None


def lengths(vectors: Tensor) -> Tensor:
    """Of `vectors` [3, ...] in spans, for a loss."""
    return (vectors.square().sum(dim=0) + ROUNDED_BELOW**2).sqrt()
