"""From Gaussians in the world to ellipses on the image, and back. A lane is one Gaussian."""

from typing import NamedTuple

import numpy as np

from mottle.jit import inline
from mottle.rasterizer.conventions import DILATION, JACOBIAN_MARGIN, MIN_QUATERNION_NORM2
from mottle.rasterizer.cpu.lanes import Lanes, Mask, at_least, at_most, lanes, sqrt, where
from mottle.rasterizer.cpu.maths import (
    Vector,
    apply,
    apply_transposed,
    cross,
    dot,
    exp,
    mix,
    plus,
    scaled,
    times,
)
from mottle.rasterizer.cpu.memory import load_repeated, load_rows, load_some
from mottle.rasterizer.cpu.motion import Moving, slice_of
from mottle.rasterizer.stages import GAIN

# Where `pack_view` puts things, after the rotation.
TRANSLATION, POSITION, FX, FY, CX, CY, IMAGE_WIDTH, IMAGE_HEIGHT, NEAR = 9, 12, *range(15, 22)
_GAIN = GAIN.start


class Table(NamedTuple):
    """`Columns` as arrays."""

    means: np.ndarray
    scales: np.ndarray
    rotations: np.ndarray
    opacities: np.ndarray
    sh: np.ndarray
    motion: np.ndarray


class Lens(NamedTuple):
    rotation: tuple[Vector, Vector, Vector]  # the camera's axes in the world
    translation: Vector
    position: Vector
    orthographic: np.bool_  # a constant in the kernels of training, which so lose that case


class Body(NamedTuple):
    """Gaussians with their stored values decoded."""

    mean: Vector
    scale: Vector
    quaternion: tuple[Lanes, Vector]  # of unit length
    inverse_length: Lanes  # of the stored quaternion
    axes: tuple[Vector, Vector, Vector]
    opacity: Lanes
    transparency: Lanes  # 1 - opacity without cancellation, if encoded
    fade: Lanes  # what is left of `opacity` at this time
    valid: Mask


class ImageAxis(NamedTuple):
    """Perspective along x or y of the image."""

    center: Lanes  # in pixels
    offset: Lanes  # of the centre from the principal point
    is_anchor: Mask  # False where perspective is linearised at the margin instead
    zoom: Lanes  # pixels per unit across the view
    lean: Lanes  # pixels per unit of depth
    in_world: Vector  # pixels per unit of each world axis
    in_body: Vector  # pixels per unit of each of the Gaussian's axes
    spread: Vector  # pixels per standard deviation: the covariance is made of these rows' dot products


class Footprint(NamedTuple):
    x: ImageAxis
    y: ImageAxis
    depth: Lanes
    area: Vector  # x.spread cross y.spread; its square is the determinant before dilation
    area2: Lanes
    dilation: Lanes  # px^2
    added: Lanes  # what dilation adds to the determinant


class BodyGrad(NamedTuple):
    """By the stored values."""

    mean: Vector
    scale: Vector
    rotation: tuple[Lanes, Lanes, Lanes, Lanes]
    opacity: Lanes


@inline
def read_lens(view: np.ndarray, orthographic: bool = False) -> Lens:
    rotation = _repeated(view), _repeated(view[3:]), _repeated(view[6:])
    return Lens(rotation, _repeated(view[TRANSLATION:]), _repeated(view[POSITION:]), np.bool_(orthographic))


@inline
def _repeated(values: np.ndarray) -> Vector:
    return load_repeated(values, 0), load_repeated(values, 1), load_repeated(values, 2)


@inline
def read_gain(view: np.ndarray) -> Vector:
    return _repeated(view[_GAIN:])


@inline
def read_mean(table: Table, moving: Moving | None, first: int, count: int) -> Vector:
    mean = load_rows(table.means, first, count, 3)
    if moving is not None:
        mean = plus(mean, slice_of(table.motion, moving, first, count)[0])
    return mean


@inline
def read_body(table: Table, moving: Moving | None, first: int, count: int, encoded: bool) -> Body:
    mean, fade = load_rows(table.means, first, count, 3), lanes(1.0)
    scale = load_rows(table.scales, first, count, 3)
    w, x, y, z = load_rows(table.rotations, first, count, 4)
    opacity = transparency = load_some(table.opacities, first, count)
    if moving is not None:
        shift, turn, fade = slice_of(table.motion, moving, first, count)
        mean, w, x, y, z = plus(mean, shift), w + turn[0], x + turn[1], y + turn[2], z + turn[3]
    length2 = w * w + x * x + y * y + z * z
    # Zero times a value is zero only if the value is finite. A bad mean shows in the projection.
    nought = scale[0] * 0.0 + scale[1] * 0.0 + scale[2] * 0.0 + opacity * 0.0 + length2 * 0.0
    valid = (nought == 0.0) & (length2 > MIN_QUATERNION_NORM2)
    if encoded:
        scale = exp(scale[0]), exp(scale[1]), exp(scale[2])
        odds_against = exp(-opacity)
        opacity = 1.0 / (1.0 + odds_against)
        transparency = odds_against * opacity

    inverse_length = 1.0 / sqrt(length2)
    w, x, y, z = w * inverse_length, x * inverse_length, y * inverse_length, z * inverse_length
    x2, y2, z2 = x + x, y + y, z + z
    axes = (
        (1.0 - y * y2 - z * z2, x * y2 + w * z2, x * z2 - w * y2),
        (x * y2 - w * z2, 1.0 - x * x2 - z * z2, y * z2 + w * x2),
        (x * z2 + w * y2, y * z2 - w * x2, 1.0 - x * x2 - y * y2),
    )
    return Body(mean, scale, (w, (x, y, z)), inverse_length, axes, opacity, transparency, fade, valid)


