"""A small scene whose Jacobian can be written out, and the back ends that multiply by it."""

from functools import cache

import torch

from mottle import Gaussians
from mottle.rasterizer import reference
from mottle.rasterizer.backends import jacobian_for
from mottle.rasterizer.cuda.jacobian import CudaJacobian
from mottle.rasterizer.stages import GAIN, Columns, pack_view
from tests.emulator.doubles import DoubleLauncher
from tests.engines import engine_named
from tests.scenes import random_gaussians, skewed_camera

CAMERAS = [skewed_camera(19, 14), skewed_camera(13, 18, position=(0.3, 1.7, 0.8))]
BACKGROUND, GAINS = (0.875, 0.5, 0.125), (1.25, 0.75, 1.0)


def small_scene(degree=3):
    """Some are opaque enough to be capped, clamped in colour, or beyond the margin. The last is never seen."""
    scene = random_gaussians(20, degree=degree, scale=0.25)
    scene.opacity_logits[:3] = 8
    scene.log_scales[:3] += 0.8
    scene.means[-1] = 30
    return scene


def jacobian_on(engine):
    return CudaJacobian(engine.launcher) if engine.launcher else jacobian_for(engine.device)


def double_jacobian():
    engine_named("emulated")
    return CudaJacobian(DoubleLauncher())


def view_of(camera, like):
    view = pack_view(camera).double()
    pose = camera.camera_from_world.double()
    view[:15] = torch.cat([pose[:3, :3].flatten(), pose[:3, 3], -pose[:3, 3] @ pose[:3, :3]])
    view[15:19] = view.new_tensor([camera.fx, camera.fy, camera.cx, camera.cy])
    view[GAIN] = torch.tensor(GAINS)
    return view.to(like)


def flat(columns):
    return torch.cat([column.flatten() for column in columns]).cpu().double()


def shaped(vector, like):
    parts = vector.split([column.numel() for column in like])
    return Columns(
        *(part.view(column.shape).to(column, copy=True) for part, column in zip(parts, like, strict=True))
    )


def drawn(vector, view, degree=3):
    """[H, W, 3] the reference's picture of the small scene with these values."""
    scene = Gaussians(*shaped(vector, Columns.of(small_scene(degree).to(torch.float64)))[:5])
    picture = reference.render(scene, CAMERAS[view])
    return picture.color * torch.tensor(GAINS) + (1 - picture.alpha[..., None]) * torch.tensor(BACKGROUND)


@cache
def dense_jacobian(view, degree=3):
    """[3 H W, values] by autograd."""
    values = flat(Columns.of(small_scene(degree))).requires_grad_()
    image = drawn(values, view, degree).flatten()
    rows = torch.eye(len(image), dtype=torch.float64)
    return torch.autograd.grad(image, values, rows, is_grads_batched=True)[0]
