"""Bounds of the rows that each block of `project` takes, so that it can skip them all at once."""

import torch
from torch import Tensor

from mottle.gpu.launcher import blocks_for
from mottle.rasterizer.stages import Columns

CLUSTER_ROWS = 128


def cluster_bounds(columns: Columns) -> Tensor:
    """[clusters, 8], as `Cluster` in culling.cuh, of a static scene with log scales.

    They cull only if the rows are in spatial order.
    """
    values = torch.cat([columns.means, columns.scales.amax(dim=1, keepdim=True).exp()], dim=1)
    padding = values[-1:].expand(blocks_for(len(values), CLUSTER_ROWS) * CLUSTER_ROWS - len(values), 4)
    low, high = torch.cat([values, padding]).view(-1, CLUSTER_ROWS, 4).aminmax(dim=1)
    return torch.cat([low, high], dim=1)
