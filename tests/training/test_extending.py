"""More steps stretch a run's schedule, and hide nothing that it has learned."""

import pytest

from mottle import read_capture
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer
from tests.training.captures import TINY, trained


def degrees_ahead(trainer):
    return trainer.problem().schedule["sh_degree"][trainer.state.step :].tolist()


def extended(capture, trainer):
    return Trainer(capture, TrainSettings(**TINY | {"steps": 3000}), start=trainer.checkpoint())


def test_a_finished_run_keeps_all_its_harmonics(tiny_capture):
    capture = read_capture(tiny_capture)
    assert set(degrees_ahead(extended(capture, trained(capture)))) == {3}


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(("coefficient", "degree"), [(0, 0), (1, 1), (3, 1), (4, 2), (8, 2), (9, 3)])
def test_the_schedule_goes_on_from_the_highest_degree_of_any_row(tiny_capture, coefficient, degree, on_host):
    capture = read_capture(tiny_capture)
    trainer = Trainer(capture, TrainSettings(**TINY))
    rows = trainer.state.gaussians[:2]
    if on_host:
        rows = rows.map(lambda column: column.clone())
    rows.sh[1, coefficient, 2] = -0.1
    if on_host:
        trainer.state.store(rows)
    assert set(degrees_ahead(extended(capture, trainer))) == set(range(degree, 4))
