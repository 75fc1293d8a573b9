"""Draws what presets.py measured on the garden, beside the peers' figures in docs/internals/performance.md.

python -m benchmarks training presets_plot garden.json --out docs/images/speed.png
"""

import json
from pathlib import Path

import tyro
from matplotlib import pyplot, ticker

# Seconds in the training loop and held-out PSNR, on an H100.
PEERS = {
    "gsplat, 7,000 steps": (71, 25.96),
    "gsplat MCMC": (210, 26.60),
    "gsplat": (534, 26.65),
    "LiteGS": (41, 25.6),
}


def main(results: Path, /, out: Path) -> None:
    ours = {
        name: (row["train_seconds"], row["psnr"]) for name, row in json.loads(results.read_text()).items()
    }
    figure, panel = pyplot.subplots(figsize=(6.5, 3.6), layout="constrained")
    for label, points, style in (("Mottle", ours, "o-"), ("Peers", PEERS, "s")):
        panel.plot(*zip(*points.values(), strict=True), style, label=label)
        for name, point in points.items():
            panel.annotate(name, point, (0, 7), textcoords="offset points", ha="center")
    panel.set(
        title="Garden at 1297x840",
        xlabel="Seconds of training on an H100",
        ylabel="Held-out PSNR, dB",
        xscale="log",
    )
    panel.margins(0.1)
    panel.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.grid(alpha=0.3)
    panel.legend(loc="upper right")
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    tyro.cli(main)
