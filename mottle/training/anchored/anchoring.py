"""The numbers that training from one camera runs by."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Anchoring:
    """Times are shares of the run. Lengths are in spans: half the width of a view, at the scene's depth."""

    anchors: int = 512
    network_rate: float = 2e-3
    final_share: float = 0.05  # of the network's rate
    roughness: float = 1.0  # the network's k-th function of time counts 1 / k to this power

    rigidity: float = 0.3  # on how far an anchor is from where its neighbours would carry it
    neighbours: int = 6

    first_window: float = 1.0  # of the clip
    whole_clip_by: float = 0.3

    mobility_rate: float = 0.01
    mobility_from: float = 0.1
    stillness_from: float = 0.4
    least_travel: float = 0.5  # pixels
    laziness: float = 0.0
