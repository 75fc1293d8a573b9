"""`mottle doctor`."""

import os
import platform
import sys
import time
from importlib.metadata import PackageNotFoundError, version

from mottle.errors import MottleError

_EXTRAS = {
    "maps": "rasterio",
    "depth": "transformers",
    "heic": "pi-heif",
    "lpips": "lpips",
    "tensorboard": "tensorboard",
    "pycuda": "pycuda",
    "bench": "gsplat",
}


def command(*, device: str = "auto") -> None:
    """Check the device, the back end and the extras, with a self-test. Exits 1 on a problem.

    Args:
        device: auto, cpu, cuda or cuda:N.
    """
    import torch

    from mottle.gpu import compiler
    from mottle.gpu.choice import LAUNCHERS, chosen_launcher
    from mottle.gpu.devices import choose_device, device_name
    from mottle.gpu.diagnosis import gpu_problem
    from mottle.scene.open3d_extra import import_open3d
    from mottle.training.startup.self_test import failures, self_test

    chosen = choose_device(device)
    problem = gpu_problem(0) if device == "auto" else None
    if problem:
        _say("problem", problem)
    _say("mottle", f"{_installed('mottle')}, Python {platform.python_version()}, torch {torch.__version__}")
    _say("device", f"{chosen} ({device_name(chosen)})")
    if chosen.type == "cuda":
        from mottle.gpu.driver import launcher_for

        major, minor = compiler.nvrtc_version()
        _say("back end", f"CUDA kernels for {launcher_for(chosen).target}, compiled by NVRTC {major}.{minor}")
        _say("launcher", f"{chosen_launcher()} (MOTTLE_LAUNCHER chooses among {', '.join(LAUNCHERS)})")
        _say("cache", str(compiler.cache_folder()))
    else:
        _say("back end", f"CPU kernels, compiled by Numba {_installed('numba')}")
        if os.environ.get("MOTTLE_LAUNCHER"):
            _say("launcher", "none: MOTTLE_LAUNCHER has no effect on the CPU")
    _say("poses", f"pycolmap {_installed('pycolmap')}")
    try:
        _say("extra", f"mesh: open3d {import_open3d('`mottle mesh`').__version__}")
    except MottleError as error:
        _say("extra", f"mesh: {error}")
    for extra, package in _EXTRAS.items():
        _say("extra", f"{extra}: {package} {_installed(package)}")

    began = time.perf_counter()
    errors = self_test(chosen)
    failed = [f"{name} is off by {error:.2g}" for name, error in failures(errors).items()]
    verdict = f"FAILED: {'; '.join(failed)}" if failed else f"passed ({', '.join(errors)})"
    _say("self-test", f"{verdict} in {time.perf_counter() - began:.1f} s")
    if failed or problem:
        sys.exit(1)


def _say(topic: str, text: str) -> None:
    print(f"{topic:<10} {text}", flush=True)


def _installed(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "(not installed)"
