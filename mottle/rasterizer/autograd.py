"""A back end's stages as two autograd functions, with the projected means between them."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mottle.rasterizer.stages import Backend, Columns, Layers, Options, Splats


def dense(tensor: Tensor) -> Tensor:
    """The tensor contiguous and 16-byte aligned, as vector loads need it."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def project(backend: Backend, columns: Columns, view: Tensor, options: Options) -> Splats:
    if _tracked(view, *columns):
        return Splats(*Project.apply(backend, options, view, *columns))
    return backend.project(columns, view, options)


def blend(
    backend: Backend, means2d: Tensor, geometry: Tensor, features: Tensor, channels: int, tiles: Any
) -> Layers:
    if _tracked(geometry, features):
        return Layers(*Blend.apply(backend, tiles, channels, means2d, geometry, features))
    return backend.blend(geometry, features, channels, tiles)


def _tracked(*tensors: Tensor) -> bool:
    """Whether autograd needs to know. Going through it costs more than some of the kernels."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


class Project(torch.autograd.Function):
    """Returns the fields of `Splats`. The gradient of `geometry` is in the terms of GEOMETRY_GRAD."""

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, options: Options, view: Tensor, *columns: Tensor
    ) -> tuple[Tensor, ...]:
        splats = backend.project(Columns(*columns), view, options)
        ctx.backend, ctx.options = backend, options
        ctx.save_for_backward(view, *splats, *columns)
        ctx.mark_non_differentiable(splats.radii)
        return tuple(splats)

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, geometry_grad: Tensor, colors_grad: Tensor, _: Tensor
    ) -> tuple[Tensor | None, ...]:
        view, geometry, colors, radii, *columns = ctx.saved_tensors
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
    """Returns the fields of `Layers`.

    `means2d` repeats the first two columns of `geometry`. Their gradient is routed through it,
    so that callers can read it.
    """

    @staticmethod
    def forward(
        ctx: Any,
        backend: Backend,
        tiles: Any,
        channels: int,
        means2d: Tensor,
        geometry: Tensor,
        features: Tensor,
    ) -> tuple[Tensor, ...]:
        layers = backend.blend(geometry, features, channels, tiles)
        ctx.backend, ctx.tiles = backend, tiles
        ctx.save_for_backward(geometry, features, *layers)
        return tuple(layers)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *layers_grad: Tensor) -> tuple[Tensor | None, ...]:
        geometry, features, *layers = ctx.saved_tensors
        geometry_grad, features_grad = ctx.backend.blend_grad(
            geometry, features, ctx.tiles, Layers(*layers), Layers(*map(dense, layers_grad))
        )
        means2d_grad = geometry_grad[:, :2].clone()
        geometry_grad[:, :2] = 0
        return None, None, None, means2d_grad, geometry_grad, features_grad
