"""How much of the host's memory this process may still use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


class _CgroupFiles(NamedTuple):
    folder: str
    limits: tuple[str, ...]
    usage: str
    page_cache: tuple[str, ...]  # keys in memory.stat


_V1 = _CgroupFiles(
    "memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_V2 = _CgroupFiles("", ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file"))


def free_host_bytes() -> int:
    """The least that the machine, a container, a Slurm job and `ulimit -v` leave."""
    return max(min([psutil.virtual_memory().available, *_left_in_cgroups(), *_left_to_process()]), 0)


def _left_in_cgroups() -> Iterator[int]:
    """A limit may be on any ancestor of the process's cgroup, as Slurm's is on the job.

    A container sees its own cgroup as the root, whatever path the membership names.
    """
    try:
        lines = _MEMBERSHIP.read_bytes().splitlines()
    except OSError:  # not Linux
        return
    for line in lines:
        _, controllers, path = os.fsdecode(line).split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):
            files, own = _V1 if controllers else _V2, PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                yield from _left_in_cgroup(_CGROUPS / files.folder / group, files)


def _left_in_cgroup(folder: Path, files: _CgroupFiles) -> Iterator[int]:
    for name in files.limits:
        with suppress(OSError, ValueError):  # no such cgroup, or the limit is "max"
            yield int((folder / name).read_bytes()) - _used_in_cgroup(folder, files)


def _used_in_cgroup(folder: Path, files: _CgroupFiles) -> int:
    """The page cache counts as usage, but the kernel gives it up before it kills anything."""
    try:
        statistics = dict(map(str.split, (folder / "memory.stat").read_text(encoding="ascii").splitlines()))
        cached = sum(int(statistics.get(key, 0)) for key in files.page_cache)
        return int((folder / files.usage).read_bytes()) - cached
    except OSError:  # sandboxes such as gVisor state only the limit
        return psutil.Process().memory_info().rss


def _left_to_process() -> Iterator[int]:
    process = psutil.Process()
    if granted := _slurm_bytes():
        yield granted - process.memory_info().rss
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        yield limit - process.memory_info().vms


def _slurm_bytes() -> int:
    """What the job asked for, or 0. A cluster without cgroups kills a job that it finds using more."""

    def number(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    return 2**20 * (number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"))
