"""Checkpoints: all that training needs to go on exactly where it stopped.

A checkpoint is an uncompressed NumPy archive, read without pickle. docs/runs.md specifies it.
"""

import json
import os
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.files import replacing
from mottle.scene.gaussians import COLUMNS, Gaussians
from mottle.training.corrections import CORRECTION
from mottle.training.state import TrainingState

FORMAT_VERSION = 1
_TABLES = ("parameters", "first_moments", "second_moments")


@dataclass(frozen=True)
class Beginning:
    """What was decided when the run began, and the schedules depend on."""

    views: list[str]  # names of the training views
    extent: float
    seed_count: int
    from_scene: bool
    uneven_exposure: bool


@dataclass(frozen=True, eq=False)
class Checkpoint:
    state: TrainingState
    beginning: Beginning
    train_seconds: float


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    state = checkpoint.state
    header = {
        "version": FORMAT_VERSION,
        "step": state.step,
        "origin": state.parameters.origin,
        "train_seconds": checkpoint.train_seconds,
        "beginning": asdict(checkpoint.beginning),
    }
    arrays = {
        f"{table}.{name}": getattr(getattr(state, table), name)[: state.count]
        for table in _TABLES
        for name in COLUMNS
    }
    arrays |= {"statistics": state.statistics[: state.count], "corrections": state.corrections}
    with replacing(path) as temporary, temporary.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("header.json", json.dumps(header))
            for name, array in arrays.items():  # one at a time, so that the host never holds them all
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array.cpu().numpy())
        file.flush()
        os.fsync(file.fileno())  # after a power cut, the new name must not point at unwritten data


def read_checkpoint(path: Path) -> Checkpoint:
    """The checkpoint, on the CPU, with no rows to spare."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")
            header = json.loads(archive.read("header.json"))
            if header["version"] <= FORMAT_VERSION:
                return _read(archive, header)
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

    x, y, z = map(float, header["origin"])
    parameters, first, second = (
        Gaussians(**{name: array(f"{table}.{name}") for name in COLUMNS}, origin=(x, y, z))
        for table in _TABLES
    )
    beginning, statistics, corrections = (
        Beginning(**header["beginning"]),
        array("statistics"),
        array("corrections"),
    )
    if (
        not parameters.sh.shape == first.sh.shape == second.sh.shape
        or statistics.shape != (len(parameters), 4)
        or corrections.shape != (len(beginning.views), CORRECTION.itemsize // 4)
    ):
        raise ValueError("its arrays differ in length")
    state = TrainingState(
        parameters, first, second, statistics, corrections, len(parameters), int(header["step"])
    )
    return Checkpoint(state, beginning, float(header["train_seconds"]))
