"""The numbers that training from one camera runs by."""

from dataclasses import dataclass

import numpy as np

_WARM_STEPS = 50  # Adam's first steps move every weight alike, which would throw the scene about
_USUAL_STEPS = 1_500  # that the rates are for; longer runs move more slowly


@dataclass(frozen=True)
class DeformationSettings:
    """Times are shares of the run. Lengths are in spans: half the width of a view, at the scene's depth."""

    anchors: int = 256
    rigidity: float = 0.1  # on how far an anchor is from where its neighbours would carry it
    neighbours: int = 6

    network_rate: float = 2e-3
    prefitted_share: float = 0.15  # of all these rates, if the networks start with a scene's motion
    mobility_rate: float = 0.01
    mobility_from: float = 0.1
    decay_share_from: float = 0.5  # both rates then fall exponentially, to a share of themselves
    final_share: float = 0.02

    # What moves is sought in the middle frame and then followed to the clip's ends.
    search_at: float = 0.08
    whole_clip_by: float = 0.4
    idle_travel: float = (
        2.0  # pixels; at the search, what has moved less loses its mobility, until it earns it
    )

    # The deformation field joins once the control points have the broad motion.
    field_from: float = 0.3
    field_pace: float = 1.0  # times the learning rate of their network
    field_share: float = 0.25  # of the control points' unit of output
    field_octaves: int = 8
    field_fall: float = 0.8  # in strength, from one octave to the next
    field_width: int = 64
    field_layers: int = 3

    settling: tuple[float, ...] = (0.55, 0.65, 0.8)  # when Gaussians that hardly move become still
    least_travel: float = 0.5  # pixels

    def rates(self, steps: int, prefitted: bool) -> tuple[np.ndarray, np.ndarray]:
        """[steps] of the network, and of the mobilities."""
        taken = np.arange(1, steps + 1)
        done, slowing = taken / max(steps, 1), (_USUAL_STEPS / max(steps, _USUAL_STEPS)) ** 0.5
        shares = slowing * self.final_share ** np.interp(done, [self.decay_share_from, 1], [0, 1])
        shares *= self.prefitted_share if prefitted else 1
        network = self.network_rate * np.minimum(taken / _WARM_STEPS, 1)
        return shares * network, shares * self.mobility_rate * (done >= self.mobility_from)

    def field_is_on(self, done: np.ndarray, prefitted: bool) -> np.ndarray:
        return done >= (0 if prefitted else self.field_from)

    def field_rates(self, done: np.ndarray, prefitted: bool) -> np.ndarray:
        warm = np.minimum(self.field_is_on(done, prefitted).cumsum() / _WARM_STEPS, 1)
        return self.field_pace * warm * self.rates(len(done), prefitted)[0]
