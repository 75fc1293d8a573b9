"""The demo's subject: a lighthouse island in a wooden dish. Z is up and the sea is at z = 0."""

from mottle.datasets.demo.paints import mottled, plain, sea, striped, wood
from mottle.datasets.demo.shapes import Paint, Shape, ball, block, cone, torus

RADIUS = 1.15  # of a sphere about the origin that holds everything

MEADOW, HILL = 0.10, 0.24  # the heights of the two terraces
BEACHES = [(0.0, 0.12, 0.62), (0.36, 0.02, 0.42), (-0.33, 0.0, 0.40)]  # x, y, radius
ROCKS = [(-0.80, 0.22, 0.075), (-0.72, 0.36, 0.05), (0.52, 0.66, 0.07), (0.64, 0.57, 0.04), (0.8, -0.3, 0.05)]

RED, WHITE, NAVY, YELLOW = 0xE8483C, 0xFBF6EC, 0x2F4A6E, 0xFFCB45
GRASS = mottled(0x7CC24A, 0xA3D35A, 11)
STONE = mottled(0x9A97A0, 0xC2BBB4, 22)
TIMBER = plain(0x8A5A38)


def island() -> list[Shape]:
    return [
        *_placed(_lighthouse(), -0.17, 0.24, HILL, turn=10),
        *_placed(_cottage(), 0.33, -0.02, MEADOW, turn=-20),
        *_placed(_pine(), 0.20, 0.46, MEADOW, scale=1.15),
        *_placed(_pine(), 0.40, 0.33, MEADOW, scale=0.85),
        *_placed(_pine(), -0.53, 0.06, MEADOW, scale=0.75),
        *_placed(_leafy_tree(mottled(0xF590B0, 0xFCC2D2, 34)), -0.40, -0.15, MEADOW),
        *_placed(_leafy_tree(mottled(0xF59427, 0xFCC23C, 34)), 0.60, 0.14, MEADOW, turn=70, scale=0.8),
        *_placed(_pier(), 0.08, -0.58, 0, turn=8),
        *_placed(_sailboat(), -0.42, -0.66, 0, turn=62),
        *_placed(_buoy(), -0.22, 0.85, 0),
        torus(striped(RED, WHITE, 0.11, (1, 0.4, 0)), 0.055, 0.024).glossy(0.4).at(0.52, -0.62, 0.008),
        *_garden(),
        *_ground(),
    ]


def _placed(
    shapes: list[Shape], x: float, y: float, z: float, *, turn: float = 0, scale: float = 1
) -> list[Shape]:
    return [shape.stretched(scale, scale, scale).turned(turn).at(x, y, z) for shape in shapes]


def _ground() -> list[Shape]:
    sand, cliff = mottled(0xF3DBA2, 0xEBCB8C, 16), mottled(0xA99684, 0xCDBBA2, 18)
    dish = wood(0xD19A5E, 0x9A6238)
    return [
        cone(GRASS, 0.30, 0.29, 0.04, 0.019).at(-0.15, 0.25, HILL - 0.04),
        cone(cliff, 0.33, 0.27, HILL - 0.02).at(-0.15, 0.25, 0),
        *(cone(GRASS, r - 0.09, r - 0.1, MEADOW, 0.035).at(x, y, 0) for x, y, r in BEACHES),
        *(cone(sand, r + 0.07, r - 0.09, 0.08, 0.02).at(x, y, -0.035) for x, y, r in BEACHES),
        *(ball(STONE, r).stretched(1.15, 0.95, 0.9).turned(400 * x).at(x, y, 0.01) for x, y, r in ROCKS),
        cone(sea([(x, y, r + 0.03) for x, y, r in BEACHES] + ROCKS), 1.0, 1.0, 0.12, 0.02)
        .glossy(0.12)
        .at(0, 0, -0.12),
        cone(dish, 1.0, 1.07, 0.15, 0.03).glossy(0.2).at(0, 0, -0.22),
    ]


def _lighthouse() -> list[Shape]:
    return [
        cone(STONE, 0.155, 0.145, 0.05),
        cone(striped(RED, WHITE, 0.2), 0.13, 0.085, 0.47).glossy(0.3).at(0, 0, 0.03),
        block(plain(NAVY), (0.06, 0.04, 0.1), 0.018).at(0, -0.115, 0.03),
        *(block(plain(NAVY), (0.035, 0.22, 0.05), 0.015).turned(turn).at(0, 0, 0.29) for turn in (0, 90)),
        cone(plain(NAVY), 0.10, 0.135, 0.04).glossy(0.3).at(0, 0, 0.48),
        torus(plain(WHITE), 0.12, 0.011).at(0, 0, 0.535),
        cone(plain(YELLOW), 0.07, 0.07, 0.12).glossy(0.5).at(0, 0, 0.51),
        cone(plain(RED), 0.115, 0.0, 0.10).glossy(0.4).at(0, 0, 0.62),
        ball(plain(YELLOW), 0.02).glossy(0.5).at(0, 0, 0.73),
    ]


