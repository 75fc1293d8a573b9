import subprocess
import sys
from pathlib import Path

import pytest

import mottle

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def test_every_public_name_exists():
    assert all(getattr(mottle, name).__name__ == name for name in mottle.__all__)
    assert not hasattr(mottle, "nonsense")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_examples_run(example, tiny_capture, tmp_path):
    subprocess.run([sys.executable, example, tiny_capture], cwd=tmp_path, check=True)
    assert any(path.stat().st_size > 500 for path in tmp_path.rglob("*.*"))
