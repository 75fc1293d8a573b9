"""Checks what callers pass to `render`, and puts it in the form that the stages read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.errors import InputError
from mottle.gpu.arrays import shared_tensor
from mottle.rasterizer.autograd import dense
from mottle.rasterizer.stages import Columns, Options
from mottle.scene.camera import Camera
from mottle.scene.decoder import Decoder
from mottle.scene.gaussians import Gaussians, Origin, check_columns
from mottle.scene.harmonics import degree_of

Table = Gaussians | Mapping[str, Any] | torch.nn.ParameterDict

# A table has exactly one column from each group.
_GROUPS = (
    ("means",),
    ("scales", "log_scales"),
    ("rotations",),
    ("opacities", "opacity_logits"),
    ("sh", "colors"),
)


def decoder_of(table: Table, options: Options) -> Decoder | None:
    """A neural scene that is drawn with fewer harmonics than it has is drawn as an ordinary one."""
    return table.decoder if isinstance(table, Gaussians) and options.sh_degree == table.sh_degree else None


class Drawable(NamedTuple):
    columns: Columns
    colors: Tensor | None  # [N, C], in place of spherical harmonics
    options: Options
    origin: Origin

    @property
    def channels(self) -> int:
        return 3 if self.colors is None else self.colors.shape[1]


def read_table(
    table: Table, sh_degree: int | None, antialiased: bool | None, surfels: bool = False
) -> Drawable:
    if antialiased is None:
        antialiased = isinstance(table, Gaussians) and table.antialiased and not surfels
    if surfels and antialiased:
        raise InputError("Surfels have a filter of their own; leave out antialiased or surfels.")
    named = _named_columns(table, surfels)
    means, colors = named["means"], named.get("colors")
    if means.dtype != torch.float32:
        raise InputError(
            f"render needs float32 Gaussians, got {means.dtype}; call .float() on each tensor. "
            "For float64, use mottle.rasterizer.reference.render."
        )
    encoded = "log_scales" in named and "opacity_logits" in named
    if encoded:
        scales, opacities = named["log_scales"], named["opacity_logits"]
    else:
        scales = named["scales"] if "scales" in named else named["log_scales"].exp()
        opacities = named["opacities"] if "opacities" in named else named["opacity_logits"].sigmoid()

    if colors is None:
        sh, stored_degree = named["sh"], degree_of(named["sh"].shape[1])
    elif colors.shape[1] == 0:
        raise InputError("colors has no channels; give it shape [N, C] with C of 1 or more.")
    else:
        sh, stored_degree = means.new_empty(len(means), 0, 3), 0
        # The projection never sees these colours, so tell it which rows to leave out.
        means = means.masked_fill(~colors.isfinite().all(dim=1, keepdim=True), torch.nan)
    if sh_degree is not None and sh_degree not in range(stored_degree + 1):
        raise InputError(
            f"sh_degree is {sh_degree}, but the Gaussians have degree {stored_degree}; lower it or omit it."
        )

    motion = named.get("motion", means.new_empty(len(means), 0))
    degree = stored_degree if sh_degree is None else int(sh_degree)
    options = Options.of(table, degree) if isinstance(table, Gaussians) else Options(degree)
    return Drawable(
        Columns(*map(dense, (means, scales, named["rotations"], opacities, sh, motion))),
        colors,
        options._replace(encoded=encoded, antialiased=antialiased, surfels=bool(surfels)),
        table.origin if isinstance(table, Gaussians) else (0.0, 0.0, 0.0),
    )


def _named_columns(table: Table, surfels: bool) -> dict[str, Tensor]:
    if isinstance(table, Gaussians):
        return table.drawn_columns()
    wanted = ", ".join(" or ".join(group) for group in _GROUPS)
    if not isinstance(table, Mapping | torch.nn.ParameterDict):
        raise InputError(
            f"render cannot draw a {type(table).__name__}; pass Gaussians, or a dict of tensors named {wanted}."
        )
    named = {}
    for group in _GROUPS:
        present = [name for name in group if name in table]
        if len(present) != 1:
            raise InputError(
                f"render needs exactly one tensor named {' or '.join(group)}, and got {list(table.keys())}; "
                f"name them {wanted}."
            )
        column = shared_tensor(table[present[0]], present[0])
        if surfels and "scales" in group and isinstance(column, Tensor) and column.shape[1:] == (2,):
            column = pad(column, (0, 1))
        named[present[0]] = column
    check_columns(named)
    return named


def read_cameras(camera: Camera | Sequence[Camera]) -> list[Camera]:
    cameras = list(camera) if isinstance(camera, Sequence) else [camera]
    if not cameras:
        raise InputError("render got an empty list of cameras; pass at least one.")
    for each in cameras:
        if not isinstance(each, Camera):
            raise InputError(
                f"render needs a Camera or a list of them, got {type(each).__name__}; "
                "build one with mottle.Camera(camera_from_world, fx, fy, cx, cy, width, height)."
            )
    return cameras


def timed(cameras: list[Camera], time: float | None) -> list[Camera]:
    """The cameras for a moving scene: at `time`, or else each at its own."""
    if time is not None:
        return [replace(camera, time=time) for camera in cameras]
    if any(camera.time is None for camera in cameras):
        raise InputError("The scene moves, and the camera has no time; pass one from 0 to 1, as time=0.5.")
    return cameras


def read_background(background: Tensor | Sequence[float], shape: torch.Size, device: torch.device) -> Tensor:
    remedy = f"give {shape[-1]} values, one per channel, or a whole image"
    background = shared_tensor(background, "background")
    try:
        values = torch.as_tensor(background, dtype=torch.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"background is {background!r}, not numbers; {remedy}.") from error
    sizes = zip(reversed(values.shape), reversed(shape), strict=False)
    if values.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise InputError(f"background has shape {list(values.shape)}, but the image {list(shape)}; {remedy}.")
    return values.to(device, non_blocking=device.type == "cuda")
