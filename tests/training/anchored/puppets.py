"""States whose anchors already move."""

import torch

from mottle.training.anchored.anchoring import Anchoring
from mottle.training.anchored.control import follow
from mottle.training.anchored.keyframes import Keyframes
from mottle.training.anchored.skeleton import Skeleton
from mottle.training.anchored.ties import Ties, tie
from tests.scenes import BASES, random_gaussians
from tests.training.test_steps import make_state

STILL = 30  # of the 150 rows


def puppet(device="cpu", basis=BASES["fourier"], **numbers):
    """A state and its skeleton. Anchors turn by tens of degrees, and mobilities are mixed."""
    generator = torch.Generator().manual_seed(0)
    tied = tie(random_gaussians(150, degree=1), torch.arange(150) % 5 == 0)
    Ties.of(tied).mobility.uniform_(0.3, 0.9, generator=generator)
    state, anchoring = make_state("cpu", gaussians=tied), Anchoring(anchors=20, **numbers)
    keyframes = Keyframes(basis, torch.device("cpu"))
    state.extras = Skeleton.first_extras(torch.zeros(3), 1.5, keyframes, anchoring, 0)
    state.extras["network"] += 0.1 * torch.randn(len(state.extras["network"]), generator=generator)
    follow(state, Skeleton(state.extras, keyframes, anchoring), generator)
    state = state.copy_to(torch.device(device), state.capacity)
    return state, Skeleton(state.extras, Keyframes(basis, torch.device(device)), anchoring)
