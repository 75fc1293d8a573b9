"""Small scenes, and the codec without the pruning and fine-tuning around it."""

import math
import struct
import zlib
from dataclasses import replace

import torch

from mottle import Camera
from mottle.compression.codec.encoder import Encoder
from mottle.compression.formats import native
from mottle.compression.importance import Audience, sensitivity
from mottle.compression.scene_file import SceneFile
from tests.scenes import random_gaussians

FINEST = 1e-20  # as a price: every step is as small as the format allows


def ring(count=8, size=64, height=2.0):
    angles = [2 * math.pi * index / count for index in range(count)]
    positions = [(3.5 * math.cos(angle), 3.5 * math.sin(angle), height) for angle in angles]
    return Audience(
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


def encode(gaussians, price, *, audience=None, tools=None):
    """The file, the scene that the encoder expects of it, and the row of `gaussians` behind each of its rows."""
    encoder = Encoder(gaussians, sensitivity(gaussians, audience or ring()), tools)
    shapes = encoder.geometry(price)
    looks = encoder.looks(shapes, price)
    coded = native.Coded(len(gaussians), encoder.layout.cube, shapes.writer.finish(), looks.writer.finish())
    return native.pack(SceneFile(gaussians), coded), encoder.decoded(looks), encoder.morton_rows


def resealed(data):
    """`data` with the length and the checksum that make it look whole. Its last four bytes are replaced."""
    body = data[:12] + struct.pack("<Q", len(data)) + data[20:-4]
    return body + struct.pack("<I", zlib.crc32(body))
