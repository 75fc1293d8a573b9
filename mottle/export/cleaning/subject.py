"""Cuts what the cameras look at from the ground that it stands on and from its surroundings.

Lengths here are in units of the cameras' usual distance from the subject, and z is up.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import max_pool2d, normalize

from mottle.errors import InputError
from mottle.export.cleaning.attribution import attribute
from mottle.rasterizer.rendering import Rendering
from mottle.scene.camera import Camera
from mottle.scene.framing import Frame, cut_out, estimate_frame, focus_of
from mottle.scene.gaussians import Gaussians
from mottle.scene.pieces import label_pieces, shapes_at, spacing_around_zero
from mottle.scene.similarity import as_float64
from mottle.scene.sky import sky_rows

_DISTANCE_IN_RADII = 2.0  # at which cameras would stand, for a scene that comes without any
_REACH = 0.9  # from the subject's vertical axis, which stops short of the cameras
_SOLID_OPACITY = 0.3
_CELL_IN_SPACINGS = 1.2
_CENTRAL = 0.25  # a piece counts by how much of it lies about so near the centre
_LEAST_SHARE = 0.1  # of the most central piece, for another to be kept beside it

_GROUND_RING = (0.5, 1.4)  # from the axis; what does not reach so far is the subject's own base
_GROUND_CELL = 0.04
_LEAST_GROUND = 0.04  # of the ring's area
_STEEPEST_DEGREES = 20
_TRIALS = 400
_THINNEST_GROUND, _THICKEST_GROUND = 0.008, 0.05  # above its plane
_GROUND_NEARBY, _GROUND_BANDS = 0.7, (0.04, 0.03, 0.02, 0.02, 0.02)

_OUTLINE_VIEWS, _OUTLINE_SIZE = 16, 320
_GOLDEN_ANGLE, _HIGHEST_VIEW = math.pi * (3 - math.sqrt(5)), math.radians(50)
_MOST_OUTSIDE = 0.1  # of all that a Gaussian paints


def find_subject(gaussians: Gaussians, cameras: Sequence[Camera], among: Tensor | None = None) -> Tensor:
    """[N] True for the subject's Gaussians. Without `cameras`, it is what stands in the middle of the scene.

    Only rows that are True in `among` [N] can be part of it, but all show where the ground is.
    """
    frame = estimate_frame(gaussians, cameras)
    offsets, points = _around_the_subject(gaussians, cameras, frame)
    usable = gaussians.finite_rows() & ~sky_rows(gaussians)
    solid = usable & (gaussians.opacities >= min(_SOLID_OPACITY, float(gaussians.opacities.nanmedian())))
    inside = usable & (points[:, :2].norm(dim=1) < _REACH)
    inside = inside if among is None else inside & among
    if (ground := _ground(points[solid].cpu())) is not None:
        inside &= points @ ground[:3].to(points) > float(ground[3])
    if not (solid & inside).any():
        raise InputError(
            "Nothing stands where the cameras look. Choose what to keep with --crop, or in the viewer."
        )

    shapes, solid = shapes_at(gaussians, offsets)[inside], solid[inside]
    labels = label_pieces(
        shapes, solid, _CELL_IN_SPACINGS * spacing_around_zero(shapes.means[solid], share=0.5)
    )
    centrality = solid * (-(points[inside].norm(dim=1) / _CENTRAL).square()).exp().clamp_min(1e-9)
    scores = centrality.new_zeros(int(labels.max()) + 2).index_add_(0, labels + 1, centrality)
    subject = inside.masked_scatter(inside, (scores >= _LEAST_SHARE * scores.max())[labels + 1])
    for _ in range(2):  # thick haze is part of the outline at first
        subject = subject.masked_scatter(subject, ~_haze(gaussians[subject], frame))
    return subject


def _around_the_subject(
    gaussians: Gaussians, cameras: Sequence[Camera], frame: Frame
) -> tuple[Tensor, Tensor]:
    """[N, 3] the centres from the subject's: in the world's axes and lengths, and in this module's."""
    center, distance = frame.center, _DISTANCE_IN_RADII * frame.radius
    if cameras:
        if (focus := focus_of(cameras)) is None:
            raise InputError(
                "The cameras do not look at one thing from several sides, so there is no subject to cut out. "
                "Choose what to keep with --crop, or in the viewer."
            )
        positions = torch.stack([as_float64(camera.position) for camera in cameras])
        center, distance = focus, float((positions - focus).norm(dim=1).median())
    axes = torch.stack([cross(frame.forward, frame.up), frame.forward, frame.up], dim=1) / distance
    centres = gaussians.centres().detach()
    offsets = centres - (center - as_float64(gaussians.origin)).to(centres)
    return offsets, offsets @ axes.to(centres)


