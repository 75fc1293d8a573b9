"""Fits harmonics to colours that depend on the direction of view."""

from collections.abc import Callable

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.relighting.sphere import even_directions
from mottle.scene.harmonics import MAX_DEGREE, basis

_VIEWS = 128
_FROM_BEHIND = 0.02  # the weight of a view from behind the surface, against 1 for one head on
_ROWS_AT_ONCE = 2**15


def harmonics_for(color_toward: Callable[[Tensor], Tensor], normals: Tensor, degree: int) -> Tensor:
    """[N, K, 3] by least squares, in which a view counts by how much of the surface it sees.

    `color_toward` gives [N, 3] for unit directions [N, 3] from the Gaussians to the viewer.
    """
    if degree not in range(MAX_DEGREE + 1):
        raise InputError(f"There is no SH degree {degree}; give 0, 1, 2 or 3.")
    views = even_directions(_VIEWS).to(normals)
    functions = basis(-views, degree)
    size = functions.shape[1]
    sums = normals.new_zeros(size, len(normals) * 3)
    for view, values in zip(views, functions, strict=True):
        cosines = (normals @ view)[:, None]
        # From behind, it shows what it does from the mirror image of that place.
        colors = color_toward(view + 2 * (-cosines).relu() * normals)
        sums.addr_(values, ((colors - 0.5) * (cosines.relu() + _FROM_BEHIND)).flatten())
    products, parts = (functions[:, :, None] * functions[:, None]).flatten(1), []
    for some, theirs in zip(
        normals.split(_ROWS_AT_ONCE), sums.view(size, -1, 3).split(_ROWS_AT_ONCE, dim=1), strict=True
    ):
        matrices = (((some @ views.T).relu() + _FROM_BEHIND) @ products).view(-1, size, size)
        parts.append(torch.linalg.solve(matrices, theirs.transpose(0, 1)))
    return torch.cat(parts).contiguous()
