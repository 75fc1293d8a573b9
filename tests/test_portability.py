"""What Windows and macOS need, as far as Linux can tell. mypy, which checks as if on Windows, does the rest."""

import ast
import json
import os
import platform
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import mottle
from mottle import InputError, MottleError, files
from mottle.scene.open3d_extra import import_open3d

PACKAGE = Path(mottle.__file__).parent
POSIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
OPTIONAL_FILES = {"/proc/self/cgroup"}  # gpu/test_memory.py runs without them


def faults(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
            if POSIX_MODULES & set(names):
                yield f"{node.lineno}: a module that Windows lacks"
        elif isinstance(node, ast.Constant) and node.value not in OPTIONAL_FILES:
            if str(node.value).startswith(("llvm.x86", "/proc", "/tmp", "/dev")):
                yield f"{node.lineno}: only on one kind of machine"
        elif isinstance(node, ast.Call) and takes_the_locales_encoding(node):
            yield f"{node.lineno}: text with no encoding"


def takes_the_locales_encoding(call):
    if getattr(call.func, "attr", None) not in (
        None,
        "open",
        "fdopen",
        "read_text",
        "write_text",
        "run",
        "Popen",
    ):
        return False
    keywords, name = {each.arg for each in call.keywords}, ast.unparse(call.func)
    modes = {each.value for each in call.args if isinstance(each, ast.Constant)}
    opens_text = (
        name.endswith("open")
        and modes & {"r", "w", "a"}
        and name not in ("archive.open", "av.open", "rasterio.open")
    )
    piped = name.startswith("subprocess.") and "text" in keywords
    return "encoding" not in keywords and (
        opens_text or piped or name.endswith((".read_text", ".write_text"))
    )


@pytest.mark.parametrize(
    "line",
    [
        "import fcntl",
        "call('llvm.x86.avx.rcp.ps.256')",
        "(a / 'b').read_text()",
        "path.open('w')",
        "subprocess.run(a, text=True)",
    ],
)
def test_the_search_finds_a_planted_fault(line):
    assert len(list(faults(line))) == 1


def test_the_source_assumes_no_system_processor_or_encoding():
    assert [f"{path}:{each}" for path in PACKAGE.rglob("*.py") for each in faults(path.read_bytes())] == []


@pytest.mark.skipif(sys.platform != "linux", reason="it lists mapped files as Linux does")
def test_a_run_is_trained_resumed_and_converted_under_the_rules_of_windows(tiny_capture, tmp_path):
    run = "写真 1"
    train = ["train", str(tiny_capture), "--out", run, "--device", "cpu", "--max-gaussians", "500"]
    commands = [
        [*train, "--steps", "2"],
        [*train, "--steps", "4", "--resume"],
        [*train, "--steps", "2", "--overwrite", "--start-from", f"{run}/scene.ply"],
        ["info", run],
        ["export", run, "a.ply"],
        ["export", "a.ply", "a.spz"],
        ["export", "a.spz", "a.ply", "--overwrite"],
    ]
    script = PACKAGE.parent / "tests" / "windows_rules.py"
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", script, json.dumps(commands)],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(PACKAGE.parent)},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    assert rb"\u5199\u771f 1" in done.stdout


@pytest.mark.parametrize("refusals", [2, 100])
def test_a_file_that_another_program_holds_is_waited_for(refusals, tmp_path, monkeypatch):
    path, replace, left = tmp_path / "scene.ply", Path.replace, iter(range(refusals, -1, -1))
    path.write_bytes(b"old")

    def refusing(source, target):
        if next(left):
            error = PermissionError(13, "Access is denied")
            error.winerror = 5
            raise error
        replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr("mottle.files.writing._PAUSES", (0, 0, 0))
    if refusals == 2:
        files.write_bytes(path, b"new")
    else:
        with pytest.raises(InputError, match="another program has it open"):
            files.write_bytes(path, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new" if refusals == 2 else b"old"]


@pytest.mark.parametrize(
    ("system", "remedy"),
    [("Linux", "apt-get install"), ("Darwin", "brew install libusb"), ("Windows", "winget")],
)
def test_open3d_that_does_not_load_gets_the_remedy_of_its_system(system, remedy, tmp_path, monkeypatch):
    (tmp_path / "open3d.py").write_text("raise ImportError('Library not loaded: libusb')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "open3d", raising=False)
    monkeypatch.setattr(platform, "system", lambda: system)
    with pytest.raises(MottleError, match=f"Library not loaded: libusb.*{remedy}") as caught:
        import_open3d("Meshing")
    assert ("apt-get" in str(caught.value)) == (system == "Linux")


def test_packages_whose_internals_we_use_have_an_upper_bound():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needed = map(Requirement, project["dependencies"])
    bounded = {each.name for each in needed if any(bound.operator == "<" for bound in each.specifier)}
    assert {"numba", "viser", "websockets", "constriction", "torch"} <= bounded
