"""Time per stage of a training step, beside the least that its bytes or its arithmetic allow.

    python -m benchmarks training gpu_stages RUN

A floor counts each input read once and each output written once, at the speed of a large copy, or the
operations that the formulas need at the card's peak rate; whichever takes longer.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import torch
from cuda.bindings import driver
from torch import Tensor

from benchmarks.common.timing import milliseconds_each
from benchmarks.common.workload import Workload
from mottle.gpu.driver import launcher_for
from mottle.gpu.launcher import Grid, Kernel, Launcher, blocks_for
from mottle.rasterizer.conventions import MAX_ALPHA, MIN_ALPHA
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.cuda.bin import Tiles, count_tiles
from mottle.rasterizer.cuda.extent import TILE
from mottle.rasterizer.reference import blend_weights
from mottle.rasterizer.stages import Columns, Options, pack_view


class Counts(NamedTuple):  # means over the views
    drawn: float
    boxed: float  # tiles in the splats' bounding boxes
    pairs: float
    pixels: float
    fragments: float  # times that a splat changes a pixel


class TimedLauncher:
    """Puts events around each launch, and names it for its stage."""

    def __init__(self, launcher: Launcher) -> None:
        self.device, self._launcher = launcher.device, launcher
        self.spans: list[tuple[str, torch.cuda.Event, torch.cuda.Event]] = []

    def launch(self, kernel: Kernel, grid: Grid, *arguments: Any) -> None:
        if kernel.name == "begin_step":
            torch.cuda._sleep(6_000_000)  # lets the host queue the whole step, so that no span waits for it
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        before.record()
        self._launcher.launch(kernel, grid, *arguments)
        after.record()
        self.spans.append((kernel.name, before, after))


def stage_milliseconds(work: Workload) -> Counter[str]:
    launcher, views = TimedLauncher(launcher_for(work.gaussians.device)), len(work.cameras)
    step = work.step(launcher, use_graph=False)
    step.advance(views)
    launcher.spans.clear()
    step.advance(2 * views)
    times: Counter[str] = Counter()
    for stage, before, after in launcher.spans:
        times[stage] += before.elapsed_time(after) / views
    return times


def count_work(work: Workload) -> Counts:
    backend, rows = CudaBackend(launcher_for(work.gaussians.device)), []
    for camera in work.cameras:
        splats = backend.project(Columns.of(work.gaussians), pack_view(camera).cuda(), Options(0))
        tiles = backend.bin(splats, camera.width, camera.height)
        drawn = int((splats.radii > 0).sum())
        rows.append(
            [
                drawn,
                int(count_tiles(backend.launcher, splats, tiles.extent).pairs[0]),
                int(tiles.ranges.diff().sum()),
                camera.width * camera.height,
                count_fragments(splats.geometry, tiles),
            ]
        )
    return Counts(*torch.tensor(rows, dtype=torch.float64).mean(dim=0).tolist())


def count_fragments(geometry: Tensor, tiles: Tiles, every: int = 53) -> int:
    """Estimated from a sample of the tiles."""
    across, centers, total = blocks_for(tiles.extent.width, TILE), torch.arange(TILE).cuda() + 0.5, 0
    for tile, (first, end) in list(enumerate(tiles.ranges.tolist()))[::every]:
        x, y, u_dx, u_dy, v_dy, opacity, *_ = geometry[tiles.rows[first:end]].unbind(1)
        dx, dy = (
            tile % across * TILE + centers[:, None] - x,
            tile // across * TILE + centers[:, None, None] - y,
        )
        alphas = (opacity * 2 ** -((u_dx * dx + u_dy * dy) ** 2 + (v_dy * dy) ** 2)).clamp_max(MAX_ALPHA)
        total += int(blend_weights(alphas * (alphas >= MIN_ALPHA)).count_nonzero())
    return total * every


def needs(work: Workload, counts: Counts) -> dict[str, tuple[float, float]]:
    """Bytes and floating-point operations, by stage."""
    rows, sh = len(work.gaussians), 4 * work.gaussians.sh[0].numel()
    drawn, _, pairs, pixels, fragments = counts
    return {
        "project": (rows * (44 + 4) + drawn * (sh + 48), 0),
        "count_tiles": (rows * 4 + drawn * (32 + 20), 0),
        "plan_tiles": (pixels / TILE**2 * 16, 0),
        "list_pairs": (drawn * (32 + 20) + pairs * 8, 0),
        "sort_runs": (pairs * 12, 0),
        "merge_runs": (0, 0),
        "blend_mixed": (pairs * 4 + drawn * 48 + pixels * 12, fragments * 20),
        "photometric_loss_mixed": (pixels * 27, pixels * 3 * (7 * 2 * 22 + 30)),
        "blend_mixed_grad": (pairs * 4 + drawn * 96 + pixels * 24, fragments * 50),
        "update": (rows * 4 + drawn * (4 * (44 + sh) + 16 + 2 * 64), 0),
    }


def ceilings() -> tuple[float, float]:
    """Bytes per millisecond as measured, and operations per millisecond at the top clock."""
    source = torch.rand(2**28, device="cuda")
    target = torch.empty_like(source)
    copy = milliseconds_each(lambda: [target.copy_(source) for _ in range(10)], 10)
    kilohertz = driver.cuDeviceGetAttribute(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 0)[1]
    return (
        2 * source.nbytes / copy,
        torch.cuda.get_device_properties().multi_processor_count * 128 * 2 * kilohertz,
    )


if __name__ == "__main__":
    workload = Workload(Path(sys.argv[1]))
    work_done, measured, (bandwidth, rate) = count_work(workload), stage_milliseconds(workload), ceilings()
    print(f"{torch.cuda.get_device_name()}: {bandwidth / 1e9:.2f} TB/s, {rate / 1e9:.0f} TFLOP/s")
    print(
        f"{len(workload.gaussians):,} Gaussians;",
        ", ".join(f"{v:,.0f} {k}" for k, v in work_done._asdict().items()),
    )
    print(f"{'stage':<18}{'ms':>7}{'floor':>7}  set by")
    for name, (moved, operations) in needs(workload, work_done).items():
        floor, cause = max((moved / bandwidth, "memory"), (operations / rate, "arithmetic"))
        print(f"{name:<18}{measured[name]:7.3f}{floor:7.3f}  {cause}")
    print(f"{'all kernels':<18}{sum(measured.values()):7.3f}")
