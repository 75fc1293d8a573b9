from contextlib import ExitStack, closing
from unittest.mock import MagicMock

import pytest

from benchmarks.viewer_client import Client
from mottle.viewer.server import Viewer
from tests.viewer.subjects import subject, until, write_capture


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
