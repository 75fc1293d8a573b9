import pytest

from mottle.rasterizer import backends


@pytest.fixture
def device(engine, monkeypatch):
    """That of the engine, whose kernels the fields then take."""
    monkeypatch.setattr(backends, "launcher_on", lambda _: engine.launcher)
    return engine.device
