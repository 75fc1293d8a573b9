"""The commands and their options, as their signatures and docstrings declare them."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from importlib import import_module
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import docstring_parser

# Each is a module of this package with a function `command`. It imports heavy packages inside that function.
# With each are the options that `--help` shows, in order; None is all of them.
COMMANDS: dict[str, str | None] = {
    "demo": None,
    "train": "out preset steps max_gaussians max_size holdout background dynamic surface resume viewer device",
    "view": None,
    "edit": "crop min_opacity remove_floaters keep_subject scale true_height up upright undo reset",
    "export": "crop remove_floaters max_gaussians sh_degree time sequence overwrite",
    "compress": "target_mb quality data steps overwrite device json",
    "render": "out path cameras view width frames time layer overwrite",
    "mesh": "out data resolution triangles reach time overwrite",
    "ortho": "out dsm gsd crs data overwrite",
    "relight": "environment turn sun lamp ambient exposure refit overwrite",
    "eval": None,
    "info": None,
    "poses": None,
    "image": None,
    "doctor": None,
}
TYPED = (
    "typed"  # a command's parameter of this name is no option: it gets what was given, by parameter and field
)

_PLACEHOLDERS = {int: "N", float: "X", Path: "PATH", str: "TEXT"}
_OWN_PLACEHOLDERS = {
    **dict.fromkeys(("up", "origin", "rotate", "translate", "lamp"), "X Y Z"),
    **dict.fromkeys(("max_size", "width", "height"), "PX"),
    **{
        "crop": "X Y Z X Y Z",
        "sphere": "X Y Z R",
        "span": "FROM TO",
        "sun": "AZIMUTH ELEVATION",
        "environment": "FILE",
        "view": "NAME",
        "allow_host": "NAME",
        "depths": "PATH",
        "time": "T",
    },
    **{"device": "NAME", "host": "ADDRESS", "holdout": "K", "target_mb": "MB", "config": "FILE"},
    **{"elevation": "DEGREES"},
}


@dataclass(frozen=True)
class Option:
    place: tuple[str, ...]  # the command's parameter, and the fields that lead to it if that is a dataclass
    kind: Any  # its type, without None
    default: Any  # inspect.Parameter.empty if it must be given
    text: str
    positional: bool

    @property
    def name(self) -> str:
        return ".".join(self.place[1:] or self.place)

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def flag(self) -> str:
        if self.positional:
            return self.name.upper()
        return ("--no-" if self.default is True else "--") + self.name.replace("_", "-")

    @property
    def item(self) -> Any:
        """The type of each of its values."""
        return get_args(self.kind)[0] if get_origin(self.kind) is tuple else self.kind

    @property
    def placeholder(self) -> str:
        if get_origin(self.kind) is Literal:
            return "|".join(map(str, get_args(self.kind)))
        return _OWN_PLACEHOLDERS.get(self.name) or _PLACEHOLDERS[self.item]

    @property
    def usage(self) -> str:
        if self.positional or self.kind is bool:
            return self.flag
        return f"{self.flag} {self.placeholder}" + " ..." * (... in get_args(self.kind))

    @property
    def shown_default(self) -> str:
        if self.required or self.kind is bool or self.default in (None, ()):
            return ""
        return f"{self.default:g}" if self.kind is float else str(self.default)


@dataclass(frozen=True)
class Command:
    name: str
    function: Callable[..., None]
    about: str  # its first sentence sums it up
    common: list[Option]  # the positional ones, and then what `--help` shows
    rare: list[Option]

    @staticmethod
    def named(name: str) -> "Command":
        function = function_of(name)
        options = {option.name: option for option in _options(function)}
        names = [each for each, option in options.items() if option.positional]
        names += (COMMANDS[name] or "").split() or [each for each in options if each not in names]
        common = [options.pop(each) for each in names]
        return Command(name, function, about(function), common, list(options.values()))

    @property
    def options(self) -> list[Option]:
        return [*self.common, *self.rare]

    @property
    def usage(self) -> str:
        shown = [each for each in self.options if each.positional or each.required]
        words = [each.usage if each.required else f"[{each.usage}]" for each in shown]
        return " ".join(["mottle", self.name, *words, "[options]"])


def function_of(name: str) -> Callable[..., None]:
    return import_module(f"mottle.cli.{name}").command


def about(function: Callable[..., None]) -> str:
    return " ".join((function.__doc__ or "").partition("Args:")[0].split())


def _options(source: Any, within: tuple[str, ...] = ()) -> Iterator[Option]:
    """Those of a function's parameters, or of a dataclass's fields, each described by the string below it."""
    described = docstring_parser.parse_from_object(source, docstring_parser.DocstringStyle.GOOGLE).params
    texts = {each.arg_name: " ".join((each.description or "").split()) for each in described}
    hints = get_type_hints(source)
    for name, parameter in inspect.signature(source).parameters.items():
        if is_dataclass(kind := hints[name]):
            yield from _options(kind, (*within, name))
        elif name != TYPED:
            kind = get_args(kind)[0] if NoneType in get_args(kind) else kind
            positional = parameter.kind is parameter.POSITIONAL_ONLY
            yield Option((*within, name), kind, parameter.default, texts[name], positional)
