"""The `Parts` protocol in CUDA: the kernels of the fused step, launched one by one."""

import numpy as np
import torch
from torch import Tensor

from mottle.gpu.devices import sent
from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.cuda.blend import blend, blend_grad
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.project import project_grad
from mottle.rasterizer.stages import Columns, Options, Splats, basis_of
from mottle.training.corrections import VALUES
from mottle.training.cuda.control import Control
from mottle.training.cuda.loss import loss_gradient, wanted_for
from mottle.training.cuda.step import ADAM_SETTINGS, split_sums_kernel, update_kernel
from mottle.training.optim.state import TrainingState
from mottle.training.parts import COLORS, Drawing, Sight
from mottle.training.step import Pixels

_THREADS = 256
ADAM = Kernel(Source.of("training/cuda/adam.cu", kThreads=_THREADS, **ADAM_SETTINGS), "adam_table", _THREADS)


class CudaParts:
    def __init__(self, state: TrainingState, launcher: Launcher) -> None:
        self._state, self._launcher, self._backend = state, launcher, CudaBackend(launcher)
        self._basis, self._control = basis_of(state.parameters), Control(launcher.device)
        # Buffers never overflow here.
        self._room = torch.zeros(1, dtype=torch.int64, device=launcher.device), 0

    def project(self, view: np.ndarray, sh_degree: int) -> Splats:
        options = Options(sh_degree, basis=self._basis)
        return self._backend.project(Columns.of(self._state.gaussians), self._sent(view), options)

    def draw(self, splats: Splats, width: int, height: int, behind: np.ndarray) -> Drawing:
        tiles, image = self._backend.bin(splats, width, height), splats.geometry.new_empty(height, width, 3)
        blend(self._launcher, splats.geometry, splats.colors, tiles, self._sent(behind), (image, None, None))
        return Drawing(image, (splats, tiles))

    def compare(self, image: Tensor, photo: Pixels, background_change: np.ndarray) -> tuple[Tensor, Tensor]:
        loss, wanted = image.new_zeros(1), wanted_for(photo, background_change.tolist())
        extent = Extent(None, 0, image.shape[1], image.shape[0])
        layered = any(x is not None for x in photo[1:])
        return loss[0], loss_gradient(self._launcher, image, wanted, extent, loss, layered=layered)

    def draw_grad(self, drawing: Drawing, image_grad: Tensor) -> Tensor:
        (geometry, colors, _), tiles = drawing.record
        sums = torch.zeros_like(geometry), torch.zeros_like(colors)
        drawn, grad = (drawing.image, None, None), (image_grad, None, None)
        blend_grad(self._launcher, geometry, colors, tiles, drawn, grad, *sums)
        return torch.cat(sums, dim=1)

    def add_split_sums(self, sight: Sight, sums: Tensor) -> None:
        self._launch(
            split_sums_kernel(self._basis),
            sight,
            (),
            (),
            sums[:, :COLORS].contiguous(),
            self._state.split_sums,
        )

    def update(self, sight: Sight, sums: Tensor) -> Tensor:
        state, view_sums = self._state, self._control.correction_sums
        self._launch(
            update_kernel(state.parameters.sh.shape[1], self._basis),
            sight,
            (state.moments, state.statistics),
            (view_sums,),
            sight.splats.radii,
            sight.splats.colors,
            sums[:, :COLORS].contiguous(),
            sums[:, COLORS:].contiguous(),
        )
        return view_sums[: 4 * VALUES].view(torch.float32)

    def accumulate(self, sight: Sight, geometry_grad: Tensor, colors_grad: Tensor, into: Columns) -> Tensor:
        columns = Columns.of(self._state.gaussians)
        options = Options(int(sight.planned["sh_degree"]), basis=self._basis)
        given = self._sent(sight.view), options, sight.splats, geometry_grad, colors_grad
        _, view_grad = project_grad(self._launcher, columns, *given, pose=True, into=into)
        assert view_grad is not None
        return view_grad

    def adam(
        self, values: Tensor, words: Tensor, grad: Tensor, rates: Tensor, drawn: Tensor, numbers: Tensor
    ) -> None:
        tensors, blocks = (values, words, grad, rates, drawn, numbers), blocks_for(values.numel(), _THREADS)
        self._launcher.launch(ADAM, blocks, *tensors, *values.shape, int(len(rates) > 1))

    def _launch(
        self, kernel: Kernel, sight: Sight, before: tuple, after: tuple, *rest: Tensor | None
    ) -> None:
        """For a kernel of the fused step, whose arguments have the control between `before` and `after`."""
        state, control = self._state, self._control
        control.set_step(sight.view, sight.planned, state.count)
        arguments = Columns.of(state.parameters), *before, control.memory, *after, *self._room, *rest
        self._launcher.launch(kernel, blocks_for(state.count, kernel.threads), *arguments)

    def _sent(self, values: np.ndarray) -> Tensor:
        return sent(torch.tensor(values), self._state.statistics)
