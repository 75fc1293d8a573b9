"""`mottle.render_in_slabs`: draws a scene in host memory on a device that holds only a part of it.

Splats blend in the order of their depths, so a slab of camera depth is one run of that order at every pixel.
Each slab is drawn alone, and goes behind those before it: (C, T) over (C', T') is (C + T C', T T').
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mottle.errors import InputError
from mottle.gpu.devices import choose_device
from mottle.rasterizer.arguments import decoder_of, read_background, read_table, timed
from mottle.rasterizer.autograd import blend, dense, project
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.rendering import Rendering
from mottle.rasterizer.stages import GEOMETRY, Backend, Columns, Layers, Options, pack_view
from mottle.scene.camera import Camera
from mottle.scene.decoder import FEATURES, with_features
from mottle.scene.gaussians import Gaussians

_DEPTH = GEOMETRY.index("depth")


def render_in_slabs(
    gaussians: Gaussians,
    camera: Camera,
    *,
    device: torch.device | str = "auto",
    slab_size: int = 1_000_000,
    time: float | None = None,
    background: Tensor | Sequence[float] | None = None,
    sh_degree: int | None = None,
    antialiased: bool | None = None,
    backend: Backend | None = None,
) -> Rendering:
    """What `render` draws, with its gradients, and with at most `slab_size` Gaussians on `device` at a time.

    The images are on `device`. `means2d` and `radii` lie with the Gaussians, and have no gradient.
    """
    if not isinstance(gaussians, Gaussians) or not isinstance(camera, Camera):
        raise InputError(
            f"render_in_slabs needs Gaussians and one Camera, got {type(gaussians).__name__} and "
            f"{type(camera).__name__}; for dicts and lists use mottle.render."
        )
    if slab_size < 1:
        raise InputError(f"slab_size is {slab_size}; give the most Gaussians to draw at once, 1 or more.")
    device = choose_device(device) if isinstance(device, str) else device
    backend = backend or backend_for(device)
    columns, _, options, origin = read_table(gaussians, sh_degree, antialiased)
    if options.basis:
        (camera,) = timed([camera], time)
    options = options._replace(orthographic=camera.orthographic)
    view = pack_view(camera.relative_to(origin), options).to(device)

    places, radii = _survey(backend, columns, view, options, slab_size)
    shown = radii.nonzero()[:, 0]
    nearest_first = shown[places[shown, 2].argsort(stable=True)]

    size = camera.height, camera.width
    decoder = decoder_of(gaussians, options)
    channels = 3 + FEATURES if decoder else 3
    color, alpha, depth_sum = view.new_zeros(*size, channels), view.new_zeros(size), view.new_zeros(size)
    draw = partial(_draw, backend, options, camera, channels)
    for rows in nearest_first.split(slab_size):
        slab = Layers(*_Redrawn.apply(draw, view, *(column[rows] for column in columns)))
        light = 1 - alpha
        color = torch.addcmul(color, light[..., None], slab.color)
        alpha, depth_sum = alpha + light * slab.alpha, depth_sum + light * slab.depth_sum
    if decoder:
        color = decoder(color, alpha, view, camera.time if options.basis else None)
    if background is not None:
        color = torch.addcmul(color, 1 - alpha[..., None], read_background(background, color.shape, device))
    return Rendering(color, alpha, depth_sum / alpha.clamp_min(MIN_ALPHA / 2), places[:, :2], radii)


@torch.no_grad()
def _survey(
    backend: Backend, columns: Columns, view: Tensor, options: Options, slab_size: int
) -> tuple[Tensor, Tensor]:
    """[N, 3] x, y and depth, and [N] radii. The back end works them out, so near ties fall as in one pass."""
    columns, options = columns._replace(sh=columns.sh[:, :0]), options._replace(sh_degree=0)
    places, radii = [], []
    for part in zip(*(column.split(slab_size) for column in columns), strict=True):
        splats = backend.project(Columns(*(dense(column.to(view.device)) for column in part)), view, options)
        places.append(splats.geometry[:, [0, 1, _DEPTH]].to(columns.means.device))
        radii.append(splats.radii.to(columns.means.device))
    return torch.cat(places), torch.cat(radii)


def _draw(
    backend: Backend, options: Options, camera: Camera, channels: int, view: Tensor, *columns: Tensor
) -> Layers:
    table = Columns(*(dense(column.to(view.device)) for column in columns))
    splats, means2d = project(backend, table, view, options)
    colors = splats.colors if channels == 3 else with_features(splats.colors, table.sh)
    tiles = backend.bin(splats, camera.width, camera.height)
    return blend(backend, means2d, splats.geometry, colors, channels, tiles)


class _Redrawn(torch.autograd.Function):
    """Leaves nothing of a slab on the device, and draws it again for its gradient.

    torch's own checkpointing would keep the tile lists, which are not saved tensors.
    """

    @staticmethod
    def forward(ctx: Any, draw: Callable[..., Layers], *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.draw = draw
        ctx.save_for_backward(*inputs)
        return tuple(draw(*inputs))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *layers_grad: Tensor) -> tuple[Tensor | None, ...]:
        needed = zip(ctx.saved_tensors, ctx.needs_input_grad[1:], strict=True)
        inputs = [tensor.detach().requires_grad_(wanted) for tensor, wanted in needed]
        with torch.enable_grad():
            torch.autograd.backward(ctx.draw(*inputs), layers_grad)
        return None, *(tensor.grad for tensor in inputs)
