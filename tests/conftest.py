import os

# As the command line does, before torch is imported: spinning threads slow parallel tests tenfold.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from pathlib import Path

import pytest

from tests.engines import CUDA_ENGINES, ENGINES, engine_named

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real captures and other tools' files, which lies beside the repository."""
    if not SHARED.is_dir():
        pytest.skip(f"no sample data at {SHARED}")
    return SHARED


@pytest.fixture(scope="session", params=ENGINES)
def engine(request):
    return engine_named(request.param)


@pytest.fixture(scope="session", params=CUDA_ENGINES)
def cuda_engine(request):
    return engine_named(request.param)


@pytest.fixture(scope="session")
def gpu():
    return engine_named("gpu")


@pytest.fixture(scope="session")
def tiny_capture(tmp_path_factory):
    """The folder of a 16-view demo capture, 64x48 with alpha. Copy it before changing it."""
    from tests.training.captures import write_tiny_capture

    return write_tiny_capture(tmp_path_factory.mktemp("tiny") / "capture")


@pytest.fixture(scope="session")
def tiny_rig(tmp_path_factory):
    """The folder of a moving demo capture: 12 frames from 8 cameras and 2 held out, 64x48 with alpha."""
    from mottle.datasets.demo import write_moving_demo_capture

    folder = tmp_path_factory.mktemp("rig") / "capture"
    write_moving_demo_capture(folder, frames=12, cameras=8, width=64, height=48, points=600)
    return folder
