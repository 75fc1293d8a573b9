"""The stages of a training step in CUDA."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.rasterizer.cuda import planar
from mottle.rasterizer.cuda.bin import MAX_PAIRS, count_tiles, list_tiles
from mottle.rasterizer.cuda.blend import Images, blend, blend_grad
from mottle.rasterizer.cuda.blend_mixed import Trace, blend_mixed, blend_mixed_grad
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.project import project
from mottle.rasterizer.stages import Columns, Options, PlanarLayers, PlanarSplats, Splats, pack_view
from mottle.training.cuda.control import MOST_STEPS, Control, Fault, addresses
from mottle.training.cuda.kernels import THREADS, batch_kernel, split_sums_kernel, update_source
from mottle.training.cuda.loss import loss_gradient
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.stages import (
    Blended,
    Outcome,
    Outputs,
    Projected,
    Sink,
    SplatGradients,
    as_columns,
    image_plane_gradient,
)
from mottle.training.problem import Pixels, Problem

_PAIRS_PER_ROW, _PAIRS_PER_PIXEL = (
    2,
    2.4,
)  # the first guess is the larger; outgrowing it records the step anew
_HEADROOM = 1.2  # over the most pairs seen, when the buffers grow


class CudaStages:
    most_steps = MOST_STEPS
    pairs: Tensor

    def __init__(self, state: TrainingState, problem: Problem, outputs: Outputs, launcher: Launcher) -> None:
        self._state, self._problem, self._outputs, self._launcher = state, problem, outputs, launcher
        self.launcher: Launcher | None = launcher
        self._control = control = Control(launcher.device)
        self.view, self.view_gradient, self.background = (
            control.view,
            control.view_gradient,
            control.background,
        )
        self.view_index, self.step_index = control.view_index, control.step
        self.loss, self.fault = control.loss, control.fault

        self._views = torch.stack([pack_view(camera) for camera in problem.cameras]).to(launcher.device)
        self._plain_background = state.statistics.new_tensor(problem.background)
        self._largest = (
            max(each.width for each in problem.cameras),
            max(each.height for each in problem.cameras),
        )
        guess = max(
            _PAIRS_PER_ROW * state.capacity, int(_PAIRS_PER_PIXEL * self._largest[0] * self._largest[1])
        )
        self.pair_capacity = min(guess, MAX_PAIRS)
        self._options, self._coefficients = Options.of(state.parameters, 0), state.parameters.sh.shape[1]
        self._loss_gradient = partial(
            loss_gradient, launcher, layered=problem.photos.layered, mixed_precision=problem.mixed_precision
        )
        # A hook's channels may be of any number, and lie in any range.
        self._mixed_precision = problem.mixed_precision and not outputs.channels
        self._gradients: SplatGradients | None = None  # of plain splats; `update` clears what a step adds
        self._own_colors: Tensor | None = None

    def start(self, schedule: np.ndarray, photos: Sequence[Pixels]) -> None:
        if self._gradients and len(self._gradients.geometry) != self._state.capacity:
            self._gradients = None
        self._control.start(self._state, self._problem.ssim_weight, schedule, photos)

    def begin(self, size: tuple[int, int] | None) -> None:
        control = self._control
        self._extent = Extent(control.live, self._state.capacity, *size or self._largest)
        tables = control.schedule, self._views, self._state.camera_parameters, control.photos
        self._launch_on_one_warp("begin_step", *tables, self._plain_background)

    def project(self, columns: Columns, surfels: bool) -> Projected:
        options, planes = self._options._replace(surfels=surfels), None
        given = self._launcher, columns, self.view, options, self._extent, self._control.sh_degree
        if self._outputs.depth:
            splats, planes = planar.project_planar(*given)
        else:
            splats = project(*given, sparse=True)
        self._own_colors = splats.colors
        return Projected(*splats, planes, self._extent, options)

    def blend(self, splats: Projected) -> tuple[Blended, Any]:
        launcher, (geometry, colors, radii, planes, extent, options, channels) = self._launcher, splats
        counts = count_tiles(launcher, Splats(geometry, colors, radii), extent)
        tiles = list_tiles(launcher, geometry, extent, counts, self.pair_capacity)
        self.pairs, size = counts.pairs.view(torch.int64), (extent.height, extent.width)
        trace = None
        if planes is not None:
            layers = Blended(
                *planar.blend_planar(
                    launcher, PlanarSplats(geometry, planes, options.surfels), colors, channels, tiles
                )
            )
        else:
            alpha = geometry.new_empty(1, *size) if self._outputs.layers else None
            layers = Blended(geometry.new_empty(*size, channels), alpha)
            given = launcher, geometry, colors, tiles, self._behind(), _images(layers)
            if self._mixed_precision:
                blend_mixed(*given, trace := Trace.room_for(tiles))
            else:
                blend(*given)
        return layers, (splats, tiles, layers, trace)

    def _behind(self) -> Tensor | None:
        return None if self._outputs.layers else self.background

    def photometric(self, image: Tensor) -> Tensor:
        return self._loss_gradient(image.contiguous(), self._control.wanted, self._extent, self.loss)

    def compare(self, image: Tensor, photo: Pixels) -> tuple[Tensor, Tensor]:
        layers = torch.tensor(addresses(photo)).to(image.device, non_blocking=True)
        wanted, loss = torch.cat([layers, self._control.loss_settings]), image.new_zeros(1)
        extent = Extent(None, 0, image.shape[1], image.shape[0])
        return loss, self._loss_gradient(image, wanted, extent, loss)

    def zero_gradients(self, splats: Projected) -> SplatGradients:
        def zeros() -> SplatGradients:
            geometry = splats.geometry if splats.planes is None else splats.planes
            return SplatGradients(torch.zeros_like(geometry), torch.zeros_like(splats.colors))

        if splats.planes is not None or splats.colors is not self._own_colors:
            return zeros()
        self._gradients = self._gradients or zeros()
        return self._gradients

    def blend_grad(self, saved: Any, gradient: Blended) -> SplatGradients:
        splats, tiles, layers, trace = saved
        if splats.planes is not None:
            assert gradient.shape is not None
            drawn = PlanarSplats(splats.geometry, splats.planes, splats.options.surfels)
            images = PlanarLayers(*layers), PlanarLayers(gradient.color, gradient.shape)
            return SplatGradients(
                *planar.blend_planar_grad(self._launcher, drawn, splats.colors, tiles, *images)
            )
        sums = self.zero_gradients(splats)
        given = self._launcher, splats.geometry, splats.colors, tiles
        if trace:
            blend_mixed_grad(*given, self._behind(), _images(layers), trace, _images(gradient), *sums)
        else:
            blend_grad(*given, _images(layers), _images(gradient), *sums)
        return sums

    def project_grad(
        self, columns: Columns, splats: Projected, gradients: SplatGradients, sink: Sink
    ) -> None:
        state, launcher, control = self._state, self._launcher, self._control
        blocks, room = blocks_for(state.capacity, THREADS), (self.pairs, self.pair_capacity)
        if state.split_sums is not None:
            sums = (
                gradients.geometry
                if splats.planes is None
                else image_plane_gradient(splats, gradients.geometry)
            )
            launcher.launch(
                split_sums_kernel(self._options),
                blocks,
                columns,
                control.memory,
                *room,
                sums,
                state.split_sums,
            )
        open_sink = bool(sink.sums or sink.extra or sink.views is not None)
        source = update_source(
            self._coefficients, splats.options, planar=splats.planes is not None, open_sink=open_sink
        )
        launcher.launch(
            Kernel(source, "update", THREADS),
            blocks,
            columns,
            as_columns(state.moments),
            (*as_columns(sink.sums), *as_columns(sink.extra), sink.views),
            state.statistics,
            control.memory,
            control.view_gradient,
            *room,
            splats.radii,
            splats.colors,
            *gradients,
        )

    def end(self) -> None:
        self._launch_on_one_warp("end_step", self.pairs, self.pair_capacity, self._state.camera_parameters)
        self._own_colors = None

    def apply(self, sums: Mapping[str, Tensor], views: Tensor, batch: int) -> None:
        state, kernel = self._state, batch_kernel(self._coefficients, self._options)
        tables = Columns.of(state.parameters), as_columns(state.moments), (*as_columns(sums), views)
        self._launcher.launch(
            kernel, blocks_for(state.capacity, THREADS), *tables, self._control.memory, batch
        )

    def wait(self) -> Outcome:
        outcome = self._control.read()
        if outcome["fault"]:
            for gradient in (
                self._gradients or ()
            ):  # steps that were held added to these, and never cleared them
                gradient.zero_()
        if outcome["fault"] == Fault.TOO_MANY_PAIRS:
            needed = int(outcome["most_pairs"])
            self.pair_capacity = max(needed, min(int(_HEADROOM * needed), MAX_PAIRS))
        return Outcome(
            int(outcome["step"]), float(outcome["loss_sum"]), outcome["fault"] == Fault.LOSS_NOT_FINITE
        )

    def release(self) -> None:
        self._gradients = self._own_colors = None
        self.pair_capacity = min(
            self.pair_capacity, self._state.count + 1
        )  # the next steps find what they need

    def _launch_on_one_warp(self, name: str, *arguments: Any) -> None:
        kernel = Kernel(
            update_source(self._coefficients, self._options, planar=False, open_sink=False), name, 32
        )
        self._launcher.launch(kernel, 1, *arguments, self._control.memory)


def _images(layers: Blended) -> Images:
    return layers.color, layers.shape, None
