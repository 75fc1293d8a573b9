"""Small scenes, and the codec without the pruning and fine-tuning around it."""

import math
import struct
import zlib
from dataclasses import replace

import torch

from mottle import Camera, render
from mottle.compression.importance import ViewSet, sensitivity
from mottle.compression.parts import Parts
from mottle.formats.scene_file import SceneFile
from mottle.scene.motion import LASTING
from mottle.scene.neighbours import drawing_order
from mottle.scene.rotations import multiply_quaternions
from tests.compression.comparing import psnr
from tests.scenes import random_gaussians

FINEST = 1e-20  # as a price: every step is as small as the format allows


def ring(count=8, size=64, height=2.0):
    angles = [2 * math.pi * index / count for index in range(count)]
    positions = [(3.5 * math.cos(angle), 3.5 * math.sin(angle), height) for angle in angles]
    return ViewSet(
        [Camera.look_at(each, (0, 0, 0), width=size, height=size) for each in positions], (0, 0, 0)
    )


def landscape(count, *, degree=3, seed=0):
    """Gaussians on a wavy sheet, whose colours change smoothly across it."""
    gaussians = random_gaussians(count, degree=degree, seed=seed, scale=1.2 / math.sqrt(count))
    x, y, _ = gaussians.means.T
    waves = torch.randn(2, gaussians.sh[0].numel(), generator=torch.Generator().manual_seed(seed))
    smooth = (gaussians.means[:, :2] @ waves).sin().view_as(gaussians.sh) / 4
    smooth[:, 0] *= 4
    means = torch.stack([x, y, 0.2 * (3 * x).sin() * (2 * y).cos()], dim=1)
    return replace(gaussians, means=means, sh=smooth + 0.05 * gaussians.sh)


def encode(gaussians, lambda_, *, view_set=None, tools=None):
    """The file, the scene that the encoder expects of it, and the row of `gaussians` behind each of its rows."""
    order = torch.arange(len(gaussians)) if gaussians.motion is None else drawing_order(gaussians).cpu()
    gaussians = gaussians[order]
    parts = Parts(gaussians, sensitivity(gaussians, view_set or ring()), tools)
    draft = parts.draft(lambda_)
    return parts.pack(SceneFile(gaussians), draft), parts.decoded(draft), order[parts.file_rows.cpu()]


def filming(count=48, size=48):
    """A ring whose views come one after another, in strides that take it around many times."""
    view_set = ring(count, size)
    times = [index / (count - 1) for index in range(count)]
    return view_set._replace(
        cameras=[replace(view_set.cameras[7 * at % count], time=time) for at, time in enumerate(times)]
    )


def swaying(count, basis, *, seed=0):
    """A landscape that lasts, and bends in two ways that are smooth in space."""
    still, generator = landscape(count, degree=0, seed=seed), torch.Generator().manual_seed(seed)
    ways = 0.15 * torch.randn(2, basis.width - 2, generator=generator) / basis.terms**0.5
    motion = torch.cat(
        [torch.tensor([0.5, LASTING]).expand(count, 2), still.means[:, :2].sin() @ ways], dim=1
    )
    turning = multiply_quaternions(basis.split(motion).turning, still.rotations[:, None])
    return replace(still, motion=basis.split(motion)._replace(turning=turning).joined(), basis=basis)


def fitted(first, second, view_set):
    """The PSNR of one scene against the other."""
    return psnr(*(render(each, view_set.cameras).color for each in (first, second)))


def resealed(data):
    """`data` with the length and the checksum that make it look whole. Its last four bytes are replaced."""
    body = data[:12] + struct.pack("<Q", len(data)) + data[20:-4]
    return body + struct.pack("<I", zlib.crc32(body))
