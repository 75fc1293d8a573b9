"""Paths as users give them, and the folder for what Mottle can make again."""

import os
from pathlib import Path

import platformdirs

from mottle.errors import InputError


def user_path(path: os.PathLike[str] | str) -> Path:
    """A path argument of a public function, with a leading `~` read as a shell reads it."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a path, and got {type(path).__name__}. Give a str or a pathlib.Path.")
    if "\0" in (text := os.fsdecode(path)):
        raise InputError(f"{text!r} is not a path, since it holds a null character.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's method raises for a name such as ~draft.ply)


def cache_folder() -> Path:
    return user_path(os.environ.get("MOTTLE_CACHE") or platformdirs.user_cache_dir("mottle"))
