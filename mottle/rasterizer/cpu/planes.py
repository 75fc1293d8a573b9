"""A Gaussian's plane as a camera sees it, and the derivative of that. A lane is one Gaussian.

Along the Gaussian's own axes, one standard deviation moves a point by X and Y pixels and by Z times its depth.
Given a pixel's offset d from the centre, the mean of that last change is c . inverse(covariance) d, with
c = (X . Z, Y . Z). So the tilt is -inverse(covariance) c. cuda/plane.cuh mirrors this file.
To an orthographic camera every centre lies straight ahead, and the zoom does not depend on the depth.
"""

from typing import NamedTuple

import numpy as np

from mottle.jit import inline
from mottle.rasterizer.conventions import DILATION
from mottle.rasterizer.cpu.lanes import Lanes, at_most, lanes, sqrt
from mottle.rasterizer.cpu.maths import LN2, Vector, apply, cross, dot, mix, plus, scaled, times
from mottle.rasterizer.cpu.memory import load_repeated
from mottle.rasterizer.cpu.projection import FX, FY, Body, Lens

_EDGE_ON = 1e-10  # px^2 of dilation that keep a surfel's covariance invertible
_TINY = 1e-30

Matrix = tuple[Vector, Vector, Vector]


class Plane(NamedTuple):
    sides: Matrix  # the camera's axes, along the Gaussian's own
    ray: tuple[Lanes, Lanes]  # x / z and y / z of the ray to the centre
    place: tuple[Lanes, Lanes]  # of the centre on the image, in focal lengths from the principal point
    depth: Lanes
    zoom: tuple[Lanes, Lanes]
    scale: Vector
    steps: Matrix  # X, Y and Z per unit of length
    spreads: Matrix  # X, Y and Z
    dilation: Lanes
    determinant: Lanes  # of the dilated covariance
    inverses: tuple[Vector, Vector]  # inverse(covariance) (X, Y)
    stiffness: Vector  # in proportion to 1 / variance
    facing: Vector  # the unit normal away from the camera, along the Gaussian's axes
    inverse_length: Lanes  # of what `facing` was before it was normalised


@inline
def plane_of(body: Body, lens: Lens, view: np.ndarray, surfels: bool) -> Plane:
    right, down = apply(body.axes, lens.rotation[0]), apply(body.axes, lens.rotation[1])
    forward = apply(body.axes, lens.rotation[2])
    across, below, depth = plus(apply(lens.rotation, body.mean), lens.translation)
    inverse_depth = 1.0 / depth
    shrink = lanes(1.0) if lens.orthographic else inverse_depth
    place = across * shrink, below * shrink
    ray_x, ray_y = (lanes(0.0), lanes(0.0)) if lens.orthographic else place
    zoom_x, zoom_y = load_repeated(view, FX) * shrink, load_repeated(view, FY) * shrink
    scale = body.scale[0], body.scale[1], body.scale[2] * (0.0 if surfels else 1.0)
    steps = (
        mix(zoom_x, right, -zoom_x * ray_x, forward),
        mix(zoom_y, down, -zoom_y * ray_y, forward),
        scaled(inverse_depth, forward),
    )
    x, y, z = times(steps[0], scale), times(steps[1], scale), times(steps[2], scale)
    area, dilation = cross(x, y), lanes(_EDGE_ON if surfels else DILATION)
    determinant = dot(area, area) + dilation * (dot(x, x) + dot(y, y) + dilation)
    share = 1.0 / determinant
    inverses = (
        mix(share, cross(y, area), share * dilation, x),
        mix(share, cross(area, x), share * dilation, y),
    )

    first, second, third = _variances(scale)
    least = at_most(at_most(first, second), third)
    stiffness = least / first, least / second, least / third
    facing = times(stiffness, plus(mix(ray_x, right, ray_y, down), forward))
    inverse_length = 1.0 / sqrt(dot(facing, facing) + 1e-24)
    return Plane(
        (right, down, forward),
        (ray_x, ray_y),
        place,
        depth,
        (zoom_x, zoom_y),
        scale,
        steps,
        (x, y, z),
        dilation,
        determinant,
        inverses,
        stiffness,
        scaled(inverse_length, facing),
        inverse_length,
    )


@inline
def _variances(scale: Vector) -> Vector:
    return scale[0] * scale[0] + _TINY, scale[1] * scale[1] + _TINY, scale[2] * scale[2] + _TINY


