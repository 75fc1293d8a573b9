"""Writes the tables of the README and the manual from the file of `headline measure`.

    python -m benchmarks headline tables

A page takes a table between the lines `<!-- table: NAME -->` and `<!-- end -->`. Other programs' long runs are not
repeated: peers.json has their figures. A figure that the README does not show has no row until it is measured.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import ROOT
from benchmarks.headline import FILE

Figures = dict[str, dict[str, Any]]

PEERS = json.loads(FILE.with_name("peers.json").read_text(encoding="utf-8"))
_MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |".replace("|  |", "| |") for cells in (titles, *rows)]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]]) + "\n"


def cards(figures: Figures) -> str:
    return " and ".join(sorted({figure["card"].split()[1] for figure in figures.values()}))


def readme(figures: Figures) -> str:
    garden, small, rows = figures["garden"], figures["compressed"], figures["gsplat-1m"]["rows"]
    peer = PEERS["garden"]["runs"]["gsplat 1.5.3, its default"]
    captures, theirs = figures["ordinary"]["captures"], PEERS["ordinary"]["fitted_psnr"]
    seconds = [row["train_seconds"] for row in captures.values()]
    behind = sum(row["fitted_psnr"] < max(_gsplat_runs(name)) for name, row in captures.items())
    step = min(
        (row for name, row in rows.items() if name.startswith("step")), key=lambda row: row["gsplat_ms"]
    )
    return table(
        [f"On an {cards(figures)}", "Mottle", "gsplat 1.5.3", "Caveat"],
        [
            [
                f"From {figures['photos']['photos']} photos without poses to a saved scene",
                f"{figures['photos']['command_seconds']:.0f} s",
                "",
                "The kernels were already compiled",
            ],
            [
                "From a 10 s video to a `.sog` file",
                f"{figures['video']['command_seconds'] + figures['video']['export_seconds']:.0f} s",
                "",
                "The video is generated, at 640x480",
            ],
            [
                "Five ordinary captures: mean PSNR, after fitting exposure",
                f"{fmean(row['fitted_psnr'] for row in captures.values()):.2f} dB, "
                f"in {min(seconds):.0f} to {max(seconds):.0f} s each",
                f"{fmean(theirs.values()):.2f} dB",
                "The defaults were tuned on these"
                + (f", and gsplat can win on {behind} of them" if behind else ""),
            ],
            [
                "Garden: PSNR and training time",
                f"{garden['psnr']:.2f} dB in {garden['train_seconds']:.1f} s",
                f"{peer['psnr']:.2f} dB in {peer['train_seconds']} s",
                f"Tuned on this too; gsplat ran on an {PEERS['garden']['card']}",
            ],
            [
                "A million Gaussians: a training step, and a frame",
                *(
                    f"{step[key]:.2f} and {rows['Renderer'][key]:.2f} ms"
                    for key in ("mottle_ms", "gsplat_ms")
                ),
                "Our step blends in mixed precision, and gsplat's times vary with the host",
            ],
            [
                "Garden, compressed",
                f"{small['ply_bytes'] / 1e6:.0f} MB to {small['bytes'] / 1e6:.1f} MB",
                "",
                f"PSNR changes by {small['psnr'] - small['psnr_before']:+.2f} dB, "
                f"and SSIM by {small['ssim'] - garden['ssim']:+.3f}",
            ],
        ],
    )


def machine(figures: Figures) -> str:
    """A sentence for each call that measured some of them."""
    calls: dict[tuple[str, ...], list[str]] = {}
    for name, figure in figures.items():
        calls.setdefault((figure["card"], figure["torch"], figure["commit"]), []).append(f"`{name}`")
    return "".join(
        f"{'They were' if len(calls) == 1 else 'These were'} measured on an {card} with torch {torch}, at commit "
        f"{commit}{'' if len(calls) == 1 else ': ' + ', '.join(names)}.\n"
        for (card, torch, commit), names in calls.items()
    )


def training(figures: Figures) -> str:
    def cells(run: dict[str, Any]) -> list[str]:
        return [
            f"{run['steps']:,}",
            f"{run['gaussians'] / 1e6:.2f}M",
            f"{run['psnr']:.2f}",
            f"{run['ssim']:.3f}",
        ]

    titles = {
        "fast": "garden, `fast`",
        "garden": "garden, the default",
        "quality": "garden, `quality`",
        "lego": "lego, the default, on white",
    }
    ours = {title: figures[name] for name, title in titles.items() if name in figures}
    rows = [
        [
            title,
            *cells(run),
            f"{run['train_seconds']:.1f}",
            f"{run['command_seconds']:.1f}",
            f"{run['peak_gpu_bytes'] / 2**30:.1f}",
        ]
        for title, run in ours.items()
    ]
    rows += [
        [f"garden, {title}", *cells(run), str(run["train_seconds"]), "", str(run["peak_gib"])]
        for title, run in PEERS["garden"]["runs"].items()
    ]
    return table(
        ["", "Steps", "Gaussians", "PSNR", "SSIM", "Training, s", "Whole command, s", "Peak GiB"], rows
    )


def commands(figures: Figures) -> str:
    photos, video, small = figures["photos"], figures["video"], figures["compressed"]
    rows = [
        (
            f"`mottle train` on garden's {photos['photos']} photos, without their poses",
            photos["command_seconds"],
            f"{photos['psnr']:.2f} dB",
        ),
        ("`mottle train` on the video", video["command_seconds"], f"{video['gaussians']:,} Gaussians"),
        ("`mottle export` of that run to `.sog`", video["export_seconds"], f"{video['bytes'] / 1e6:.1f} MB"),
        (
            "`mottle compress --target-mb 7` of the default garden",
            small["command_seconds"],
            f"{small['psnr']:.2f} dB in {small['bytes'] / 1e6:.2f} MB",
        ),
    ]
    if first := figures.get("first-run"):
        rows.append(
            (
                "`mottle train --preset fast` on garden, with no kernel compiled yet",
                first["command_seconds"],
                "",
            )
        )
    return table(
        ["Command", "Seconds", "Result"], [[what, f"{took:.1f}", result] for what, took, result in rows]
    )


def ordinary(figures: Figures) -> str:
    rows = [
        [
            name,
            f"{row['train_seconds']:.1f}",
            f"{row['psnr']:.2f}",
            f"{row['fitted_psnr']:.2f}",
            f"{row['ssim']:.3f}",
            " and ".join(f"{psnr:.2f}" for psnr in _gsplat_runs(name)),
        ]
        for name, row in figures["ordinary"]["captures"].items()
    ]
    return table(
        ["Capture", "Training, s", "PSNR", "Fitted PSNR", "SSIM", "gsplat's fitted PSNR, two runs"], rows
    )


def _gsplat_runs(capture: str) -> tuple[float, float]:
    judged = json.loads((ROOT / "benchmarks" / "ordinary" / "gsplat.json").read_text(encoding="utf-8"))
    return PEERS["ordinary"]["fitted_psnr"][capture], judged[f"{capture}-usual"]["fitted_psnr"]


def gsplat(figures: Figures) -> str:
    rows = [
        [
            f"{figure['gaussians'] / 1e6:.0f}M",
            re.sub(r"^(render|Renderer)", r"`\1`", name),
            f"{row['mottle_ms']:.2f}",
            f"{row['gsplat_ms']:.2f}",
            f"{row['gsplat_ms'] / row['mottle_ms']:.1f}",
            f"{row['agreement']:.0f} dB" if "agreement" in row else "",
        ]
        for figure in filter(None, map(figures.get, ("gsplat-1m", "gsplat-7m")))
        for name, row in figure["rows"].items()
    ]
    return table(["Gaussians", "What", "Mottle, ms", "gsplat 1.5.3, ms", "Ratio", "Worst agreement"], rows)


TABLES: dict[str, Callable[[Figures], str]] = {
    make.__name__: make for make in (readme, machine, training, commands, ordinary, gsplat)
}


def read_figures(file: Path = FILE) -> Figures:
    figures = json.loads(file.read_text(encoding="utf-8"))
    if changed := [name for name, figure in figures.items() if "training" in figure]:
        raise SystemExit(
            f"These were measured with --training, and so not of the defaults: {' '.join(changed)}"
        )
    return figures


def filled(text: str, figures: Figures) -> str:
    # Without the empty line, Markdown would take the closing comment for one more row.
    return _MARKED.sub(lambda match: f"{match[1]}{TABLES[match[2]](figures)}\n{match[3]}", text)


def main() -> None:
    figures = read_figures()
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        text = page.read_text(encoding="utf-8")
        if (new := filled(text, figures)) != text:
            page.write_text(new, encoding="utf-8")
            print(f"Rewrote {page.relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
