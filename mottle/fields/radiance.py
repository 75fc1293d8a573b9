"""A radiance field in a cube, as in Instant-NGP: an encoder, two small networks and an occupancy grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mottle.errors import InputError
from mottle.fields.arguments import number_among, rows_of
from mottle.fields.compositing import Segment, composite, join
from mottle.fields.encodings import Harmonics
from mottle.fields.hash_grid import HashGrid
from mottle.fields.marching import Samples, march, stop_early
from mottle.fields.mlp import Mlp
from mottle.scene.camera import Camera

_STEPS_PER_CELL = 8  # along the diagonal of a cell of the occupancy grid
_CODE = 16  # what the first network tells the second; the first value is the log of the density
_MOST_LOG_DENSITY = 15.0
_GATE = 1e4  # with saliency, the density is multiplied by tanh(_GATE |features|)
_DECAY, _LEAST_THICKNESS = (
    0.95,
    0.01,
)  # a cell is occupied while its recent optical thickness of one step is more
_CANDIDATES = 3  # for each sample that stays visible
_OPAQUE = 1 - 1e-4
_ROUNDS = (16, 16, 32, 64, 128)  # samples of each ray before the opaque ones stop; the last is repeated
_AT_ONCE = {"cuda": 2**22, "cpu": 2**17}  # points


class RadianceField(nn.Module):
    """Density and view-dependent colour within one cube of the world. Beyond it there is nothing.

    Args:
        center: Of the cube, whose edges have the length `size`.
        encoder: Any module from points of the unit cube to as many values as its `outputs` says. By default a
            `HashGrid`.
        cells: The side of the occupancy grid. A ray takes 8 steps along the diagonal of one cell.
    """

    corner: Tensor
    cell_densities: Tensor
    occupied: Tensor
    region: Tensor  # the cells that may be occupied. To share a field among ranks, give each a convex part

    def __init__(
        self,
        center: Sequence[float] | Tensor,
        size: float,
        encoder: nn.Module | None = None,
        *,
        cells: int = 128,
    ) -> None:
        super().__init__()
        center = torch.as_tensor(center, dtype=torch.float64).cpu()
        if center.shape != (3,) or not center.isfinite().all() or not 0 < size < math.inf:
            raise InputError(
                "A radiance field needs three finite numbers as its center, and a positive size."
            )
        cells = number_among(cells, "cells", range(1, 513))
        self.size, self.step = float(size), math.sqrt(3) / (_STEPS_PER_CELL * cells)
        self.encoder, self.harmonics = HashGrid() if encoder is None else encoder, Harmonics()
        if not isinstance(outputs := getattr(self.encoder, "outputs", None), int):
            raise InputError("An encoder must give the number of its values as its attribute `outputs`.")
        self.density_network = Mlp(outputs, _CODE, hidden_layers=1, bias=False)
        self.color_network = Mlp(_CODE + self.harmonics.outputs, 3, bias=False)
        self.register_buffer("corner", (center - self.size / 2).float())
        self.register_buffer("cell_densities", torch.zeros(cells, cells, cells))
        for name in ("occupied", "region"):
            self.register_buffer(name, torch.ones(cells, cells, cells, dtype=torch.bool))

    def forward(
        self, origins: Tensor, directions: Tensor, *, samples: int | None = None
    ) -> tuple[Segment, Tensor]:
        """Trace rays [R, 3] of the world for training, from a random offset. Also gives [R] which of them were traced.

        With `samples`, the first rays that need no more visible samples than that are traced, and the host never
        waits for a GPU. Without it, all are.
        """
        origins, capacity = self._in_cube(origins), samples and _CANDIDATES * samples
        offsets = torch.rand_like(origins[:, 0])
        with torch.no_grad():
            marched = march(
                origins,
                directions,
                self.occupied & self.region,
                self.step,
                offsets=offsets,
                capacity=capacity,
            )
            visible = stop_early(marched, self.densities(marched.points)[0], capacity=samples)
        return self._in_world(self._shaded(visible)), visible.complete

    def densities(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """[N] for each side of the cube, at `points` [N, 3] of the unit cube, and [N, 16] for the colour network."""
        features = self.encoder(points)
        code = self.density_network(features)
        logs = code[:, 0]
        densities = (logs - (logs.detach() - _MOST_LOG_DENSITY).relu()).exp()  # a gradient can still lower it
        if getattr(self.encoder, "saliency", None) is not None:
            densities = densities * (_GATE * features.norm(dim=1)).tanh()
        return densities, code

    @torch.no_grad()
    def update_occupancy(self) -> None:
        """Probe a random point of every cell, and free those that have stayed empty. Call it every 16 steps or so."""
        side = len(self.occupied)
        cells = torch.cartesian_prod(
            *[torch.arange(side, dtype=self.corner.dtype, device=self.corner.device)] * 3
        )
        points = ((cells + torch.rand_like(cells)) / side).split(self._points_at_once)
        found = torch.cat([self.densities(part)[0] for part in points]).view_as(self.occupied)
        torch.fmax(_DECAY * self.cell_densities, found * self.region, out=self.cell_densities)
        least = self.cell_densities.mean().clamp_max(_LEAST_THICKNESS / self.step)
        torch.ge(self.cell_densities, least, out=self.occupied)

    @torch.no_grad()
    def render(self, camera: Camera, *, stop: bool = True) -> Segment:
        """A picture [H, W], without a gradient. With `stop`, a ray ends once less than 1e-4 of its light is left."""
        origins, directions = (each.flatten(0, 1).to(self.corner) for each in rays_of(camera))
        origins, occupied, count = self._in_cube(origins), self.occupied & self.region, len(origins)
        picture = Segment(
            origins.new_zeros(count, 3),
            origins.new_zeros(count),
            origins.new_zeros(count),
            origins.new_full((count,), math.inf),
        )
        near, live, rounds = (
            origins.new_zeros(count),
            torch.arange(count, device=origins.device),
            iter(_ROUNDS),
        )
        while len(live):
            most, going_on = next(rounds, _ROUNDS[-1]), []
            for rays in live.split(self._points_at_once // most):
                samples = march(
                    origins[rays], directions[rays], occupied, self.step, near=near[rays], most=most
                )
                joined = join([Segment(*(each[rays] for each in picture)), self._shaded(samples)])
                for whole, part in zip(picture, joined, strict=True):
                    whole[rays] = part
                more = (samples.counts == most) & ((joined.alpha < _OPAQUE) | (not stop))
                near[rays[more]] = samples.distances[samples.starts[more] + most - 1] + self.step / 2
                going_on.append(rays[more])
            live = torch.cat(going_on)
        return Segment(
            *(each.unflatten(0, (camera.height, camera.width)) for each in self._in_world(picture))
        )

    @property
    def _points_at_once(self) -> int:
        return _AT_ONCE.get(self.corner.device.type, _AT_ONCE["cpu"])

    def _shaded(self, samples: Samples) -> Segment:
        densities, code = self.densities(samples.points)
        colors = self.color_network(torch.cat([code, self.harmonics(samples.directions)], dim=1))
        return composite(samples, densities, colors.sigmoid())

    def _in_cube(self, points: Tensor) -> Tensor:
        return (rows_of(points, 3, "origins", self.corner) - self.corner) / self.size

    def _in_world(self, segment: Segment) -> Segment:
        return segment._replace(
            distance_sum=segment.distance_sum * self.size, entry=segment.entry * self.size
        )


def rays_of(camera: Camera) -> tuple[Tensor, Tensor]:
    """The origins and the unit directions [H, W, 3] of the rays through a camera's pixels, on its pose's device."""
    pose = camera.camera_from_world
    x = (torch.arange(camera.width).to(pose) + 0.5 - camera.cx) / camera.fx
    y = (torch.arange(camera.height).to(pose) + 0.5 - camera.cy) / camera.fy
    rays = x[:, None] * pose[0, :3] + (y[:, None] * pose[1, :3] + pose[2, :3])[:, None]
    return camera.position.expand_as(rays), rays / rays.norm(dim=2, keepdim=True)
