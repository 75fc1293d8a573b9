"""Checkpoints: all that training needs to go on exactly where it stopped.

A checkpoint is an uncompressed NumPy archive, read without pickle. docs/reference/runs.md specifies it.
"""

import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.files import durable, replacing
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.optim import moments
from mottle.training.optim.camera_optimization import CAMERA_ROW
from mottle.training.optim.state import SPLIT_SUMS, STATISTICS, ParameterGroup, TrainingState
from mottle.training.paging.host_store import RESIDENT, Rows
from mottle.training.run.layout import empty_scene, layout_of
from mottle.training.run.migration import migrate

FORMAT_VERSION = 5  # migration.py reads the earlier ones
_VALUES_AT_ONCE = 2**21

Decode = Callable[[Tensor], Tensor]  # to float32


@dataclass(frozen=True)
class Beginning:
    """What was decided when the run began, and the schedules depend on."""

    views: list[str]  # names of the training views
    extent: float
    initial_count: int
    from_scene: bool
    uneven_exposure: bool
    motion: str  # as in TrainSettings, but never "auto"
    few_photos: bool = False  # it took the recipe of `--views`


@dataclass(frozen=True, eq=False)
class Checkpoint:
    state: TrainingState
    beginning: Beginning
    train_seconds: float


def shard_path(path: Path, name: str, rank: int) -> Path:
    """Where a rank other than the leader keeps its part of the checkpoint at `path`."""
    return path.parent / f"{path.stem}.shards" / f"{name}-{rank}.npz"


def write_checkpoint(path: Path, checkpoint: Checkpoint, shards: tuple[str, int] | None = None) -> None:
    """`shards` are the name of the other ranks' files, which must exist by now, and the number of ranks."""
    state = checkpoint.state
    header: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "step": state.step,
        "train_seconds": checkpoint.train_seconds,
        "beginning": asdict(checkpoint.beginning),
        "scene": layout_of(state.parameters),
        "groups": [*state.groups],
        "records": state.records,
        "on_host": len(state.host_store),
    }
    if shards:
        header["shards"] = shards
    # After a power cut, the new name must not point at unwritten data.
    with replacing(path) as temporary, durable(temporary) as file:  # noqa: SIM117
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("header.json", json.dumps(header))
            for name, shape, parts, decode in _arrays(state):
                with archive.open(f"{quote(name, safe='')}.npy", "w", force_zip64=True) as member:
                    _write_array(member, shape, parts, decode)
    folder = shard_path(path, "", 0).parent
    with suppress(OSError):  # there is usually none, and it goes only once it is empty
        for stale in folder.iterdir():
            if stale.suffix == ".npz" and not (shards and stale.name.startswith(f"{shards[0]}-")):
                stale.unlink()
        folder.rmdir()


def _arrays(state: TrainingState) -> Iterator[tuple[str, tuple[int, ...], Iterable[Tensor], Decode]]:
    """Each with its shape, in parts: the host store's rows follow those on the device."""
    tables, store = state.tables(slice(state.count)), state.host_store

    def column(kind: str, name: str) -> tuple[tuple[int, ...], Iterable[Tensor]]:
        table = tables[kind, name]
        return (len(table) + len(store), *table.shape[1:]), chain([table], store.slabs((kind, name)))

    kinds = (
        ("parameters", "values", Tensor.float),
        ("first_moments", "moments", moments.first_of),
        ("second_moments", "moments", moments.second_of),
    )
    for prefix, kind, decode in kinds:
        for name in state.moments:
            yield f"{prefix}.{name}", *column(kind, name), decode
        for name, group in state.groups.items():
            yield f"{prefix}.{name}", tuple(group.values.shape), [getattr(group, kind)], decode
    yield from ((name, *column(kind, name), Tensor.float) for kind, name in tables if kind == "sums")
    others = {"corrections": state.camera_parameters} | {
        f"buffers.{name}": x for name, x in state.buffers.items()
    }
    yield from ((name, tuple(tensor.shape), [tensor], Tensor.float) for name, tensor in others.items())


def _write_array(member: IO[bytes], shape: tuple[int, ...], parts: Iterable[Tensor], decode: Decode) -> None:
    """A slab at a time, decoded where it lies, so that saving needs next to no memory."""
    np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with ThreadPoolExecutor(1) as writer:  # the checksum takes longer than all the rest
        written = writer.submit(int)
        for part in parts:
            for slab in part.flatten().split(_VALUES_AT_ONCE):
                data = decode(slab).cpu().numpy().astype("<f4", copy=False).data
                written.result()
                written = writer.submit(member.write, data)
        written.result()


