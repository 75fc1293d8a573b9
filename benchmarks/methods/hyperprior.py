"""What a hash grid and a learned hyperprior would save in a `.mottle` file, or on the features of anchors.

    python -m benchmarks methods hyperprior garden.mottle
    python -m benchmarks methods hyperprior runs/garden --step 0.25     # a run with --model anchors

A static file's columns are coded again, and its octree and harmonics stay as they are. Every size includes the grid,
the latents and the network, and every result is decoded and compared, so that the PSNR is the same in all rows.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import mottle
from benchmarks.methods.learned_prior import Forecaster, Parts, Prior, Table, train_prior
from mottle.envelope import unseal
from mottle.formats import native
from mottle.formats.codec import colors, columns, decoder, fixed, geometry, groups, harmonics, octree
from mottle.formats.codec.entropy import Reader, Writer
from mottle.formats.codec.fixed import ONE
from mottle.formats.codec.octree import Cells
from mottle.formats.ply.anchors import read_anchors
from mottle.formats.ply.tables import read_tables
from mottle.scene.anchors import GAUSSIANS
from mottle.scene.harmonics import coefficient_count
from mottle.training.run.folder import RUN_FILE, read_run

VARIANTS = {
    "the network alone": Parts(grid=False, hyperprior=False),
    "with the grid": Parts(grid=True, hyperprior=False),
    "with the hyperprior too": Parts(grid=True, hyperprior=True),
}


class Batch(NamedTuple):
    """Some rows of a column, with the arguments of a `Forecaster` first."""

    column: int
    rows: Tensor
    steps: Tensor
    log_sizes: Tensor
    inputs: Tensor
    name: str


Source = Callable[[Reader, Batch], Tensor]  # of its counts


class Recording(Reader):
    """Notes what it reads as calls to a `Writer`."""

    def __init__(self, section: bytes) -> None:
        super().__init__(section)
        self.calls: list[Callable[[Writer], None] | tuple[Batch, Tensor]] = []

    def parameters(self, count: int, low: int, high: int) -> list[int]:
        values = super().parameters(count, low, high)
        self.calls.append(lambda writer: writer.parameters(values))
        return values

    def symbols(self, table: str, contexts: Tensor) -> Tensor:
        noted, symbols = len(self.calls), super().symbols(table, contexts)
        given = table, symbols.clone(), contexts.clone()
        self.calls[noted:] = [lambda writer: writer.symbols(*given)]  # a writer makes its own tables
        return symbols


class StaticFile:
    """Codes the columns of a `.mottle` file again. The learned prior is a third stream."""

    def __init__(self, content: bytes) -> None:
        version, body = unseal(Path("file"), native.MAGIC, native.VERSION, content)
        sections = native._sections(body)
        self._head = json.loads(sections[b"HEAD"])
        if version != native.STATIC_VERSION or self._head["gaussians"] < GAUSSIANS:
            raise SystemExit("Give a static scene that is not empty.")
        self.frame_bytes = len(content) - len(sections[b"GEOM"]) - len(sections[b"LOOK"])
        self._readers = Recording(sections[b"GEOM"]), Recording(sections[b"LOOK"])
        self._batches: list[tuple[Batch, Tensor]] = []
        self.scene = self._walk(*self._readers, self._record)

    def encode(self, parts: Parts, steps: int) -> list[bytes]:
        prior = train_prior(table_of(self._batches), self._cells, GAUSSIANS, parts, steps)
        forecast, writers = Forecaster(prior, self._cells, GAUSSIANS), [Writer() for _ in range(3)]
        for reader, writer in zip(self._readers, writers, strict=False):
            for call in reader.calls:
                if callable(call):
                    call(writer)
                else:
                    forecast(*call[0][:-1]).write(writer, call[0].name, call[1])
        prior.write(writers[2])
        return [writer.finish() for writer in writers]

    def decode(self, shapes: bytes, looks: bytes, prior: bytes) -> mottle.Gaussians:
        def source_for(cells: Cells) -> Source:
            forecast = Forecaster(Prior.read(Reader(prior)), cells, GAUSSIANS)
            return lambda reader, batch: forecast(*batch[:-1]).read(reader, batch.name)

        return self._walk(Reader(shapes), Reader(looks), source_for)

    def _record(self, cells: Cells) -> Source:
        def source(reader: Reader, batch: Batch) -> Tensor:
            assert isinstance(reader, Recording)
            counts = fixed.unzigzag(reader.symbols(batch.name, columns._contexts(batch.log_sizes)))
            reader.calls[-1] = batch, counts
            self._batches.append((batch, counts))
            return counts

        self._cells = cells
        return source

    def _walk(self, shapes: Reader, looks: Reader, source_for: Callable[[Cells], Source]) -> mottle.Gaussians:
        """As the codec's decoder, but for where the columns' counts come from."""
        head = self._head
        cells = octree.read(shapes, head["gaussians"], 1)
        layout = decoder.Layout.of(geometry.Cube(tuple(head["corner"]), head["side"]), cells)
        source, known, names = source_for(cells), layout.known(), ["depth"]
        sizes = torch.zeros_like(cells.depths)  # the logs of the last column's counts

        def read_batch(
            reader: Reader, name: str, rows: slice, steps: Tensor, hints: list[Tensor], clues: list[Tensor]
        ) -> tuple[Tensor, Tensor]:
            predicted = columns._predict(reader.model(len(hints)), hints)
            log_sizes = fixed.evaluate(reader.model(len(clues)), clues)
            inputs = [known.values[names[-1]][rows], sizes[rows], predicted, fixed.log2(steps), log_sizes]
            places = layout.neighbours.morton_rows[rows]
            counts = source(
                reader, Batch(len(names) - 1, places, steps, log_sizes, torch.stack(inputs, 1), name)
            )
            sizes[rows] = fixed.log2(counts.abs() + 1)
            return predicted, counts

        def read(reader: Reader, *wanted: columns.Column) -> None:
            for column in wanted:
                log_steps = columns.read_log_steps(reader, known.features(column.given))
                columns._walk(known, column, log_steps, partial(read_batch, reader, column.name))
                names.append(column.name)

        read(shapes, geometry.WEIGHT, *geometry.SCALES)
        geometry.add_gaps(known)
        read(shapes, *geometry.SWINGS, geometry.TWIST, *geometry.OFFSETS)
        read(looks, colors.OPACITY)
        groups.read_hint(looks, known, colors.PLAINNESS)
        coded = (
            harmonics.read(looks, known, coefficient_count(degree)) if (degree := head["sh_degree"]) else None
        )
        read(looks, *colors.CHANNELS)
        shapes.close()
        looks.close()
        return decoder.gaussians_of(
            decoder.shape_columns(layout, known, None), decoder.look_columns(known, coded), None
        )


def table_of(batches: list[tuple[Batch, Tensor]]) -> Table:
    count, (last, _) = sum(len(batch.rows) for batch, _ in batches if batch.column == 0), batches[-1]
    shape = count, last.column + 1
    table = Table(
        *(torch.zeros(*shape, *more, dtype=torch.int32) for more in [(), (), (), last.inputs.shape[1:]])
    )
    for batch, counts in batches:
        for whole, part in zip(table, (counts, batch.steps, batch.log_sizes, batch.inputs), strict=True):
            whole[batch.rows, batch.column] = part
    return table


class Features:
    """Codes rows of whole numbers, such as anchors' rounded features. The decoder is given their positions."""

    def __init__(self, counts: Tensor, positions: Tensor) -> None:
        cube, positions = geometry.Cube.around(positions), positions.double()
        order, self._cells = octree.write(
            Writer(), (positions - positions.new_tensor(cube.corner)) / cube.side, None
        )
        self.counts = counts[order]

    def plain_bytes(self) -> int:
        """With a table of frequencies for each column."""
        writer, contexts = (
            Writer(),
            torch.arange(self.counts.shape[1], dtype=torch.int32).expand_as(self.counts),
        )
        writer.symbols("features", fixed.zigzag(self.counts).flatten(), contexts.flatten())
        return len(writer.finish())

    def encode(self, parts: Parts, steps: int) -> list[bytes]:
        log_sizes = (ONE * self.counts.abs().float().mean(dim=0).clamp_min(0.1).log2()).int().tolist()
        batches = [
            (self._batch(self.counts[:, :column], size), self.counts[:, column])
            for column, size in enumerate(log_sizes)
        ]
        prior = train_prior(table_of(batches), self._cells, 1, parts, steps)
        forecast, writers = Forecaster(prior, self._cells, 1), (Writer(), Writer())
        writers[0].parameters([len(log_sizes), *log_sizes])
        for batch, counts in batches:
            forecast(*batch[:-1]).write(writers[0], batch.name, counts)
        prior.write(writers[1])
        return [writer.finish() for writer in writers]

    def decode(self, features: bytes, prior: bytes) -> Tensor:
        reader, forecast = Reader(features), Forecaster(Prior.read(Reader(prior)), self._cells, 1)
        log_sizes = reader.parameters(*reader.parameters(1, 1, 256), -24 * ONE, 24 * ONE)
        counts = torch.zeros(len(self._cells.depths), len(log_sizes), dtype=torch.int32)
        for column, size in enumerate(log_sizes):
            batch = self._batch(counts[:, :column], size)
            counts[:, column] = forecast(*batch[:-1]).read(reader, batch.name)
        reader.close()
        return counts

    def _batch(self, earlier: Tensor, log_size: int) -> Batch:
        (count, column), before = earlier.shape, earlier[:, -1:].sum(dim=1, dtype=torch.int32)
        inputs = torch.stack([64 * before, fixed.log2(before.abs() + 1)], dim=1)
        steps, log_sizes = (torch.full_like(before, each) for each in (ONE, log_size))
        return Batch(column, torch.arange(count), steps, log_sizes, inputs, "features")


