"""The emulator finds the faults that it exists to find, and the kernels have none of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mottle.gpu.launcher import Kernel
from mottle.gpu.source import Source
from tests.emulator.launcher import EmulatedLauncher
from tests.engines import Engine, engine_named
from tests.scenes import random_gaussians, skewed_camera

FAULTS = Source(str(Path(__file__).with_name("faults.cu")))


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    engine_named("emulated")


def reverse(name, count=64):
    values = torch.arange(64, dtype=torch.int32)
    EmulatedLauncher().launch(Kernel(FAULTS, name, 64), 1, values, count)
    return values.tolist()


def test_a_missing_barrier_gives_a_wrong_result():
    assert reverse("reverse_with_barrier") == list(range(63, -1, -1))
    assert reverse("reverse_without_barrier") != list(range(63, -1, -1))


def test_a_barrier_that_some_threads_skip_is_reported():
    with pytest.raises(RuntimeError, match="part ways"):
        reverse("reverse_with_barrier", count=40)


def test_the_order_of_blocks_and_stale_memory_change_no_pixel():
    scene = random_gaussians(700)
    torch.use_deterministic_algorithms(True)  # makes torch.empty fill with NaN and the largest integer
    try:
        pictures = [
            Engine(scene.device, EmulatedLauncher(seed)).render(scene, skewed_camera()) for seed in range(4)
        ]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(picture.color, pictures[0].color) for picture in pictures[1:])


def under_address_sanitizer(*arguments):
    libraries = [
        subprocess.run(["g++", f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if sys.platform != "linux" or not Path(libraries[0]).is_absolute():
        pytest.skip("no AddressSanitizer")
    options = "detect_leaks=0:detect_stack_use_after_return=0:alloc_dealloc_mismatch=0:malloc_context_size=0"
    environment = {**os.environ, "LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": options}
    return subprocess.run(
        [sys.executable, *arguments],
        env=environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )


def test_kernels_are_clean_under_address_sanitizer_which_catches_an_overrun():
    script = """
import pytest, torch
from tests.emulator.test_emulator import FAULTS, EmulatedLauncher, Kernel
files = ["tests/rasterizer/test_backends.py", "tests/rasterizer/test_bin.py", "tests/training/test_steps.py"]
chosen = "emulated and (tiles_do_not or empty or huge or among or any_length or tiny_buffers or count_may)"
print("kernels clean:", pytest.main(["-q", "-s", "-p", "no:cacheprovider", "-k", chosen, *files]) == 0, flush=True)
EmulatedLauncher().launch(Kernel(FAULTS, "reverse_with_barrier", 64), 1, torch.zeros(63, dtype=torch.int32), 64)
"""
    result = under_address_sanitizer("-c", script)
    assert "kernels clean: True" in result.stdout, result.stdout + result.stderr
    assert "heap-buffer-overflow" in result.stderr and "faults.cu" in result.stderr
