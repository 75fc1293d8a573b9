import itertools
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from benchmarks.common.viewer_client import Client
from mottle.datasets.capture import View
from mottle.training.progress import Progress
from mottle.viewer.server import Viewer
from tests.viewer.subjects import ring, subject, until, write_capture, write_run
from tests.viewer.yard import WINDOW, Hand, yard


@pytest.fixture(autouse=True)
def tunnel(monkeypatch):
    """Stands in for viser's share tunnel, so that no test can reach out even if a guard fails."""
    mock = MagicMock()
    mock.return_value.get_status.return_value = "failed"
    monkeypatch.setattr("viser._viser.ViserTunnel", mock)
    return mock


@pytest.fixture
def views(tmp_path):
    return write_capture(tmp_path / "capture", subject())


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup):
    def serve(gaussians=None, **options):
        options = {"title": "subject", "port": 0, "mode": "exact"} | options
        return cleanup.enter_context(Viewer(subject() if gaussians is None else gaussians, **options))

    return serve


@pytest.fixture
def connect(cleanup):
    """A client without a browser, which has received its first frame."""

    def connect(viewer, width=160, height=120):
        client = cleanup.enter_context(closing(Client(viewer.url)))
        client.wait_for_page()
        client.orbit_to(0, width, height)
        until(lambda: client.frames)
        return client

    return connect


class Training(threading.Thread):
    """Reports a scene again and again, and spoils it in between as a real step may."""

    def __init__(self, viewer, save, scene):
        super().__init__(daemon=True)
        self.viewer, self.save, self.scene = viewer, save, scene
        self.step, self.ended = 0, threading.Event()

    def run(self):
        live = self.scene.map(lambda column: column.clone())
        for self.step in itertools.count(1):
            live.means.copy_(self.scene.means)
            self.viewer.follow(Progress(self.step, 10**6, 1 / self.step, live), save=self.save)
            live.means.zero_()
            if self.ended.wait(0.01):
                return

    def end(self):
        self.ended.set()
        self.join()


@pytest.fixture
def train(cleanup, monkeypatch):
    # Updates are spaced by a multiple of what they took, which on a busy machine would be minutes.
    monkeypatch.setattr("mottle.viewer.live.SCENE_SHARE", 1.0)
    monkeypatch.setattr("mottle.viewer.live.PSNR_SHARE", 1.0)

    def train(viewer, save=None, scene=None):
        training = Training(viewer, save, subject(seed=1) if scene is None else scene)
        training.start()
        cleanup.callback(training.end)
        cleanup.callback(viewer.close)  # which ends a pause
        cleanup.callback(training.ended.set)
        until(lambda: training.step > 1)
        return training

    return train


@pytest.fixture
def run(tmp_path):
    """The folder of a run of the `yard`."""
    views = write_capture(tmp_path / "yard", yard(), background=(1, 1, 1))
    return write_run(tmp_path / "run", yard(), tmp_path / "yard", views)


@pytest.fixture
def edit(serve, connect):
    """A `Hand` in a viewer, by default of the `yard` from the first of its cameras."""

    def edit(scene=None, **options):
        views = [View(f"{number}.png", Path(f"{number}.png"), each) for number, each in enumerate(ring())]
        viewer = serve(yard() if scene is None else scene, **{"views": views, "mode": "browser"} | options)
        return Hand(viewer, connect(viewer, *WINDOW))

    return edit
