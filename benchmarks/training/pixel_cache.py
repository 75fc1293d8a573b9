"""The products of Levenberg-Marquardt from the per-pixel cache of 3DGS-LM, beside Mottle's, which blend again.

    python -m benchmarks training pixel_cache RUN

It needs a GPU. Both ways share the projection's part, which the times include. The last column is how far the two
results of J^T J p differ.
"""

import math
from functools import partial
from pathlib import Path

import torch
import tyro
from torch import Tensor

from benchmarks.common.timing import milliseconds_each
from mottle.cli.scenes import open_scene
from mottle.gpu.devices import choose_device, device_name
from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer import backends, conventions
from mottle.rasterizer.cuda.extent import TILE
from mottle.rasterizer.cuda.jacobian import CudaJacobian
from mottle.rasterizer.cuda.project import project_grad
from mottle.rasterizer.jacobian import Sight, options_of
from mottle.rasterizer.stages import Columns, pack_view
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians

RUN, TEAM, THREADS = 256, 8, 256  # records of one splat, and the lanes that take them
REPEATS = 5


def kernel(name: str, shapes: bool) -> Kernel:
    source = Source.of(
        str(Path(__file__).with_suffix(".cu").resolve()),
        kShapes=shapes,
        kThreads=THREADS,
        kTile=TILE,
        kMinAlpha=conventions.MIN_ALPHA,
        kLog2MinAlpha=math.log2(conventions.MIN_ALPHA),
        kMaxAlpha=conventions.MAX_ALPHA,
        kMinTransmittance=conventions.MIN_TRANSMITTANCE,
    )
    return Kernel(source, name, TILE * TILE if name == "walk" else THREADS)


class CachedJacobian(CudaJacobian):
    """Of one sight. Its images are [H, W, 4]."""

    def __init__(self, launcher: Launcher, sight: Sight) -> None:
        super().__init__(launcher)
        counts = torch.zeros_like(sight.splats.radii)
        self._walk(sight, counts, (None, None, None))
        ends = counts.cumsum(dim=0)
        starts, self.count = ends - counts, int(ends[-1])
        self._records = tuple(counts.new_empty(self.count) for _ in range(3))
        self._walk(sight, starts.int(), self._records)
        each = (counts + RUN - 1) // RUN
        rows = torch.repeat_interleave(each.long())
        firsts = starts[rows] + RUN * (
            torch.arange(len(rows), device=rows.device) - (each.cumsum(0) - each)[rows]
        )
        self._runs = torch.stack([rows, firsts, ends[rows].minimum(firsts + RUN)], dim=1).int()

    def _walk(self, sight: Sight, cursors: Tensor, records: tuple[Tensor | None, ...]) -> None:
        (geometry, colors, _), tiles = sight.splats, sight.tiles
        given = geometry, colors, tiles.rows, tiles.ranges, sight.width, sight.height, sight.picture
        self.launcher.launch(kernel("walk", True), tiles.extent.tiles, *given, cursors, records)

    def _for_runs(self, name: str, sight: Sight, shapes: bool, *rest: object) -> None:
        runs, blocks = self._runs, blocks_for(TEAM * len(self._runs), THREADS)
        given = runs, len(runs), self._records, sight.splats.geometry
        self.launcher.launch(kernel(name, shapes), blocks, *given, *rest)

    def push(
        self, columns: Columns, sight: Sight, direction: Columns, weights: Tensor, shapes: bool
    ) -> Tensor:
        tangents, image = (
            weights.new_empty(len(columns.means), 12 if shapes else 4),
            torch.zeros_like(weights),
        )
        self._for_rows("project_tangent", columns, sight, shapes, direction, tangents)
        self._for_runs("push", sight, shapes, tangents, sight.width, image)
        return image.mul_(weights)

    def pull(self, columns: Columns, sight: Sight, image: Tensor, sums: Columns, shapes: bool) -> None:
        grads = torch.zeros_like(sight.splats.geometry), torch.zeros_like(sight.splats.colors)
        self._for_runs("pull", sight, shapes, sight.width, image, *grads)
        if shapes:
            given = columns, sight.view, options_of(columns), sight.splats
            project_grad(self.launcher, *given, *grads, pose=False, into=sums)
        else:
            self._for_rows("harmonics_grad", columns, sight, shapes, grads[1], sums)


def repeated_milliseconds(work: partial[object]) -> float:
    return milliseconds_each(lambda: [work() for _ in range(REPEATS)], REPEATS)


def compare(launcher: Launcher, scene: Gaussians, camera: Camera) -> dict[str, list[float]]:
    """For all values and for colours alone, one row of the table."""
    plain, columns = CudaJacobian(launcher), Columns.of(scene)
    view = pack_view(camera).to(scene.device)
    sight = plain.draw(columns, view, view.new_zeros(3), camera.width, camera.height)
    cached = CachedJacobian(launcher, sight)
    building = milliseconds_each(lambda: CachedJacobian(launcher, sight), 1, passes=1)
    direction, rows = Columns(*(1e-3 * torch.randn_like(column) for column in columns)), {}
    for name, shapes in (("all", True), ("colours", False)):
        times, products = [], []
        for jacobian, channels in ((plain, 3), (cached, 4)):
            weights, sums = (
                view.new_ones(camera.height, camera.width, channels),
                [*map(torch.zeros_like, columns)],
            )
            push = partial(jacobian.push, columns, sight, direction, weights, shapes)
            pull = partial(jacobian.pull, columns, sight, push(), Columns(*sums), shapes)
            pull()
            products.append(torch.cat([each.flatten() for each in sums]).nan_to_num(0))
            times += map(repeated_milliseconds, (push, pull))
        differ = float((products[0] - products[1]).norm() / products[0].norm())
        rows[name] = [*times, building, cached.count * (12 if shapes else 8) / 1e6, 100 * differ]
    return rows


def main(run: Path, /, views: int = 6) -> None:
    source, record = open_scene(run)
    scene, cameras = source.gaussians.to(choose_device("cuda")), [*record.cameras.values()]
    launcher = backends.launcher_on(scene.device)
    chosen = [camera.relative_to(scene.origin) for camera in cameras[:: math.ceil(len(cameras) / views)]]
    results = [compare(launcher, scene, camera) for camera in chosen]
    print(f"{len(scene):,} Gaussians on {device_name(scene.device)}; means of {len(chosen)} views, in ms")
    headings = "J p", "J^T u", "cached J p", "cached J^T u", "building", "MB", "differ, %"
    print(f"{'':8}", *(f"{each:>13}" for each in headings))
    for name in results[0]:
        means = torch.tensor([result[name] for result in results]).mean(dim=0).tolist()
        print(f"{name:8}", *(f"{each:13.2f}" for each in means))


if __name__ == "__main__":
    tyro.cli(main)
