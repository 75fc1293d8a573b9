"""The `Step` in which torch losses and modules take part, as the `Term`s of terms.py.

The stages are called directly. Autograd spans only what lies between the projection and the loss, and its
gradients go through the accumulating sink to the Adam kernel.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.gpu.devices import sent
from mottle.rasterizer.autograd import blend_facets, padded
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.stages import (
    FACET,
    GAIN,
    MAX_CHANNELS,
    Backend,
    Columns,
    Facets,
    Options,
    Splats,
    basis_of,
    project_facets_grad,
)
from mottle.training.batch import Batch
from mottle.training.corrections import POSE_VALUES
from mottle.training.host_step import HostStep
from mottle.training.optim.state import TrainingState
from mottle.training.parts import PULL, Parts, Sight
from mottle.training.staged import backdrop_for, parts_for
from mottle.training.step import DivergedError, Problem
from mottle.training.terms import Shot, Term

_OPACITY, _REACH, _PULL = map(FACET.index, ("opacity", "reach", "pull"))


class GeneralStep(HostStep):
    """With no terms it takes the steps that the fused one does."""

    _batch: Batch  # also for one photo

    def __init__(
        self,
        state: TrainingState,
        problem: Problem,
        terms: Sequence[Term],
        batch: int = 1,
        parts: Parts | None = None,
        backend: Backend | None = None,
    ) -> None:
        self._terms, self._parts = terms, parts or parts_for(state)
        self._backend = backend or backend_for(state.parameters.device)
        self._sink = _Sink(state, self._parts, self._backend)
        super().__init__(state, problem, Batch(state, self._sink), batch)

    def _step(self, planned: np.void, view: np.ndarray) -> tuple[float, Tensor]:
        state = self._state
        options = Options(int(planned["sh_degree"]), basis=basis_of(state.parameters))
        for term in self._terms:
            options = term.options(options, state.step)

        # The gain is applied to the image, so that it serves whatever makes the colours.
        gain, view[GAIN] = self._sent(view[GAIN]).requires_grad_(), 1
        on_device = self._sent(view)
        splats, table = self._backend.project_facets(Columns.of(state.gaussians), on_device, options)
        colors = splats.colors[:, :3].where(splats.radii[:, None] > 0, 0)
        with torch.enable_grad():
            shot = self._shot(planned, on_device, splats, colors.requires_grad_())
            self._draw(shot, splats, Facets(splats.geometry, table, options.surfels))
            loss = self._differentiate(shot, gain)

        assert table.grad is not None and gain.grad is not None
        colors_grad = torch.zeros_like(splats.colors) if colors.grad is None else padded(colors.grad)
        sums = torch.cat([table.grad[:, :PULL], table.grad[:, _PULL : _PULL + 2], colors_grad], dim=1)
        sight = Sight(view, planned, splats)
        if state.split_sums is not None:
            self._parts.add_split_sums(
                sight, _along_the_image(sums, table.detach()) if options.surfels else sums
            )
        self._sink.expect(shot, options, table.grad)
        view_sums = self._batch.add(sight, sums)
        for term in self._terms:
            term.learn(shot)
        if planned["pose_rate"] or planned["gain_rate"]:
            view_sums[POSE_VALUES:] = gain.detach() * gain.grad
        return loss, view_sums

    def _shot(self, planned: np.void, view: Tensor, splats: Splats, colors: Tensor) -> Shot:
        problem, step = self._problem, self._state.step
        (photo,) = problem.photos.lend(problem.plan["view"], step, step + 1)
        leaves = self._state.gaussians.map(lambda column: column.detach().requires_grad_())
        camera, done = problem.cameras[planned["view"]], step / len(problem.plan)
        return Shot(step, done, planned, camera, view, photo, leaves, splats.radii > 0, colors)

    def _draw(self, shot: Shot, splats: Splats, facets: Facets) -> None:
        for term in self._terms:
            term.prepare(shot)
        if shot.dimming is not None:
            _dim(splats, facets.table, shot.dimming.detach())
            shot.drawn = splats.radii > 0
        facets.table.requires_grad_()
        parts = [shot.colors, *shot.features.values()]
        widths = [part.shape[1] for part in parts]
        assert sum(widths) <= MAX_CHANNELS
        tiles = self._backend.bin(splats, shot.camera.width, shot.camera.height)
        color, shot.alpha, depth_sum, shot.median_depth, shot.normal, shot.distortion = blend_facets(
            self._backend, facets, padded(torch.cat(parts, dim=1)), sum(widths), tiles
        )
        shot.color, *blended = color.split_with_sizes(widths, dim=-1) if shot.features else [color]
        shot.splatted, shot.blended = shot.color, dict(zip(shot.features, blended, strict=True))
        shot.depth = depth_sum / shot.alpha.clamp_min(MIN_ALPHA / 2)
        for term in self._terms:
            term.develop(shot)

    def _differentiate(self, shot: Shot, gain: Tensor) -> float:
        """Returns the photometric loss."""
        behind, change = backdrop_for(self._problem, shot.step, shot.photo)
        shot.image = gain * shot.color
        if behind.any():
            shot.image = torch.addcmul(shot.image, (1 - shot.alpha)[..., None], self._sent(behind))
        photometric, image_grad = self._parts.compare(shot.image.detach().contiguous(), shot.photo, change)
        total = _Given.apply(shot.image, photometric, image_grad)
        for term in self._terms:
            if (loss := term.loss(shot)) is not None:
                total = total + loss
        total.backward()  # before the host waits for the losses, so that a GPU has work meanwhile
        losses = torch.stack([photometric, total.detach()]).tolist()
        if not math.isfinite(losses[1]):
            raise DivergedError(shot.step)
        return losses[0]

    def _sent(self, values: np.ndarray) -> Tensor:
        return sent(torch.tensor(values), self._state.statistics)


class _Given(torch.autograd.Function):
    """A term of the total, whose value and gradient a kernel has worked out."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, loss: Tensor, image_grad: Tensor) -> Tensor:
        ctx.image_grad = image_grad
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.image_grad, None, None


