"""Keeps a run going through a step that is not finite, or memory that runs short, and says what it did."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from mottle.errors import DeviceError
from mottle.gpu.memory import is_out_of_memory
from mottle.training.densify.control import Density
from mottle.training.optim.state import TrainingState
from mottle.training.step import DivergedError

MOST_MISHAPS = 20  # of one kind; more mean that the cause persists
_WILD_COLOR = 1e6
_FADED_LOGIT = -20.0  # never drawn, and pruned at the next chance or when saved


class Mishaps:
    def __init__(self, state: TrainingState, density: Density) -> None:
        self._state, self._density = state, density
        self._notes: list[str] = []
        self._diverged = self._starved = 0

    def take_notes(self) -> tuple[str, ...]:
        notes, self._notes = tuple(self._notes), []
        return notes

    @contextmanager
    def during_steps(self) -> Iterator[None]:
        try:
            yield
        except DivergedError:
            self._diverged += 1
            if self._diverged > MOST_MISHAPS:
                raise
            self._skip_step()
        except (MemoryError, RuntimeError) as error:
            self._raise_unless_bearable(error)
            self._starved += 1
            if self._starved > MOST_MISHAPS:
                raise DeviceError(
                    "Memory keeps running out. Free some, then --resume with a lower --max-size."
                ) from error
            self._fade_faintest()

    @contextmanager
    def during_growth(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            self._raise_unless_bearable(error)
            self._stop_growth()

    def _raise_unless_bearable(self, error: BaseException) -> None:
        if not is_out_of_memory(error):
            raise error
        if self._state.ranks.size > 1:  # the others are in the middle of an exchange
            raise DeviceError(
                f"Rank {self._state.ranks.rank} ran out of memory. --resume with more ranks or a lower --max-size."
            ) from error

    def _skip_step(self) -> None:
        state, gaussians = self._state, self._state.gaussians
        sound = gaussians.finite_rows() & (gaussians.sh.abs().amax(dim=(1, 2)) < _WILD_COLOR)
        removed = state.total(~sound)
        state.keep(sound.nonzero()[:, 0])
        state.step += 1
        self._notes.append(
            f"Step {state.step:,} had no finite loss. Skipped it and removed {removed:,} wild Gaussians."
        )

    def _fade_faintest(self) -> None:
        """A step's buffers grow with what it draws. This works in place, as there is no memory to spare."""
        self._stop_growth()
        logits = self._state.gaussians.opacity_logits
        on_host = logits.cpu()
        shown = (on_host > _FADED_LOGIT).nonzero()[:, 0]
        faintest = shown[on_host[shown].argsort()[: len(shown) // 10]]
        logits.copy_(on_host.index_fill(0, faintest, _FADED_LOGIT))
        self._notes.append(f"A step did not fit in memory. Removed the {len(faintest):,} faintest Gaussians.")

    def _stop_growth(self) -> None:
        if self._density.growing:
            self._notes.append(f"Memory ran short, so growth stops at {self._state.count:,} Gaussians.")
        self._density.growing = False
        torch.cuda.empty_cache()
