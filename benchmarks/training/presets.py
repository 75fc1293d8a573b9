"""Each preset from launch to file, as `mottle train` itself reports it: the median of three seeds.

python -m benchmarks training presets DATA --holdout 8 [--out FILE] [any other flag of `mottle train`]

On a GPU, torch may allocate at most 6 GiB. presets_plot.py draws the JSON file.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, get_args

from mottle.training.settings import Preset

SEEDS = 3
CAPPED = """
import mottle.cli.main, torch
if torch.cuda.is_available():
    torch.cuda.set_per_process_memory_fraction(min(6 * 2**30 / torch.cuda.mem_get_info()[1], 1.0))
mottle.cli.main.main()
"""
KEYS = {
    "steps": ",.0f",
    "gaussians": ",.0f",
    "psnr": ".2f",
    "ssim": ".4f",
    "train_seconds": ".1f",
    "total_seconds": ".1f",
    "peak_gpu_bytes": ",.0f",
}


def train(*flags: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as run:
        done = subprocess.run(
            [sys.executable, "-c", CAPPED, "train", "--out", run, *flags], capture_output=True, text=True
        )
        if done.returncode:
            raise SystemExit(done.stderr)
        return json.loads(Path(run, "metrics.json").read_text())


def main(flags: list[str], out: Path | None) -> None:
    results = {}
    print(train(*flags, "--steps", "1")["device_name"])  # which also warms the kernel cache
    print(f"{'':10}", *(f"{key:>15}" for key in KEYS))
    for preset in [flags[flags.index("--preset") + 1]] if "--preset" in flags else get_args(Preset):
        runs = [train(*flags, "--preset", preset, "--seed", str(seed)) for seed in range(SEEDS)]
        medians = {key: statistics.median(run[key] for run in runs) for key in KEYS if key in runs[0]}
        print(f"{preset:10}", *(f"{value:15{KEYS[key]}}" for key, value in medians.items()), flush=True)
        results[preset] = medians
        if out:
            out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path)
    own, others = parser.parse_known_args()
    main(others, own.out)
