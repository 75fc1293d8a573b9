"""Sets up .venv on first use, then runs the demo, the tests or the linters.

    python3 scripts/bootstrap.py demo [options of `mottle demo`]
    python3 scripts/bootstrap.py test [--quick] [options of pytest]
    python3 scripts/bootstrap.py lint
    python3 scripts/bootstrap.py install    (only what the last two need, so that they can then run at once)

It needs only Python 3.11 or newer.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
TESTED_TORCH = "torch==2.13.0"


def run(*command: str | Path, folder: Path | None = ROOT) -> None:
    try:
        status = subprocess.run(command, cwd=folder).returncode
    except KeyboardInterrupt:
        status = 130
    if status:
        sys.exit(status)


def once(name: str, inputs: Path, *commands: list[str | Path]) -> None:
    """Run the commands unless they have succeeded since `inputs` last changed."""
    stamp, digest = VENV / f".{name}-done", hashlib.sha256(inputs.read_bytes()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        for command in commands:
            run(*command)
        stamp.write_text(digest)


def install(extras: str) -> None:
    pip: list[str | Path] = [PROGRAMS / "python", "-m", "pip", "install", "--quiet"]
    commands = [[*pip, "--editable", f".{extras}"]]
    if not (VENV / ".torch-done").exists():
        print(f"Installing into {VENV}; the first time takes a few minutes.", flush=True)
        venv.create(VENV, with_pip=True)
        run(*pip, TESTED_TORCH)
        (VENV / ".torch-done").touch()
    once(f"install{extras}", ROOT / "pyproject.toml", *commands)


def main(task: str = "", *options: str) -> None:
    if task == "demo":
        install("")
        run(PROGRAMS / "mottle", "demo", *options, folder=None)
    elif task == "test":
        install("[dev]")
        if npm := shutil.which("npm"):  # other projects' readers, which check the files that Mottle writes
            packages = ROOT / "tests" / "node"
            once(
                "node", packages / "package-lock.json", [npm, "ci", "--ignore-scripts", "--prefix", packages]
            )
        usual = ("-q", "-n", "2", "--dist", "worksteal") if set(options) <= {"--quick"} else ()
        run(PROGRAMS / "python", "-m", "pytest", *usual, *options)
    elif task == "lint":
        install("[dev]")
        run(PROGRAMS / "ruff", "check", ".")
        run(PROGRAMS / "ruff", "format", "--check", ".")
        run(PROGRAMS / "mypy")
        run(PROGRAMS / "lint-imports")
    elif task == "install":
        install("[dev]")
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
