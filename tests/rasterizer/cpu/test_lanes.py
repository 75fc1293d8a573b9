import numba
import numpy as np
import pytest

from mottle.rasterizer.cpu.lanes import WIDTH
from mottle.rasterizer.cpu.maths import exp, exp2, log2
from mottle.rasterizer.cpu.memory import load, load_rows, store, store_rows
from mottle.rasterizer.cpu.shuffles import totals


def applied(function, values):
    @numba.njit
    def apply(array):
        for at in range(0, len(array), WIDTH):
            store(array, at, function(load(array, at)))

    results = values.copy()
    apply(results)
    return results


def test_exp2_is_within_two_roundings():
    x = np.linspace(-126, 127.9, 1600, dtype=np.float32)
    np.testing.assert_allclose(applied(exp2, x), np.exp2(x.astype(float)), rtol=2.4e-7)


def test_exp_saturates_like_the_real_one():
    x = np.resize(np.float32([-1e30, -200, 0, 89, 1e30]), WIDTH)
    assert applied(exp, x)[:5].tolist() == [0, 0, 1, np.inf, np.inf]


def test_log2_is_within_two_roundings():
    x = np.geomspace(1e-3, 1e6, 1600, dtype=np.float32)
    np.testing.assert_allclose(applied(log2, x), np.log2(x.astype(float)), rtol=1.2e-7, atol=2.4e-7)


@pytest.mark.parametrize("width", [3, 4, 16])
def test_rows_become_columns_and_nothing_past_the_count_is_touched(width):
    @numba.njit
    def copy_and_total(table, count, copy, sums):
        columns = load_rows(table, 1, count, width)
        store_rows(copy, 1, count, columns)
        store(sums, 0, totals(columns))

    table = np.arange(20 * width, dtype=np.float32).reshape(20, width)
    for count in range(WIDTH + 1):
        copy, sums = np.full_like(table, -1), np.empty(WIDTH, np.float32)
        copy_and_total(table, count, copy, sums)
        expected = np.full_like(table, -1)
        expected[1 : 1 + count] = table[1 : 1 + count]
        assert np.array_equal(copy, expected)
        assert sums.tolist() == [*table[1 : 1 + count].sum(axis=0), *[0] * (WIDTH - width)]
