"""A launcher that compiles the shipped .cu files with g++ and runs them on CPU tensors."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import torch

from mottle.files import replacing
from mottle.gpu.launcher import Arguments

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build" / "emulator"
FLAGS = ["-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", "-fno-gnu-unique"]
FLAGS += ["-fno-strict-aliasing", "-ffp-contract=off", "-Wno-psabi"]
SANITIZER_FLAGS = ["-g", "-fsanitize=address,alignment,bounds", "-fno-sanitize-recover=all"]
KERNEL = re.compile(r'extern "C" __global__ void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(')
FAILURES = {-1: "got the wrong number of arguments", 1: "has threads that part ways at a barrier"}


class EmulatedLauncher:
    """Equal seeds give the same order of blocks, warps and lanes, and so the same bits."""

    device = torch.device("cpu")

    def __init__(self, seed=0):
        self.seed = seed

    def launch(self, kernel, grid, *arguments):
        blocks = (grid, 1, 1) if isinstance(grid, int) else grid
        packed = Arguments(arguments)
        packed.fill(arguments)
        entry = getattr(build(kernel.source), f"launch_{kernel.name}")
        result = entry(*blocks, kernel.threads, ctypes.c_void_p(packed.address), len(arguments), self.seed)
        if result:
            raise RuntimeError(f"{kernel.name} {FAILURES[result]}")


@cache
def build(source):
    kernels = source.text()
    text = "\n".join(
        ['#include "cuda.h"', kernels, *(f"EMULATE({name})" for name in KERNEL.findall(kernels))]
    )
    flags = FLAGS + SANITIZER_FLAGS * ("libasan" in os.environ.get("LD_PRELOAD", ""))
    folder = BUILD / digest(flags, [path.read_text() for path in sorted(HERE.glob("*.h"))])
    library = folder / f"{source.name}-{digest(text)}.so"
    # Parsing the standard headers takes longer than compiling most kernels, so it is done once.
    compile_once(folder / "cuda.h.gch", [*flags, "-x", "c++-header", HERE / "cuda.h"])
    compile_once(library, [*flags, f"-I{folder}", f"-I{HERE}", "-shared", "-x", "c++", "-"], text)
    return ctypes.PyDLL(str(library))  # holds the interpreter lock, as the emulator's state is global


def digest(*inputs):
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]


def compile_once(output, arguments, text=""):
    if not output.exists():
        with replacing(output) as temporary:
            result = subprocess.run(
                ["g++", *arguments, "-o", temporary],
                input=text,
                text=True,
                capture_output=True,
                env={**os.environ, "LD_PRELOAD": ""},
            )
            assert result.returncode == 0, result.stderr
