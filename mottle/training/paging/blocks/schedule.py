"""Blocks take turns on the device. Every round cuts the scene anew, so that no boundary stays in one place."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from mottle.datasets.photos import Photo
from mottle.training.config import memory
from mottle.training.config.setup import Setup
from mottle.training.data.photo_store import PhotoStore
from mottle.training.densify.control import Densifier
from mottle.training.densify.strategy import SceneInfo, Strategy
from mottle.training.feature import Callback
from mottle.training.optim import camera_optimization
from mottle.training.optim.moments import PER_GAUSSIAN
from mottle.training.optim.schedule import Hyperparameters, PeakLearningRates, view_order
from mottle.training.optim.state import TrainingState
from mottle.training.paging.blocks import partition
from mottle.training.paging.blocks.index import BlockIndex, current_blocks, stored_blocks
from mottle.training.paging.blocks.proxy import context_for
from mottle.training.paging.blocks.targets import StreamedRenderer, Targets, target_for
from mottle.training.paging.host_store import HostStore, Rows
from mottle.training.problem import Problem

_FEWEST_STATISTICS = 20  # steps into a turn, which an event waits for


def begin(state: TrainingState, blocks: int) -> None:
    """An empty block's turn, which is over before the first step. All rows are in the host store."""
    BlockIndex(0, 0, [0] * (blocks + 1), [0] * (blocks - 1) + [len(state.host_store)]).write(state)
    state.buffers["view_errors"] = torch.zeros(len(state.camera_parameters))


def adapt(given: Hyperparameters, blocks_per_view: float) -> Hyperparameters:
    """A view is visited once for each of its blocks, and its pose and exposure must move no farther for that."""
    pose, exposure = given.most_pose_rate / blocks_per_view, given.most_exposure_rate / blocks_per_view
    return replace(given, parts=round(blocks_per_view), most_pose_rate=pose, most_exposure_rate=exposure)


def least_sh_degree(state: TrainingState, steps: int) -> int:
    """A round's first blocks are ahead of the others, so it is taken only when the schedule changes, and kept."""
    if (index := BlockIndex.of(state)) and index.steps != steps:
        state.records["least_sh_degree"] = state.learned_degree()
    return state.records.get("least_sh_degree", 0)