def read_checkpoint(path: Path, ranks: Ranks = ALONE) -> Checkpoint:
    """This rank's part of the checkpoint, on the CPU, with no rows to spare. Any number of ranks can read it."""
    first, on_host, shards = _read_file(path)
    files = [path, *(shard_path(path, shards[0], rank) for rank in range(1, shards[1]))] if shards else [path]
    if len(files) == ranks.size:
        first, on_host, _ = _read_file(files[ranks.rank]) if ranks.rank else (first, on_host, shards)
        state = first.state
    else:
        parts, passed = [], 0
        for file in files:
            part, its_stored, _ = (first, on_host, shards) if file == path else _read_file(file)
            parts.append(
                part.state.only(
                    torch.arange(part.state.count)[(ranks.rank - passed) % ranks.size :: ranks.size]
                )
            )
            passed, on_host = passed + part.state.count, on_host + its_stored
        state = TrainingState.joined(parts)
        if on_host:  # the run pages in what it needs
            state.records.pop(RESIDENT, None)
            on_host = state.count
    if on_host:
        state.park(state.count - on_host)
        state = replace(state.only(torch.arange(state.count)), host_store=state.host_store)
    return replace(first, state=state)


def _read_file(path: Path) -> tuple[Checkpoint, int, tuple[str, int] | None]:
    """With all its rows in the state's buffers. Also how many of the last belong in the host store, and the shards."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")
            header = json.loads(archive.read("header.json"))
            if header["version"] <= FORMAT_VERSION:
                name, count = header.get("shards", ("0", 1))
                if not (str(name).isalnum() and 1 <= int(count) <= 2**16):
                    raise ValueError("its shards have no usable name")
                return *_read(archive, header), (name, int(count)) if count > 1 else None
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it from a copy, or go on from the run's scene with --start-from."
        ) from error
    raise InputError(
        f"{path} has format version {header['version']}, from a newer Mottle. Upgrade Mottle to resume it."
    )


def _read(archive: zipfile.ZipFile, header: dict[str, Any]) -> tuple[Checkpoint, int]:
    def load(member: str) -> Tensor:
        with archive.open(member) as stream:
            return torch.from_numpy(np.lib.format.read_array(stream, allow_pickle=False)).float()

    # Each array is read when it is needed, so that only one column's moments are ever unpacked.
    arrays: dict[str, Callable[[], Tensor]] = {
        unquote(member.removesuffix(".npy")): partial(load, member) for member in archive.namelist()
    }
    if header["version"] < FORMAT_VERSION:
        header, arrays = migrate(header, arrays)

    def group(name: str) -> ParameterGroup:
        values, first, second = (
            arrays[f"{kind}.{name}"]() for kind in ("parameters", "first_moments", "second_moments")
        )
        if not first.shape == second.shape == values.shape:
            raise ValueError("its arrays differ in length")
        return ParameterGroup(values, moments.pack(first, second))

    columns = {name: group(name) for name in header["scene"]["columns"]}
    scene = empty_scene(header["scene"]).with_columns({name: each.values for name, each in columns.items()})
    rows = Rows(scene, {name: each.moments for name, each in columns.items()})
    beginning, count, on_host = Beginning(**header["beginning"]), len(scene), int(header["on_host"])
    statistics, camera_parameters = arrays["statistics"](), arrays["corrections"]()
    split_sums = arrays["split_sums"]() if "split_sums" in arrays else None
    if (
        not 0 <= on_host <= count
        or statistics.shape != (count, len(STATISTICS))
        or (split_sums is not None and split_sums.shape != (count, len(SPLIT_SUMS)))
        or camera_parameters.shape != (len(beginning.views), CAMERA_ROW.itemsize // 4)
    ):
        raise ValueError("its arrays differ in length")
    state = TrainingState(
        *rows,
        statistics,
        camera_parameters,
        count,
        step=int(header["step"]),
        split_sums=split_sums,
        groups={name: group(name) for name in header["groups"]},
        buffers={
            name.removeprefix("buffers."): read()
            for name, read in arrays.items()
            if name.startswith("buffers.")
        },
        records=dict(header["records"]),
    )
    return Checkpoint(state, beginning, float(header["train_seconds"])), on_host
