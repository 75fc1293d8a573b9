"""The forecast of a run's time."""

import pytest

from mottle.training.config.timing import Forecast, StepCost


def run(forecast, pace, cost, first, end, compiling=0.0):
    """Reports of a scene that grows from 1,000 to 9,000 Gaussians in the first half. Yields the time so far."""
    seconds = compiling
    for step in range(first + 10, end + 1, 10):
        count = min(1000 + 16_000 * step // end, 9000)
        seconds += 10 * pace * cost.at(count)
        forecast.add(step, count, seconds)
        yield seconds


@pytest.mark.parametrize("pace", [0.2, 1, 6])
def test_a_tenth_of_a_run_tells_its_time_on_any_machine(pace):
    cost = StepCost(1e-3, 2e-7)
    forecast = Forecast(cost, 0, 1000, 1000, 9000)
    reports = [
        (seconds, seconds + forecast.seconds_left(), forecast.is_settled)
        for seconds in run(forecast, pace, cost, 0, 1000, compiling=3)
    ]
    assert [settled for _, _, settled in reports].index(True) == 9
    assert reports[9][1] - 3 == pytest.approx(reports[-1][0] - 3, rel=0.1)
    assert forecast.seconds_left() == 0


def test_a_long_run_is_foretold_within_seconds_and_one_stall_does_not_count():
    forecast = Forecast(StepCost(0.1, 0), 500, 1000, 100_000, 1000)
    for report in range(1, 10):
        forecast.add(500 + 10 * report, 1000, 2.0 * report + 60 * (report > 6))
        assert forecast.is_settled == (report == 9)
    assert forecast.seconds_left() == pytest.approx(0.2 * 99_910)
