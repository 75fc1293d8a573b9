"""A back end's stages as pairs of autograd functions, with the projected means between them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from mottle.rasterizer.stages import (
    MAX_CHANNELS,
    Backend,
    Columns,
    Layers,
    Options,
    PlanarLayers,
    PlanarSplats,
    Splats,
    project_planar_grad,
)


def dense(tensor: Tensor) -> Tensor:
    """The tensor contiguous and 16-byte aligned, as vector loads need it."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def padded(features: Tensor) -> Tensor:
    """[N, C] as the blends read it."""
    return dense(pad(features, (0, -features.shape[1] % 4)))


class Probe(NamedTuple):
    """More about the `means2d` that `blend` is given."""

    rows: Tensor | None = None  # int64; it holds only these, which must include all that are drawn
    absolute: Tensor | None = None  # shaped like it; receives the sums over pixels of |dL/dx| and |dL/dy|


def project(backend: Backend, columns: Columns, view: Tensor, options: Options) -> tuple[Splats, Tensor]:
    """The splats, and their centres [N, 2], which `blend` must be given too."""
    if tracked(view, *columns):
        *fields, means2d = Project.apply(backend, options, view, *columns)
        return Splats(*fields), means2d
    splats = backend.project(columns, view, options)
    return splats, splats.geometry[:, :2]


def blend(
    backend: Backend,
    means2d: Tensor,
    geometry: Tensor,
    features: Tensor,
    channels: int,
    tiles: Any,
    probe: Probe | None = None,
) -> Layers:
    if tracked(geometry, features):
        return Layers(*Blend.apply(backend, tiles, channels, probe or Probe(), means2d, geometry, features))
    return backend.blend(geometry, features, channels, tiles)


def blend_colors(draw: Callable[[Tensor, int], Sequence[Tensor]], colors: Tensor) -> tuple[Tensor, ...]:
    """The images of `draw(features, channels)` for `colors` [N, C], in as many passes as C needs."""
    if colors.shape[1] <= MAX_CHANNELS:
        return tuple(draw(padded(colors), colors.shape[1]))
    passes = [draw(padded(part), part.shape[1]) for part in colors.split(MAX_CHANNELS, dim=1)]
    return torch.cat([images[0] for images in passes], dim=-1), *passes[0][1:]


def project_planar(
    backend: Backend, columns: Columns, view: Tensor, options: Options
) -> tuple[Splats, PlanarSplats]:
    bounds, colors, radii, table = ProjectPlanar.apply(backend, options, view, *columns)
    return Splats(bounds, colors, radii), PlanarSplats(bounds, table, options.surfels, options.orthographic)


def blend_planar(
    backend: Backend, planar: PlanarSplats, features: Tensor, channels: int, tiles: Any
) -> tuple[Tensor, ...]:
    """The fields of `Layers`, then the median depth, the normals [H, W, 3] and the distortion."""
    color, shape = BlendPlanar.apply(backend, tiles, channels, *planar, features)
    *planes, normal = shape.split_with_sizes((1, 1, 1, 1, 3))
    alpha, depth_sum, median_depth, distortion = (plane.squeeze(0) for plane in planes)
    return color, alpha, depth_sum, median_depth, normal.permute(1, 2, 0), distortion


