"""Checks gsplat's arguments, and puts them in the form that the stages read."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.rasterizer.autograd import dense
from mottle.rasterizer.conventions import DILATION
from mottle.rasterizer.stages import POSITION, Columns
from mottle.scene.harmonics import MAX_DEGREE, coefficient_count, colors_toward

_COEFFICIENT_COUNTS = [coefficient_count(degree) for degree in range(MAX_DEGREE + 1)]


class RollingShutterType(Enum):
    """The one shutter that Mottle draws. gsplat's member of the same name is taken too."""

    GLOBAL = 4


_UNDISTORT = "Mottle draws no lens distortion, so undistort the photos first"
# The only value that each of these arguments may have, and what to do in place of another.
_FIXED: dict[str, tuple[object, str]] = {
    "eps2d": (DILATION, "the dilation is part of Mottle's kernels"),
    "sparse_grad": (False, "gradients are dense, and zero in the rows that are not drawn"),
    "distributed": (False, "give each rank the whole scene, or use `mottle train --gpus`"),
    "covars": (None, "pass quats and scales"),
    "with_ut": (False, _UNDISTORT),
    "with_eval3d": (False, "Mottle evaluates Gaussians in the image plane"),
    "radial_coeffs": (None, _UNDISTORT),
    "tangential_coeffs": (None, _UNDISTORT),
    "thin_prism_coeffs": (None, _UNDISTORT),
    "ftheta_coeffs": (None, _UNDISTORT),
    "rolling_shutter": ("GLOBAL", "Mottle draws a whole image from one pose"),
    "viewmats_rs": (None, "Mottle draws a whole image from one pose"),
}


def refuse_lacking(**given: Any) -> None:
    for name, value in given.items():
        only, remedy = _FIXED[name]
        if value is not only and (only is None or value != only):
            what = name if only is None else f"{name}={value!r}"
            raise InputError(f"mottle.compat.rasterization lacks {what}, and takes only {only!r}; {remedy}.")


def is_orthographic(camera_model: str) -> bool:
    if camera_model not in ("pinhole", "ortho"):
        raise InputError(
            f"mottle.compat.rasterization lacks camera_model={camera_model!r}, and takes only 'pinhole' or 'ortho'; "
            f"{_UNDISTORT}."
        )
    return camera_model == "ortho"


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}; give one of {', '.join(map(repr, choices))}.")


def check_tensor(name: str, tensor: Tensor, *shapes: tuple[int | str, ...]) -> None:
    """It must have one of the shapes, in which a letter stands for any size."""
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name} is a {type(tensor).__name__}; pass a torch.Tensor.")
    sizes = tensor.shape
    if sizes in shapes:
        return
    for shape in shapes:
        if len(shape) == len(sizes) and all(
            isinstance(want, str) or want == size for want, size in zip(shape, sizes, strict=True)
        ):
            return
    wanted = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
    raise InputError(f"{name} has shape {list(sizes)}; give {wanted}.")


def read_leading(means: Tensor, viewmats: Tensor, intrinsics: Tensor) -> tuple[int, ...]:
    """[..., C] the dimensions that count the images."""
    batch = means.shape[:-2] if isinstance(means, Tensor) else ()
    check_tensor("means", means, (*batch, "N", 3))
    check_tensor("viewmats", viewmats, (*batch, "C", 4, 4))
    leading = tuple(viewmats.shape[:-2])
    check_tensor("Ks", intrinsics, (*leading, 3, 3))
    if 0 in leading:
        raise InputError(f"viewmats has shape {list(viewmats.shape)}; give at least one camera.")
    return leading


class Subject(NamedTuple):
    """What one image shows."""

    columns: Columns
    colors: Tensor | None  # [N, D], in place of harmonics

    def colored_from(self, view: Tensor, sh_degree: int) -> "Subject":
        """gsplat takes harmonics along the line from the camera's position, even where its rays are parallel."""
        columns = self.columns
        directions = normalize(columns.means - view[POSITION], dim=1)
        colors = colors_toward(columns.sh[:, : coefficient_count(sh_degree)], directions)
        return Subject(columns._replace(sh=columns.sh.new_empty(len(colors), 0, 3)), colors)


def read_subjects(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
    sh_degree: int | None,
    cameras: int,
) -> list[Subject]:
    """One for each image: scene by scene, and camera by camera within a scene."""
    rows = means.shape[:-1]
    batch, count = rows[:-1], rows[-1]
    check_tensor("quats", quats, (*rows, 4))
    check_tensor("scales", scales, (*rows, 3))
    check_tensor("opacities", opacities, rows)
    row: tuple[int | str, ...] = ("D",) if sh_degree is None else ("K", 3)
    check_tensor(f"With sh_degree={sh_degree}, colors", colors, (*rows, *row), (*batch, cameras, count, *row))
    named = {"means": means, "scales": scales, "quats": quats, "opacities": opacities, "colors": colors}
    device = means.device
    for name, tensor in named.items():
        if tensor.dtype != torch.float32 or tensor.device != device:
            raise InputError(
                f"{name} is {tensor.dtype} on {tensor.device}; call .to('{device}', torch.float32) on it."
            )
    if sh_degree is not None:
        named["colors"] = _harmonics(colors, sh_degree)
    elif colors.shape[-1] == 0:
        raise InputError("colors has no channels; give it one or more.")

    shared = colors.ndim == len(rows) + len(row)
    nothing = means.new_empty(count, 0)
    subjects = []
    for *shapes, its_colors in zip(*(apart(each, len(batch)) for each in named.values()), strict=True):
        centres, sizes, turns, alphas = map(dense, shapes)
        seen = []
        for each in [its_colors] if shared else its_colors.unbind():
            sh, plain = (means.new_empty(count, 0, 3), each) if sh_degree is None else (dense(each), None)
            seen.append(Subject(Columns(centres, sizes, turns, alphas, sh, nothing), plain))
        subjects += seen * cameras if shared else seen
    return subjects


def _harmonics(colors: Tensor, degree: int) -> Tensor:
    if degree not in range(MAX_DEGREE + 1):
        raise InputError(f"mottle.compat.rasterization lacks sh_degree={degree}; give 0 to {MAX_DEGREE}.")
    stored, used = colors.shape[-2], coefficient_count(degree)
    if stored < used:
        raise InputError(f"sh_degree={degree} needs {used} coefficients, and colors has {stored}; lower it.")
    return colors if stored in _COEFFICIENT_COUNTS else colors[..., :used, :]


def apart(tensor: Tensor, dimensions: int) -> Sequence[Tensor]:
    """Its parts along the leading `dimensions`."""
    if dimensions == 0:
        return [tensor]
    flat = tensor.flatten(0, dimensions - 1)
    return [flat.squeeze(0)] if flat.shape[0] == 1 else flat.unbind()  # the first copies no gradient
