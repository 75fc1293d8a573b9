"""A training loop for small networks, whose steps are so short that Python could not keep a GPU busy."""

import math
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from mottle.errors import InputError, MottleError
from mottle.gpu import graph

_BETWEEN_REPORTS = 10  # steps
_WARM_UP = 50  # steps
_EAGER_STEPS = 3  # they load the kernels and make Adam's moments


def fit(
    model: nn.Module,
    loss: Callable[[], Tensor],
    *,
    steps: int | None = None,
    seconds: float | None = None,
    learning_rate: float = 1.5e-3,
    recorded: bool = True,
) -> Iterator[tuple[int, float]]:
    """Train with AdamW for so many `steps` or `seconds`, whichever end first. Yields the step and the recent mean loss.

    `loss` draws its own batch, with PyTorch's default generator. On a GPU it is `recorded` in a CUDA graph with the
    rest of the step, so it must keep the rules for a feature's hooks. The learning rate falls to zero along a cosine,
    gradients are clipped to a norm of 1, and the model is left in evaluation mode.
    """
    if (steps is None and seconds is None) or not all(each is None or each > 0 for each in (steps, seconds)):
        raise InputError("Say how long to train: give a positive number of steps, of seconds, or both.")
    return _fit(model, loss, steps or math.inf, seconds or math.inf, learning_rate, recorded)


def _fit(
    model: nn.Module, loss: Callable[[], Tensor], steps: float, seconds: float, peak: float, recorded: bool
) -> Iterator[tuple[int, float]]:
    parameters = [each for each in model.parameters() if each.requires_grad]
    device = parameters[0].device
    rate, total = torch.zeros((), device=device), torch.zeros((), device=device)
    optimizer = torch.optim.AdamW(parameters, rate, (0.9, 0.98), fused=True, capturable=device.type == "cuda")

    def step() -> None:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        total.add_(value.detach())

    take: Callable[[], None] = step
    began, done, reported, share = time.perf_counter(), 0, 0, 0.0
    model.train()
    while share < 1:
        if done == _EAGER_STEPS and recorded and device.type == "cuda":
            optimizer.zero_grad()
            take = graph.record(step, device)
        rate.fill_(peak * min((done + 1) / min(_WARM_UP, steps / 4), 1) * (1 + math.cos(math.pi * share)) / 2)
        take()
        done += 1
        share = max(done / steps, (time.perf_counter() - began) / seconds)
        if done % _BETWEEN_REPORTS == 0 or share >= 1:
            if not math.isfinite(mean := float(total) / (done - reported)):
                raise MottleError(
                    f"The loss stopped being finite by step {done}. Lower the learning rate, or raise max_pairs."
                )
            total.zero_()
            reported = done
            yield done, mean
            model.train()
    model.eval()