def tracked(*tensors: Tensor) -> bool:
    """Whether autograd needs to know. Going through it costs more than some of the kernels."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


class Project(torch.autograd.Function):
    """Returns the fields of `Splats`, and `means2d`.

    The gradient of `geometry` is in the terms of GEOMETRY_GRAD. `means2d` repeats its first two columns and
    alone carries their gradient, so that callers can read it.
    """

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, options: Options, view: Tensor, *columns: Tensor
    ) -> tuple[Tensor, ...]:
        splats = backend.project(Columns(*columns), view, options)
        ctx.backend, ctx.options = backend, options
        ctx.save_for_backward(view, *splats, *columns)
        ctx.mark_non_differentiable(splats.radii)
        ctx.set_materialize_grads(False)  # each would be a launch
        return *splats, splats.geometry[:, :2].clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any,
        geometry_grad: Tensor | None,
        colors_grad: Tensor | None,
        _: None,
        means2d_grad: Tensor | None,
    ) -> tuple[Tensor | None, ...]:
        view, geometry, colors, radii, *columns = ctx.saved_tensors
        geometry_grad = torch.zeros_like(geometry) if geometry_grad is None else geometry_grad
        colors_grad = torch.zeros_like(colors) if colors_grad is None else colors_grad
        if means2d_grad is None:
            geometry_grad[:, :2] = 0
        elif means2d_grad.data_ptr() != geometry_grad.data_ptr():  # usually it is a part of that
            geometry_grad[:, :2] = means2d_grad
        columns_grad, view_grad = ctx.backend.project_grad(
            Columns(*columns),
            view,
            ctx.options,
            Splats(geometry, colors, radii),
            dense(geometry_grad),
            dense(colors_grad),
            pose=ctx.needs_input_grad[2],
        )
        return None, None, view_grad, *columns_grad


class Blend(torch.autograd.Function):
    """Returns the fields of `Layers`. It takes `means2d` only to give it a gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        backend: Backend,
        tiles: Any,
        channels: int,
        probe: Probe,
        means2d: Tensor,
        geometry: Tensor,
        features: Tensor,
    ) -> tuple[Tensor, ...]:
        layers = backend.blend(geometry, features, channels, tiles)
        ctx.backend, ctx.tiles, ctx.probe = backend, tiles, probe
        ctx.save_for_backward(geometry, features, *layers)
        ctx.set_materialize_grads(False)
        return tuple(layers)

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, color_grad: Tensor | None, *planes_grad: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        geometry, features, *layers = ctx.saved_tensors
        zeros = torch.zeros_like(layers[1]) if any(each is None for each in planes_grad) else layers[1]
        grad = Layers(
            torch.zeros_like(layers[0]) if color_grad is None else dense(color_grad),
            *(zeros if each is None else dense(each) for each in planes_grad),
        )
        rows, absolute = ctx.probe
        sums = None if absolute is None else geometry.new_zeros(len(geometry), 2)
        geometry_grad, features_grad = ctx.backend.blend_grad(
            geometry, features, ctx.tiles, Layers(*layers), grad, sums
        )
        if sums is not None:
            absolute.copy_(sums if rows is None else sums[rows])
        means2d_grad = geometry_grad[:, :2] if rows is None else geometry_grad[:, :2].index_select(0, rows)
        return None, None, None, None, means2d_grad, geometry_grad, features_grad


class ProjectPlanar(torch.autograd.Function):
    """Returns the fields of `Splats`, and the planar splats' table, whose gradient is in the terms of PLANAR."""

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, options: Options, view: Tensor, *columns: Tensor
    ) -> tuple[Tensor, ...]:
        splats, table = backend.project_planar(Columns(*columns), view, options)
        ctx.backend, ctx.options = backend, options
        ctx.save_for_backward(view, *splats, *columns)
        ctx.mark_non_differentiable(splats.geometry, splats.radii)
        return *splats, table

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        view, bounds, colors, radii, *columns = ctx.saved_tensors
        _, colors_grad, _, table_grad = grads
        given = Columns(*columns), view, ctx.options, Splats(bounds, colors, radii)
        columns_grad, view_grad = project_planar_grad(
            ctx.backend, *given, dense(table_grad), dense(colors_grad)
        )
        return None, None, view_grad, *columns_grad


class BlendPlanar(torch.autograd.Function):
    """Returns the fields of `PlanarLayers`."""

    @staticmethod
    def forward(
        ctx: Any,
        backend: Backend,
        tiles: Any,
        channels: int,
        bounds: Tensor,
        table: Tensor,
        surfels: bool,
        orthographic: bool,
        features: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.backend, ctx.tiles, ctx.kind = backend, tiles, (surfels, orthographic)
        layers = backend.blend_planar(PlanarSplats(bounds, table, *ctx.kind), features, channels, tiles)
        ctx.save_for_backward(bounds, table, features, *layers)
        return tuple(layers)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *layers_grad: Tensor) -> tuple[Tensor | None, ...]:
        bounds, table, features, *layers = ctx.saved_tensors
        images = PlanarLayers(*layers), PlanarLayers(*map(dense, layers_grad))
        table_grad, features_grad = ctx.backend.blend_planar_grad(
            PlanarSplats(bounds, table, *ctx.kind), features, ctx.tiles, *images
        )
        return None, None, None, None, table_grad, None, None, features_grad
