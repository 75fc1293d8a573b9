"""The forecast of a run's time."""

from functools import partial
from types import SimpleNamespace

import pytest

from mottle.cli.training_report import announcing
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
def test_a_third_of_a_run_tells_its_time_on_any_machine(pace):
    cost = StepCost(1e-3, 2e-7)
    forecast = Forecast(cost, 0, 1000, 1000, 9000)
    reports = [
        (seconds, seconds + forecast.seconds_left(), forecast.is_settled)
        for seconds in run(forecast, pace, cost, 0, 1000, compiling=3)
    ]
    assert [settled for _, _, settled in reports].index(True) == 29
    assert reports[29][1] - 3 == pytest.approx(reports[-1][0] - 3, rel=0.1)
    assert forecast.seconds_left() == 0


def test_a_long_run_is_foretold_after_a_minute_and_one_stall_counts_for_little():
    forecast = Forecast(StepCost(0.1, 0), 500, 1000, 100_000, 1000)
    for report in range(1, 25):
        forecast.add(500 + 10 * report, 1000, 2.0 * report + 15 * (report > 20))
        assert forecast.is_settled == (report == 24)
    assert not forecast.is_final
    assert forecast.seconds_left() == pytest.approx(0.2 * 99_760, rel=0.2)


def test_a_long_run_corrects_its_announcement_once_and_only_if_that_was_far_off(capsys):
    def said(later):
        trainer = SimpleNamespace(knows_its_pace=False, pace_is_final=False)
        trainer.checkpoint = lambda: SimpleNamespace(train_seconds=0)

        def training():
            for seconds, is_final in ((600, False), (2000, False), (later, True), (3000, True)):
                trainer.knows_its_pace, trainer.pace_is_final = True, is_final
                trainer.expected_seconds = partial(float, seconds)
                yield seconds

        assert len([*announcing(training(), trainer)]) == 4
        return capsys.readouterr().out.splitlines()

    assert said(660) == ["Expect roughly 10 min of training in all."]
    assert said(1200)[1:] == ["Now expect roughly 20 min of training in all."]
