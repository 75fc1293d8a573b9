"""An Adam step on the GPU. Nothing in it waits for the host, so it replays as one CUDA graph."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from mottle.gpu import graph
from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Setting, Source
from mottle.rasterizer.cuda.bin import count_tiles, list_tiles, sort_by_depth
from mottle.rasterizer.cuda.blend import blend, blend_grad
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.project import project, projection_settings
from mottle.rasterizer.cuda.sort import MAX_KEYS
from mottle.rasterizer.stages import Columns, Options, basis_of, pack_view
from mottle.scene.motion import Basis
from mottle.training import corrections
from mottle.training.cuda.control import MOST_PHOTOS, Control, Fault
from mottle.training.cuda.loss import loss_gradient
from mottle.training.moments import SECOND_BITS
from mottle.training.state import TrainingState
from mottle.training.step import BETA1, BETA2, EPSILON, DivergedError, Problem

_THREADS = 128
_PAIRS_PER_ROW = 3  # the first guess
_HEADROOM = 1.3  # over the most pairs seen, when the buffers grow
ADAM_SETTINGS: dict[str, Setting] = {
    "kBeta1": BETA1,
    "kBeta2": BETA2,
    "kEpsilon": EPSILON,
    "kSecondBits": SECOND_BITS,
}


@cache
def update_source(coefficients: int, basis: Basis | None = None) -> Source:
    settings = projection_settings(coefficients, encoded=True, antialiased=False, basis=basis)
    return Source.of(
        "training/cuda/update.cu",
        kThreads=_THREADS,
        **ADAM_SETTINGS,
        kViewBeta1=corrections.BETA1,
        kViewBeta2=corrections.BETA2,
        kViewEpsilon=corrections.EPSILON,
        **settings,
    )


def update_kernel(coefficients: int, basis: Basis | None) -> Kernel:
    return Kernel(update_source(coefficients, basis), "update", _THREADS)


@cache
def split_sums_kernel(basis: Basis | None = None) -> Kernel:
    settings = projection_settings(0, encoded=True, antialiased=False, basis=basis)
    source = Source.of("training/cuda/split_sums.cu", kThreads=_THREADS, **settings)
    return Kernel(source, "add_split_sums", _THREADS)


class CudaStep:
    def __init__(
        self,
        state: TrainingState,
        problem: Problem,
        launcher: Launcher,
        *,
        pair_capacity: int | None = None,
        use_graph: bool = True,
    ) -> None:
        """`pair_capacity` is only where the buffers start: a step that overflows them is taken again."""
        self.state, self.problem, self.launcher = state, problem, launcher
        self.pair_capacity = pair_capacity or min(_PAIRS_PER_ROW * state.capacity, MAX_KEYS)
        self._use_graph = use_graph and launcher.device.type == "cuda"
        self._replay: Callable[[], None] | None = None

        means = state.parameters.means
        self._control = Control(launcher.device)
        self._plan = torch.from_numpy(np.ascontiguousarray(problem.plan).view(np.uint8)).to(launcher.device)
        self._views = torch.stack([pack_view(camera) for camera in problem.cameras]).to(launcher.device)
        self._layered = problem.photos.layered
        self._background = means.new_tensor(problem.background)
        self._gradients = means.new_zeros(state.capacity, 8), means.new_zeros(state.capacity, 4)
        width = max(camera.width for camera in problem.cameras)
        height = max(camera.height for camera in problem.cameras)
        self._extent = Extent(self._control.live, state.capacity, width, height)

    def advance(self, until: int) -> float:
        if until > len(self.problem.plan):
            raise ValueError(f"The plan has {len(self.problem.plan)} steps, not {until}.")
        first, loss_sum = self.state.step, 0.0
        while self.state.step < until:
            stop = min(until, self.state.step + MOST_PHOTOS)
            photos = self.problem.photos.lend(self.problem.plan["view"], self.state.step, stop)
            self._control.start(self.state.step, self.state.count, photos)
            try:
                for _ in photos:
                    self._queue_step()
            except torch.OutOfMemoryError:
                self._restart(_PAIRS_PER_ROW * self.state.count // 2 + 1)  # a caller that prunes can go on
                raise
            finally:
                outcome = self._control.read()
                self.state.step = int(outcome["step"])
            loss_sum += float(outcome["loss_sum"])
            if outcome["fault"] == Fault.LOSS_NOT_FINITE:
                self._restart(self.pair_capacity)
                raise DivergedError(self.state.step)
            if outcome["fault"] == Fault.TOO_MANY_PAIRS:
                needed = int(outcome["most_pairs"])
                self._restart(max(needed, min(int(_HEADROOM * needed), MAX_KEYS)))
        return loss_sum / max(until - first, 1)

    def _restart(self, pair_capacity: int) -> None:
        self.pair_capacity, self._replay = pair_capacity, None
        for gradient in self._gradients:  # steps that were held added to these, and never cleared them
            gradient.zero_()

    def _queue_step(self) -> None:
        if self._replay:
            self._replay()
            return
        self._launch_step()
        if self._use_graph:
            self._replay = graph.record(self._launch_step, self.launcher.device)

    def _launch_step(self) -> None:
        launcher, control, extent, state = self.launcher, self._control, self._extent, self.state
        columns, basis = Columns.of(state.parameters), basis_of(state.parameters)
        source = update_source(columns.sh.shape[1], basis)

        launcher.launch(
            Kernel(source, "begin_step", 32),
            1,
            self._plan,
            self._views,
            state.corrections,
            control.photos,
            self._background,
            control.memory,
        )
        geometry, colors, radii = project(
            launcher, columns, control.view, Options(0, basis=basis), extent, control.sh_degree
        )
        census = count_tiles(launcher, geometry, extent)
        tiles = list_tiles(
            launcher, geometry, extent, census, sort_by_depth(launcher, census, extent), self.pair_capacity
        )
        image = geometry.new_empty(extent.height, extent.width, 3)
        blend(launcher, geometry, colors, tiles, control.background, (image, None, None))
        image_grad = loss_gradient(
            launcher, image, control.wanted, extent, control.loss, layered=self._layered
        )
        blend_grad(
            launcher, geometry, colors, tiles, (image, None, None), (image_grad, None, None), *self._gradients
        )
        blocks, room = blocks_for(state.capacity, _THREADS), (census.pairs, self.pair_capacity)
        if state.split_sums is not None:
            sums = self._gradients[0], state.split_sums
            launcher.launch(split_sums_kernel(basis), blocks, columns, control.memory, *room, *sums)
        launcher.launch(
            update_kernel(columns.sh.shape[1], basis),
            blocks,
            columns,
            state.moments,
            state.statistics,
            control.memory,
            control.correction_sums,
            *room,
            radii,
            colors,
            *self._gradients,
        )
        launcher.launch(Kernel(source, "end_step", 32), 1, *room, state.corrections, control.memory)
