"""Finds out what a command did to a folder."""

from pathlib import Path


def contents(folder="."):
    """Every file's bytes by its relative path, but for a run's empty lock."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def changes(before, after):
    """The paths that were added, removed or rewritten."""
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
