import os

# As the command line does, before torch is imported: spinning threads slow parallel tests tenfold.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
if (
    "PYTEST_XDIST_WORKER" in os.environ
):  # the workers fill the cores, so more threads would only wait for each other
    os.environ.setdefault("OMP_NUM_THREADS", "1")

from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.engines import CUDA_ENGINES, ENGINES, engine_named
from tests.threads import torch_threads

SHARED = Path(__file__).resolve().parents[2] / "shared"
SLOW = Path(__file__).with_name("slow.txt")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=f"leave out the tests that {SLOW.name} names")


def slow_tests():
    """The starts of their ids, without the leading `tests/`."""
    lines = SLOW.read_text(encoding="utf-8").splitlines()
    return tuple(line for line in lines if line and not line.startswith("#"))


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        starts = slow_tests()
        slow = {item for item in items if item.nodeid.removeprefix("tests/").startswith(starts)}
        items[:] = [item for item in items if item not in slow]
        config.hook.pytest_deselected(items=list(slow))


@pytest.fixture(scope="session")
def shared():
    """The folder of real captures and other tools' files, which lies beside the repository."""
    if not SHARED.is_dir():
        pytest.skip(f"no sample data at {SHARED}")
    return SHARED


@pytest.fixture(scope="session", params=ENGINES)
def engine(request):
    return engine_named(request.param)


@pytest.fixture(autouse=True)
def kernels_are_tested_on_several_threads(request):
    with torch_threads(2) if "engine" in request.fixturenames else nullcontext():
        yield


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