@inline
def footprint_of(body: Body, lens: Lens, view: np.ndarray, dilation: float = DILATION) -> Footprint:
    right, down, _ = lens.rotation
    across, below, depth = plus(apply(lens.rotation, body.mean), lens.translation)
    inverse_depth = lanes(1.0) if lens.orthographic else 1.0 / depth
    x = _image_axis(body, lens, right, across, inverse_depth, view[FX:])
    y = _image_axis(body, lens, down, below, inverse_depth, view[FY:])
    area = cross(x.spread, y.spread)
    widening = lanes(dilation)
    added = widening * (dot(x.spread, x.spread) + dot(y.spread, y.spread) + widening)
    return Footprint(x, y, depth, area, dot(area, area), widening, added)


@inline
def _image_axis(
    body: Body, lens: Lens, side: Vector, across: Lanes, inverse_depth: Lanes, intrinsics: np.ndarray
) -> ImageAxis:
    principal, size = load_repeated(intrinsics, CX - FX), load_repeated(intrinsics, IMAGE_WIDTH - FX)
    zoom = load_repeated(intrinsics, 0) * inverse_depth
    offset = zoom * across
    center = offset + principal
    anchor = at_most(at_least(center, -JACOBIAN_MARGIN * size), (1 + JACOBIAN_MARGIN) * size)
    lean = lanes(0.0) if lens.orthographic else (principal - anchor) * inverse_depth
    in_world = mix(zoom, side, lean, lens.rotation[2])
    in_body = apply(body.axes, in_world)
    return ImageAxis(
        center, offset, anchor == center, zoom, lean, in_world, in_body, times(in_body, body.scale)
    )


@inline
def footprint_grad(
    body: Body, lens: Lens, footprint: Footprint, grad: tuple[Lanes, ...], encoded: bool, antialiased: bool
) -> tuple[BodyGrad, Vector, Vector, Vector]:
    """From GEOMETRY_GRAD: by the body, by its centre in the camera's frame, and by each `in_world`."""
    x, y = footprint.x, footprint.y
    x_grad, y_grad, xx_grad, xy_grad, yy_grad, log_opacity_grad, depth_grad, _ = grad

    xx_grad, yy_grad = xx_grad + xx_grad, yy_grad + yy_grad
    x_spread_grad = mix(xx_grad, x.spread, xy_grad, y.spread)
    y_spread_grad = mix(yy_grad, y.spread, xy_grad, x.spread)
    if antialiased:  # log opacity gains (log area2 - log(area2 + added)) / 2
        share = log_opacity_grad / (footprint.area2 + footprint.added)
        by_area, by_spread = share * (footprint.added / footprint.area2), -footprint.dilation * share
        x_spread_grad = plus(
            x_spread_grad, mix(by_area, cross(y.spread, footprint.area), by_spread, x.spread)
        )
        y_spread_grad = plus(
            y_spread_grad, mix(by_area, cross(footprint.area, x.spread), by_spread, y.spread)
        )

    scale_grad = plus(times(x_spread_grad, x.in_body), times(y_spread_grad, y.in_body))
    opacity_grad = log_opacity_grad / body.opacity
    if encoded:
        scale_grad = times(scale_grad, body.scale)
        opacity_grad = log_opacity_grad * body.transparency

    # A small turn t about the body's own axes changes `in_body` by in_body x t, and the unit
    # quaternion q by q (0, t / 2). So the gradient by q is 2 q (0, torque).
    x_body_grad, y_body_grad = times(x_spread_grad, body.scale), times(y_spread_grad, body.scale)
    torque = plus(cross(x_body_grad, x.in_body), cross(y_body_grad, y.in_body))
    torque = scaled(2.0 * body.inverse_length, torque)
    real, imaginary = body.quaternion
    i_grad, j_grad, k_grad = plus(scaled(real, torque), cross(imaginary, torque))
    rotation_grad = -dot(imaginary, torque), i_grad, j_grad, k_grad

    x_world_grad = apply_transposed(body.axes, x_body_grad)
    y_world_grad = apply_transposed(body.axes, y_body_grad)
    if not lens.orthographic:
        forward, inverse_depth = lens.rotation[2], 1.0 / footprint.depth
        x_grad -= where(x.is_anchor, dot(x_world_grad, forward) * inverse_depth, 0.0)
        y_grad -= where(y.is_anchor, dot(y_world_grad, forward) * inverse_depth, 0.0)
        # `offset` and `in_world` are proportional to 1 / depth.
        by_inverse_depth = (
            x_grad * x.offset
            + y_grad * y.offset
            + dot(x_world_grad, x.in_world)
            + dot(y_world_grad, y.in_world)
        )
        depth_grad -= by_inverse_depth * inverse_depth
    point_grad = x_grad * x.zoom, y_grad * y.zoom, depth_grad
    mean_grad = apply_transposed(lens.rotation, point_grad)
    return (
        BodyGrad(mean_grad, scale_grad, rotation_grad, opacity_grad),
        point_grad,
        x_world_grad,
        y_world_grad,
    )


@inline
def ray_to(mean: Vector, lens: Lens) -> tuple[Vector, Lanes]:
    """The unit vector from the camera to the centre, and 1 / distance. Parallel rays are the camera's axis."""
    ray = lens.rotation[2] if lens.orthographic else mix(lanes(1.0), mean, lanes(-1.0), lens.position)
    inverse_distance = 1.0 / sqrt(dot(ray, ray))
    return scaled(inverse_distance, ray), inverse_distance


@inline
def ray_grad(direction: Vector, inverse_distance: Lanes, direction_grad: Vector) -> Vector:
    """By the centre. Moving along the ray does not turn it."""
    along = dot(direction, direction_grad)
    return mix(inverse_distance, direction_grad, -along * inverse_distance, direction)
