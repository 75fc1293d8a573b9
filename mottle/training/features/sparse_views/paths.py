"""Semi-global matching (Hirschmüller 2008): a depth costs as much as the cheapest paths to it from the four edges."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.gpu.launcher import Kernel, Launcher
from mottle.gpu.source import Source

MOST_PLANES = 192
_SLOPE_COST, _JUMP_COST = 0.02, 0.4  # for one plane between two pixels, and for more
_EDGE = 0.04  # a step in colour at which a jump costs half

SOURCE = Source.of("training/features/sparse_views/paths.cu", kMostPlanes=MOST_PLANES, kSlopeCost=_SLOPE_COST)


def path_costs(costs: Tensor, colors: Tensor, launcher: Launcher | None) -> Tensor:
    """[H, W, D] from each pixel's own `costs` [H, W, D] and its `colors` [H, W, 3]."""
    down, across = (
        _SLOPE_COST + _JUMP_COST / (1 + colors.diff(dim=dim).abs().mean(dim=2) / _EDGE) for dim in (0, 1)
    )
    if launcher is None:
        return _along_columns(costs, down) + _along_columns(costs.transpose(0, 1), across.T).transpose(0, 1)
    (height, width, planes), costs = costs.shape, costs.contiguous()
    assert planes <= MOST_PLANES
    kernel, total = Kernel(SOURCE, "add_paths", 32), torch.zeros_like(costs)
    launcher.launch(kernel, width, costs, down.T.contiguous(), height, 1, width, planes, total)
    launcher.launch(kernel, height, costs, across.contiguous(), width, width, 1, planes, total)
    return total


def _along_columns(costs: Tensor, jumps: Tensor) -> Tensor:
    """[H, W, D] the cheapest path to each depth from the top of its column, plus that from the bottom."""
    paths, jumps = (torch.stack([each, each.flip(0)], dim=1) for each in (costs, jumps[..., None]))
    for row in range(1, len(paths)):
        last = paths[row - 1] - paths[row - 1].amin(dim=2, keepdim=True)
        beside = pad(last, (1, 1), value=torch.inf)
        sloping = beside[..., :-2].minimum(beside[..., 2:]).add_(_SLOPE_COST)
        paths[row] += last.minimum(sloping).minimum(jumps[row - 1])
    return paths[:, 0] + paths[:, 1].flip(0)