class _Sink:
    """A `Sink` for the gradient of facets and of the shot's own rows."""

    def __init__(self, state: TrainingState, parts: Parts, backend: Backend) -> None:
        self._state, self._backend, self.adam = state, backend, parts.adam

    def expect(self, shot: Shot, options: Options, table_grad: Tensor) -> None:
        self._expected = shot, options, table_grad

    def accumulate(self, sight: Sight, geometry_grad: Tensor, colors_grad: Tensor, into: Columns) -> Tensor:
        shot, options, table_grad = self._expected
        del self._expected
        for sums, leaf in zip(into, Columns.of(shot.gaussians), strict=True):
            if leaf.grad is not None:
                sums.add_(leaf.grad.where(shot.drawn.view(-1, *(1,) * (leaf.ndim - 1)), 0))
        given = Columns.of(self._state.gaussians), shot.view, options, sight.splats
        return project_facets_grad(self._backend, *given, table_grad, colors_grad, into)[1]


def _dim(splats: Splats, table: Tensor, factors: Tensor) -> None:
    """In place. What falls below MIN_ALPHA is no longer drawn."""
    reach = table[:, _REACH] + factors.log2()
    shown = (reach >= 0) & (splats.radii > 0)
    for rows in (splats.geometry, table):
        rows[:, _OPACITY] *= factors
        rows[:, _REACH] = reach
        rows.masked_fill_(~shown[:, None], 0)
    splats.radii.mul_(shown)


def _along_the_image(sums: Tensor, table: Tensor) -> Tensor:
    """Surfels' SUMS with those for the covariance along x and y; see FACET."""
    (a, b, c), (uu, uv, vv) = (2 * math.log(2) * table[:, 2:5]).unbind(dim=1), sums[:, 2:5].unbind(dim=1)
    covariance = a * a * uu, a * (2 * b * uu + c * uv), b * b * uu + b * c * uv + c * c * vv
    return torch.cat([sums[:, :2], torch.stack(covariance, dim=1), sums[:, 5:]], dim=1)