def _ground(points: Tensor) -> Tensor | None:
    """[4] the normal and the offset of a plane just above the ground, if there is any; by RANSAC."""
    from_axis = points[:, :2].norm(dim=1)
    ring = points[(from_axis > _GROUND_RING[0]) & (from_axis < _GROUND_RING[1]) & (points[:, 2] < 0.1)]
    # One point of each cell votes, so that area counts and not detail.
    cells, cell_of = (ring / _GROUND_CELL).floor().unique(dim=0, return_inverse=True)
    voters = ring[
        torch.zeros(len(cells), dtype=torch.long).scatter_reduce_(0, cell_of, torch.arange(len(ring)), "amax")
    ]
    fewest = _LEAST_GROUND * math.pi * (_GROUND_RING[1] ** 2 - _GROUND_RING[0] ** 2) / _GROUND_CELL**2
    if len(voters) < fewest:
        return None
    a, b, c = voters[torch.randint(len(voters), (3, _TRIALS), generator=torch.Generator().manual_seed(0))]
    normals = normalize(cross(b - a, c - a), dim=1)
    is_level = normals[:, 2].abs() > math.cos(math.radians(_STEEPEST_DEGREES))
    near = ((voters @ normals.T - (a * normals).sum(dim=1)).abs() < _GROUND_CELL / 2) & is_level
    best = near[:, near.sum(dim=0).argmax()]
    if best.sum() < fewest:
        return None
    # It need not be flat all over, so the plane is moved to where it runs beside the subject.
    on_it, nearby = voters[best], points[from_axis < _GROUND_NEARBY]
    for band in _GROUND_BANDS:
        middle = on_it.mean(dim=0)
        normal = torch.linalg.eigh((on_it - middle).T @ (on_it - middle)).eigenvectors[:, 0]
        normal = normal * normal[2].sign()
        if len(close := nearby[((nearby - middle) @ normal).abs() < band]) >= fewest:
            on_it = close
    heights = on_it @ normal
    level = heights.median()
    deviation = 1.48 * (heights - level).abs().median()  # the standard one, if there were no outliers
    return torch.cat([normal, (level + (3 * deviation).clamp(_THINNEST_GROUND, _THICKEST_GROUND))[None]])


def _haze(subject: Gaussians, frame: Frame) -> Tensor:
    """[N] True for Gaussians that paint much outside the subject's outline, as seen from all around.

    They had the colour of what lay behind them, and show only now that it is gone.
    """
    center, radius = cut_out(subject) or (frame.center, frame.radius)
    sums = torch.zeros_like(subject.means)
    # An edge is as soft as the usual Gaussian is large, and a pixel spans about a hundredth of the radius.
    softness = round(min(max(100 * float(subject.scales.median()) / radius, 1), 10))
    for index in range(_OUTLINE_VIEWS):
        share = (index + 0.5) / _OUTLINE_VIEWS
        turn, rise = index * _GOLDEN_ANGLE, share * _HIGHEST_VIEW
        outward = math.cos(turn) * frame.forward + math.sin(turn) * cross(frame.forward, frame.up)
        position = center + 3 * radius * (math.cos(rise) * outward + math.sin(rise) * frame.up)
        camera = Camera.look_at(
            position, center, up=frame.up, width=_OUTLINE_SIZE, height=_OUTLINE_SIZE, fov_degrees=50
        )
        sums += attribute(
            subject, replace(camera, near=radius / 100, time=share), partial(_outside, softness)
        )
    return sums[:, 1] > _MOST_OUTSIDE * sums[:, 0]


def _outside(softness: int, drawn: Rendering) -> Tensor:
    outline = max_pool2d((drawn.alpha > 0.5).float()[None], 2 * softness + 1, stride=1, padding=softness)[0]
    return torch.stack([torch.ones_like(outline), 1 - outline, torch.zeros_like(outline)], dim=2)
