"""Every shipped kernel compiles for every supported generation of card."""

from pathlib import Path

import pytest

import mottle
from mottle.compat.meta import RADII
from mottle.compat.views import VIEWS
from mottle.compression import distortion
from mottle.fields.cuda import kernels as fields
from mottle.formats.nearest import nearest_kernel
from mottle.gpu.compiler import compiled
from mottle.poses.cuda import backend as poses
from mottle.rasterizer.additive import cuda as additive
from mottle.rasterizer.cuda import (
    bin,
    blend,
    blend_mixed,
    blend_statistics,
    frames,
    half,
    jacobian,
    planar,
    project,
)
from mottle.rasterizer.shadows import cuda as shadows
from mottle.rasterizer.stages import Options
from mottle.relighting.transport import MIX
from mottle.scene.motion import CUBIC, LINEAR, Basis
from mottle.training.cuda import kernels, loss
from mottle.training.distributed.cuda_packing import strips_source
from mottle.training.features.appearance_grid.kernels import grid_source
from mottle.training.features.decoder import kernels as decoder
from mottle.training.features.deformation import kernels as deformation
from mottle.training.features.sky import kernels as sky
from mottle.training.features.sparse_views import paths
from mottle.training.features.surface import kernels as surface
from mottle.training.pipeline import kernels as hooks

pytest.importorskip("cuda.bindings")

PACKAGE = Path(mottle.__file__).parent
SOURCES = [
    fields.hash_grid_kernel("hash_grid", 3, 4, 4).source,
    fields.factors_kernel("factors", 2, 1, True).source,
    fields.encoding_kernel("harmonics").source,
    fields.rays_kernel("composite").source,
    fields.mlp_kernel("mlp", fields.MlpShape(5, 3, 16, 1, True, 30.0)).source,
    poses.SIFT,
    poses.MATCHING,
    poses.PRODUCTS,
    bin.SOURCE,
    RADII.source,
    VIEWS.source,
    nearest_kernel(45).source,
    blend_statistics.statistics_kernel().source,
    loss.loss_kernel(False).source,
    loss.loss_kernel(True).source,
    kernels.ADAM.source,
    decoder.SOURCE,
    shadows.SOURCE,
    deformation.SOURCE,
    surface.SOURCE,
    paths.SOURCE,
    additive.additive_kernel("add", 3).source,
    planar.projection_source(4, True, True, LINEAR),
    planar.blend_source(5, True),
    planar.projection_source(4, True, True, orthographic=True),
    project.project_grad_kernel(4, True, False, True, orthographic=True).source,
    kernels.batch_kernel(4, Options(0, basis=LINEAR)).source,
    strips_source(),
    kernels.update_source(16, Options(0)),
    kernels.update_source(1, Options(0, surfels=True), planar=True, open_sink=True),
    kernels.update_source(4, Options(0, basis=LINEAR), open_sink=True),
    project.project_kernel(1, True, False, CUBIC).source,
    project.project_grad_kernel(1, True, False, False, Basis("fourier", 8, 4)).source,
    kernels.split_sums_kernel(Options(0)).source,
    jacobian.projection_source(4, True),
    loss.mixed_loss_kernel(True).source,
    blend_mixed.mixed_kernel().source,
    grid_source(4),
    sky.SOURCE,
    hooks.SOURCE,
    distortion.KERNEL.source,
    MIX.source,
    blend_mixed.mixed_grad_kernel().source,
    blend.blend_kernel("blend_tangent", 12, False).source,
    blend.blend_kernel("blend_curvature", 3, False).source,
    project.project_kernel(16, True, False).source,
    half.project_kernel(Options(3)).source,
    half.BLEND.source,
    frames.COPY.source,
    blend.blend_kernel("blend_grad", 3, True, absolute=True).source,
    project.project_kernel(0, False, True).source,
    project.project_grad_kernel(9, True, False, False).source,
    project.project_grad_kernel(0, False, True, True).source,
    *(
        blend.blend_kernel(name, channels, depth).source
        for name in ("blend", "blend_grad")
        for channels, depth in ((3, False), (16, True))
    ),
]


def test_the_list_has_every_kernel_file():
    assert {PACKAGE / source.path for source in SOURCES} == set(PACKAGE.rglob("*.cu"))


@pytest.mark.parametrize("target", ["sm_75", "sm_89", "sm_90", "sm_120"])
def test_kernels_compile(target, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTTLE_CACHE", str(tmp_path))
    for source in SOURCES:
        assert compiled(source, target).startswith(b"\x7fELF")