def _cottage() -> list[Shape]:
    walls, glass = plain(0xFCEFD6), plain(0x4C9BD0)
    tiles = striped(0xE0643C, 0xC24A30, 0.045, edge=0.6)
    shapes = [
        block(walls, (0.22, 0.30, 0.17)),
        block(walls, (0.22, 0.325, 0.105), 0.004, taper=0).at(0, 0, 0.15),
        *(
            block(tiles, (0.205, 0.36, 0.026)).at(0.092, 0, 0).turned(43, "y").turned(turn).at(0, 0, 0.262)
            for turn in (0, 180)
        ),
        block(STONE, (0.05, 0.05, 0.13)).at(0.05, 0.08, 0.21),
        block(plain(0x2C8C8C), (0.02, 0.06, 0.115)).at(-0.105, 0, 0),
        *(block(glass, (0.232, 0.05, 0.055)).glossy(0.4).at(0, y, 0.06) for y in (-0.09, 0.09)),
        block(glass, (0.08, 0.312, 0.06)).glossy(0.4).at(0, 0, 0.06),
    ]
    return [shape.turned(90) for shape in shapes]


def _pine() -> list[Shape]:
    needles = mottled(0x1F7F58, 0x3A9E62, 26)
    tiers = [(0.125, 0.16, 0.06), (0.10, 0.15, 0.15), (0.072, 0.14, 0.24)]
    return [cone(TIMBER, 0.024, 0.02, 0.1), *(cone(needles, r, 0, h).at(0, 0, z) for r, h, z in tiers)]


def _leafy_tree(leaves: Paint) -> list[Shape]:
    crown = [
        (0, 0, 0.24, 0.095),
        (0.07, 0.02, 0.18, 0.07),
        (-0.06, 0.05, 0.19, 0.068),
        (-0.02, -0.07, 0.18, 0.066),
    ]
    return [cone(TIMBER, 0.024, 0.016, 0.18), *(ball(leaves, r).at(x, y, z) for x, y, z, r in crown)]


def _pier() -> list[Shape]:
    planks = (plain(0xD3A066), plain(0xB98450))
    return [
        *(block(planks[i % 2], (0.15, 0.056, 0.02)).at(0, 0.15 - 0.058 * i, 0.05) for i in range(7)),
        *(cone(TIMBER, 0.016, 0.016, 0.13).at(x, y, -0.02) for x in (-0.08, 0.08) for y in (-0.2, -0.02)),
    ]


def _sailboat() -> list[Shape]:
    sail = block(plain(WHITE), (0.14, 0.014, 0.24), 0.005, taper=0).turned(90)
    return [
        cone(plain(YELLOW), 0.045, 0.07, 0.07).stretched(1, 2.3, 1).glossy(0.4).at(0, 0, -0.015),
        cone(plain(0xB98450), 0.052, 0.052, 0.03).stretched(1, 2.5, 1).at(0, 0, 0.03),
        cone(TIMBER, 0.009, 0.009, 0.3, 0.008).at(0, 0, 0.04),
        sail.sheared(-0.27).at(0, 0.08, 0.085),
        block(plain(RED), (0.11, 0.014, 0.19), 0.005, taper=0).turned(90).sheared(0.28).at(0, -0.07, 0.085),
    ]


def _buoy() -> list[Shape]:
    return [
        cone(striped(RED, WHITE, 0.09), 0.045, 0.012, 0.12).glossy(0.4).at(0, 0, -0.01),
        ball(plain(YELLOW), 0.02).at(0, 0, 0.115),
    ]


def _garden() -> list[Shape]:
    steps = [(0.22, -0.20), (0.13, -0.25), (0.06, -0.33), (0.03, -0.21), (-0.04, -0.14)]
    bushes = [(0.52, -0.19, 0.045), (0.58, -0.12, 0.035), (-0.18, -0.27, 0.04), (0.02, 0.57, 0.04)]
    return [
        *(cone(plain(0xE9E0CE), 0.036, 0.034, 0.03).at(x, y, MEADOW - 0.02) for x, y in steps),
        *(
            block(STONE, (0.11, 0.1, 0.04 * i)).turned(14).at(-0.06 - 0.01 * i, -0.11 + 0.035 * i, MEADOW)
            for i in (1, 2, 3)
        ),
        *(ball(mottled(0x3E9B4A, 0x6DBB4C, 50), r).at(x, y, MEADOW + r / 2) for x, y, r in bushes),
    ]
