"""What a program or a script can rely on: the public names with their parameters, and the commands' options."""

import dataclasses
import inspect
import re
from pathlib import Path

import mottle


def interface():
    """One line for each thing, so that a later release keeps an earlier one's promises if it has all its lines."""
    public = {name: getattr(mottle, name) for name in mottle.__all__}
    public["compat.rasterization"] = mottle.compat.rasterization
    lines = [line for name, value in public.items() for line in _lines_of(name, value)]
    return [*lines, *_options(Path(mottle.__file__).parents[1] / "docs/reference/commands.md")]


def _lines_of(name, value):
    yield name
    if inspect.isclass(value):
        fields = (
            [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        members = {
            member
            for base in value.__mro__
            if base.__module__.startswith("mottle")
            for member in vars(base)
            if not member.startswith("_")
        }
        for member in sorted({*fields, *members}):
            found = None if member in fields else getattr(value, member)
            yield from _lines_of(f"{name}.{member}", found if inspect.isroutine(found) else None)
    if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            if each.name != "self":
                where = "" if each.kind is each.KEYWORD_ONLY else f"{place}: "
                yield f"{name}({where}{each.name}{'' if each.default is each.empty else '=...'})"


def _options(page):
    for section in page.read_text(encoding="utf-8").split("\n## ")[1:]:
        command = section.split()[0]
        for flag, values in re.findall(r"^\| `(\S+?)(?: ([^`]*))?` \|", section, re.MULTILINE):
            yield f"mottle {command} {flag}"
            if "|" in values:
                yield from (f"mottle {command} {flag} {value}" for value in values.split(r"\|"))
