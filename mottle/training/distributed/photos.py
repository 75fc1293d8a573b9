"""The ranks of a machine each decode a share of the photos into a file, and all of them read all those files."""

import os
import secrets
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from mottle.datasets.capture import View
from mottle.datasets.photos import Photo
from mottle.errors import InputError
from mottle.files import cache_folder
from mottle.training.data.photo_files import Filed, PhotoFile, PhotoShape, writing_cache
from mottle.training.distributed.ranks import Ranks

# Windows cannot remove an open file, but it does so itself once all who opened it in this way have ended.
_FLAGS = os.O_RDWR | getattr(os, "O_BINARY", 0) | getattr(os, "O_TEMPORARY", 0)


def filed_together(
    ranks: Ranks, views: Sequence[View], load: Callable[[Sequence[View]], Iterable[Photo]]
) -> list[Filed]:
    """Every view's photo. Shares are runs of views, which suits the frames of a video."""
    files = _files_in_reach(ranks)
    own = np.array_split(np.arange(len(views)), len(files))[[*files].index(ranks.rank)].tolist()
    entries, failure = [], None
    try:
        for view, photo in zip(own, load([views[view] for view in own]), strict=True):
            shape, solid_share, _, offset = files[ranks.rank].append(photo)
            entries.append([solid_share, view, ranks.rank, offset, *shape])
    except InputError as error:
        failure = error

    filed = {}
    for solid_share, *numbers in ranks.pooled(
        torch.tensor(entries, dtype=torch.float64).view(-1, 8)
    ).tolist():
        view, rank, offset, height, width, alpha, keep = map(int, numbers)
        if rank in files:
            filed[view] = Filed(
                PhotoShape(height, width, bool(alpha), bool(keep)), solid_share, files[rank], offset
            )
    if len(filed) == len(views):
        return [filed[view] for view in range(len(views))]
    for file in files.values():
        file.close()
    if failure is None:  # only the leader is heard, so it meets the bad photo too
        list(load([next(view for index, view in enumerate(views) if index not in filed)]))
    raise failure or InputError(
        f"Another rank could not keep its photos in {cache_folder()}. Set MOTTLE_CACHE to a folder with room."
    )


def _files_in_reach(ranks: Ranks) -> dict[int, PhotoFile]:
    """By rank. They lose their names before they are filled, so they vanish with the job however it ends."""
    stem = f"photos-{socket.gethostname()}-{ranks.counts(secrets.randbits(62))[0]:x}"
    paths = [cache_folder() / f"{stem}-{rank}" for rank in range(ranks.size)]
    with writing_cache():
        own = _opened(paths[ranks.rank], os.O_CREAT | os.O_EXCL)
    try:
        ranks.wait()
        with writing_cache():
            files = {
                rank: own if rank == ranks.rank else _opened(path)
                for rank, path in enumerate(paths)
                if path.exists()
            }
        ranks.wait()
    finally:
        with suppress(OSError):
            paths[ranks.rank].unlink()
    return files


def _opened(path: Path, flags: int = 0) -> PhotoFile:
    return PhotoFile(os.fdopen(os.open(path, _FLAGS | flags, 0o600), "r+b"))
