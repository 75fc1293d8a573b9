import torch

from mottle.scene.neighbours import morton_order, neighbour_spacing

GRID = torch.cartesian_prod(*3 * [torch.arange(8.0)])


def test_spacing_on_a_grid_and_of_very_few_points():
    torch.testing.assert_close(neighbour_spacing(0.5 * GRID), torch.full((512,), 0.5))
    assert neighbour_spacing(GRID[:1]).tolist() == [0] and neighbour_spacing(GRID[:2]).tolist() == [1, 1]


def test_spacing_is_never_too_small_and_seldom_much_too_large():
    points = torch.randn(3000, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([3, 1, 0.1])
    exact = torch.cdist(points.double(), points.double()).topk(4, largest=False).values[:, 1:]
    ratios = neighbour_spacing(points) / exact.square().mean(dim=1).sqrt()
    assert ratios.min() > 0.999 and ratios.median() < 1.05 and ratios.quantile(0.99) < 1.7


def test_morton_order_fills_one_cube_before_the_next():
    ordered = GRID[morton_order(GRID)]
    for side in (2, 4):
        cubes = ordered.view(-1, side**3, 3)
        assert (cubes.amax(dim=1) - cubes.amin(dim=1) == side - 1).all()
