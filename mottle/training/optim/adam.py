"""Adam on a table of values, on any device. The Gaussians' own columns use the same arithmetic inside their kernels."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from mottle.gpu.launcher import Launcher
from mottle.training.optim.moments import AdamSettings


def adam(
    launcher: Launcher | None,
    values: Tensor,
    moments: Tensor,
    gradient: Tensor,
    learning_rates: Tensor,
    settings: AdamSettings,
    *,
    batch: int = 1,
    drawn: Tensor | None = None,
    first_row: Tensor | None = None,
    fault: Tensor | None = None,
) -> None:
    """Take one step in place, and clear `gradient` [N, ...]. A gradient that is not finite counts as zero.

    With a batch of B views, the learning rate is multiplied by sqrt(B), epsilon is divided by it, and the betas are
    raised to the power B (Zhao et al. 2024). One such step does about what B single ones would.

    Args:
        launcher: None on a CPU.
        learning_rates: [1], [1, K] or [N, K] for rows of K values, with the bias correction. Where one is zero, the
            moments stay too.
        drawn: [N] int32. Only rows where it is positive change.
        first_row: [1] int32, the row of `values` at which those of `gradient` begin.
        fault: [1] int32. Unless it is zero, nothing changes.
    """
    rows, width = len(gradient), gradient[:1].numel()
    numbers = _numbers(settings, batch, values.device)
    if launcher:
        from mottle.training.cuda.kernels import ADAM, ADAM_VALUES

        strides = width * (learning_rates.ndim == 2 and len(learning_rates) > 1), learning_rates.ndim - 1
        given = values, moments, gradient, learning_rates, strides, numbers, drawn, first_row, fault
        launcher.launch(ADAM, -(-rows * width // (ADAM_VALUES * ADAM.threads)), *given, rows, width)
    elif rows * width and not (fault is not None and fault.item()):
        from mottle.training.cpu.adam import adam_table

        first = 0 if first_row is None else int(first_row)
        tables = values[first : first + rows], moments[first : first + rows].view(torch.float32), gradient
        adam_table(
            *(table.view(rows, width).numpy() for table in tables),
            learning_rates.expand(len(learning_rates), width).contiguous().numpy(),
            np.ones(rows, np.int32) if drawn is None else drawn.numpy(),
            numbers.numpy(),
        )


@cache
def _numbers(settings: AdamSettings, batch: int, device: torch.device) -> Tensor:
    """The betas, epsilon, and the factors on the gradient and on the learning rate."""
    beta1, beta2, epsilon = settings
    root = math.sqrt(batch)
    return torch.tensor([beta1**batch, beta2**batch, epsilon / root, 1 / batch, root], device=device)
