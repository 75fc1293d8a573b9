"""The exchange between ranks: each draws a strip of the picture, from the splats of all ranks that reach it.

all-gather    per tile row, how many splats begin and end there, and their work
all-to-all    splats to the strips that they reach
all-to-all    the rows beside each cut, which SSIM's window spans
all-to-all    gradients back to the splats' owners
all-gather    the loss

A feature's hooks may read any pixel, so with those every rank gets all the strips in place of the rows beside its cuts.
Each then runs the hooks and the loss on the whole picture, and passes its own strip's gradient back. That repeats the
hooks' work on every rank, but gives one device's result for any hook, and needs no batch of views.

The host reads the device once a step, since an exchange needs its sizes. What lies between exchanges is recorded.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mottle.gpu import graph
from mottle.training.distributed import division
from mottle.training.distributed.cuda_packing import CudaPacker
from mottle.training.distributed.ranks import Ranks
from mottle.training.pipeline.exchange import Exchange
from mottle.training.pipeline.stages import Blended, Projected, SplatGradients, Stages
from mottle.training.problem import Pixels, Problem


class Strips(Exchange):
    """All ranks learn each one's loss and pairs before they update, so a fault holds them all at one step."""

    def __init__(self, stages: Stages, problem: Problem, ranks: Ranks, *, whole: bool) -> None:
        super().__init__(stages, problem)
        self._ranks, self._whole, tallest = ranks, whole, max(camera.height for camera in problem.cameras)
        self.packer = (
            CudaPacker(ranks, stages.launcher, tallest) if stages.launcher else division.Packer(ranks)
        )
        self._first_rows: dict[int, Pixels] = {}

    def photos(self, start: int, stop: int) -> Sequence[Pixels]:
        """A strip fetches its own rows later. Until then, one row shows which layers its photo has."""
        if self._whole:
            return super().photos(start, stop)
        views = self._problem.schedule["view"][start:stop].tolist()
        for view in set(views) - self._first_rows.keys():
            self._first_rows[view] = self._problem.photos.rows(view, 0, 1)
        return [self._first_rows[view] for view in views]

    def announce(self, step: int) -> None:
        self._scheduled = self._problem.schedule[step]
        self._camera = self._problem.cameras[self._scheduled["view"]]

    def scatter(self, splats: Projected) -> Projected:
        self._own = splats
        return self.packer.scatter(splats)

    def assemble(self, layers: Blended) -> Blended:
        if not self._whole:
            return layers
        assert layers.shape is not None
        size, self._strip = (self._camera.height, self._camera.width), layers
        whole = Blended(
            layers.color.new_empty(*size, layers.color.shape[2]),
            layers.shape.new_empty(len(layers.shape), *size),
        )
        graph.on_host(partial(self._gather_strips, layers, whole))
        return whole

    def photometric(self, image: Tensor) -> Tensor:
        if self._whole:
            return super().photometric(image)
        gradient = image.new_zeros(image.shape)
        graph.on_host(partial(self._score_strip, image, gradient))
        return gradient

    def crop(self, gradient: Blended) -> Blended:
        if not self._whole:
            return gradient
        strip = Blended._make(layer.new_zeros(layer.shape) for layer in self._strip if layer is not None)
        graph.on_host(partial(self._cut_strip, gradient, strip))
        return strip

    def gather(self, gradients: SplatGradients) -> SplatGradients:
        stages, own = self._stages, self._stages.zero_gradients(self._own)
        packed, report = torch.cat(gradients, dim=1), torch.cat([stages.pairs.double(), stages.loss.double()])
        reports = report.new_empty(self._ranks.size, 2)

        def exchange() -> None:
            self.packer.add_back(packed, own)
            self._ranks.gathered(report, reports)

        graph.on_host(exchange)
        stages.pairs.copy_(reports[:, 0].amax())
        stages.loss.copy_(reports[:, 1].mean() if self._whole else reports[:, 1].sum())
        return own

    def add_up(self, gradients: Sequence[Tensor]) -> None:
        def exchange() -> None:
            if gradients or self._scheduled["pose_lr"] or self._scheduled["exposure_lr"]:
                parts = [self._stages.view_gradient, *gradients]
                sums = self._ranks.summed(torch.cat([part.flatten() for part in parts]))
                for part, total in zip(
                    parts, sums.split_with_sizes([part.numel() for part in parts]), strict=True
                ):
                    part.copy_(total.view(part.shape))

        graph.on_host(exchange)

    @property
    def _span(self) -> list[int]:
        """This rank's first row of pixels, and its end."""
        return self.packer.cuts[self._ranks.rank : self._ranks.rank + 2].tolist()

    def _in_use(self, layers: Blended, rows: int) -> list[Tensor]:
        """Each layer as [rows, W, C]. A GPU's buffers are larger, and hold the picture at their start."""

        def part(layer: Tensor, *shape: int) -> Tensor:
            return layer if layer.shape == shape else layer.reshape(-1)[: int(np.prod(shape))].view(shape)

        color, shape, width = *layers, self._camera.width
        planes = [] if shape is None else [part(shape, len(shape), rows, width).permute(1, 2, 0)]
        return [part(color, rows, width, color.shape[2]), *planes]

    def _gather_strips(self, strip: Blended, whole: Blended) -> None:
        ranks, heights = self._ranks, np.diff(self.packer.cuts).tolist()
        own = torch.cat(self._in_use(strip, heights[ranks.rank]), dim=2)
        pixels = ranks.exchanged(own.repeat(ranks.size, 1, 1), ranks.size * [len(own)], heights)
        layers = self._in_use(whole, len(pixels))
        for layer, part in zip(
            layers, pixels.split_with_sizes([each.shape[2] for each in layers], dim=2), strict=True
        ):
            layer.copy_(part)

    def _cut_strip(self, whole: Blended, strip: Blended) -> None:
        top, bottom = self._span
        for layer, source in zip(
            self._in_use(strip, bottom - top), self._in_use(whole, self._camera.height), strict=True
        ):
            layer.copy_(source[top:bottom])

    def _score_strip(self, image: Tensor, gradient: Tensor) -> None:
        """The strip's own part of the loss and of its gradient, as means over the whole picture."""
        stages, (top, bottom), height, halo = self._stages, self._span, self._camera.height, division.HALO
        padded = self._with_halo(*self._in_use(Blended(image, None), bottom - top))
        if top == bottom:
            return
        first = max(top - halo, 0)
        photo = self._problem.photos.rows(int(self._scheduled["view"]), first, min(bottom + halo, height))
        loss, padded_grad = stages.compare(padded, photo)
        stages.loss.add_(loss, alpha=len(padded) / height)
        (own,) = self._in_use(Blended(gradient, None), bottom - top)
        torch.mul(padded_grad[top - first : bottom - first], len(padded) / height, out=own)
        if top > 0:  # what the strip above counts too, with the same errors at its edges
            seam = min(top + halo, height) - first
            stages.loss.sub_(stages.compare(padded[:seam], photo.rows(0, seam))[0], alpha=seam / height)

    def _with_halo(self, strip: Tensor) -> Tensor:
        rank, cuts = self._ranks.rank, self.packer.cuts
        starts, ends = division.halo_spans(cuts)
        counts, spans = ends - starts, zip(starts[rank] - cuts[rank], ends[rank] - cuts[rank], strict=True)
        rows = torch.cat([strip[start:end] for start, end in spans])
        return self._ranks.exchanged(rows, counts[rank].tolist(), counts[:, rank].tolist())
