"""What a step asks of the host, counted and not timed. The CUDA kernels run in the emulator, or on a GPU."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from mottle import Trainer, TrainSettings, read_capture
from mottle.training.pipeline.recorder import HostWaits
from mottle.training.step import Step
from tests.combinations.scenery import write_capture
from tests.training.ordinary.outdoors import write_outdoors
from tests.training.replays import recorded

# The settings, the kind of capture, and the most launches that a step may have: its own kernels and torch's together.
RUNS = {
    "default": ({"dropout": "off"}, "static", 12),
    "batch": ({"batch": 2, "dropout": "off"}, "static", 13),
    "dropout": ({}, "static", 22),
    "surface": ({"surface": True, "surfels": True}, "static", 125),
    "depths": ({"depths": "depths", "depth_kind": "inverse", "dropout": "off"}, "static", 125),
    "neural": ({"appearance": "neural"}, "static", 106),
    "views": ({"views": 6}, "static", 22),
    "anchors": ({"model": "anchors", "dropout": "off"}, "static", 55),
    "sky": ({"ignore_transients": "on", "max_gaussians": 4_000}, "outdoors", 128),
    "lenses": ({"appearance_grid": "on", "refine_focal": "on", "dropout": "off"}, "static", 200),
    "rig": ({}, "rig", 12),
    "one camera": ({}, "one camera", 117),
}


class Operations(TorchDispatchMode):
    """Counts those of torch that launch something."""

    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    @classmethod
    def _should_skip_dynamo(cls):  # or torch would import its compiler
        return False

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if not (function.is_view or "empty" in function.__name__ or function.namespace == "profiler"):
            self.counts[function.__name__] += 1
        return function(*arguments, **options or {})


@contextmanager
def counted(launcher):
    counts, launch = Counter(), type(launcher).launch

    def counting(self, kernel, *arguments):
        counts[kernel.name] += 1
        launch(self, kernel, *arguments)

    with patch.object(type(launcher), "launch", counting), Operations(counts):
        yield counts


@pytest.mark.parametrize("name", RUNS)
def test_no_built_in_feature_waits_for_the_host_or_launches_more_than_it_did(cuda_engine, name, tmp_path):
    settings, kind, most = RUNS[name]
    folder = write_outdoors(tmp_path).path if kind == "outdoors" else write_capture(tmp_path, kind)
    settings = settings | ({"depths": str(folder / "depths")} if "depths" in settings else {})
    settings = TrainSettings(steps=40, device=str(cuda_engine.device), **{"max_gaussians": 330} | settings)
    trainer = Trainer(read_capture(folder), settings)
    state, problem, launcher = trainer.state, trainer.problem(), cuda_engine.launcher
    state.step = 20  # every loss is on by now
    if settings.model == "anchors":
        trainer.method.features[0].callbacks(state, problem)[0].run()
    step = Step(state, problem, trainer.method.features, batch=settings.batch, launcher=launcher)
    step.stages.pair_capacity, take, taken = 20_000, step._take, []

    def watched(variant):
        with counted(launcher) as counts, HostWaits() as waits:
            take(variant)
        taken.append((counts, waits.operations))

    step.recorder.enabled = False
    step.advance(20 + settings.batch)
    with patch.object(step, "_take", watched):
        step.advance(20 + 2 * settings.batch)
    assert [waits for _, waits in taken] == settings.batch * [[]]
    assert all(counts["update"] == 1 and counts.total() <= most for counts, _ in taken), [
        (counts.total(), counts) for counts, _ in taken
    ]

    step.recorder.enabled = True
    with recorded(step):
        step.advance(state.step + 3 * settings.batch)
        with patch.object(step, "_take", lambda _: pytest.fail("The host should only replay.")):
            step.advance(state.step + settings.batch)
    assert step.recorder.enabled and not step.recorder.notes