class BlockSchedule:
    """Its `callback` densifies the block in training. Between blocks it changes the rows and the `problem`."""

    def __init__(
        self,
        strategy: Strategy,
        state: TrainingState,
        scene: SceneInfo,
        problem: Problem,
        setup: Setup,
        initial_count: int,
    ) -> None:
        self._state, self._photos, self._strategy, self._scene = state, setup.photos, strategy, scene
        self._max_gaussians, self._initial_count, self._seed = (
            setup.limits.max_gaussians,
            initial_count,
            setup.settings.seed,
        )
        blocks_per_view, whole, taken = (
            setup.kind.blocks_per_view,
            problem.schedule.copy(),
            np.arange(len(problem.schedule)),
        )
        unbiased = PER_GAUSSIAN.bias_correction(1 + taken / blocks_per_view) / PER_GAUSSIAN.bias_correction(
            1 + taken
        )
        for name in PeakLearningRates._fields:  # a Gaussian has had only its own block's steps
            whole[f"{name}_lr"] *= unbiased
        for name in ("opacity_penalty", "scale_penalty"):  # steps take the mean over the rows on the device
            whole[name] *= min(state.budget / self._max_gaussians, 1)
        self._problem, self._schedule = problem._replace(schedule=whole), whole.copy()
        self._sight, self._visits = (
            partition.Frustums(problem.cameras),
            len(whole) / (blocks_per_view * len(problem.cameras)),
        )
        self._renderer, self._turn = StreamedRenderer(state.parameters.device, state.budget), range(0)
        self._targets = Targets(setup.photos, self._make_targets)
        self.problem = problem._replace(photos=self._targets, schedule=self._schedule)
        self.callback = Callback((), self._run)
        self._densified_at = -1
        state.reserve(state.budget)  # a block's rows are densified where they lie
        if strategy.needs_split_sums:
            state.gather_split_sums()
        self._follow()

    @property
    def _block_index(self) -> BlockIndex:
        block_index = BlockIndex.of(self._state)
        assert block_index
        return block_index

    def _run(self) -> None:
        """If memory runs out, the loop frees some and calls this again, which then only changes turns."""
        state = self._state
        if self._densified_at != state.step:
            self._densified_at, (densifier, block, events) = state.step, self._density()
            try:
                for step, block.step in events:
                    if step == state.step:
                        densifier.densify()
            finally:
                state.count = state.frozen + block.count
        self._follow()

    def _follow(self) -> None:
        """Put the block whose turn it is on the device, and list the events of that turn."""
        state, steps, block_index = self._state, len(self._schedule), self._block_index
        if state.step >= steps:
            return
        if block_index.steps != steps or state.step not in block_index.turn:
            self._targets.clear()
            blocks = self._parked(block_index)
            if block_index.steps != steps or state.step >= block_index.bounds[-1]:
                blocks, bounds = self._new_round(blocks)
            else:
                bounds = block_index.bounds
            sizes = [len(block.gaussians) for block in blocks]
            self._enter(blocks, BlockIndex(steps, bisect_right(bounds, state.step) - 1, bounds, sizes))
        if self._turn != self._block_index.turn:
            self._schedule_turn()
        self.callback.steps = sorted({*(step for step, _ in self._density()[2]), self._block_index.turn.stop})

    def _parked(self, block_index: BlockIndex) -> list[Rows]:
        blocks = current_blocks(self._state, block_index)
        block = blocks[block_index.block]
        blocks[block_index.block] = block.only(block.gaussians.finite_rows())  # a copy, even on the CPU
        return blocks

    def _new_round(self, blocks: list[Rows]) -> tuple[list[Rows], list[int]]:
        """The scene cut anew, and the bounds of the turns."""
        state, rows = self._state, Rows.joined(blocks)
        parts = partition.cut(rows.gaussians.means, len(blocks), self._generator(purpose=0))
        blocks = [rows.only(part) for part in parts]
        shares = np.stack([self._sight.shares(block.gaussians.means) for block in blocks])
        ends = partition.round_ends(len(self._schedule), len(blocks), self._visits)
        end, errors = min(end for end in ends if end > state.step), state.buffers["view_errors"].cpu().numpy()
        return blocks, partition.turn_bounds(state.step, end, shares, errors)

    def _enter(self, blocks: list[Rows], block_index: BlockIndex) -> None:
        state, block = self._state, blocks[block_index.block]
        context = context_for(
            [each.gaussians for each in blocks],
            block_index.block,
            self._sight,
            self._views_of(block),
            most=state.budget - max(self._block_capacity, len(block.gaussians)),
            generator=self._generator(purpose=1),
            device=state.parameters.device,
        )
        state.host_store, state.count = HostStore.of_static(blocks), 0
        state.append(Rows.fresh(context))
        state.frozen = state.count
        state.append(block)
        state.buffers["block_camera_parameters"] = state.camera_parameters.to("cpu", copy=True)
        block_index.write(state)

    def _generator(self, purpose: int) -> torch.Generator:
        key = np.random.SeedSequence([self._seed, self._state.step, purpose]).generate_state(1)[0]
        return torch.Generator().manual_seed(int(key))

    def _views_of(self, block: Rows) -> np.ndarray:
        views = np.flatnonzero(self._sight.shares(block.gaussians.means))
        return views if len(views) else np.arange(len(self._problem.cameras))

    @property
    def _block_capacity(self) -> int:
        return -(-self._max_gaussians // len(self._block_index.sizes))

    def _density(self) -> tuple[Densifier, TrainingState, list[tuple[int, int]]]:
        """Control of the block alone, its rows as a state, and the turn's events by the run's step and its own.

        A block has its own clock, on which its turn spans the whole round. So each one meets all of the schedule.
        """
        state, block_index = self._state, self._block_index
        first, pace = state.frozen, len(block_index.turn) / (block_index.bounds[-1] - block_index.bounds[0])
        left = self._max_gaussians - sum(block_index.sizes) + block_index.sizes[block_index.block]
        rows = slice(first, max(first + min(self._block_capacity, left), state.count))
        block = replace(state.only(rows), count=state.count - first)
        control = Densifier(
            self._strategy,
            block,
            self._scene,
            steps=round(pace * block_index.steps),
            initial_count=self._initial_count // len(block_index.sizes),
            seed=self._seed + block_index.block,
        )
        turn, began = block_index.turn, round(pace * block_index.bounds[0])
        earliest = min(_FEWEST_STATISTICS, len(turn))
        events = [own for own in control.steps if 0 < own - began <= len(turn)]
        return control, block, [(turn.start + max(own - began, earliest), own) for own in events]

    def _schedule_turn(self) -> None:
        """A turn runs through its round's rows of the whole schedule, with views of its own."""
        block_index, whole = self._block_index, self._problem.schedule
        self._turn = turn = block_index.turn
        views, scheduled = (
            self._views_of(stored_blocks(self._state, block_index)[block_index.block]),
            self._schedule[turn.start : turn.stop],
        )
        scheduled[:] = whole[
            np.linspace(block_index.bounds[0], block_index.bounds[-1], len(turn), False).astype(int)
        ]
        scheduled["backdrop"] = whole["backdrop"][turn.start : turn.stop]
        scheduled["view"] = views[
            view_order(len(turn), len(views), np.random.default_rng([self._seed, turn.start]))
        ]

    def _make_targets(self) -> tuple[PhotoStore, np.ndarray, int]:
        state, problem, block_index = self._state, self._problem, self._block_index
        turn, blocks = block_index.turn, stored_blocks(state, block_index)
        scheduled = self._schedule[turn.start : turn.stop]
        used = np.unique(scheduled["view"]).tolist()
        cameras = [problem.cameras[view] for view in used]
        budget = memory.turn_photo_bytes(max(camera.width * camera.height for camera in cameras))
        self._renderer.show([block.gaussians for block in blocks], int(scheduled["sh_degree"].max()))
        store = PhotoStore(
            cameras, self._each_target(blocks[block_index.block], used), state.parameters.device, budget
        )
        return store, scheduled["view"], turn.start

    def _each_target(self, block: Rows, views: list[int]) -> Iterator[Photo]:
        """They depend only on what the turn began with, so a resumed run gets the same."""
        state, renderer = self._state, self._renderer
        present = state.gaussians[: state.frozen], block.gaussians.to(state.parameters.device)
        rows = camera_optimization.rows_of(state.buffers["block_camera_parameters"])
        for view in views:
            camera = camera_optimization.corrected_camera(self._problem.cameras[view], rows[view])
            target, state.buffers["view_errors"][view] = target_for(
                self._photos.photo(view),
                renderer.whole(camera),
                renderer.only(present, camera),
                np.exp(rows[view]["values"][camera_optimization.POSE_VALUES :]).tolist(),
                self._problem.background,
            )
            yield target
