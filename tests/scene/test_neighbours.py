import torch

from mottle.scene.neighbours import morton_order, neighbour_spacing

GRID = torch.cartesian_prod(*3 * [torch.arange(8.0)])


def test_spacing_on_a_grid_and_of_a_lone_point():
    torch.testing.assert_close(neighbour_spacing(0.5 * GRID), torch.full((512,), 0.5))
    assert neighbour_spacing(GRID[:1]).tolist() == [0]


def test_morton_order_fills_one_cube_before_the_next():
    ordered = GRID[morton_order(GRID)]
    for side in (2, 4):
        cubes = ordered.view(-1, side**3, 3)
        assert (cubes.amax(dim=1) - cubes.amin(dim=1) == side - 1).all()
