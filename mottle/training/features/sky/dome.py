"""The sky as a picture on a far sphere, and as the plain Gaussians that it is saved as."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize

from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import sh_from_colors
from mottle.training.init.filling import filled

TEXELS = 128  # across the picture; each spans 1.25 degrees at the horizon
RIM = 1.4  # of the picture, where the horizon is at 1. That is 19 degrees below it, and all lower is alike
_FADE = 0.15  # radians, from the sky to the ground
_OPACITY = 0.99
_THICKNESS = 0.01  # of a disc, over its radius


@dataclass(frozen=True, eq=False)
class Dome:
    """Its picture is a stereographic projection from straight below, which has no seam."""

    center: Tensor  # [3]
    radius: float
    axes: Tensor  # [3, 3] in rows: two level ones, and up

    def places(self, directions: Tensor) -> Tensor:
        """[..., 2] from -1 to 1 across the picture, for directions [..., 3] from the centre."""
        local = (normalize(directions, dim=-1)[..., None, :] * self.axes).sum(dim=-1)
        level = local[..., :2]
        return level / (RIM * (1 + local[..., 2:])).maximum(level.norm(dim=-1, keepdim=True)).clamp_min(1e-9)

    def places_along(self, position: Tensor, rays: Tensor) -> Tensor:
        """Where unit `rays` from `position` meet the sphere, which is far."""
        return self.places(rays + (position - self.center) / self.radius)

    def gaussians(self, texels: Tensor, count: int, like: Gaussians) -> Gaussians:
        """Discs that face the centre. Their spacing is one standard deviation, so nothing shows through."""
        index = torch.arange(count, device=texels.device) + 0.5
        z, turn = 1 - 2 * index / count, math.pi * (3 - math.sqrt(5)) * index
        x, y = (1 - z * z).sqrt() * turn.cos(), (1 - z * z).sqrt() * turn.sin()
        directions, size = torch.stack([x, y, z], dim=1), self.radius * _spacing(count)
        colors = sample(texels, self.places(directions)[None])[0]
        return replace(
            like,
            means=self.center + self.radius * directions,
            log_scales=texels.new_tensor([size, size, _THICKNESS * size]).log().repeat(count, 1),
            rotations=normalize(torch.stack([1 + z, -y, x, 0 * z], dim=1), dim=1),
            opacity_logits=torch.full_like(z, _OPACITY).logit(),
            sh=sh_from_colors(colors, like.sh_degree),
            attributes={
                name: each.new_zeros(count, *each.shape[1:]) for name, each in like.attributes.items()
            },
        )


def sample(texels: Tensor, places: Tensor) -> Tensor:
    """[h, w, 3] from `texels` [3, TEXELS, TEXELS] at `places` [h, w, 2]."""
    return grid_sample(texels[None], places[None], padding_mode="border", align_corners=False)[0].permute(
        1, 2, 0
    )


def painted(places: Tensor, colors: Tensor) -> Tensor:
    """Texels with the mean of the `colors` [P, 3] that fall on each. The rest take after their neighbours."""
    x, y = ((places + 1) * (TEXELS / 2)).long().clamp(0, TEXELS - 1).unbind(dim=1)
    samples = torch.cat([colors, torch.ones_like(colors[:, :1])], dim=1)
    sums = samples.new_zeros(TEXELS**2, 4).index_add_(0, y * TEXELS + x, samples).T.reshape(4, TEXELS, TEXELS)
    return filled(sums[:3], sums[3])


def with_ground(texels: Tensor, color: Tensor, count: int) -> Tensor:
    """Fades to `color` below the horizon, so far down that a shell of `count` discs does not smear it into the sky."""
    across = RIM * torch.linspace(-1, 1, TEXELS, device=texels.device)
    depression = 2 * across.hypot(across[:, None]).atan() - math.pi / 2
    return texels.lerp(color[:, None, None], ((depression - 2.5 * _spacing(count)) / _FADE).clamp(0, 1))


def _spacing(count: int) -> float:
    """In radians, of so many points on a sphere."""
    return math.sqrt(4 * math.pi / count)
