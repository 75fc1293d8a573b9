"""Measures `mottle.fields`: its kernels against plain PyTorch, and every encoder on a capture and on a picture.

python -m benchmarks methods fields kernels
python -m benchmarks methods fields radiance lego --steps 8000 --only default
python -m benchmarks methods fields picture garden
"""

import argparse
import math
import runpy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

import mottle
from benchmarks import ROOT
from benchmarks.common.timing import milliseconds_each
from mottle import fields
from mottle.fields import reference
from mottle.fields.levels import Layout

EXAMPLES = ROOT / "examples"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Encoders = dict[str, Callable[[], nn.Module]]
# Ways to read rows of a table in PyTorch. Which is fastest depends on its version and on the card.
LOOKUPS = (
    lambda table, rows: table.index_select(0, rows.flatten()).unflatten(0, rows.shape),
    lambda table, rows: table.T.contiguous().index_select(1, rows.flatten()).T.unflatten(0, rows.shape),
)


def kernels(count: int) -> None:
    """The default grid and a network of two hidden layers, forward and backward, on uniformly random points."""
    grid, network = fields.HashGrid().to(DEVICE), fields.Mlp(32, 4, bias=False).to(DEVICE)
    points, features = (
        torch.rand(count, 3, device=DEVICE),
        torch.randn(count, 32, device=DEVICE).requires_grad_(),
    )
    layout = Layout(grid.levels, grid.packed_levels, None)

    def plain_grid(given: Tensor) -> Tensor:
        return reference.hash_grid(given, grid.table, None, layout)

    def plain_network(given: Tensor) -> Tensor:
        return reference.mlp(given, network.layers(), 0)

    def timed(function: Callable[[], Tensor], *leaves: Tensor, repeats: int = 10) -> float:
        """As a CUDA graph, so that neither side pays for Python."""
        given = torch.randn_like(function())
        run = fields.replayed(
            lambda: torch.autograd.grad(function(), leaves, given) if leaves else function(), DEVICE
        )
        return milliseconds_each(lambda: [run() for _ in range(repeats)], repeats)

    torch.backends.cuda.matmul.allow_tf32 = True  # as in the fused network
    print("| ms | Fused | Plain PyTorch | Factor |")
    for name, pair, leaves in (
        ("grid, forward", (lambda: grid(points), lambda: plain_grid(points)), ()),
        ("grid", (lambda: grid(points), lambda: plain_grid(points)), (grid.table,)),
        (
            "network",
            (lambda: network(features), lambda: plain_network(features)),
            (network.weights, features),
        ),
        (
            "both",
            (lambda: network(grid(points)), lambda: plain_network(plain_grid(points))),
            (grid.table, network.weights),
        ),
    ):
        fused, plain = timed(pair[0], *leaves), math.inf
        for lookup in LOOKUPS:
            with patch.object(reference, "_rows", lookup):
                plain = min(plain, timed(pair[1], *leaves))
        print(f"| {name} | {fused:.3f} | {plain:.3f} | {plain / fused:.1f} |", flush=True)

    source = torch.empty(2**26, device=DEVICE)
    per_byte = milliseconds_each(lambda: [source.clone() for _ in range(5)], 5) / (2 * source.nbytes)
    # The table is read and its gradient written once. The features are written, read twice, and their gradient
    # written and read. The points are read twice, the outputs written and their gradient read.
    least = 2 * grid.table.nbytes + 5 * features.nbytes + 2 * points.nbytes + 2 * 16 * count
    floor = least * per_byte
    print(
        f"Floor: {least / 1e6:.0f} MB at {1e-9 / per_byte:.2f} TB/s, {floor:.3f} ms; ratio {fused / floor:.1f}"
    )


