"""Checkpoints: all that training needs to go on exactly where it stopped.

A checkpoint is an uncompressed NumPy archive, read without pickle. docs/runs.md specifies it.
"""

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.files import replacing
from mottle.rasterizer.stages import Columns
from mottle.scene.gaussians import COLUMNS, Gaussians
from mottle.scene.motion import Basis, Clip
from mottle.training.corrections import CORRECTION
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.optim import moments
from mottle.training.optim.state import SPLIT_SUMS, STATISTICS, TrainingState
from mottle.training.paging.host_store import Rows, Shelf

FORMAT_VERSION = 3  # 2 has no shards, and 1 neither motion nor extras; the oldest that suffices is written
_VALUES_AT_ONCE = 2**20

Decode = Callable[[Tensor], Tensor]  # to float32


@dataclass(frozen=True)
class Beginning:
    """What was decided when the run began, and the schedules depend on."""

    views: list[str]  # names of the training views
    extent: float
    seed_count: int
    from_scene: bool
    uneven_exposure: bool
    motion: str = "none"  # as in TrainSettings, but never "auto"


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
    plain = checkpoint.beginning.motion == "none" and not state.extras
    header: dict[str, Any] = {
        "version": 3 if shards else 1 if plain else 2,
        "step": state.step,
        "origin": state.parameters.origin,
        "train_seconds": checkpoint.train_seconds,
        "beginning": asdict(checkpoint.beginning),
    }
    if shards:
        header["shards"] = shards
    if plain:
        del header["beginning"]["motion"]
    if state.parameters.motion is not None:
        basis, clip = state.parameters.basis, state.parameters.clip
        header |= {"basis": asdict(basis), "clip": asdict(clip)}
    if not plain:
        header["shelved"] = len(state.shelf)
    with replacing(path) as temporary, temporary.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("header.json", json.dumps(header))
            for name, parts, decode in _arrays(state):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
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
    """Each in parts: the shelf's rows follow those on the device, which alone have statistics."""
    parts = [state.rows, *state.shelf.parts()]
    for index, name in enumerate(state.parameters.columns()):
        yield f"parameters.{name}", [getattr(part.gaussians, name) for part in parts], Tensor.float
        yield f"first_moments.{name}", [part.moments[index] for part in parts], moments.first_of
        yield f"second_moments.{name}", [part.moments[index] for part in parts], moments.second_of
    yield "statistics", [state.statistics[: state.count]], Tensor.float
    if state.split_sums is not None:
        yield "split_sums", [state.split_sums[: state.count]], Tensor.float
    yield "corrections", [state.corrections], Tensor.float
    for name, extra in state.extras.items():
        yield f"extras.{name}", [extra], Tensor.float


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
        for rows in state.shelf.parts():
            parts[-1].shelf.put(rows.only(slice(ranks.rank, None, ranks.size)))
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


def _read(archive: zipfile.ZipFile, header: dict) -> Checkpoint:
    def array(name: str) -> Tensor:
        with archive.open(f"{name}.npy") as member:
            return torch.from_numpy(np.lib.format.read_array(member, allow_pickle=False)).float()

    def words(name: str) -> Tensor:
        first, second = array(f"first_moments.{name}"), array(f"second_moments.{name}")
        if not first.shape == second.shape == getattr(parameters, name).shape:
            raise ValueError("its arrays differ in length")
        return moments.pack(first, second)

    x, y, z = map(float, header["origin"])
    columns: dict[str, Any] = {name: array(f"parameters.{name}") for name in COLUMNS}
    parameters = Gaussians(**columns, origin=(x, y, z))
    if "basis" in header:
        basis, clip = Basis(**header["basis"]), Clip(**header["clip"])
        parameters = replace(parameters, motion=array("parameters.motion"), basis=basis, clip=clip)
    beginning, count = Beginning(**header["beginning"]), len(parameters) - header.get("shelved", 0)
    statistics, corrections = array("statistics"), array("corrections")
    split_sums = array("split_sums") if "split_sums.npy" in archive.namelist() else None
    if (
        statistics.shape != (count, len(STATISTICS))
        or (split_sums is not None and split_sums.shape != (count, len(SPLIT_SUMS)))
        or corrections.shape != (len(beginning.views), CORRECTION.itemsize // 4)
    ):
        raise ValueError("its arrays differ in length")
    motion = (
        torch.empty(len(parameters), 0, dtype=torch.int32) if parameters.motion is None else words("motion")
    )
    rows = Rows(parameters, Columns._make([*map(words, COLUMNS), motion]))
    shelf = Shelf([rows.only(slice(count, None))])
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.startswith("extras.")]
    extras = {name.removeprefix("extras."): array(name) for name in names}
    step, (parameters, packed) = int(header["step"]), rows.only(slice(count))
    state = TrainingState(parameters, packed, statistics, corrections, count, step, split_sums, extras, shelf)
    return Checkpoint(state, beginning, float(header["train_seconds"]))
