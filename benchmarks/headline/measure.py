"""Measures every headline figure in one call, and writes them with the card and the commit to one file.

    python -m benchmarks headline measure DATA RUNS [--only garden video] [--skip fast] [--commit HASH] [--out FILE]
    python -m benchmarks headline tables

DATA holds garden, lego and the ordinary captures. The video is the one that `captures poses orbit` draws.
The runs garden-1m, garden-7m and garden are trained first, and kept in RUNS. The first two are reused if present.
The file is saved after each figure, and keeps those that were not measured again. If one fails, the rest go on.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import ROOT
from benchmarks.headline import FILE
from benchmarks.headline.figures import FIGURES, SCENES, WARM_UPS, Bench, python
from mottle.files import write_json


def attempt(name: str, work: Callable[[Bench], Any], bench: Bench) -> Any:
    """What `work` returns when it is given an empty scratch folder, or None if it fails."""
    began = time.perf_counter()
    try:
        with tempfile.TemporaryDirectory(dir=bench.scratch) as scratch:
            result = work(replace(bench, scratch=Path(scratch)))
    except Exception as error:
        print(f"{name} FAILED: {type(error).__name__}: {error}", flush=True)
        return None
    print(f"{name}, in {time.perf_counter() - began:.1f} s: {json.dumps(result)}", flush=True)
    return result


def prepare(names: list[str], bench: Bench, warm_up: bool) -> list[str]:
    """Does all that is not timed, at once. Returns the scenes that failed."""
    absent = [name for name in SCENES if name in names and not (bench.runs / name / "metrics.json").exists()]
    with ThreadPoolExecutor(len(SCENES) + len(WARM_UPS)) as pool:
        scenes = {name: pool.submit(attempt, name, SCENES[name], bench) for name in absent}
        for work, served in WARM_UPS.items():
            if warm_up and served & {*names}:
                pool.submit(attempt, "warm-up", work, bench)
    return [name for name, future in scenes.items() if future.result() is None]


def measure(names: list[str], bench: Bench, out: Path, stamp: dict[str, Any]) -> list[str]:
    """Returns the figures that failed."""
    figures = json.loads(out.read_text(encoding="utf-8")) if out.exists() else {}
    failed = []
    for name in (name for name in FIGURES if name in names):
        if (figure := attempt(name, FIGURES[name], bench)) is None:
            failed.append(name)
        else:
            figures[name] = stamp | figure
            write_json(out, figures)
    return failed


def checked_out_commit() -> str:
    try:
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        raise SystemExit("Git cannot name this tree's commit. Give it with --commit.") from None


def main() -> None:
    everything = [*SCENES, *FIGURES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument(
        "--only", nargs="+", choices=everything, default=everything, metavar="NAME", help="%(choices)s"
    )
    parser.add_argument(
        "--out", type=Path, default=FILE, help="by default the file that the tables are made from"
    )
    parser.add_argument("--commit", help="by default the one that is checked out")
    parser.add_argument("--video", type=Path, help="by default DATA/orbit.mp4")
    parser.add_argument(
        "--training", default="", help="flags for every training, to try this out at a small size"
    )
    parser.add_argument("--skip", nargs="+", choices=everything, default=[], metavar="NAME")
    parser.add_argument(
        "--warm-up",
        choices=("first", "only", "no"),
        default="first",
        help="short runs that compile the kernels",
    )
    options = parser.parse_args()

    names = [name for name in options.only if name not in options.skip]
    data, runs = options.data.resolve(), options.runs.resolve()
    video = (options.video or data / "orbit.mp4").resolve()
    stamp = {"commit": options.commit or checked_out_commit()}
    if options.training:
        stamp["training"] = options.training
    runs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=runs) as scratch, ThreadPoolExecutor(1) as pool:
        bench = Bench(data, video, runs, Path(scratch), tuple(shlex.split(options.training)))
        machine = pool.submit(python, "benchmarks.common.machine")  # apart, so that this process holds no GPU
        failed = prepare(names, bench, options.warm_up != "no")
        if options.warm_up != "only":
            failed += measure(names, bench, options.out, stamp | json.loads(machine.result()[1]))
    if failed:
        sys.exit(f"These failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
