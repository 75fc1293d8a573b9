"""A progress bar for a known number of pictures or files."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def tracked(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    yield from track(items, label, count, console=console, transient=True, disable=not console.is_terminal)