def grids(dimensions: int, bits: int, **common: int) -> Encoders:
    """Plain grids with tables about 2^bits, and each refinement with the table for which its paper claims as much."""

    def grid(change: int, **options: int) -> Callable[[], nn.Module]:
        return partial(fields.HashGrid, dimensions, table_size=2 ** (bits + change), **common, **options)

    return {
        **{f"grid 2^{bits + change}": grid(change) for change in (0, -1, -2, -3)},
        f"probes 2^{bits - 2}": grid(-2, probes=4, probe_rows=2 ** (bits + 2) * common["features"] // 4),
        f"warps 2^{bits}": grid(0, warps=True),
        **({f"saliency 2^{bits - 2}": grid(-2, saliency=32)} if dimensions == 3 else {}),
    }


def boxes_for(field: fields.RadianceField, side: int) -> Tensor:
    """The vertices of a lattice that are nearest to some occupied cell."""
    nearest = ((field.occupied.nonzero() + 0.5) / len(field.occupied) * (side - 1)).round().long().cpu()
    return torch.zeros(side, side, side, dtype=torch.bool).index_put(nearest.unbind(1), torch.tensor(True))


class Report:
    """Prints a row for each encoder, with its size over that of a plain grid of equal PSNR, if two bracket it."""

    def __init__(self) -> None:
        self._plain: list[tuple[float, float]] = []

    def __call__(self, name: str, module: nn.Module, encoder: nn.Module, psnr: float, seconds: float) -> None:
        networks = sum(2 * each.weights.numel() for each in module.modules() if isinstance(each, fields.Mlp))
        size, share = networks + (encoder.stored_bytes() if hasattr(encoder, "stored_bytes") else 0), math.nan
        if name.startswith("grid"):
            self._plain.append((psnr, math.log(size)))
        elif self._plain:
            share = size / math.exp(np.interp(psnr, *np.array(sorted(self._plain)).T, math.nan, math.nan))
        print(
            f"| {name} | {psnr:.2f} dB | {size / 1e3:,.0f} kB | {seconds:.1f} s | {share:.2f} |", flush=True
        )


def seconds_of(work: Callable[[], None]) -> float:
    """Without a GPU they are CPU seconds, which other programs disturb less."""
    clock = time.perf_counter if DEVICE == "cuda" else time.process_time
    began = clock()
    work()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return clock() - began


def radiance(
    capture: mottle.Capture, steps: int, only: list[str], max_size: int | None, out: Path | None
) -> None:
    """The mean PSNR of the held-out views, on white. The seconds are those of training, with any compiling."""
    example, (training, held_out) = runpy.run_path(str(EXAMPLES / "11_radiance_field.py")), capture.split()
    cube, rays = (
        example["cube_seen_by"]([view.camera for view in training]),
        example["read_rays"](training, max_size),
    )
    photos = mottle.read_photos(held_out, max_size=max_size, background=(1, 1, 1), device=DEVICE)

    def field_of(encoder: nn.Module) -> fields.RadianceField:
        return fields.RadianceField(*cube, encoder, cells=example["CELLS"]).to(DEVICE)

    def many_boxes() -> nn.Module:
        example["fit"](coarse := field_of(fields.HashGrid(table_size=2**15)), rays, max(steps // 4, 16))
        return fields.Factors(kind="lines", rank=32, side=24, boxes=boxes_for(coarse, 14))

    encoders: Encoders = {
        "default grid": fields.HashGrid,
        **grids(3, 15, features=4),
        "lines": partial(fields.Factors, kind="lines", rank=96, side=512),
        "planes": partial(fields.Factors, kind="planes", rank=16, side=144),
        "boxes of lines": many_boxes,
        "frequencies": fields.Frequencies,
    }
    report = Report()
    for name, make in chosen(encoders, only):
        torch.manual_seed(0)
        field = field_of(make())
        seconds = seconds_of(partial(example["fit"], field, rays, steps))
        pictures = [field.render(camera).over(1.0).clamp(0, 1) for camera, _ in photos]
        scores = [
            float(mottle.psnr(picture, photo)) for picture, (_, photo) in zip(pictures, photos, strict=True)
        ]
        report(name, field, field.encoder, sum(scores) / len(scores), seconds)
        if out:
            mottle.write_picture(pictures[0], out / f"{name.replace('^', '')}.jpg")


def picture(capture: mottle.Capture, steps: int, only: list[str], max_size: int | None) -> None:
    """The PSNR of the capture's first photo, to which it is fitted."""
    example = runpy.run_path(str(EXAMPLES / "12_picture_field.py"))
    [(camera, photo)] = mottle.read_photos(capture.views[:1], max_size=max_size, device=DEVICE)
    side = max(camera.width, camera.height)
    bits = round(math.log2(camera.width * camera.height / 64))
    numbers = 12 * 2**bits  # about as many as the largest grid has
    print(f"{camera.width}x{camera.height}")
    encoders: Encoders = {
        **grids(2, bits, features=2, finest=side),
        "lines": partial(fields.Factors, 2, kind="lines", rank=4 * round(numbers / 8 / side), side=side),
        "planes": partial(fields.Factors, 2, kind="planes", rank=4, side=math.isqrt(numbers // 4)),
        "boxes of lines": partial(
            fields.Factors,
            2,
            kind="lines",
            rank=4,
            side=numbers // 8 // 13**2,
            boxes=torch.ones(13, 13).bool(),
        ),
        "frequencies": partial(fields.Frequencies, 2),
    }
    report = Report()
    for name, make in chosen(encoders, only):
        for count in (3, steps):  # the first run compiles
            torch.manual_seed(0)
            encoder = make()
            field = nn.Sequential(encoder, fields.Mlp(encoder.outputs, 3)).to(DEVICE)
            seconds = seconds_of(partial(example["fit"], field, photo, count))
        with torch.no_grad():
            drawn = field(example["pixels_of"](camera.height, camera.width)).clamp(0, 1)
        report(name, field, encoder, float(mottle.psnr(drawn, photo)), seconds)


def chosen(encoders: Encoders, only: list[str]) -> list[tuple[str, Callable[[], nn.Module]]]:
    return [each for each in encoders.items() if not only or each[0].startswith(tuple(only))]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["kernels", "radiance", "picture"])
    parser.add_argument("capture", nargs="?", type=Path)
    parser.add_argument("--points", type=int, default=2**18)
    parser.add_argument("--steps", type=int, default=3_000)
    parser.add_argument("--only", nargs="+", default=[], help="the encoders whose names begin so")
    parser.add_argument("--max-size", type=int, help="of the photos")
    parser.add_argument("--out", type=Path, help="a folder for one view from each radiance field")
    given = parser.parse_args()
    if given.what == "kernels":
        return kernels(given.points)
    capture = mottle.read_capture(given.capture) if given.capture else mottle.demo_capture()
    if given.what == "radiance":
        return radiance(capture, given.steps, given.only, given.max_size, given.out)
    return picture(capture, given.steps, given.only, given.max_size)


if __name__ == "__main__":
    main()
