"""More steps stretch a run's schedule, and hide nothing that it has learned."""

from dataclasses import replace

import numpy as np
import pytest

from mottle import read_capture
from mottle.training.paging.host_store import Rows
from mottle.training.run.checkpoint import read_checkpoint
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
        trainer.state.host_store.put(Rows.fresh(rows))
    assert set(degrees_ahead(extended(capture, trainer))) == set(range(degree, 4))


def test_blocks_keep_their_harmonics_only_once_the_schedule_has_changed(tiny_capture, tmp_path):
    """Each block runs through the whole round, so the first is ahead of the run's own step."""

    def resumed(trainer, steps):
        trainer.write_checkpoint(tmp_path / "checkpoint.npz")
        settings = replace(trainer.settings, steps=steps)
        return Trainer(capture, settings, start=read_checkpoint(tmp_path / "checkpoint.npz"))

    capture = read_capture(tiny_capture)
    trainer = Trainer(capture, TrainSettings(**TINY | {"blocks": 2}))
    next(progress for progress in trainer.run() if trainer.state.learned_degree())
    learned = trainer.state.learned_degree()
    assert np.array_equal(resumed(trainer, TINY["steps"]).problem().schedule, trainer.problem().schedule)

    longer = resumed(trainer, 3000)
    next(longer.run())
    assert min(degrees_ahead(longer)) == min(degrees_ahead(resumed(longer, 3000))) == learned
