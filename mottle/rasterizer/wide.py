"""Equirectangular and fisheye pictures, which no pinhole can take. They are resampled from the faces of a cube.

Ordinary splats would show the cube's edges, since each face flattens a Gaussian its own way and sorts by its own
depth. So each Gaussian first becomes a surfel that faces the camera's position. Surfels are exact in perspective,
and here they are sorted by distance, so a ray gets the same colour from whichever face holds it.
"""

import math
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize

from mottle.rasterizer.arguments import decoder_of, read_table
from mottle.rasterizer.autograd import padded
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.conventions import DILATION, MIN_ALPHA, SURFEL_FLOOR
from mottle.rasterizer.rendering import Rendering
from mottle.rasterizer.stages import GEOMETRY, Backend, PlanarSplats, pack_view
from mottle.scene.camera import Camera
from mottle.scene.decoder import with_features
from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import matrix_from_quaternion, multiply_quaternions

WideProjection = Literal["equirectangular", "fisheye"]

_DEPTH = GEOMETRY.index("depth")
# Faces are so much finer than the picture that a surfel's floor, which is in their pixels, stays within the dilation.
_OVERSAMPLING = math.sqrt(SURFEL_FLOOR / DILATION)
# A face draws no surfel whose centre is behind it, so none may reach the 35 degrees from there to the face's corner.
_WIDEST = math.tan(math.radians(35)) / math.sqrt(
    -2 * math.log(MIN_ALPHA)
)  # a standard deviation over the distance
_FACES = torch.tensor(  # each one's right, down and forward, in the camera's axes
    [
        [[0, 0, -1], [0, 1, 0], [1, 0, 0]],
        [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
        [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
        [[-1, 0, 0], [0, 1, 0], [0, 0, -1]],
    ],
    dtype=torch.float64,
    device="cpu",
)


@torch.no_grad()
def render_wide(
    gaussians: Gaussians,
    camera: Camera,
    projection: WideProjection,
    *,
    fov_degrees: float = 180.0,
    backend: Backend | None = None,
) -> Rendering:
    """From the pose of `camera`, at its size and time, over black. Its depth is the distance from the camera.

    An equirectangular picture has all longitudes across and all latitudes down. A fisheye's is equidistant, with
    `fov_degrees` across the circle that touches its shorter sides. `means2d` and `radii` are empty.
    """
    backend, device = backend or backend_for(gaussians.device), gaussians.device
    camera, moves = camera.relative_to(gaussians.origin), gaussians.motion is not None
    rays, inside, focal = _rays(projection, camera.width, camera.height, math.radians(fov_degrees), device)
    surfels, distances = _facing(gaussians.sliced(camera.time or 0.0), camera, focal)
    columns, _, options, _ = read_table(surfels, None, False, surfels=True)
    decoder = decoder_of(surfels, options)

    zoom = _OVERSAMPLING * focal
    axis = rays.abs().argmax(dim=-1, keepdim=True)
    face_of = (axis + 3 * (rays.gather(-1, axis) < 0))[..., 0]
    picture = rays.new_zeros(camera.height, camera.width, 5)
    for index, axes in enumerate(_FACES):
        if not (chosen := inside & (face_of == index)).any():
            continue
        pose = camera.camera_from_world.detach().double().cpu().clone()
        pose[:3] = axes @ pose[:3]
        local = rays[chosen] @ axes.T.to(rays)
        places = zoom * local[:, :2] / local[:, 2:]
        corner = places.amin(dim=0).floor() - 1  # of the part that is needed, with a margin to interpolate in
        size = places.amax(dim=0).ceil() + 1 - corner
        (cx, cy), (width, height) = (-corner).tolist(), size.int().tolist()
        face = Camera(pose, zoom, zoom, cx, cy, width, height, near=1e-6 * camera.near)
        view = pack_view(face).to(device)
        splats, table = backend.project_planar(columns, view, options)
        splats.geometry[:, _DEPTH] = distances.where(splats.radii > 0, 0)  # only the sort reads this copy
        colors = with_features(splats.colors, columns.sh) if decoder else splats.colors[:, :3]
        features = torch.cat([colors, distances[:, None]], dim=1)
        planar, tiles = PlanarSplats(splats.geometry, table, surfels=True), backend.bin(splats, width, height)
        blended, shape = backend.blend_planar(planar, padded(features), features.shape[1], tiles)
        color, alpha = blended[..., :-1], shape[0]
        if decoder:
            color = decoder(color, alpha, view, camera.time if moves else None)
        planes = torch.cat([color.permute(2, 0, 1), alpha[None], blended[None, ..., -1]])
        places = 2 * (places - corner) / size - 1
        picture[chosen] = grid_sample(planes[None], places[None, None], align_corners=False)[0, :, 0].T
    color, alpha, distance_sum = picture[..., :3], picture[..., 3], picture[..., 4]
    nothing = rays.new_empty(0, 2), rays.new_empty(0, dtype=torch.int32)
    return Rendering(color, alpha, distance_sum / alpha.clamp_min(MIN_ALPHA / 2), *nothing)


def levelled(camera: Camera, up: Tensor) -> Camera:
    """At the same place and with the same heading, but with the horizon across its middle."""
    pose = camera.camera_from_world.double().cpu().clone()
    _, down, forward = pose[:3, :3]
    headings = [each - (each @ up) * up for each in (forward, -down)]  # the second if it looks straight down
    ahead = normalize(headings[0] if headings[0].norm() > 0.1 else headings[1], dim=0)
    rotation = torch.stack([torch.linalg.cross(ahead, up), -up, ahead])
    pose[:3, :3], pose[:3, 3] = rotation, -rotation @ camera.position.to(rotation)
    return replace(camera, camera_from_world=pose)


def _rays(
    projection: WideProjection, width: int, height: int, fov: float, device: torch.device
) -> tuple[Tensor, Tensor, float]:
    """[H, W, 3] unit rays, [H, W] whether a pixel has one, and the pixels to a radian in the middle."""
    across, down = (torch.arange(size, device=device) + (0.5 - size / 2) for size in (width, height))
    x, y = torch.meshgrid(across, down, indexing="xy")
    if projection == "equirectangular":
        longitude, latitude = x * (math.tau / width), y * (math.pi / height)
        rays = [latitude.cos() * longitude.sin(), latitude.sin(), latitude.cos() * longitude.cos()]
        focal = min(width / math.tau, height / math.pi)
        return torch.stack(rays, dim=-1), torch.ones_like(x, dtype=torch.bool), focal
    focal = min(width, height) / fov
    angle = torch.hypot(x, y) / focal
    shrink = torch.sinc(angle / math.pi) / focal
    return torch.stack([x * shrink, y * shrink, angle.cos()], dim=-1), angle <= fov / 2, focal


def _facing(gaussians: Gaussians, camera: Camera, focal: float) -> tuple[Gaussians, Tensor]:
    """Each Gaussian flattened along the line of sight and dilated, and [N] its distance."""
    offsets = gaussians.means - camera.position.to(gaussians.means)
    distances = offsets.norm(dim=1)
    # A disc is the same from behind, so this turn from z onto the line of sight is at most a right angle.
    x, y, z = (offsets / distances[:, None] * torch.where(offsets[:, 2:] < 0, -1, 1)).unbind(dim=1)
    onto = torch.stack([1 + z, -y, x, torch.zeros_like(z)], dim=1)
    axes = (
        matrix_from_quaternion(gaussians.rotations)
        * (gaussians.scales * (focal / distances[:, None]))[:, None]
    )
    first, second = (matrix_from_quaternion(onto)[..., :2, None] * axes[:, :, None]).sum(dim=1).unbind(dim=1)
    xx, xy, yy = (first * first).sum(dim=1), (first * second).sum(dim=1), (second * second).sum(dim=1)
    determinant = torch.linalg.cross(first, second).square().sum(dim=1)
    longest = (xx + yy) / 2 + torch.hypot((xx - yy) / 2, xy)
    variances = torch.stack([longest, determinant / longest.clamp_min(1e-30)], dim=1) + DILATION
    opacities = gaussians.opacities
    if gaussians.antialiased:
        opacities = opacities * (determinant / variances.prod(dim=1)).sqrt()
    scales = (variances.sqrt() / focal).clamp_max(_WIDEST) * distances[:, None]
    roll, zero = torch.atan2(2 * xy, xx - yy) / 4, torch.zeros_like(z)
    surfels = replace(
        gaussians,
        log_scales=scales.log()[:, [0, 1, 1]],
        rotations=multiply_quaternions(onto, torch.stack([roll.cos(), zero, zero, roll.sin()], dim=1)),
        opacity_logits=opacities.logit(1e-7).where(distances > camera.near, torch.nan),
    )
    return surfels, distances
