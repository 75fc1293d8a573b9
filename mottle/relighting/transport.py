"""How light reaches a scene's Gaussians: straight from a light, from all around, and by bouncing between them."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy  # it loads a submodule on first use, which many runs are spared
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from mottle.gpu.launcher import Kernel, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer import backends
from mottle.rasterizer.shadows.casting import Ball, ShadowCaster
from mottle.rasterizer.shadows.reference import Shadow
from mottle.rasterizer.stages import Backend
from mottle.relighting.lobes import ball_of
from mottle.relighting.sphere import even_directions
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians

DIRECTIONS = 256  # 13 degrees apart
_SOURCES, _NEIGHBOURS = 16, 10
_LEAST_CLEARANCE, _CLEARANCE_PIXELS = 0.008, 1.5  # of the radius, and of the light's picture
_ROWS_AT_ONCE = {"cpu": 2**12, "cuda": 2**19}
MIX = Kernel(Source.of("relighting/mixing.cu", kThreads=128), "mix", 128)


def shadow_size(count: int) -> int:
    """The side of a light's picture. A pixel is somewhat smaller than the gap between two Gaussians."""
    return min(max(round(3 * math.sqrt(count)), 256), 1536)


def clearance(ball: Ball, size: int) -> float:
    """How far above its surface a ray starts, so that it passes over the Gaussians of that surface."""
    return ball.radius * max(_LEAST_CLEARANCE, _CLEARANCE_PIXELS * 2 / size)


def sent(values: Any, like: Tensor) -> Tensor:
    """As `like` is. A GPU does not wait for its queue before such a copy, as it does before a plain one."""
    return torch.as_tensor(values).to(like.dtype).to(like.device, non_blocking=like.is_cuda)


class Mixing(NamedTuple):
    """A sparse matrix with equally many entries in each row."""

    rows: Tensor  # [N, M] int32
    weights: Tensor  # [N, M]

    def __call__(self, values: Tensor) -> Tensor:
        """[N, 3] from [N, 3]."""
        launcher = backends.launcher_on(values.device)
        if not launcher or values.requires_grad or values.dtype != torch.float32:
            return embedding_bag(
                self.rows, values, per_sample_weights=self.weights.to(values.dtype), mode="sum"
            )
        # On a GPU `embedding_bag` gives a whole warp to the three channels, and would take most of a frame.
        mixed = values.new_empty(len(self.rows), 3)
        given = self.rows.contiguous(), self.weights.contiguous(), *self.rows.shape, values.contiguous()
        launcher.launch(MIX, blocks_for(len(mixed), MIX.threads), *given, mixed)
        return mixed


def neighbourhood(points: Tensor, normals: Tensor | None = None) -> Mixing:
    """The mean over each of the `points` [N, 3] and those nearest to it, without those that face another way."""
    places = points.detach().cpu().numpy()
    found = scipy.spatial.KDTree(places).query(
        places, range(1, min(_NEIGHBOURS, len(places)) + 1), workers=torch.get_num_threads()
    )[1]
    rows = torch.from_numpy(found).to(points.device)
    weights = torch.ones_like(rows, dtype=points.dtype)
    if normals is not None:
        weights = (normals[rows] * normals[:, None]).sum(dim=2).relu() ** 8 + 1e-9
    return Mixing(rows.int(), weights / weights.sum(dim=1, keepdim=True))


class Transport:
    """For a static scene with unit `normals` [N, 3], whose surface lies `lift` [N] along them from the centres."""

    def __init__(
        self, gaussians: Gaussians, normals: Tensor, lift: Tensor, backend: Backend | None = None
    ) -> None:
        self.normals, trained = (
            normals.detach(),
            gaussians.reflectance,
        )  # whose networks expect the shadows that they saw
        self.ball = ball_of(trained.placing) if trained else Ball.around(gaussians)
        self.directions = even_directions(DIRECTIONS).to(normals.device)
        self._caster, self._size = (
            ShadowCaster(gaussians, backend),
            trained.shadow_size if trained else shadow_size(len(gaussians)),
        )
        self.points = (gaussians.means + lift[:, None] * normals).detach()
        self._starts = self.points + clearance(self.ball, self._size) * self.normals

    def toward(self, direction: Tensor) -> Shadow:
        """Of a distant light in the unit `direction` [3], which is on the CPU. What faces away gets none."""
        light = self.ball.seen_along(direction.double().numpy(), self._size)
        return self._cast(light, self.normals @ sent(direction, self.normals) > 0)

    def from_lamp(self, position: np.ndarray) -> Tensor:
        """[N] the transmittance towards a point, which is relative to the scene's origin."""
        facing = ((sent(position, self.points) - self.points) * self.normals).sum(dim=1) > 0
        faces = self.ball.seen_from(position, self._size)
        return torch.stack([self._cast(face, facing).transmittance for face in faces]).amin(dim=0)

    def _cast(self, light: Camera, facing: Tensor) -> Shadow:
        transmittance, occluder = self._caster.cast(light, self._starts.where(facing[:, None], torch.nan))
        return Shadow(transmittance * facing, occluder)

    @property
    def visibility(self) -> Tensor:
        """[K, N] uint8 the transmittance towards each of the `directions`, out of 255."""
        return self._all_around[0]

    def irradiance(self, powers: Tensor) -> Tensor:
        """[N, 3] for `powers` [K, 3], each the radiance from one of the `directions` times its solid angle."""
        at_once, scaled = _ROWS_AT_ONCE[powers.device.type], powers / 255
        parts = zip(self.normals.split(at_once), self.visibility.split(at_once, dim=1), strict=True)
        return torch.cat(
            [(self.directions @ normals.T).relu_().mul_(open_).T @ scaled for normals, open_ in parts]
        )

    def bounced(self, radiance: Tensor) -> Tensor:
        """[N, 3] the irradiance that the Gaussians give each other, if they have this matte `radiance` [N, 3]."""
        return self.neighbours(self._all_around[1](radiance))

    @cached_property
    def neighbours(self) -> Mixing:
        return neighbourhood(self.points, self.normals)

    @cached_property
    def _all_around(self) -> tuple[Tensor, Mixing]:
        """With a sample of what each Gaussian's blocked rays hit. Neighbours pool their samples in `bounced`."""
        count, device = len(self.normals), self.normals.device
        visibility = torch.empty(DIRECTIONS, count, dtype=torch.uint8, device=device)
        sources = torch.zeros(_SOURCES, count, dtype=torch.int32, device=device)
        weights, random = torch.zeros(_SOURCES, count, device=device), torch.Generator(device).manual_seed(0)
        own = torch.arange(count, dtype=torch.int32, device=device)
        for index, direction in enumerate(self.directions.cpu()):
            transmittance, occluder = self.toward(direction)
            visibility[index] = 255 * transmittance + 0.5
            blocked = (self.normals @ self.directions[index]).relu() * (1 - transmittance)
            slot = index % _SOURCES  # each is a weighted reservoir of one
            weights[slot] += blocked
            taken = torch.rand(count, generator=random, device=device) * weights[slot] < blocked
            # Faint splats that dim a ray are mostly those of its own surface.
            sources[slot] = occluder.where(occluder >= 0, own).where(taken, sources[slot])
        return visibility, Mixing(
            sources.T.contiguous(), (weights.T * (4 * math.pi / DIRECTIONS)).contiguous()
        )
