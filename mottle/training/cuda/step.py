"""An Adam step on the GPU. Nothing in it waits for the host, so it replays as one CUDA graph."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from mottle.gpu import graph
from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Setting, Source
from mottle.rasterizer.cuda.bin import MAX_PAIRS, Tiles, count_tiles, list_tiles
from mottle.rasterizer.cuda.blend import blend, blend_grad
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.project import project, projection_settings
from mottle.rasterizer.stages import Columns, Options, Splats, basis_of, pack_view
from mottle.scene.motion import Basis
from mottle.training import corrections
from mottle.training.cuda.control import MOST_PHOTOS, Control, Fault
from mottle.training.cuda.loss import loss_gradient
from mottle.training.optim.moments import SECOND_BITS
from mottle.training.optim.state import TrainingState
from mottle.training.step import BETA1, BETA2, EPSILON, DivergedError, Problem

_THREADS = 128
_PAIRS_PER_ROW = 4  # the first guess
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
        self.pair_capacity = pair_capacity or min(_PAIRS_PER_ROW * state.capacity, MAX_PAIRS)
        self._use_graph = use_graph and launcher.device.type == "cuda"
        self._replay: Callable[[], None] | None = None

        means = state.parameters.means
        self._control = Control(launcher.device)
        self._plan = torch.from_numpy(np.ascontiguousarray(problem.plan).view(np.uint8)).to(launcher.device)
        self._views = torch.stack([pack_view(camera) for camera in problem.cameras]).to(launcher.device)
        self._basis = basis_of(state.parameters)
        self._source = update_source(state.parameters.sh.shape[1], self._basis)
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
                for step in range(self.state.step, self.state.step + len(photos)):
                    self._queue_step(step)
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
                self._restart(max(needed, min(int(_HEADROOM * needed), MAX_PAIRS)))
        return loss_sum / max(until - first, 1)

    def _restart(self, pair_capacity: int) -> None:
        self.pair_capacity, self._replay = pair_capacity, None
        for gradient in self._gradients:  # steps that were held added to these, and never cleared them
            gradient.zero_()

    def _queue_step(self, step: int) -> None:
        if self._replay:
            self._replay()
            return
        self._launch_step()
        if self._use_graph:
            self._replay = graph.record(self._launch_step, self.launcher.device)

    def _launch_step(self) -> None:
        launcher, control, extent = self.launcher, self._control, self._extent
        geometry, colors, _ = splats = self._begin()
        image, tiles, pairs = self._draw(splats, extent)
        image_grad = loss_gradient(
            launcher, image, control.wanted, extent, control.loss, layered=self._layered
        )
        blend_grad(
            launcher, geometry, colors, tiles, (image, None, None), (image_grad, None, None), *self._gradients
        )
        self._update(splats, pairs)
        self._end(pairs)

    def _begin(self) -> Splats:
        launcher, control, state = self.launcher, self._control, self.state
        tables = self._plan, self._views, state.corrections, control.photos, self._background
        launcher.launch(Kernel(self._source, "begin_step", 32), 1, *tables, control.memory)
        columns, options = Columns.of(state.parameters), Options(0, basis=self._basis)
        return project(launcher, columns, control.view, options, self._extent, control.sh_degree, sparse=True)

    def _draw(self, splats: Splats, extent: Extent) -> tuple[Tensor, Tiles, Tensor]:
        """The image, its tiles, and how many pairs those needed."""
        launcher, (geometry, colors, _) = self.launcher, splats
        census = count_tiles(launcher, splats, extent)
        tiles = list_tiles(launcher, geometry, extent, census, self.pair_capacity)
        image = geometry.new_empty(extent.height, extent.width, 3)
        blend(launcher, geometry, colors, tiles, self._control.background, (image, None, None))
        return image, tiles, census.pairs

    def _update(self, splats: Splats, pairs: Tensor) -> None:
        control, state, (kernel, sink) = self._control, self.state, self._sink()
        columns, room = Columns.of(state.parameters), (pairs, self.pair_capacity)
        blocks = blocks_for(state.capacity, _THREADS)
        if state.split_sums is not None:
            sums = self._gradients[0], state.split_sums
            self.launcher.launch(
                split_sums_kernel(self._basis), blocks, columns, control.memory, *room, *sums
            )
        self.launcher.launch(
            kernel,
            blocks,
            columns,
            sink,
            state.statistics,
            control.memory,
            control.correction_sums,
            *room,
            splats.radii,
            splats.colors,
            *self._gradients,
        )

    def _sink(self) -> tuple[Kernel, tuple[Tensor, ...]]:
        """A kernel with the arguments of `update`, and its second one."""
        return Kernel(self._source, "update", _THREADS), self.state.moments

    def _end(self, pairs: Tensor) -> None:
        arguments = pairs, self.pair_capacity, self.state.corrections, self._control.memory
        self.launcher.launch(Kernel(self._source, "end_step", 32), 1, *arguments)
