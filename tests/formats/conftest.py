import pytest

from mottle import read_capture
from tests.training.captures import trained


@pytest.fixture(scope="session")
def tiny_scene(tiny_capture):
    """Trained briefly on `tiny_capture`, over white."""
    return trained(read_capture(tiny_capture)).gaussians.map(lambda column: column.clone())
