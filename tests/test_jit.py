import os
import shutil
import subprocess
import sys
from pathlib import Path

import mottle

PROBE = """
from mottle.middle import doubled
from mottle.jit import kernel

@kernel
def probe():
    return doubled()
"""
MIDDLE = """
from mottle.far import NUMBER
from mottle.jit import inline

@inline
def doubled():
    return 2 * NUMBER
"""


def test_the_cache_is_used_until_a_constant_two_imports_away_changes(tmp_path):
    package = tmp_path / "mottle"
    shutil.copytree(Path(mottle.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "probe.py").write_text(PROBE)
    (package / "middle.py").write_text(MIDDLE)

    def result_and_cache_hits(number):
        (package / "far.py").write_text(f"NUMBER = {number}")
        script = "from mottle.probe import probe; print(probe(), len(probe.stats.cache_hits))"
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(
            [sys.executable, "-B", "-c", script], cwd=tmp_path, env=environment, text=True
        ).split()

    assert result_and_cache_hits(1) == ["2", "0"]
    assert result_and_cache_hits(1) == ["2", "1"]
    assert result_and_cache_hits(2) == ["4", "0"]
