import pytest
import torch

from mottle.gpu import graph
from mottle.rasterizer.cuda.sort import scratch_size, sort_pairs


def random_keys(count, bits, seed=0):
    """As int64, with a tenth of them absent."""
    generator = torch.Generator().manual_seed(seed)
    keys = torch.randint(2**bits - (bits == 32), (count,), generator=generator)
    return keys.masked_fill(torch.rand(count, generator=generator) < 0.1, 2**32 - 1)


def sort(engine, keys, values, *, bits, live_count=None):
    buffers = [
        keys,
        torch.empty_like(keys) if values is None else values,
        torch.empty_like(keys),
        torch.empty_like(keys),
    ]
    scratch = keys.new_zeros(scratch_size(len(keys), bits))
    return sort_pairs(
        engine.launcher, buffers, scratch, bits=bits, numbered=values is None, live_count=live_count
    )


def assert_sorted(result, keys):
    expected, order = keys.sort(stable=True)
    kept = int((keys < 2**32 - 1).sum())
    assert result.kept[0] == kept
    assert torch.equal(result.keys[:kept], expected[:kept].int())
    assert torch.equal(result.values[:kept], order[:kept].int())


@pytest.mark.parametrize(
    ("count", "bits"), [(0, 32), (1, 1), (33, 3), (3072, 8), (3073, 13), (9000, 17), (40_000, 32)]
)
def test_sorts_stably_and_leaves_out_absent_keys(cuda_engine, count, bits):
    keys = random_keys(count, bits).to(cuda_engine.device)
    assert_sorted(sort(cuda_engine, keys.int(), None, bits=bits), keys)


def test_a_count_on_the_device_limits_the_sort(cuda_engine):
    keys = random_keys(10_000, 16).to(cuda_engine.device)
    values, live = torch.arange(10_000).to(keys).int(), keys.new_tensor([4000]).int()
    assert_sorted(sort(cuda_engine, keys.int(), values, bits=16, live_count=live), keys[:4000])


def test_a_thousand_replays_equal_torch_sort(gpu):
    """Blocks wait on each other here, and no sanitizer sees races between blocks."""
    keys = random_keys(3_000_000, 32).to(gpu.device)
    live, results = keys.new_zeros(1).int(), []

    def once():
        results.append(sort(gpu, keys.int(), None, bits=32, live_count=live))

    once()
    replay = graph.record(once, gpu.device)
    for count in torch.randint(len(keys), (1000,), generator=torch.Generator().manual_seed(0)).tolist():
        keys.random_(2 ** (32 if count % 2 else 9))  # all different, or many ties
        live.fill_(count)
        replay()
        assert_sorted(results[-1], keys[:count])
