"""Checkpoints: all that training needs to go on exactly where it stopped.

A checkpoint is an uncompressed NumPy archive, read without pickle. docs/reference/runs.md specifies it.
"""

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.files import replacing
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.optim import moments
from mottle.training.optim.camera_optimization import CAMERA_ROW
from mottle.training.optim.state import SPLIT_SUMS, STATISTICS, ParameterGroup, TrainingState
from mottle.training.paging.host_store import HostStore, Rows
from mottle.training.run.layout import empty_scene, layout_of
from mottle.training.run.migration import migrate

FORMAT_VERSION = 4  # migration.py reads the earlier ones
_VALUES_AT_ONCE = 2**20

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
        "frozen": state.frozen,
        "on_host": len(state.host_store),
    }
    if shards:
        header["shards"] = shards
    with replacing(path) as temporary, temporary.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("header.json", json.dumps(header))
            for name, parts, decode in _arrays(state):
                with archive.open(f"{quote(name, safe='')}.npy", "w", force_zip64=True) as member:
                    _write_array(member, parts, decode)
        file.flush()
        os.fsync(file.fileno())  # after a power cut, the new name must not point at unwritten data
    folder = shard_path(path, "", 0).parent
    with suppress(OSError):  # there is usually none, and it goes only once it is empty
        for stale in folder.iterdir():
            if stale.suffix == ".npz" and not (shards and stale.name.startswith(f"{shards[0]}-")):
                stale.unlink()
        folder.rmdir()


def _arrays(state: TrainingState) -> Iterator[tuple[str, list[Tensor], Decode]]:
    """Each in parts: the host store's rows follow those on the device, which alone have statistics."""
    parts = [state.rows, *state.host_store.parts()]
    columns = [part.gaussians.columns() for part in parts]
    tables = {
        name: ([each[name] for each in columns], [part.moments[name] for part in parts])
        for name in state.moments
    }
    tables |= {name: ([group.values], [group.moments]) for name, group in state.groups.items()}
    for name, (values, words) in tables.items():
        yield f"parameters.{name}", values, Tensor.float
        yield f"first_moments.{name}", words, moments.first_of
        yield f"second_moments.{name}", words, moments.second_of
    yield "statistics", [state.statistics[: state.count]], Tensor.float
    if state.split_sums is not None:
        yield "split_sums", [state.split_sums[: state.count]], Tensor.float
    yield "corrections", [state.camera_parameters], Tensor.float
    for name, buffer in state.buffers.items():
        yield f"buffers.{name}", [buffer], Tensor.float


def _write_array(member: IO[bytes], parts: Sequence[Tensor], decode: Decode) -> None:
    """A slab at a time, decoded where it lies, so that saving needs next to no memory."""
    shape = tuple(parts[0].shape) if len(parts) == 1 else (sum(map(len, parts)), *parts[0].shape[1:])
    np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
    for part in parts:
        for slab in part.flatten().split(_VALUES_AT_ONCE):
            member.write(decode(slab).cpu().numpy().astype("<f4", copy=False).data)


def read_checkpoint(path: Path, ranks: Ranks = ALONE) -> Checkpoint:
    """This rank's part of the checkpoint, on the CPU, with no rows to spare. Any number of ranks can read it."""
    first, shards = _read_file(path)
    files = [path, *(shard_path(path, shards[0], rank) for rank in range(1, shards[1]))] if shards else [path]
    if len(files) == ranks.size:
        return _read_file(files[ranks.rank])[0] if ranks.rank else first
    parts, passed = [], 0
    for file in files:
        state = (first if file == path else _read_file(file)[0]).state
        parts.append(state.only(torch.arange(state.count)[(ranks.rank - passed) % ranks.size :: ranks.size]))
        for rows in state.host_store.parts():
            parts[-1].host_store.put(rows.only(slice(ranks.rank, None, ranks.size)))
        passed += state.count
    return replace(first, state=TrainingState.joined(parts))


def _read_file(path: Path) -> tuple[Checkpoint, tuple[str, int] | None]:
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")
            header = json.loads(archive.read("header.json"))
            if header["version"] <= FORMAT_VERSION:
                name, count = header.get("shards", ("0", 1))
                if not (str(name).isalnum() and 1 <= int(count) <= 2**16):
                    raise ValueError("its shards have no usable name")
                return _read(archive, header), (name, int(count)) if count > 1 else None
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


def _read(archive: zipfile.ZipFile, header: dict[str, Any]) -> Checkpoint:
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
    beginning, count = Beginning(**header["beginning"]), len(scene) - header["on_host"]
    statistics, camera_parameters = arrays["statistics"](), arrays["corrections"]()
    split_sums = arrays["split_sums"]() if "split_sums" in arrays else None
    if (
        statistics.shape != (count, len(STATISTICS))
        or (split_sums is not None and split_sums.shape != (count, len(SPLIT_SUMS)))
        or camera_parameters.shape != (len(beginning.views), CAMERA_ROW.itemsize // 4)
    ):
        raise ValueError("its arrays differ in length")
    state = TrainingState(
        *rows.only(slice(count)),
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
        host_store=HostStore([rows.only(slice(count, None))]),
        frozen=int(header["frozen"]),
    )
    return Checkpoint(state, beginning, float(header["train_seconds"]))
