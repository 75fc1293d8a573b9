"""How much a file may ask for. Readers check here before they allocate."""

import os
from pathlib import Path

from mottle.errors import InputError

MAX_GAUSSIANS = 100_000_000
# Real scenes take 8 bytes per Gaussian or more. Up to this count a file may take less than one.
ANY_RATIO_GAUSSIANS = 1_000_000
MAX_METADATA_BYTES = 16 << 20


def check_count(path: Path, count: int, stored_bytes: int) -> None:
    """Refuse a claim of `count` Gaussians that is too large, outright or for the bytes behind it."""
    if not isinstance(count, int) or count < 0:
        raise ValueError(f"its count of Gaussians is {count!r:.40}")
    if count > MAX_GAUSSIANS:
        raise InputError(
            f"{path} claims {count:,} Gaussians, and Mottle reads at most {MAX_GAUSSIANS:,}. "
            "If the file is not damaged, split it with the tool that made it."
        )
    if count > max(ANY_RATIO_GAUSSIANS, stored_bytes):
        raise bomb(path, f"it claims {count:,} Gaussians in {stored_bytes:,} bytes")


def bomb(path: Path, evidence: str) -> InputError:
    return InputError(
        f"{path} is damaged or a decompression bomb: {evidence}. Get the file again, or as a PLY file."
    )


def read_neighbor(path: Path, name: str, limit: int) -> bytes:
    """The file that `path` refers to as `name`, which must lie in or below the same folder."""
    folder = path.parent.resolve()
    neighbor = Path(os.path.normpath(folder / name))
    if not neighbor.is_relative_to(folder) or not neighbor.is_file():
        raise InputError(f"{path} needs the file {name!r:.200} in its own folder. Copy that there too.")
    if neighbor.stat().st_size > limit:
        raise bomb(path, f"{name} is larger than its contents can need")
    return neighbor.read_bytes()
