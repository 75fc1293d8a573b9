"""Random scenes to train on: patterned boxes and ellipsoids on a sloping floor, under a dome. Traced in PyTorch."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.predict.cameras import CameraBatch, taken
from mottle.scene.rotations import matrix_from_quaternion

_DOME = 7.0  # its radius; cameras stand about 4 from the middle, so distances are between 1.5 and 12
_WAVES = 4  # in a pattern
_FIELD_OF_VIEW = 50.0
_AMBIENT = 0.55


def _uniform(
    low: float, high: float, *shape: int, device: torch.device | str, generator: torch.Generator | None
) -> Tensor:
    return torch.empty(shape, device=device).uniform_(low, high, generator=generator)


def random_cameras(
    scenes: int,
    views: int,
    size: int,
    *,
    arc_degrees: float = 60.0,
    evenly: bool = True,
    device: torch.device | str = "cpu",
    generator: torch.Generator | None = None,
) -> CameraBatch:
    """Square views of `RandomScenes`, from an arc around them: `evenly` from end to end, or anywhere on it."""
    uniform = partial(_uniform, device=device, generator=generator)
    along = uniform(-0.5, 0.5, scenes, views)
    if evenly and views > 1:
        along = torch.linspace(-0.5, 0.5, views, device=device) + 0.2 / views * along
    azimuths, elevations = math.radians(arc_degrees) * along, uniform(0.35, 0.55, scenes, views)
    outward = [azimuths.cos() * elevations.cos(), azimuths.sin() * elevations.cos(), elevations.sin()]
    positions = uniform(3.8, 4.3, scenes, views, 1) * torch.stack(outward, dim=-1)
    forward = normalize(uniform(-0.15, 0.15, scenes, views, 3) - positions, dim=-1)
    right = normalize(torch.stack([forward[..., 1], -forward[..., 0], 0 * azimuths], dim=-1), dim=-1)
    rotations = torch.stack([right, torch.linalg.cross(forward, right), forward], dim=-2)
    poses = torch.eye(4, device=device).repeat(scenes, views, 1, 1)
    poses[..., :3, :3], poses[..., :3, 3] = rotations, -(rotations * positions[..., None, :]).sum(dim=-1)
    focal = size / 2 / math.tan(math.radians(_FIELD_OF_VIEW) / 2)
    lenses = [torch.full_like(azimuths, each) for each in (focal, focal, size / 2, size / 2)]
    return CameraBatch(poses, torch.stack(lenses, dim=-1), size, size)


class RandomScenes:
    """A batch of scenes, drawn at random when it is made. Their surfaces are matte, lit by a sun without shadows."""

    def __init__(
        self,
        count: int,
        *,
        shapes: int = 6,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> None:
        uniform = self._uniform = partial(_uniform, device=device, generator=generator)
        self.centers = torch.cat(
            [uniform(-1.3, 1.3, count, shapes, 2), uniform(-0.4, 0.4, count, shapes, 1)], dim=-1
        )
        axes = matrix_from_quaternion(uniform(-1, 1, count, shapes, 4))
        self.unit_from_world = axes / uniform(
            0.25, 0.6, count, shapes, 3, 1
        )  # to a cube or sphere of radius 1
        self.is_box = uniform(0, 1, count, shapes) < 0.5
        self.floor = normalize(
            torch.cat([uniform(-0.1, 0.1, count, 2), uniform(1, 1, count, 1)], dim=-1), dim=-1
        )
        self.floor_height = uniform(-0.9, -0.3, count)
        self.sun = normalize(torch.cat([uniform(-1, 1, count, 2), uniform(0.5, 1, count, 1)], dim=-1), dim=-1)
        # The shapes' paints, then the floor's and the dome's: two colours, and the waves that choose between them.
        waves = uniform(-1, 1, count, shapes + 2, _WAVES, 3) * uniform(3, 9, count, shapes + 2, 1, 1)
        waves[:, -2:] *= 0.5
        phases = uniform(0, 2 * math.pi, count, shapes + 2, _WAVES)
        self.paints = torch.cat([uniform(0.05, 1, count, shapes + 2, 6), phases, waves.flatten(2)], dim=-1)

    def trace(self, cameras: CameraBatch, samples: int = 2) -> tuple[Tensor, Tensor]:
        """Photos [B, V, H, W, 3], and distances along the rays [B, V, H, W].

        A pixel has the mean colour and the least distance of `samples` by `samples` rays.
        """
        directions = cameras.resized(samples * cameras.width, samples * cameras.height).directions()
        colors, distances = self._hit(cameras.positions, directions.flatten(2, 3))
        shape = *cameras.shape, cameras.height, samples, cameras.width, samples
        return colors.view(*shape, 3).mean(dim=(3, 5)), distances.view(shape).amin(dim=(3, 5))

    def scan(self, cameras: CameraBatch, count: int) -> tuple[Tensor, Tensor]:
        """A point cloud of what the cameras see, `count` points from each: positions and colours [B, V * count, 3]."""
        pixels = self._uniform(0, 1, *cameras.shape, 1, count, 2)
        pixels = torch.stack([pixels[..., 0] * cameras.width, pixels[..., 1] * cameras.height], dim=-1) - 0.5
        corner = CameraBatch(cameras.camera_from_world, cameras.intrinsics, 1, 1)
        directions = corner.directions(pixels)[:, :, 0]
        colors, distances = self._hit(cameras.positions, directions)
        return (cameras.positions[:, :, None] + distances[..., None] * directions).flatten(
            1, 2
        ), colors.flatten(1, 2)

    def _hit(self, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Colours [B, V, R, 3] and distances [B, V, R], for `origins` [B, V, 3] and `directions` [B, V, R, 3]."""
        origins, floor = origins[:, :, None], self.floor[:, None, None]
        falling = (directions * floor).sum(dim=-1).clamp_max(-1e-6)
        to_floor = (self.floor_height[:, None, None] - (origins * floor).sum(dim=-1)) / falling
        along = (origins * directions).sum(dim=-1)
        to_dome = (along.square() - origins.square().sum(dim=-1) + _DOME**2).sqrt() - along
        candidates = [self._to_shapes(origins, directions), to_floor[:, None], to_dome[:, None]]
        distances, which = torch.cat(candidates, dim=1).min(dim=1)
        points, which = (origins + distances[..., None] * directions).flatten(1, 2), which.flatten(1)

        shapes = self.centers.shape[1]
        shape = which.clamp_max(shapes - 1)
        matrices = taken(self.unit_from_world, shape)
        local = (matrices * (points - taken(self.centers, shape))[..., None, :]).sum(dim=-1)
        faces = local * (local.abs() == local.abs().amax(dim=-1, keepdim=True))
        normals = (matrices * faces.where(taken(self.is_box, shape)[..., None], local)[..., None]).sum(dim=-2)
        normals = normalize(normals, dim=-1).where(which[..., None] < shapes, self.floor[:, None])
        light = _AMBIENT + (1 - _AMBIENT) * (normals * self.sun[:, None]).sum(dim=-1, keepdim=True).clamp_min(
            0
        )
        first, second, phases, waves = taken(self.paints, which).split([3, 3, _WAVES, 3 * _WAVES], dim=-1)
        angles = (waves.unflatten(-1, (_WAVES, 3)) * points[..., None, :]).sum(dim=-1) + phases
        colors = light * first.lerp(second, (3 * angles.sin().sum(dim=-1, keepdim=True)).sigmoid())
        return colors.view_as(directions), distances

    def _to_shapes(self, origins: Tensor, directions: Tensor) -> Tensor:
        """[B, shapes, V, R] how far each ray goes to each; infinite if it misses."""
        matrices = self.unit_from_world.permute(3, 2, 0, 1)[..., None, None]
        offsets = (origins[:, None] - self.centers[:, :, None, None]).movedim(-1, 0)
        start = (matrices * offsets[:, None]).sum(dim=0)
        x, y, z = directions[:, None].unbind(-1)
        pace = (matrices[0] * x).addcmul_(matrices[1], y).addcmul_(matrices[2], z)
        a, b, c = pace.square().sum(dim=0), (pace * start).sum(dim=0), start.square().sum(dim=0) - 1
        to_sphere = (-b - (b * b - a * c).sqrt()) / a  # NaN on a miss
        middle, half = -start / pace, pace.reciprocal().abs_()
        enters, leaves = (middle - half).amax(dim=0), (middle + half).amin(dim=0)
        found = enters.where(enters < leaves, torch.inf).where(self.is_box[..., None, None], to_sphere)
        return found.where(found > 0, torch.inf)
