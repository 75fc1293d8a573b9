"""Where a splat can be seen: inside u^2 + v^2 <= reach, in the terms of GEOMETRY."""

from mottle.jit import inline
from mottle.rasterizer.cpu.lanes import Lanes, Mask, at_least, at_most
from mottle.rasterizer.stages import GEOMETRY

# This back end keeps reach = log2(opacity / MIN_ALPHA) in the scratch column.
X, Y, U_DX, U_DY, V_DY, _, DEPTH, REACH = range(len(GEOMETRY))
GEOMETRY_SIZE = len(GEOMETRY)

SLACK = 1.001  # culling is this much more generous than blending, so that rounding never drops a pixel


@inline
def touches(
    u_dx: Lanes, u_dy: Lanes, v_dy: Lanes, reach: Lanes, left: Lanes, top: Lanes, right: Lanes, bottom: Lanes
) -> Mask:
    """Whether the ellipse meets a rectangle, whose sides are measured from the ellipse's centre.

    The rectangle's best point lies on its row nearest to the centre, or on its nearest column.
    """
    dy = at_most(at_least(top, 0.0), bottom)
    shear = u_dy * dy
    u = at_most(at_least(u_dx * left + shear, 0.0), u_dx * right + shear)
    v = v_dy * dy
    on_row = u * u + v * v

    shear = u_dx * at_most(at_least(left, 0.0), right)
    dy = at_most(at_least(shear * (-u_dy / (u_dy * u_dy + v_dy * v_dy)), top), bottom)
    u, v = shear + u_dy * dy, v_dy * dy
    return at_most(on_row, u * u + v * v) <= reach * SLACK
