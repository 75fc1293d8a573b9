"""Reads a scene file of any format, which it tells by content."""

import json
import struct
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import torch
from zstandard import ZstdError

from mottle.errors import InputError
from mottle.files import user_path
from mottle.formats import cloud, gltf, native, sog, splat, spz, streamed_sog
from mottle.formats.limits import MAX_METADATA_BYTES
from mottle.formats.names import SPLAT_IMAGE_MAGIC
from mottle.formats.recognition import scene_file_in, why_unread
from mottle.formats.scene_file import SceneFile
from mottle.formats.table import Reader, formats

__all__ = ["SceneFile", "read_scene"]

READABLE = ".mottle, PLY, compressed PLY, .splat, SPZ, SOG, glTF or point-cloud"

# What a reader raises when a file is not as its format promises. Torch has only RuntimeError for
# shapes that do not fit, and metadata can be of any type and depth.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError),
    *(EOFError, OSError, struct.error, zlib.error, ZstdError, BadZipFile),
)


def read_scene(path: Path | str, *, spz_axes: spz.Axes | None = None, level: int | None = None) -> SceneFile:
    """The scene in a file or a folder: float32, on the CPU, without non-finite Gaussians.

    A folder is a run, an unbundled or streamed SOG scene, or the output of Inria's or gsplat's trainer.
    `spz_axes` says how an SPZ file is stored, in place of what it declares or is assumed to.
    `level` is the level of detail to read of a Streamed SOG; by default 0, the finest.
    """
    given = user_path(path)
    if reason := why_unread(given):
        raise InputError(reason)
    if not given.is_dir():
        return _read_file(given, spz_axes, level)
    file = scene_file_in(given) or given / sog.META_FILE
    if not file.is_file():
        raise InputError(f"{given} is a folder, but neither a run nor a SOG scene. Give a scene file.")
    scene = _read_file(file, spz_axes, level)
    if file.parent != given:
        scene.notes.insert(0, f"Read its last iteration, {file.relative_to(given).as_posix()}.")
    return scene


def _read_file(path: Path, spz_axes: spz.Axes | None, level: int | None) -> SceneFile:
    try:
        with path.open("rb") as stream:
            start = stream.read(4096)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error

    name, reader = _recognize(path, start, spz_axes)
    if level and path.name != streamed_sog.INDEX_FILE:
        raise InputError(
            f"{path} has no level {level}: only a Streamed SOG has levels of detail. Leave it out."
        )
    if level:
        reader = partial(_read_json, level=level)
    try:
        return _tidied(reader(path))
    except InputError:
        raise
    except (MemoryError, *_DAMAGE) as error:
        if isinstance(error, MemoryError) or "allocate" in str(error):
            raise InputError(f"{path} does not fit in memory. Free some, or use a smaller scene.") from error
        raise InputError(
            f"{path} is a damaged {name} file: {_cause(error)}. Copy or export it again."
        ) from error


def _recognize(path: Path, start: bytes, spz_axes: spz.Axes | None) -> tuple[str, Reader]:
    table = formats(spz_axes=spz_axes)
    for each in table.values():
        if each.read and start.startswith(each.magic):
            return each.name, each.read
    if start and path.suffix.lower() == native.SUFFIX and not start.startswith(b"version https://git-lfs"):
        raise InputError(
            f"{path} is a damaged {native.SUFFIX} file: its first bytes are wrong. Copy it again."
        )
    if start.startswith(SPLAT_IMAGE_MAGIC):
        raise InputError(
            f"{path} is a picture of 2D Gaussians, not a scene. Draw it: mottle image {path} out.png."
        )
    if kind := cloud.kind_of(path, start):
        return kind.upper(), partial(cloud.read, kind=kind)
    if path.suffix.lower() in cloud.UNREAD_SUFFIXES:
        raise InputError(
            f"{path} is a kind of point cloud that Open3D does not read. Convert it to PLY, with "
            "CloudCompare or PDAL, say."
        )
    # Rows are floats and bytes, so they may start with a brace; text has no room for a NUL or a high byte.
    is_text = start.isascii() and b"\0" not in start
    if not is_text and splat.looks_like_rows(start):
        return table[".splat"].name, splat.read
    if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        return "JSON", _read_json
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the scene itself. Run `git lfs pull`.")
    raise InputError(f"{path} is {'not a scene file' if start else 'empty'}. Give a {READABLE} file.")


def _read_json(path: Path, level: int = 0) -> SceneFile:
    if path.stat().st_size > MAX_METADATA_BYTES:
        raise InputError(
            f"{path} is JSON of over {MAX_METADATA_BYTES >> 20} MiB. If it is glTF, convert it to GLB."
        )
    document = json.loads(path.read_bytes())
    if "lodLevels" in document:
        return streamed_sog.read(path, document, level)
    if "means" in document:
        return sog.read_folder(path, document)
    if "asset" in document:
        return gltf.read(path, document)
    raise InputError(f"{path} is JSON, but neither SOG nor glTF. Give a {READABLE} file.")


def _tidied(scene: SceneFile) -> SceneFile:
    gaussians, notes = scene.gaussians, list(scene.notes)
    # A sum is many times quicker than a test of each value, and is finite only if they all are.
    if not all(column.sum().isfinite() for column in gaussians.drawn_columns().values()):
        gaussians = gaussians[gaussians.finite_rows()]
    if dropped := len(scene.gaussians) - len(gaussians):
        notes.append(f"Dropped {dropped:,} of {len(scene.gaussians):,} Gaussians for non-finite values.")
    return replace(scene, gaussians=gaussians.map(torch.Tensor.contiguous), notes=notes)


def _cause(error: BaseException) -> str:
    if isinstance(error, EOFError | struct.error):
        return "it ends too early"
    if isinstance(error, BadZipFile):
        return f"its archive is truncated or corrupt ({error})"
    if isinstance(error, KeyError):
        return f"{error!s:.200} is missing or unknown"
    return f"{error!s:.200}".rstrip(".")
