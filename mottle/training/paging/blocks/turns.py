"""Blocks take turns on the device. Every round cuts the scene anew, so that no boundary stays in one place."""

import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from mottle.datasets.photos import Photo
from mottle.training import corrections
from mottle.training.config import memory
from mottle.training.data.photo_store import PhotoStore
from mottle.training.densify.control import DensityControl
from mottle.training.densify.strategy import Strategy, Survey
from mottle.training.optim.schedule import view_order
from mottle.training.optim.state import TrainingState
from mottle.training.paging.blocks import partition
from mottle.training.paging.blocks.context import context_for, frozen, frozen_count
from mottle.training.paging.blocks.ledger import Ledger, current_blocks, shelved
from mottle.training.paging.blocks.targets import Painter, Targets, target_for
from mottle.training.paging.host_store import Rows, Shelf
from mottle.training.step import Problem, Step
from mottle.training.stepping import step_for

_FEWEST_STATISTICS = 20  # steps into a turn, which an event waits for


class Turns:
    """The loop's `Step` and its `Density`. Between two turns it replaces both, and the rows on the device."""

    def __init__(
        self,
        state: TrainingState,
        problem: Problem,
        photos: PhotoStore,
        strategy: Strategy,
        survey: Survey,
        *,
        max_gaussians: int,
        blocks_per_view: float,
        seed_count: int,
        seed: int,
    ) -> None:
        self._state, self._problem, self._photos = state, problem, photos
        self._strategy, self._survey = strategy, survey
        self._max_gaussians, self._seed_count, self._seed = max_gaussians, seed_count, seed
        self._sight, self._plan = partition.Sight(problem.cameras), problem.plan.copy()
        self._visits = len(problem.plan) / (blocks_per_view * len(problem.cameras))
        self._step: Step | None = None
        self._painter = Painter(state.parameters.device, state.capacity)
        self.growing = True
        self.event_steps: Sequence[int] = ()
        if strategy.needs_split_sums:
            state.gather_split_sums()
        self._follow()

    @property
    def _ledger(self) -> Ledger:
        ledger = Ledger.of(self._state)
        assert ledger
        return ledger

    def advance(self, until: int) -> float:
        if self._step is None:
            self._follow()  # again, in case memory ran out the first time
            self._step = self._step_for_turn()
        return self._step.advance(min(until, self.event_steps[-1]))

    def adjust(self) -> None:
        state = self._state
        control, block, events = self._density()
        first = state.count - block.count
        try:
            for step, block.step in events:
                if step == state.step:
                    control.adjust()
        finally:
            state.count = first + block.count
            self._follow()

    def _follow(self) -> None:
        """Put the block whose turn it is on the device, and list the events of that turn."""
        state, steps, ledger = self._state, len(self._plan), self._ledger
        if state.step >= steps:
            return
        if ledger.steps != steps or state.step not in ledger.turn:
            self._step = None
            blocks = self._parked(ledger)
            if ledger.steps != steps or state.step >= ledger.bounds[-1]:
                blocks, bounds = self._new_round(blocks)
            else:
                bounds = ledger.bounds
            sizes = [len(block.gaussians) for block in blocks]
            self._enter(blocks, Ledger(steps, bisect_right(bounds, state.step) - 1, bounds, sizes))
        self.event_steps = sorted({*(step for step, _ in self._density()[2]), self._ledger.turn.stop})

    def _parked(self, ledger: Ledger) -> list[Rows]:
        blocks = current_blocks(self._state, ledger)
        block = blocks[ledger.block]
        blocks[ledger.block] = block.only(block.gaussians.finite_rows())  # a copy, even on the CPU
        return blocks

    def _new_round(self, blocks: list[Rows]) -> tuple[list[Rows], list[int]]:
        """The scene cut anew, and the bounds of the turns."""
        state, rows = self._state, Rows.joined(blocks)
        parts = partition.cut(rows.gaussians.means, len(blocks), self._generator(purpose=0))
        blocks = [rows.only(part) for part in parts]
        shares = np.stack([self._sight.shares(block.gaussians.means) for block in blocks])
        ends = partition.round_ends(len(self._plan), len(blocks), self._visits)
        end, errors = min(end for end in ends if end > state.step), state.extras["view_errors"].cpu().numpy()
        return blocks, partition.turn_bounds(state.step, end, shares, errors)

    def _enter(self, blocks: list[Rows], ledger: Ledger) -> None:
        state, block = self._state, blocks[ledger.block]
        context = context_for(
            [each.gaussians for each in blocks],
            ledger.block,
            self._sight,
            self._views_of(block),
            most=state.capacity - max(self._block_capacity, len(block.gaussians)),
            generator=self._generator(purpose=1),
            device=state.parameters.device,
        )
        state.shelf, state.count = Shelf.of_static(blocks), 0
        state.append(frozen(context))
        state.append(block)
        state.extras["turn_corrections"] = state.corrections.to("cpu", copy=True)
        ledger.write(state)

    def _generator(self, purpose: int) -> torch.Generator:
        key = np.random.SeedSequence([self._seed, self._state.step, purpose]).generate_state(1)[0]
        return torch.Generator().manual_seed(int(key))

    def _views_of(self, block: Rows) -> np.ndarray:
        views = np.flatnonzero(self._sight.shares(block.gaussians.means))
        return views if len(views) else np.arange(len(self._problem.cameras))

    @property
    def _block_capacity(self) -> int:
        return -(-self._max_gaussians // len(self._ledger.sizes))

    def _density(self) -> tuple[DensityControl, TrainingState, list[tuple[int, int]]]:
        """Control of the block alone, its rows as a state, and the turn's events by the run's step and its own.

        A block has its own clock, on which its turn spans the whole round. So each one meets all of the schedule.
        """
        state, ledger = self._state, self._ledger
        first, pace = frozen_count(state), len(ledger.turn) / (ledger.bounds[-1] - ledger.bounds[0])
        left = self._max_gaussians - sum(ledger.sizes) + ledger.sizes[ledger.block]
        rows = slice(first, max(first + min(self._block_capacity, left), state.count))
        parameters, moments = Rows(state.parameters, state.moments).only(rows)
        block = replace(
            state,
            parameters=parameters,
            moments=moments,
            statistics=state.statistics[rows],
            split_sums=None if state.split_sums is None else state.split_sums[rows],
            count=state.count - first,
        )
        control = DensityControl(
            self._strategy,
            block,
            self._survey,
            steps=round(pace * ledger.steps),
            seed_count=self._seed_count // len(ledger.sizes),
            seed=self._seed + ledger.block,
        )
        control.growing = self.growing
        turn, began = ledger.turn, round(pace * ledger.bounds[0])
        earliest = min(_FEWEST_STATISTICS, len(turn))
        events = [own for own in control.event_steps if 0 < own - began <= len(turn)]
        return control, block, [(turn.start + max(own - began, earliest), own) for own in events]

    def _step_for_turn(self) -> Step:
        state, problem, ledger = self._state, self._problem, self._ledger
        turn, blocks = ledger.turn, shelved(state, ledger)
        views = self._views_of(blocks[ledger.block])
        planned = self._plan[turn.start : turn.stop]
        planned[:] = problem.plan[
            np.linspace(ledger.bounds[0], ledger.bounds[-1], len(turn), False).astype(int)
        ]
        planned["backdrop"] = problem.plan["backdrop"][turn.start : turn.stop]
        planned["view"] = views[
            view_order(len(turn), len(views), np.random.default_rng([self._seed, turn.start]))
        ]

        used = np.unique(planned["view"]).tolist()
        cameras = [problem.cameras[view] for view in used]
        budget = memory.turn_photo_bytes(max(camera.width * camera.height for camera in cameras))
        self._painter.show([block.gaussians for block in blocks], int(planned["sh_degree"].max()))
        store = PhotoStore(
            cameras, self._targets(blocks[ledger.block], used), state.parameters.device, budget
        )
        targets = Targets(store, planned["view"], turn.start)
        weakref.finalize(targets, store.close)
        return step_for(state, problem._replace(photos=targets, plan=self._plan[: turn.stop]))

    def _targets(self, block: Rows, views: list[int]) -> Iterator[Photo]:
        """They depend only on what the turn began with, so a resumed run gets the same."""
        state, painter = self._state, self._painter
        present = state.gaussians[: frozen_count(state)], block.gaussians.to(state.parameters.device)
        rows = corrections.rows_of(state.extras["turn_corrections"])
        for view in views:
            camera = corrections.corrected_camera(self._problem.cameras[view], rows[view])
            target, state.extras["view_errors"][view] = target_for(
                self._photos.photo(view),
                painter.whole(camera),
                painter.only(present, camera),
                np.exp(rows[view]["values"][corrections.POSE_VALUES :]).tolist(),
                self._problem.background,
            )
            yield target
