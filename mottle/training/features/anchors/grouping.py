"""Orders a grown scene's rows so that each run of GAUSSIANS lies close together, and can share an anchor."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from mottle.scene.anchors import GAUSSIANS
from mottle.scene.neighbours import morton_order
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import RESIDENT


def in_groups(state: TrainingState) -> Iterator[None]:
    """Yields with the rows in that order on the device: all at once, or an even share of a paged scene at a time."""
    if not state.host_store:
        state.keep(_order(state.gaussians.means, state.gaussians.opacity_logits))
        yield
        return
    state.records.pop(RESIDENT, None)
    state.park(0)
    store, device = state.host_store, state.parameters.device
    order = _order(store.bounds[:, :3], store.read(("values", "opacity_logits")).to(device))
    ranks = order.new_full((len(store),), -1).index_copy_(0, order, torch.arange(len(order), device=device))
    state.swap(torch.ones(0, dtype=torch.bool, device=device), (ranks < 0).nonzero()[:, 0])
    state.count, ranks = 0, ranks[ranks >= 0]
    shares = math.ceil(len(order) // GAUSSIANS / (state.budget // GAUSSIANS))
    for share in range(shares):
        coming = ranks // GAUSSIANS % shares == share
        places = coming.nonzero()[:, 0][ranks[coming].argsort()]
        state.swap(torch.ones(state.count, dtype=torch.bool, device=device), places)
        ranks = ranks[~coming]
        yield


def _order(means: Tensor, opacity_logits: Tensor) -> Tensor:
    """Without the faintest few, which would not fill an anchor."""
    kept = opacity_logits.nan_to_num(-torch.inf).argsort(stable=True)[len(means) % GAUSSIANS :]
    return kept[morton_order(means[kept])]
