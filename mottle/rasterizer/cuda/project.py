"""Launches project.cu and project_grad.cu."""

from functools import cache

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for, zeros_like_each
from mottle.gpu.source import Setting, Source
from mottle.rasterizer import conventions
from mottle.rasterizer.cuda.clusters import CLUSTER_ROWS
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.stages import POSE_SIZE, VIEW_SIZE, Columns, Options, Splats
from mottle.scene import harmonics
from mottle.scene.motion import FOREVER, HIGHER_POWER_PACE, Basis

_THREADS = 128


def projection_settings(
    coefficients: int,
    encoded: bool,
    antialiased: bool,
    basis: Basis | None = None,
    dilation: float = conventions.DILATION,
    orthographic: bool = False,
) -> dict[str, Setting]:
    """What projection.cuh, motion.cuh and harmonics.cuh need."""
    return {
        "kCoefficients": coefficients,
        "kEncoded": bool(encoded),
        "kAntialiased": bool(antialiased),
        "kOrthographic": bool(orthographic),
        "kTerms": basis.terms if basis else 0,
        "kTurns": basis.turns if basis else 0,
        "kFourier": basis is not None and basis.kind == "fourier",
        "kForever": FOREVER,
        "kHigherPowerPace": HIGHER_POWER_PACE,
        "kDilation": dilation,
        "kMinAlpha": conventions.MIN_ALPHA,
        "kJacobianMargin": conventions.JACOBIAN_MARGIN,
        "kMinQuaternionNorm2": conventions.MIN_QUATERNION_NORM2,
        "kC0": harmonics.C0,
        "kC1": harmonics.C1,
        "kC2Xy": harmonics.C2_XY,
        "kC2Zz": harmonics.C2_ZZ,
        "kC3Xxx": harmonics.C3_XXX,
        "kC3Xyz": harmonics.C3_XYZ,
        "kC3Xzz": harmonics.C3_XZZ,
        "kC3Zzz": harmonics.C3_ZZZ,
    }


@cache
def project_kernel(
    coefficients: int,
    encoded: bool,
    antialiased: bool,
    basis: Basis | None = None,
    sparse: bool = False,
    dilation: float = conventions.DILATION,
    orthographic: bool = False,
) -> Kernel:
    settings = projection_settings(coefficients, encoded, antialiased, basis, dilation, orthographic)
    source = Source.of("rasterizer/cuda/project.cu", kThreads=CLUSTER_ROWS, kSparse=sparse, **settings)
    return Kernel(source, "project", CLUSTER_ROWS)


@cache
def project_grad_kernel(
    coefficients: int,
    encoded: bool,
    antialiased: bool,
    pose: bool,
    basis: Basis | None = None,
    dilation: float = conventions.DILATION,
    orthographic: bool = False,
) -> Kernel:
    settings = projection_settings(coefficients, encoded, antialiased, basis, dilation, orthographic)
    source = Source.of("rasterizer/cuda/project_grad.cu", kThreads=_THREADS, kPose=pose, **settings)
    return Kernel(source, "project_grad", _THREADS)


def project(
    launcher: Launcher,
    columns: Columns,
    view: Tensor,
    options: Options,
    extent: Extent,
    live_sh_degree: Tensor | None = None,
    *,
    sparse: bool = False,
    clusters: Tensor | None = None,
) -> Splats:
    """If `sparse`, the geometry of rows that are not drawn is undefined."""
    rows = extent.rows
    splats = Splats(view.new_empty(rows, 8), view.new_empty(rows, 4), view.new_empty(rows, dtype=torch.int32))
    kernel = project_kernel(
        columns.sh.shape[1],
        options.encoded,
        options.antialiased,
        options.basis,
        sparse,
        options.dilation,
        options.orthographic,
    )
    blocks = blocks_for(rows, kernel.threads)
    launcher.launch(
        kernel, blocks, columns, extent, view, live_sh_degree, options.sh_degree, clusters, *splats
    )
    return splats


def project_grad(
    launcher: Launcher,
    columns: Columns,
    view: Tensor,
    options: Options,
    splats: Splats,
    geometry_grad: Tensor,
    colors_grad: Tensor,
    *,
    pose: bool,
    into: Columns | None = None,
) -> tuple[Columns, Tensor | None]:
    """The columns' gradient is added to `into`, if that is given."""
    rows = len(columns.means)
    blocks = blocks_for(rows, _THREADS)
    columns_grad = into or Columns(*zeros_like_each(*columns))
    pose_grads = view.new_empty(blocks, POSE_SIZE) if pose else None
    kernel = project_grad_kernel(
        columns.sh.shape[1],
        options.encoded,
        options.antialiased,
        pose,
        options.basis,
        options.dilation,
        options.orthographic,
    )
    launcher.launch(
        kernel,
        blocks,
        columns,
        rows,
        view,
        options.sh_degree,
        splats.radii,
        splats.colors,
        geometry_grad,
        colors_grad,
        columns_grad,
        pose_grads,
    )
    if pose_grads is None:
        return columns_grad, None
    return columns_grad, torch.cat([pose_grads.sum(dim=0), view.new_zeros(VIEW_SIZE - POSE_SIZE)])
