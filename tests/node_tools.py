"""Independent readers from npm, installed with `npm ci --ignore-scripts --prefix tests/node`."""

import shutil
import subprocess
from pathlib import Path

from tests.browser import skip_unless_in_ci

PACKAGES = Path(__file__).parent / "node" / "node_modules"


def package(name):
    """The folder of an installed npm package."""
    if not (PACKAGES / name).is_dir():
        skip_unless_in_ci(f"{name} is not installed; run `npm ci --ignore-scripts --prefix tests/node`")
    return PACKAGES / name


def node(*arguments):
    program = shutil.which("node")
    if program is None:
        skip_unless_in_ci("Node is not on the PATH")
    result = subprocess.run([program, *map(str, arguments)], capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout + result.stderr


def splat_transform(*arguments):
    """Run PlayCanvas's converter on the CPU."""
    node(
        package("@playcanvas/splat-transform") / "bin" / "cli.mjs", "--overwrite", "--gpu", "cpu", *arguments
    )
