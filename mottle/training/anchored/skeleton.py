"""The anchors and the network that poses them. All that they learn is in a state's `extras`."""

import torch
from torch import Tensor

from mottle.training.anchored import network
from mottle.training.anchored.anchoring import Anchoring
from mottle.training.anchored.keyframes import Keyframes
from mottle.training.anchored.skinning import NEAREST, Binding, displacements, nearest, poses_of
from mottle.training.step import EPSILON

_BETA1, _BETA2 = 0.9, 0.99
_POINTS_PER_ANCHOR = 12  # that it is placed by
_SHIFT_UNIT, _TURN_UNIT = 0.05, 0.1  # for an output of 1, in spans and in half radians
_REF = 1
_ROUNDED_BELOW = 1e-3  # spans; a length has no slope at zero


class Skeleton:
    def __init__(self, extras: dict[str, Tensor], keyframes: Keyframes, anchoring: Anchoring) -> None:
        self.keyframes, self.anchoring, self._extras = keyframes, anchoring, extras
        self.anchors, self.weights = extras["anchors"], extras["network"]
        self._centre, self.span = extras["stage"][:3], float(extras["stage"][3])

        orders = torch.arange(1, len(keyframes.times), dtype=torch.float64)
        waves = (torch.pi * orders * keyframes.times[:, None]).cos()
        if _REF == 1:
            waves = waves - (torch.pi * orders / 2).cos()
        units = torch.tensor([_SHIFT_UNIT * self.span] * 3 + [_TURN_UNIT] * 3)
        self._waves = (units[:, None, None] * waves / orders**anchoring.roughness).to(self.anchors)
        self._bound: tuple[Tensor, Binding] | None = None
        self._survey()

    @staticmethod
    def first_extras(
        centre: Tensor, span: float, keyframes: Keyframes, anchoring: Anchoring, seed: int
    ) -> dict[str, Tensor]:
        """On the device of `centre`. The anchors have yet to be scattered."""
        weights = network.first_weights(6 * keyframes.basis.terms, torch.Generator().manual_seed(seed))
        return {
            "stage": torch.cat([centre, centre.new_tensor([span])]),
            "anchors": centre.repeat(max(anchoring.anchors, NEAREST + 1), 1),
            "network": weights.to(centre.device),
            "network_moments": centre.new_zeros(2, len(weights)),
        }

    def scatter(self, points: Tensor, chances: Tensor, generator: torch.Generator) -> None:
        """Spread the anchors evenly among `points`, drawn by their `chances`. The motion stays in the network."""
        count, sums = len(self.anchors), chances.double().cumsum(dim=0)
        draws = sums.new_empty(count * _POINTS_PER_ANCHOR).uniform_(generator=generator) * sums[-1]
        sample = points[torch.searchsorted(sums, draws).clamp_max(len(points) - 1)]
        anchors = sample[:count]
        for _ in range(2):  # of k-means
            owners = nearest(sample, anchors, 1)[1][:, 0]
            sizes = 1 + torch.bincount(owners, minlength=count)
            anchors = anchors.index_add(0, owners, sample) / sizes[:, None]
        self.anchors.copy_(anchors)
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

    def strain(self, poses: Tensor) -> Tensor:
        """The mean distance, in spans, from where `poses` [16, A] put an anchor to where its neighbours would."""
        theirs = poses[:12].index_select(1, self._neighbours.flatten()).view(12, *self._neighbours.shape)
        gaps = displacements(theirs - poses[:12, None], self._places[:, None]) / self.span
        return (gaps.square().sum(dim=0) + _ROUNDED_BELOW**2).sqrt().mean()

    def learn(self, grad: Tensor, rate: float, taken: int) -> None:
        """The `taken`-th step of Adam."""
        first, second = self._extras["network_moments"]
        first.lerp_(grad, 1 - _BETA1)
        second.lerp_(grad.square(), 1 - _BETA2)
        rate *= (1 - _BETA2**taken) ** 0.5 / (1 - _BETA1**taken)
        self.weights.addcdiv_(first, second.sqrt().add_(EPSILON), value=-rate)

    def _survey(self) -> None:
        self._places = self.anchors.T.contiguous()
        self._encoded = network.encode((self.anchors - self._centre) / self.span)
        count = min(self.anchoring.neighbours + 1, len(self.anchors))
        self._neighbours = nearest(self.anchors, self.anchors, count)[1][:, 1:].T.contiguous()
        self._bound = None