@inline
def factored(xy: Lanes, yy: Lanes, determinant: Lanes) -> Vector:
    """u_dx, u_dy and v_dy of a covariance."""
    u_dx = sqrt(0.5 / LN2 * yy / determinant)
    return u_dx, -u_dx * (xy / yy), sqrt(0.5 / LN2 / yy)


@inline
def tilt_of(plane: Plane) -> tuple[Lanes, Lanes]:
    return -dot(plane.inverses[0], plane.spreads[2]), -dot(plane.inverses[1], plane.spreads[2])


@inline
def plane_grad(
    plane: Plane, grad: tuple[Lanes, ...], surfels: bool, orthographic: bool = False
) -> tuple[Vector, Matrix, Vector]:
    """From a planar splat's gradient: by the centre in the camera's frame, by `sides` and by the plain scales."""
    (right, down, forward), (x, y, z), (ray_x, ray_y) = plane.sides, plane.spreads, plane.ray
    solid = lanes(0.0 if surfels else 1.0)
    (tilt_x, tilt_y), tilt_x_grad, tilt_y_grad = tilt_of(plane), grad[8], grad[9]

    # With p = inverse(covariance) times the tilt's gradient, dL = -p . (dc + dcovariance tilt).
    z_grad = mix(-tilt_x_grad, plane.inverses[0], -tilt_y_grad, plane.inverses[1])
    xx, xy, yy = dot(x, x) + plane.dilation, dot(x, y), dot(y, y) + plane.dilation
    rest = scaled(solid / plane.determinant, plus(z, mix(tilt_x, x, tilt_y, y)))  # a surfel has no thickness
    x_grad = mix(tilt_x, z_grad, xy * tilt_y_grad - yy * tilt_x_grad, rest)
    y_grad = mix(tilt_y, z_grad, xy * tilt_x_grad - xx * tilt_y_grad, rest)
    if surfels:  # by the covariance, from sums in u and v
        u_dx, u_dy, v_dy = factored(xy, yy, plane.determinant)
        u, v = scaled(2 * LN2 / u_dx, plane.inverses[0]), scaled(4 * LN2 * LN2 * v_dy, y)
        by_u, by_v = mix(2.0 * grad[2], u, grad[3], v), mix(grad[3], u, 2.0 * grad[4], v)
        x_grad, y_grad = plus(x_grad, scaled(u_dx, by_u)), plus(y_grad, mix(u_dy, by_u, v_dy, by_v))

    facing = plane.facing
    facing_grad = plus(mix(-grad[12], right, -grad[13], down), scaled(-grad[14], forward))
    facing_grad = mix(solid, facing_grad, -solid * dot(facing, facing_grad), facing)
    ray_grad = scaled(plane.inverse_length, times(facing_grad, plane.stiffness))
    by_softness, variances = times(times(facing_grad, facing), plane.scale), _variances(plane.scale)
    scale_grad = plus(
        plus(times(x_grad, plane.steps[0]), times(y_grad, plane.steps[1])), times(z_grad, plane.steps[2])
    )
    scale_grad = (
        scale_grad[0] - 2.0 * by_softness[0] / variances[0],
        scale_grad[1] - 2.0 * by_softness[1] / variances[1],
        solid * (scale_grad[2] - 2.0 * by_softness[2] / variances[2]),
    )

    inverse_depth = 1.0 / plane.depth
    by_x = scaled(plane.zoom[0], times(x_grad, plane.scale))
    by_y = scaled(plane.zoom[1], times(y_grad, plane.scale))
    by_z = plus(scaled(inverse_depth, times(z_grad, plane.scale)), mix(-ray_x, by_x, -ray_y, by_y))
    sides_grad = (
        plus(by_x, mix(ray_x, ray_grad, -grad[12], facing)),
        plus(by_y, mix(ray_y, ray_grad, -grad[13], facing)),
        plus(by_z, mix(lanes(1.0), ray_grad, -grad[14], facing)),
    )
    if orthographic:
        return (lanes(0.0), lanes(0.0), -dot(z_grad, z) * inverse_depth), sides_grad, scale_grad
    ray_x_grad = dot(ray_grad, right) - dot(by_x, forward)
    ray_y_grad = dot(ray_grad, down) - dot(by_y, forward)
    # The ray and all three spreads are proportional to 1 / depth.
    by_inverse_depth = (
        ray_x_grad * ray_x + ray_y_grad * ray_y + dot(x_grad, x) + dot(y_grad, y) + dot(z_grad, z)
    )
    return scaled(inverse_depth, (ray_x_grad, ray_y_grad, -by_inverse_depth)), sides_grad, scale_grad
