"""A progress bar for a known number of pictures or files."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from mottle.cli.streams import bar_console

Item = TypeVar("Item")


def tracked(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    from rich.progress import track

    console = bar_console()
    yield from track(items, label, count, console=console, transient=True, disable=not console.is_terminal)
