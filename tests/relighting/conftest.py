import shutil

import pytest

from tests.cli.conftest import mottle, shell  # noqa: F401
from tests.relighting.captures import write_sunlit_run


@pytest.fixture(scope="session")
def sunlit_run(tmp_path_factory):
    return write_sunlit_run(tmp_path_factory.mktemp("sunlit"))


@pytest.fixture(scope="session")
def fitted_run(sunlit_run, tmp_path_factory):
    """Copy it before changing it."""
    from mottle.cli.main import main

    folder = shutil.copytree(sunlit_run, tmp_path_factory.mktemp("fitted") / "run")
    main(["relight", str(folder), "--steps", "60", "--device", "cpu"])
    return folder
