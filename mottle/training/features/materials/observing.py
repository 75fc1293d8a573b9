"""What the photos and the scene's depth maps say about each Gaussian: its colour, its normal and its place."""

from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from mottle.rasterizer.rendering import render
from mottle.rasterizer.shadows.casting import Ball
from mottle.relighting.materials import in_world
from mottle.relighting.tones import linear_from_srgb
from mottle.relighting.transport import neighbourhood
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.features.surface.losses import SOLID, plane_normals
from mottle.training.problem import Problem

_MOST_VIEWS = 64
_LEAST_WEIGHT = (
    0.05  # pixels in all views together, below which a Gaussian takes after the nearest one that shows
)
_MOST_LIFT = 0.03  # of the radius
_HAZE = 0.01  # of the radius; round Gaussians reach so far above their median depth, and would shadow it
_SMOOTHING = 2  # passes over the normals of depth maps
_LEAST_AGREEMENT = 0.3  # a flat Gaussian at a smaller cosine to the surface stands across it


class Observed(NamedTuple):
    """Means over the pixels that each Gaussian shows in, by its blend weight."""

    weights: Tensor  # [N] the sum of those
    colors: Tensor  # [N, 3] linear, without the photos' exposures
    normals: Tensor  # [N, 3] unit
    lift: Tensor  # [N] from its centre along its normal to the surface
    views: int  # that the sums are over


def observe(scene: Gaussians, subject: int, problem: Problem, exposures: Tensor, *, flat: bool) -> Observed:
    """Of the first `subject` rows. If the Gaussians are `flat`, their own normals serve, and else the depth maps'."""
    count, sums = len(problem.cameras), scene.means.new_zeros(len(scene), 10)
    views = torch.linspace(0, count - 1, min(count, _MOST_VIEWS)).round().long().numpy()
    center = scene.means[:subject].mean(dim=0)
    for index, view in enumerate(views.tolist()):
        camera, (color, alpha, keep) = problem.cameras[view], problem.photos.lend(views, index, index + 1)[0]
        points, normals, known = _surface(scene, camera, flat)
        for mask in (alpha, keep):
            known = known if mask is None else known & (mask > 250)
        values = torch.cat(
            [torch.ones_like(points[..., :1]), color / (255 * exposures[view]), normals, points - center],
            dim=2,
        )
        sums += _gathered(scene, camera, values.where(known[..., None], 0))

    means, sums = scene.means[:subject], sums[:subject]
    weights = sums[:, 0].clone()
    sums = (sums / weights[:, None].clamp_min(1e-20))[_nearest_shown(means, weights > _LEAST_WEIGHT)]
    _, colors, normals, points = sums.split([1, 3, 3, 3], dim=1)
    normals, confidence = normalize(normals, dim=1), (weights[:, None] + _LEAST_WEIGHT).sqrt()
    if flat:  # a Gaussian's own axis keeps creases sharp, and the views tell its side
        own = in_world(scene[:subject], one_hot(scene.log_scales[:subject].argmin(dim=1), 3).to(means))
        cosines = (own * normals).sum(dim=1, keepdim=True)
        normals = (own * cosines.sign()).where(cosines.abs() > _LEAST_AGREEMENT, normals)
    for _ in range(0 if flat else _SMOOTHING):
        normals = normalize(neighbourhood(means, normals)(confidence * normals), dim=1)
    normals[~normals.any(dim=1), 2] = 1
    radius = Ball.around(scene[:subject]).radius
    lift = (
        ((points + center - means) * normals).sum(dim=1).clamp(-_MOST_LIFT * radius / 3, _MOST_LIFT * radius)
    )
    lift += 0 if flat else _HAZE * radius
    return Observed(weights, linear_from_srgb(colors), normals, lift, len(views))


@torch.no_grad()
def _surface(scene: Gaussians, camera: Camera, flat: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Points and unit normals [H, W, 3] in the scene's axes, and [H, W] where they are known."""
    drawn = render(scene, camera, surface=True, sh_degree=0)
    assert drawn.median_depth is not None and drawn.normal is not None
    depth, known = drawn.median_depth, drawn.alpha > SOLID
    x = (torch.arange(camera.width).to(depth) + 0.5 - camera.cx) / camera.fx
    y = (torch.arange(camera.height).to(depth)[:, None] + 0.5 - camera.cy) / camera.fy
    points, normals = torch.stack([x * depth, y * depth, depth], dim=2), drawn.normal
    if not flat:
        inverse = pad(1 / drawn.depth.where(known, torch.nan), (1, 1, 1, 1), value=torch.nan)
        normals = -torch.stack(plane_normals(inverse, x, y, camera), dim=2)
        # A step between two surfaces looks like one that is seen edge on.
        known = known & (normalize(normals, dim=2).mul(normalize(points, dim=2)).sum(dim=2) < -0.15)
    rotation = camera.camera_from_world[:3, :3].to(depth)
    return (
        points @ rotation + camera.position.to(depth),
        normalize(normals, dim=2) @ rotation,
        known & (depth > 0),
    )


def _gathered(scene: Gaussians, camera: Camera, values: Tensor) -> Tensor:
    """[N, C] the sum of `values` [H, W, C] by each Gaussian's blend weights, which is the blend's transpose."""
    colors = values.new_zeros(len(scene), values.shape[2], requires_grad=True)
    table = {name: column for name, column in scene.drawn_columns().items() if name != "sh"}
    with torch.enable_grad():
        picture = render(table | {"colors": colors}, camera, antialiased=scene.antialiased).color
        (picture * values).sum().backward()
    assert colors.grad is not None
    return colors.grad


def _nearest_shown(means: Tensor, shown: Tensor) -> Tensor:
    """[N] each row that shows, and for the others the nearest that does."""
    rows = torch.arange(len(means), device=means.device)
    if shown.any():
        found = KDTree(means[shown].cpu().numpy()).query(means[~shown].cpu().numpy())[1]
        rows[~shown] = rows[shown][torch.from_numpy(found).to(rows.device)]
    return rows
