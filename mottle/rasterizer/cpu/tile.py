"""What the blends share, so that every pass makes the same decisions to the bit.

A job is one tile, made of 16 blocks of 4x4 pixels. A lane is one pixel of a block.
"""

import numpy as np

from mottle.jit import inline
from mottle.rasterizer.conventions import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE
from mottle.rasterizer.cpu.binning import TILE
from mottle.rasterizer.cpu.ellipses import DEPTH, GEOMETRY_SIZE, REACH, U_DX, U_DY, V_DY, X, Y
from mottle.rasterizer.cpu.lanes import (
    WIDTH,
    Lanes,
    Mask,
    at_most,
    bits,
    floor,
    lane_numbers,
    multiply_add,
    where,
)
from mottle.rasterizer.cpu.maths import exp2
from mottle.rasterizer.cpu.memory import (
    Local,
    load,
    load_repeated,
    store,
)
from mottle.rasterizer.cpu.shuffles import swap_quarters
from mottle.rasterizer.cpu.threads import job_count

# Images are planes [PLANES, height, width], padded with zeros to whole tiles: four features, then these.
FEATURES = 4
DEPTH_PLANE, ALPHA_PLANE = 4, 5
PLANES = 6

BLOCK = 4  # pixels a side
ALL_BLOCKS = 2**WIDTH - 1
# A tile's state holds, block by block, one vector for each of these. The planes come first.
LIGHT, OWED, PIXEL_X, PIXEL_Y = (WIDTH * plane for plane in range(PLANES, PLANES + 4))
DEPTH_SUM, ALPHA = WIDTH * DEPTH_PLANE, WIDTH * ALPHA_PLANE
BLOCK_SIZE = WIDTH * (PLANES + 4)
STATE_SIZE = WIDTH * BLOCK_SIZE
BATCH = 32  # splats culled at a time
LOOKAHEAD = 8


def planes_shape(width: int, height: int) -> tuple[int, int, int]:
    return PLANES, job_count(height, TILE) * TILE, job_count(width, TILE) * TILE


@inline
def start_tile(state: Local, left: int, top: int, width: int, height: int) -> int:
    """Clear the state, and return one bit for each block that lies in the image."""
    down = floor(lane_numbers() * (1 / BLOCK))
    across = lane_numbers() - BLOCK * down
    lit = 0
    for block in range(WIDTH):
        at = block * BLOCK_SIZE
        x = across + (left + (block & 3) * BLOCK) + 0.5
        y = down + (top + (block >> 2) * BLOCK) + 0.5
        inside = (x < width) & (y < height)
        for plane in range(PLANES):
            store(state, at + plane * WIDTH, 0.0)
        store(state, at + LIGHT, where(inside, 1.0, 0.0))
        store(state, at + PIXEL_X, x)
        store(state, at + PIXEL_Y, y)
        lit |= (bits(inside) != 0) << block
    return lit


@inline
def copy_tile(state: Local, planes: np.ndarray, left: int, top: int, to_planes: bool) -> None:
    _, height, width = planes.shape
    for plane in range(len(planes)):
        for band in range(BLOCK):
            in_planes = (plane * height + top + band * BLOCK) * width + left
            in_state = band * BLOCK * BLOCK_SIZE + plane * WIDTH
            if to_planes:
                _copy_band(state, in_state, np.int64(BLOCK_SIZE), planes, in_planes, width)
            else:
                _copy_band(planes, in_planes, width, state, in_state, np.int64(BLOCK_SIZE))


@inline
def _copy_band(source: Local, at: int, step: int, target: Local, to: int, target_step: int) -> None:
    four = load(source, at), load(source, at + step), load(source, at + 2 * step), load(source, at + 3 * step)
    for value in swap_quarters(four):
        store(target, to, value)
        to += target_step


@inline
def read_splat(geometry: np.ndarray, row: int) -> tuple[Lanes, ...]:
    at = row * GEOMETRY_SIZE
    return (
        load_repeated(geometry, at + X),
        load_repeated(geometry, at + Y),
        load_repeated(geometry, at + U_DX),
        load_repeated(geometry, at + U_DY),
        load_repeated(geometry, at + V_DY),
        load_repeated(geometry, at + REACH),
    )


@inline
def read_values(geometry: np.ndarray, features: np.ndarray, row: int) -> tuple[Lanes, ...]:
    at = row * FEATURES
    return (
        load_repeated(features, at),
        load_repeated(features, at + 1),
        load_repeated(features, at + 2),
        load_repeated(features, at + 3),
        load_repeated(geometry, row * GEOMETRY_SIZE + DEPTH),
    )


@inline
def alpha_at(
    pixel_x: Lanes, pixel_y: Lanes, light: Lanes, splat: tuple[Lanes, ...]
) -> tuple[Lanes, Mask, Lanes, Lanes]:
    """A splat's alpha in pixels with so much `light` left, the pixels that take it, u and v. It serves any width.

    Every pass calls this, and must agree to the bit on which pixels take the splat.
    """
    x, y, u_dx, u_dy, v_dy, reach = splat
    dy = pixel_y - y
    u, v = multiply_add(u_dx, pixel_x - x, u_dy * dy), v_dy * dy
    exponent = multiply_add(-u, u, multiply_add(-v, v, reach))
    taken = (exponent >= 0.0) & (light >= MIN_TRANSMITTANCE)
    alpha = where(taken, at_most(MIN_ALPHA * exp2(where(taken, exponent, 0.0)), MAX_ALPHA), 0.0)
    return alpha, taken, u, v


@inline
def cover(state: Local, at: int, splat: tuple[Lanes, ...]) -> tuple[Lanes, Lanes, Mask, Lanes, Lanes]:
    """Dim a block by a splat. Returns alpha, the light before it, the pixels that take it, u and v."""
    light = load(state, at + LIGHT)
    alpha, taken, u, v = alpha_at(load(state, at + PIXEL_X), load(state, at + PIXEL_Y), light, splat)
    store(state, at + LIGHT, multiply_add(-alpha, light, light))
    return alpha, light, taken, u, v
