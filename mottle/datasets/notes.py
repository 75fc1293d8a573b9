"""Wording shared by the readers' notes and errors."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from mottle.errors import InputError

ROLLING_SHUTTER = (
    "Motion during an exposure is ignored: the cameras have a rolling shutter, but each photo gets one pose. "
    "Where a camera moved fast, expect some blur."
)

Item = TypeVar("Item")
Read = TypeVar("Read")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], limit: int = 3) -> str:
    """The first few of `names`, and how many more there are."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def most_of(
    items: Mapping[str, Item],
    read: Callable[[Item], Read],
    noun: str,
    notes: list[str],
    *,
    optional: bool = False,
) -> dict[str, Read]:
    """Those of `items` that can be read, with a note on the rest: at least half, unless they are `optional`."""
    results, failures = {}, {}
    for name, item in items.items():
        try:
            results[name] = read(item)
        except InputError as error:
            failures[name] = error
    if failures:
        first = next(iter(failures.values()))
        if len(failures) > len(results) and not optional:
            raise InputError(
                f"Cannot use {len(failures):,} of {counted(len(items), noun)}. {first}"
            ) from first
        notes.append(
            f"Skipped {counted(len(failures), f'unusable {noun}')}: {listed(list(failures))}. {first}"
        )
    return results
