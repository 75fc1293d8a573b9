"""gsplat's cameras as the kernels read them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from mottle.compat.arguments import apart
from mottle.errors import InputError
from mottle.gpu.launcher import Kernel, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer import backends
from mottle.rasterizer.autograd import tracked
from mottle.rasterizer.stages import POSE_SIZE, VIEW_SIZE, pack_view
from mottle.scene.camera import Camera

_THREADS = 32
VIEWS = Kernel(Source.of("compat/views.cu", kThreads=_THREADS), "gsplat_views", _THREADS)
_NO_POSE = torch.eye(4, dtype=torch.float64, device="cpu")
_LEAST_NEAR = 1e-30  # stands for a near plane of zero, which a Camera does not take


def read_views(
    viewmats: Tensor, intrinsics: Tensor, width: int, height: int, near: float, device: torch.device
) -> Sequence[Tensor]:
    """One for each image. Cameras on a GPU are not waited for: a bad one draws nothing, and `check_views` names it."""
    if not near >= 0:
        raise InputError(f"mottle.compat.rasterization lacks near_plane={near}; give 0 or more.")
    launcher = backends.launcher_on(device)
    if launcher and all(
        each.device == device and each.dtype == torch.float32 for each in (viewmats, intrinsics)
    ):
        count = viewmats.numel() // 16
        views = viewmats.new_empty(count, VIEW_SIZE)
        given = viewmats.contiguous(), intrinsics.contiguous(), count, *_as_integers(width, height, near)
        launcher.launch(VIEWS, blocks_for(count, _THREADS), *given, views)
    else:
        packed = _packed_on_host(viewmats, intrinsics, width, height, near)
        views = torch.from_numpy(packed).to(device, non_blocking=device.type == "cuda")
    if tracked(viewmats):
        live = viewmats.flatten(0, -3).to(views)
        centres = torch.linalg.inv_ex(live).inverse[:, :3, 3]
        pose = torch.cat([live[:, :3, :3].flatten(1), live[:, :3, 3], centres], dim=1)
        views = torch.cat([views[:, :POSE_SIZE] + (pose - pose.detach()), views[:, POSE_SIZE:]], dim=1)
    return apart(views, 1)


def check_views(viewmats: Tensor, intrinsics: Tensor) -> None:
    _packed_on_host(viewmats, intrinsics, 1, 1, 0)


def _packed_on_host(viewmats: Tensor, intrinsics: Tensor, width: int, height: int, near: float) -> np.ndarray:
    poses = viewmats.numpy(force=True).astype(np.float64).reshape(-1, 4, 4)
    lenses = intrinsics.numpy(force=True).reshape(-1, 9).tolist()
    packed = np.array([_unposed(fx, fy, cx, cy, width, height, near) for fx, _, cx, _, fy, cy, *_ in lenses])
    try:  # gsplat's poses need not be rigid, so they go round the Camera, and need a true inverse
        positions = np.linalg.inv(poses)[:, :3, 3]
    except np.linalg.LinAlgError as error:
        raise InputError(
            "A matrix in viewmats has no inverse; end each with the row (0, 0, 0, 1)."
        ) from error
    packed[:, :POSE_SIZE] = np.concatenate(
        [poses[:, :3, :3].reshape(-1, 9), poses[:, :3, 3], positions], axis=1
    )
    return packed


@lru_cache(maxsize=64, typed=True)
def _as_integers(width: int, height: int, near: float) -> tuple[int, int, int]:
    """Once they are checked; the last is the float's bits."""
    camera = Camera(_NO_POSE, 1, 1, 0, 0, width, height, near or _LEAST_NEAR)
    return camera.width, camera.height, int(np.float32(camera.near).view(np.uint32))


@lru_cache(maxsize=1024, typed=True)
def _unposed(fx: float, fy: float, cx: float, cy: float, width: int, height: int, near: float) -> np.ndarray:
    """Checking and packing a camera takes as long as several launches, and a training meets the same few again."""
    return pack_view(Camera(_NO_POSE, fx, fy, cx, cy, width, height, near or _LEAST_NEAR)).numpy()
