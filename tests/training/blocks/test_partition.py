import numpy as np
import pytest
import torch

from mottle import Camera
from mottle.training.paging.blocks import partition


def ground(count):
    """Points on a strip, 16 long and 1 wide."""
    return torch.rand(count, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([16, 1, 0])


def flight():
    """Each camera sees about 1 of the strip."""
    return [
        Camera.look_at((x + 0.5, 0.5, 1), (x + 0.5, 0.5, 0), up=(0, 1, 0), width=8, height=8)
        for x in range(16)
    ]


@pytest.mark.parametrize(("count", "blocks"), [(1000, 2), (1000, 7), (3, 8), (0, 4)])
def test_blocks_share_out_the_rows_evenly(count, blocks):
    parts = partition.cut(ground(count), blocks, torch.Generator().manual_seed(0))
    sizes = [len(part) for part in parts]
    assert len(parts) == blocks and max(sizes) - min(sizes) <= 1
    assert torch.equal(torch.cat(parts).sort().values, torch.arange(count))


def test_blocks_are_compact_and_their_boundaries_move():
    points = ground(4000)
    one, other = (partition.cut(points, 4, torch.Generator().manual_seed(seed)) for seed in (0, 1))
    assert all(points[part, 0].max() - points[part, 0].min() < 5.5 for part in one)
    assert not any(torch.equal(part, its) for part in one for its in other)


def test_a_block_gets_the_views_that_face_it():
    points, sight = ground(4000), partition.Frustums(flight())
    assert np.flatnonzero(sight.shares(points[(points[:, 0] > 4) & (points[:, 0] < 7)])).tolist() == [4, 5, 6]
    assert sight.shares(points + torch.tensor([0, 0, 5])).all()  # behind them all
    assert 1 <= partition.blocks_per_view(flight(), points.double().numpy(), 4) < 1.5
    assert partition.blocks_per_view(flight(), np.empty((0, 3)), 4) == 4


def test_weakness_has_the_published_values():
    assert partition.weakness(np.array([30, 20, np.nan]), spread=10) == pytest.approx(
        [1, 1.3935, 1], abs=1e-4
    )


def test_steps_go_by_views_and_weakness():
    shares = np.array([[1, 0, 0, 0], [0, 0.5, 0.5, 0], [0, 0, 0, 1], [0, 0, 0, 0]])
    assert partition.turn_bounds(100, 500, shares, np.zeros(4)) == [100, 200, 400, 500, 500]
    assert partition.turn_bounds(0, 500, shares, np.array([1e-4, 1e-4, 0, 0.1])) == [0, 100, 300, 500, 500]


@pytest.mark.parametrize(
    ("steps", "visits", "rounds"),
    [(30_000, 5, 12), (30_000, 36, 24), (30_000, 72, 48), (30_000, 900, 48), (240, 72, 3), (5, 72, 1)],
)
def test_rounds_go_by_the_visits_to_a_view(steps, visits, rounds):
    ends = partition.round_ends(steps, 10, visits)
    assert len(ends) == rounds and ends[-1] == steps
    assert (np.diff([0, *ends], n=2) > 0).all()  # each is longer than the one before
