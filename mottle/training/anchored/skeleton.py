"""The anchors and the network that poses them. All that they learn is in a state's `extras`."""

import torch
from torch import Tensor

from mottle.training.anchored import network
from mottle.training.anchored.anchoring import Anchoring
from mottle.training.anchored.keyframes import MIDDLE, Keyframes
from mottle.training.anchored.skinning import NEAREST, Binding, displacements, nearest, poses_of
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.networks import step_weights

_POINTS_PER_ANCHOR = 12  # that it is placed by
_FLOOR = 1e-18  # added to gradients, or the moments of unused weights would become denormal, and slow
_UNIT = 0.2  # what an output of 1 stands for, in spans and in half radians
_FALL = 1.25  # the k-th wave in time counts 1 / k to this power, so that slow motion is learned first
_ROUNDED_BELOW = 1e-3  # spans; a length has no slope at zero


class Skeleton:
    def __init__(
        self, extras: dict[str, Tensor], keyframes: Keyframes, anchoring: Anchoring, ranks: Ranks = ALONE
    ) -> None:
        """Each of the `ranks` has a copy. They scatter and learn together, so that the copies stay equal."""
        self.keyframes, self.anchoring, self._extras, self._ranks = keyframes, anchoring, extras, ranks
        self.anchors, self.weights = extras["anchors"], extras["network"]
        self._centre, self.span = extras["stage"][:3], float(extras["stage"][3])

        # The network gives the strength of a trend and of waves. All are zero in the middle of the clip.
        times, orders = keyframes.times[:, None], torch.arange(keyframes.basis.terms)
        waves = (torch.pi * orders * times).sin() - (torch.pi * orders * MIDDLE).sin()
        waves[:, :1] = 3 * (times - MIDDLE)
        units = torch.tensor([_UNIT * self.span] * 3 + [_UNIT] * 3)
        self._waves = (units[:, None, None] * waves / (orders + 1) ** _FALL).to(self.anchors)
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
            "primed": centre.new_zeros(1),
        }

    @property
    def primed(self) -> bool:
        """Whether the run began with a motion."""
        return bool(self._extras["primed"])

    def mark_primed(self) -> None:
        self._extras["primed"].fill_(1)
        self._extras["network_moments"].zero_()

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

    def strain(self, poses: Tensor) -> Tensor:
        """The mean distance, in spans, from where `poses` [16, A] put an anchor to where its neighbours would."""
        theirs = poses[:12].index_select(1, self._neighbours.flatten()).view(12, *self._neighbours.shape)
        gaps = displacements(theirs - poses[:12, None], self._places[:, None]) / self.span
        return lengths(gaps).mean()

    def learn(self, grad: Tensor, rate: float, taken: int) -> None:
        """The `taken`-th step of Adam, on the sum of the ranks' gradients."""
        grad = self._ranks.summed(grad.nan_to_num(0, 0, 0)) + _FLOOR
        step_weights(self.weights, self._extras["network_moments"], grad, rate, taken)

    def _survey(self) -> None:
        self._places = self.anchors.T.contiguous()
        self._encoded = network.encode((self.anchors - self._centre) / self.span)
        count = min(self.anchoring.neighbours + 1, len(self.anchors))
        self._neighbours = nearest(self.anchors, self.anchors, count)[1][:, 1:].T.contiguous()
        self._bound = None


def lengths(vectors: Tensor) -> Tensor:
    """Of `vectors` [3, ...] in spans, for a loss."""
    return (vectors.square().sum(dim=0) + _ROUNDED_BELOW**2).sqrt()
