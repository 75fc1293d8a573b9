"""Each model of the feed-forward example learns. Here small ones overfit a batch; a benchmark scores them."""

import runpy
from pathlib import Path

import pytest
import torch

from mottle import predict

(FILE,) = (Path(__file__).parents[2] / "examples").glob("*_feed_forward.py")
SMALL = {
    "pixelsplat": lambda: predict.PixelSplat(1.5, 12, width=8, bins=8),
    "gs-lrm": lambda: predict.GsLrm(1.5, 12, width=32, layers=1),
    "zpressor": lambda: predict.ZPressor(predict.GsLrm(1.5, 12, width=32, layers=1), 4, layers=1),
    "points": lambda: predict.PointRegressor(width=8, layers=1),
    "gsasr": lambda: predict.Gsasr(width=16, blocks=1),
}


@pytest.fixture(scope="module")
def example():
    precision = torch.get_float32_matmul_precision()
    with torch.random.fork_rng([]):
        yield runpy.run_path(str(FILE))
    torch.set_float32_matmul_precision(precision)


@pytest.mark.parametrize("name", SMALL)
def test_every_weight_learns_through_the_rasterizer(example, name):
    torch.manual_seed(0)
    model, (_, task) = SMALL[name]().to(example["DEVICE"]), example["TASKS"][name]

    def loss():
        torch.manual_seed(1)
        return task(model, 1, 16)[0]

    before = float(loss().detach())
    *_, (_, after) = predict.fit(model, loss, steps=31, learning_rate=0.01, recorded=False)
    assert SMALL.keys() == example["TASKS"].keys() and after < 0.8 * before
    assert [key for key, each in model.named_parameters() if not each.grad.any()] == []
