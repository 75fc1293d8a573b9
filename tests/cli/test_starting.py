"""What a command does while torch is imported."""

import gc
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from mottle.cli import starting
from mottle.gpu import early_start


@pytest.mark.parametrize(("name", "cards"), [("auto", [0]), ("cuda:2", [2]), ("cpu", []), ("gpu", [])])
def test_only_the_named_card_is_opened(name, cards, monkeypatch):
    asked, retained = [], []
    driver = SimpleNamespace(
        cuInit=lambda _: 0,
        cuDeviceGet=lambda _, index: asked.append(index) or 0,
        cuDevicePrimaryCtxRetain=lambda *_: retained.append(True),
    )
    monkeypatch.setenv("CUDA_MODULE_LOADING", "LAZY")
    monkeypatch.setattr(early_start.ctypes, "CDLL", lambda _: driver)
    early_start.open_in_background(name)
    for thread in threading.enumerate():
        if thread.name == "open the GPU":
            thread.join()
    assert asked == cards and len(retained) == len(cards)


def test_the_collector_runs_again_after_imports_that_fail(monkeypatch):
    monkeypatch.setattr(starting, "sys", SimpleNamespace(modules=sys.modules.keys() - {"torch"}))
    monkeypatch.setattr(gc, "freeze", lambda: None)
    with pytest.raises(ImportError), starting.first_imports(None):
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()


def test_after_a_gpus_work_the_process_leaves_early_with_its_status_its_output_and_its_exit_handlers():
    code = """
import atexit, sys, types
from mottle.cli.main import main
class Late:
    def __del__(self): print("unloaded")
late, sys.argv = Late(), ["mottle", "no-such-command"]
sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: True)
atexit.register(print, "handled")
main()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "handled\n")


def test_training_and_compression_import_no_slow_library_that_a_gpu_does_not_need():
    code = """
import sys, mottle.cli.training_run, mottle.export.compressing, mottle.export.editing.edit_list
print({"numba", "scipy.spatial", "scipy.sparse", "scipy.linalg"} & {*sys.modules})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
