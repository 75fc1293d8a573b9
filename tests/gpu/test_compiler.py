import subprocess
import sys

import pytest

from mottle import DeviceError
from mottle.gpu import compiler
from mottle.gpu.source import Source
from mottle.rasterizer.cuda import bin

pytest.importorskip("cuda.bindings")


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """An empty cache, and the list of targets compiled since."""
    monkeypatch.setenv("MOTTLE_CACHE", str(tmp_path))
    targets, compile_ = [], compiler._compile
    monkeypatch.setattr(
        compiler, "_compile", lambda *arguments: targets.append(arguments[2]) or compile_(*arguments)
    )
    return targets


def test_the_cache_is_keyed_by_settings_and_target(compilations):
    other = Source.of(bin.SOURCE.path, **dict(bin.SOURCE.settings) | {"kPairsEach": 1})
    requests = [(bin.SOURCE, "sm_75"), (bin.SOURCE, "sm_90"), (other, "sm_75")]
    images = [compiler.compiled(*request) for request in 2 * requests]
    assert len(compilations) == len(set(images)) == 3


def test_a_damaged_entry_is_compiled_again(compilations):
    image = compiler.compiled(bin.SOURCE, "sm_75")
    (entry,) = compiler.cache_folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert compiler.compiled(bin.SOURCE, "sm_75") == compiler.compiled(bin.SOURCE, "sm_75") == image
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(compilations):
    compiler.cache_folder().write_text("a file in the folder's place")
    assert compiler.compiled(bin.SOURCE, "sm_75").startswith(b"\x7fELF")


def test_concurrent_processes_share_one_entry(compilations):
    script = f"""
import hashlib, sys
from mottle.gpu.compiler import Source, compiled
sys.stdin.read()
print(hashlib.sha256(compiled({bin.SOURCE!r}, "sm_89")).hexdigest())
"""
    children = [subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1) for _ in range(4)]
    for child in children:
        child.stdin.close()
    assert len({child.stdout.read() for child in children}) == 1
    assert [child.wait() for child in children] == [0] * 4
    assert len(list(compiler.cache_folder().iterdir())) == 1
    compiler.compiled(bin.SOURCE, "sm_89")
    assert compilations == []


def test_an_error_names_the_header_and_line(compilations):
    with pytest.raises(DeviceError, match=r'(?s)projection.cuh\(\d+\).*"kEncoded" is undefined'):
        compiler.compiled(Source.of("rasterizer/cuda/project.cu", kThreads=128), "sm_75")


def test_targets():
    assert compiler.target_for(86) == "sm_86"
    assert compiler.target_for(990).startswith("compute_")
    with pytest.raises(DeviceError, match=r"6\.1.*7\.5.*--device cpu"):
        compiler.target_for(61)
