"""Draws a batch of scenes, each from its own cameras, without waiting for the device."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError, whole_number
from mottle.predict.cameras import CameraBatch
from mottle.rasterizer.arguments import read_table
from mottle.rasterizer.autograd import blend, blend_colors, dense, project
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.cuda.extent import TILE
from mottle.rasterizer.stages import Backend
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import sh_from_colors

_PAIRS_EACH = 16  # no Gaussian can need more in a picture of 64x64


class GaussianBatch(NamedTuple):
    """N Gaussians for each of B scenes, as networks give them: scales and opacities are not logs and logits."""

    means: Tensor  # [B, N, 3]
    scales: Tensor  # [B, N, 3]
    rotations: Tensor  # [B, N, 4] quaternions (w, x, y, z) of any nonzero length
    opacities: Tensor  # [B, N]
    colors: Tensor  # [B, N, C]; any channels after red, green and blue are features

    def scene(self, index: int) -> Gaussians:
        """One of them without its features, to save, view or train further."""
        means, scales, rotations, opacities, colors = (column[index] for column in self)
        return Gaussians(means, scales.log(), rotations, opacities.logit(1e-6), sh_from_colors(colors[:, :3]))


class BatchRendering(NamedTuple):
    """As the fields of `Rendering`, over black."""

    color: Tensor  # [B, V, H, W, C]
    alpha: Tensor  # [B, V, H, W]
    depth: Tensor  # [B, V, H, W]


def render_batch(
    gaussians: GaussianBatch,
    cameras: CameraBatch,
    *,
    max_pairs: int | None = None,
    backend: Backend | None = None,
) -> BatchRendering:
    """`mottle.render` for each scene and each of its cameras, differentiable in the Gaussians and the poses.

    `max_pairs` is as there: a view that needs more is NaN. By default it is 16 for each Gaussian.
    """
    if any(column.shape[:1] != cameras.shape[:1] for column in gaussians):
        raise InputError(
            f"The cameras are of {cameras.shape[0]} scenes, so each tensor of the Gaussians must begin with that "
            f"size; their shapes are {[list(column.shape) for column in gaussians]}."
        )
    if cameras.intrinsics.device != gaussians.means.device:
        raise InputError(
            f"The cameras are on {cameras.intrinsics.device}; make them on {gaussians.means.device}."
        )
    backend, size = backend or backend_for(gaussians.means.device), (cameras.width, cameras.height)
    tiles_in_all = -(-size[0] // TILE) * -(-size[1] // TILE)
    usual = max(gaussians.means.shape[1], 1) * min(tiles_in_all, _PAIRS_EACH)
    capacity = usual if max_pairs is None else whole_number(max_pairs, "max_pairs", 1)
    pictures, needed = [], []
    with _side_by_side(gaussians.means.device) as lane:
        for views, *columns in zip(_packed(cameras), *(each.unbind() for each in gaussians), strict=True):
            drawable = read_table(dict(zip(gaussians._fields, columns, strict=True)), None, False)
            assert drawable.colors is not None
            for view in map(dense, views):
                with lane(view, drawable.colors, *drawable.columns):
                    splats, means2d = project(backend, drawable.columns, view, drawable.options)
                    tiles, pairs = backend.bin_within(splats, *size, capacity)
                    draw = partial(blend, backend, means2d, splats.geometry, tiles=tiles)
                    pictures.append(blend_colors(draw, drawable.colors))
                    needed.append(pairs)
    color, alpha, depth_sum = (
        torch.stack(each).unflatten(0, cameras.shape) for each in zip(*pictures, strict=True)
    )
    overflowed = (torch.stack(needed) > capacity).view(*cameras.shape, 1, 1)
    fault = alpha.new_zeros(overflowed.shape).masked_fill_(overflowed, torch.nan)
    return BatchRendering(color + fault[..., None], alpha + fault, depth_sum / alpha.clamp_min(MIN_ALPHA / 2))


def _packed(cameras: CameraBatch) -> Tensor:
    """[B, V, VIEW_SIZE] as `pack_view` gives them."""
    rest = [cameras.width, cameras.height, Camera.near, 1, 1, 1, 0, 0, 0]
    parts = [
        cameras.rotations.flatten(2),
        cameras.camera_from_world[..., :3, 3],
        cameras.positions,
        cameras.intrinsics,
    ]
    return torch.cat(
        [*parts, *(cameras.intrinsics.new_full((*cameras.shape, 1), each) for each in rest)], dim=-1
    ).float()


@contextmanager
def _side_by_side(device: torch.device) -> Iterator[Callable[..., AbstractContextManager]]:
    """A small picture has too few tiles to fill a GPU. So in a CUDA graph each is drawn on a branch of its own.

    Yields a function from the tensors that a picture reads to the context in which to draw it. Autograd then takes the
    same branches backward. Outside a graph Python is the limit, and there is one branch.
    """
    if device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
        yield lambda *_: nullcontext()
        return
    trunk, branches = torch.cuda.current_stream(device), []

    def lane(*inputs: Tensor) -> AbstractContextManager:
        branches.append(
            branch := torch.cuda.Stream(device)
        )  # from PyTorch's pool, which comes round after 32
        branch.wait_stream(trunk)
        for each in inputs:
            each.record_stream(branch)
        return torch.cuda.stream(branch)

    yield lane
    for branch in branches:
        trunk.wait_stream(branch)