def report(name: str, streams: list[bytes], others: int, usual: int) -> None:
    size = others + sum(map(len, streams))
    print(
        f"{name:26}{size:12,} bytes{size / usual - 1:8.1%}, of which the prior {len(streams[-1]):,}",
        flush=True,
    )


def of_file(path: Path, steps: int) -> None:
    content, scene = path.read_bytes(), mottle.read_scene(path).gaussians
    file = StaticFile(content)
    print(f"{'as it is':26}{len(content):12,} bytes, {len(scene):,} Gaussians")
    for name, parts in VARIANTS.items():
        streams = file.encode(parts, steps)
        torch.testing.assert_close(file.decode(*streams).columns(), scene.columns(), rtol=0, atol=0)
        report(name, streams, file.frame_bytes, len(content))


def of_anchors(folder: Path, steps: int, step: float) -> None:
    """The sizes have the anchors' decoder at 16 bits a weight, and lack the positions."""
    anchors, run = read_anchors(read_tables(folder / "scene.ply")), read_run(folder / RUN_FILE)
    scene, counts = mottle.read_scene(folder).gaussians, (anchors.features / step).round().int()
    decoded = replace(anchors, features=step * counts, weights=anchors.weights.half().float()).decoded()
    rounded = scene.with_columns(
        {name: torch.cat([part, scene.columns()[name][anchors.rows :]]) for name, part in decoded.items()}
    )
    options = {name: run.settings[name] for name in ("holdout", "max_size", "background")}
    for name, each in (("as trained", scene), ("rounded", rounded)):
        scores = mottle.evaluate(
            each, mottle.read_capture(run.capture), refined=run.refined_cameras, **options
        )
        print(f"{name:26}{scores['psnr']:12.2f} dB")
    features = Features(counts, scene.means[: anchors.rows].view(-1, GAUSSIANS, 3).mean(dim=1))
    others = 2 * len(anchors.weights)
    usual = others + features.plain_bytes()
    print(f"{'tables alone':26}{usual:12,} bytes, {len(counts):,} anchors")
    for name, parts in VARIANTS.items():
        streams = features.encode(parts, steps)
        torch.testing.assert_close(features.decode(*streams), features.counts, rtol=0, atol=0)
        report(name, streams, others, usual)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scene", type=Path)
    parser.add_argument("--steps", type=int, default=2_000, help="that each prior is trained for")
    parser.add_argument("--step", type=float, default=0.25, help="to which anchors' features are rounded")
    given = parser.parse_args()
    if given.scene.suffix == native.SUFFIX:
        return of_file(given.scene, given.steps)
    return of_anchors(given.scene, given.steps, given.step)


if __name__ == "__main__":
    main()
