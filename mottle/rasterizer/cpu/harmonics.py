"""Colour from spherical harmonics, and its derivative.

The basis is evaluated with a lane per Gaussian. It is then turned to a lane per coefficient, so that
only the drawn Gaussians' coefficients are read, each in three loads.
"""

import numpy as np

from mottle.jit import inline
from mottle.rasterizer.cpu.lanes import WIDTH, Lanes, lane_numbers, lanes, lowest_bit, where
from mottle.rasterizer.cpu.maths import Vector
from mottle.rasterizer.cpu.memory import (
    Local,
    load,
    load_repeated,
    load_rows,
    local_floats,
    store,
    store_rows,
    store_some,
)
from mottle.rasterizer.cpu.shuffles import totals
from mottle.scene.harmonics import C0, C1, C2_XY, C2_ZZ, C3_XXX, C3_XYZ, C3_XZZ, C3_ZZZ

BASIS_SIZE = WIDTH * WIDTH  # 16 Gaussians by 16 coefficients
COLORS_SIZE = WIDTH * 4  # 16 Gaussians by RGB and padding


@inline
def write_basis(direction: Vector, basis: Local) -> None:
    x, y, z = direction
    xx, yy, zz, xy = x * x, y * y, z * z, x * y
    flank = -C3_XZZ * (5.0 * zz - 1.0)
    values = (
        lanes(C0),
        -C1 * y,
        C1 * z,
        -C1 * x,
        C2_XY * xy,
        -C2_XY * y * z,
        C2_ZZ * (3.0 * zz - 1.0),
        -C2_XY * x * z,
        C2_XY / 2 * (xx - yy),
        -C3_XXX * y * (3.0 * xx - yy),
        C3_XYZ * xy * z,
        flank * y,
        C3_ZZZ * z * (5.0 * zz - 3.0),
        flank * x,
        C3_XYZ / 2 * z * (xx - yy),
        -C3_XXX * x * (xx - 3.0 * yy),
    )
    store_rows(basis, 0, WIDTH, values)


@inline
def basis_grad(direction: Vector, g: tuple[Lanes, ...]) -> Vector:
    """By the direction, from the gradient `g` by each basis function."""
    x, y, z = direction
    zz, xy, split = z * z, x * y, x * x - y * y
    flank = -C3_XZZ * (5.0 * zz - 1.0)
    # What multiplies x y, and (x^2 - y^2) / 2.
    by_xy, by_split = C2_XY * g[4] + C3_XYZ * z * g[10], C2_XY * g[8] + C3_XYZ * z * g[14]
    x_grad = -C1 * g[3] + by_xy * y + by_split * x - C2_XY * z * g[7] + flank * g[13]
    x_grad -= 3 * C3_XXX * (2.0 * xy * g[9] + split * g[15])
    y_grad = -C1 * g[1] + by_xy * x - by_split * y - C2_XY * z * g[5] + flank * g[11]
    y_grad -= 3 * C3_XXX * (split * g[9] - 2.0 * xy * g[15])
    z_grad = C1 * g[2] - C2_XY * (y * g[5] + x * g[7]) + 6 * C2_ZZ * z * g[6]
    z_grad += C3_XYZ * (xy * g[10] + 0.5 * split * g[14]) + C3_ZZZ * (15.0 * zz - 3.0) * g[12]
    z_grad -= 10 * C3_XZZ * z * (y * g[11] + x * g[13])
    return x_grad, y_grad, z_grad


@inline
def colors_of(sh: np.ndarray, first: int, drawn: int, active: int, direction: Vector) -> Vector:
    """Unclamped colours of the rows from `first` whose bits are set in `drawn`, from `active` coefficients.

    A colour is not finite if any coefficient is not, active or otherwise.
    """
    basis = local_floats(BASIS_SIZE)
    write_basis(direction, basis)
    red, green, blue = weighted_sums(sh, first, drawn, active, basis)
    return red + 0.5, green + 0.5, blue + 0.5


@inline
def weighted_sums(sh: np.ndarray, first: int, drawn: int, active: int, basis: Local) -> Vector:
    """Each drawn row's coefficients times its row of `basis`; zero in the others."""
    sums, zero = local_floats(COLORS_SIZE), lanes(0.0)
    store_rows(sums, 0, WIDTH, (zero, zero, zero, zero))
    stored = sh.shape[1]
    while drawn:
        lane = lowest_bit(drawn)
        drawn &= drawn - 1
        weights = where(lane_numbers() < active, load(basis, lane * WIDTH), zero)
        red, green, blue = load_rows(sh, (first + lane) * stored, stored, 3)
        store_some(sums, 4 * lane, 4, totals((weights * red, weights * green, weights * blue)))
    return load_rows(sums, 0, WIDTH, 4)[:3]


@inline
def write_unclamped_grad(
    colors: np.ndarray, first: int, count: int, grad: Vector, unclamped_grad: Local
) -> None:
    red, green, blue, _ = load_rows(colors, first, count, 4)
    store(unclamped_grad, 0, where(red > 0.0, grad[0], 0.0))
    store(unclamped_grad, WIDTH, where(green > 0.0, grad[1], 0.0))
    store(unclamped_grad, 2 * WIDTH, where(blue > 0.0, grad[2], 0.0))


@inline
def direction_grad(
    sh: np.ndarray, first: int, drawn: int, active: int, direction: Vector, unclamped_grad: Local
) -> Vector:
    by_basis = local_floats(BASIS_SIZE)
    for lane in range(WIDTH):
        store(by_basis, lane * WIDTH, 0.0)
    while drawn:
        lane = lowest_bit(drawn)
        drawn &= drawn - 1
        red, green, blue = load_rows(sh, (first + lane) * sh.shape[1], active, 3)
        total = red * load_repeated(unclamped_grad, lane) + green * load_repeated(
            unclamped_grad, WIDTH + lane
        )
        store(by_basis, lane * WIDTH, total + blue * load_repeated(unclamped_grad, 2 * WIDTH + lane))
    return basis_grad(direction, load_rows(by_basis, 0, WIDTH, WIDTH))


@inline
def coefficients_grad(basis: Local, unclamped_grad: Local, lane: int) -> Vector:
    """By one Gaussian's red, green and blue coefficients, with a lane per coefficient."""
    weights = load(basis, lane * WIDTH)
    return (
        weights * load_repeated(unclamped_grad, lane),
        weights * load_repeated(unclamped_grad, WIDTH + lane),
        weights * load_repeated(unclamped_grad, 2 * WIDTH + lane),
    )
