"""Training's blend of three colours, against the general one."""

import numpy as np
import pytest
import torch

from mottle.rasterizer.cpu import blend, blend_colors
from mottle.rasterizer.cpu.backend import CpuBackend
from mottle.rasterizer.cpu.tile import ALPHA_PLANE
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.rasterizer.stages import Columns, Options, pack_view
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians


@pytest.mark.parametrize(
    "size, spread, opacity", [((37, 21), 0.3, 0), ((50, 67), 2.0, 0), ((16, 33), 0.5, 6)]
)
def test_pictures_and_sums_are_those_of_the_general_blend(size, spread, opacity):
    """With small splats, with needles of all sizes, and with so many opaque ones that pixels close."""
    generator, shapes = torch.Generator().manual_seed(0), ((3,), (3,), (4,), (), (1, 3))
    means, scales, rotations, logits, sh = (torch.randn(900, *shape, generator=generator) for shape in shapes)
    scene = Gaussians(0.5 * means, spread * scales - 3 + opacity / 6, rotations, logits + opacity, sh)
    view = pack_view(Camera.look_at((3, 1, 1), (0, 0, 0), width=size[0], height=size[1]))
    splats = CpuBackend().project(Columns.of(scene), view, Options(0))
    given = splats.geometry.numpy(), splats.colors.numpy(), CpuBackend().bin(splats, *size)
    behind, used = np.float32([0.2, 0.5, 0.9, 0]), [0, 1, 2, ALPHA_PLANE]

    planes = blend.blend(*given, behind, Workspace())
    grad = np.zeros_like(planes)
    grad[used, : size[1], : size[0]] = np.random.default_rng(0).normal(size=(4, size[1], size[0]))
    expected = blend.blend_grad(*given, planes, grad, Workspace())
    expected[:, blend.PULL_XY :] = 0

    drawn = blend_colors.blend_colors(*given, behind[:3], Workspace())
    sums = blend_colors.blend_colors_grad(*given, drawn, grad[used], Workspace())
    np.testing.assert_allclose(drawn.planes, planes[used], rtol=0, atol=1e-6)
    assert (abs(sums - expected) <= 1e-4 * abs(expected).max(axis=0)).all()
