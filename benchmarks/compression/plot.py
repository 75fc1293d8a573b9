"""Draw the results of sizes.py side by side. Needs the extra `bench`, or matplotlib alone.

python -m benchmarks compression plot garden.json lego.json --out docs/images/rate-distortion.png
"""

import json
from pathlib import Path

import tyro
from matplotlib import pyplot, ticker

CURVES = {
    ".mottle": (".mottle", "o-"),
    ".sog": ("SOG", "s-"),
    ".spz": ("SPZ", "^-"),
    "bare": (".mottle, no photos", "D"),
}


def main(results: tuple[Path, ...], /, out: Path) -> None:
    figure, panels = pyplot.subplots(
        1, len(results), figsize=(5 * len(results), 3.8), squeeze=False, layout="constrained"
    )
    for panel, path in zip(panels[0], results, strict=True):
        scene = json.loads(path.read_text())
        for name, (label, style) in CURVES.items():
            if points := sorted((row["mb"], row["psnr"]) for row in scene[name]):
                panel.plot(*zip(*points, strict=True), style, label=label, markersize=5)
        panel.axhline(scene["ply"]["psnr"], color="grey", linestyle=":", label="PLY")
        panel.set(title=scene["title"], xlabel="MB", ylabel="Held-out PSNR, dB", xscale="log")
        panel.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter(ticker.NullFormatter())
        panel.grid(alpha=0.3)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    tyro.cli(main)
