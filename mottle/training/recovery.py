"""Keeps a run going through a step that is not finite, or memory that runs short, and says what it did.

No Gaussian is ever removed to make room. Once nothing else can be freed, the run stops with its state whole.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from mottle.errors import DeviceError
from mottle.gpu import graph
from mottle.gpu.memory import is_out_of_memory
from mottle.training.feature import Callback
from mottle.training.optim.state import TrainingState
from mottle.training.problem import DivergedError, Problem
from mottle.training.step import Step

MOST_SKIPPED_STEPS = 20  # more mean that the cause persists
_LARGEST_COLOR = 1e6  # beyond it, a Gaussian would make the loss overflow again


class Recovery:
    def __init__(self, state: TrainingState, problem: Problem, step: Step, most_skipped: int) -> None:
        self._state, self._problem, self._step = state, problem, step
        self._notes = step.recorder.notes
        self._skips_left, self._released_at = most_skipped, -1

    def take_notes(self) -> tuple[str, ...]:
        notes, self._notes[:] = tuple(self._notes), []
        return notes

    @contextmanager
    def during_steps(self) -> Iterator[None]:
        try:
            yield
        except DivergedError:
            self._skips_left -= 1
            if self._skips_left < 0:
                raise
            self._skip_step()
        except (MemoryError, RuntimeError) as error:
            if not self._free_memory(error):
                raise self._cannot_go_on() from error
            self._stop_densifying()

    def run(self, callback: Callback) -> None:
        while True:
            try:
                return callback.run()
            except (MemoryError, RuntimeError) as error:
                freed = self._free_memory(error)
                if callback.optional:
                    return self._stop_densifying()
                if not freed:
                    raise self._cannot_go_on() from error

    def _free_memory(self, error: BaseException) -> bool:
        """First the step's buffers, and then the photos. Returns whether either was left to free."""
        state = self._state
        if not is_out_of_memory(error):
            raise error
        if state.ranks.size > 1:  # the others are in the middle of an exchange
            raise DeviceError(
                f"Rank {state.ranks.rank} ran out of memory. --resume with more ranks or a lower --max-size."
            ) from error
        error.__traceback__ = None  # its frames hold the tensors of the failed work
        self._step.release()
        freed = self._released_at != state.step
        if self._released_at >= 0 and self._problem.photos.evict():
            freed = True
            self._notes.append("Memory ran short, so the photos now stream from disk.")
        self._released_at = state.step
        graph.empty_cache()
        return freed

    def _cannot_go_on(self) -> DeviceError:
        state = self._state
        return DeviceError(
            f"{state.parameters.device} ran out of memory at step {state.step:,}, with {state.count:,} Gaussians and "
            "nothing left to free. The scene is whole. Free some memory, or lower --max-size, and go on."
        )

    def _skip_step(self) -> None:
        state, gaussians = self._state, self._state.gaussians
        sound = gaussians.finite_rows() & (gaussians.sh.abs().amax(dim=(1, 2)) < _LARGEST_COLOR)
        removed = state.total(~sound)
        state.keep(sound.nonzero()[:, 0])
        state.step += 1
        self._notes.append(
            f"Step {state.step:,} had no finite loss. Skipped it and removed {removed:,} non-finite Gaussians."
        )

    def _stop_densifying(self) -> None:
        if self._state.growing:
            count = self._state.count + len(self._state.host_store)
            self._notes.append(f"Memory ran short, so densification stops at {count:,} Gaussians.")
        self._state.growing = False
