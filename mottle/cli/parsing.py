"""Declares the commands to argparse, which alone reads the command line and lays out the help."""

import argparse
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from mottle.cli.options import COMMANDS, TYPED, Command, Option, about, function_of
from mottle.errors import InputError
from mottle.files.paths import user_path

_HELP = {"-h", "--help", "--help-all"}


class _Parser(argparse.ArgumentParser):
    """Its help is 80 columns wide, and its errors are one message."""

    def __init__(self, **texts: Any) -> None:
        layout = partial(argparse.HelpFormatter, width=80)
        super().__init__(**texts, formatter_class=layout, add_help=False, allow_abbrev=False)
        self.color = False
        self._negative_number_matcher = re.compile(r"-\.?\d")  # before Python 3.14, -1e3 is taken for a flag

    def format_help(self) -> str:
        return super().format_help().replace("usage:", "Usage:", 1)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.removeprefix('argument ')}. Write {self.usage}; --help says more.")


def parse(arguments: Sequence[str]) -> Callable[[], None]:
    name, *words = arguments or ["--help"]
    if name == "--version":
        return _print_version
    if name in ("help", *_HELP):
        return parse([words[0], "--help"]) if words else _overview().print_help
    if name not in COMMANDS:
        hint = _guess(name, COMMANDS) or f"Begin with one of {', '.join(COMMANDS)}."
        raise InputError(f"{name} is not a command. {hint}")
    command = Command.named(name)
    parser = _parser_of(command, everything="--help-all" in words)
    if _HELP.intersection(words):
        return parser.print_help
    given, extra = parser.parse_known_intermixed_args(words)
    if extra and extra[0].startswith("-"):
        flag = extra[0].partition("=")[0]
        hint = _guess(flag, (option.flag for option in command.options if not option.positional))
        raise InputError(
            f"{name} has no option {flag}. {hint or f'Write {command.usage}; --help-all lists all.'}"
        )
    if extra:
        parser.error(f"{extra[0]} is one word too many")
    return _call(command, vars(given))


def _overview() -> _Parser:
    parser = _Parser(
        usage="mottle COMMAND [options]",
        description="Turn photos or video into a Gaussian-splat scene, look at it and share it.",
        epilog="To begin, run `mottle demo`, or `mottle train photos/ --out runs/mine`. "
        "`mottle COMMAND --help` shows its options, and `mottle --version` the version.",
    )
    listing = parser.add_argument_group()
    for name in COMMANDS:
        listing.add_argument(name, help=_first_sentence(about(function_of(name))))
    return parser


def _parser_of(command: Command, *, everything: bool) -> _Parser:
    """Unless `everything`, its help has only the common options, with a sentence each."""
    texts = [command.about, *(option.text for option in command.common if not option.positional)]
    more = f"has {len(command.rare)} more options" if command.rare else "says more"
    is_whole = everything or (not command.rare and all(text == _first_sentence(text) for text in texts))
    parser = _Parser(
        usage=command.usage,
        description=command.about if everything else _first_sentence(command.about),
        epilog=None if is_whole else f"mottle {command.name} --help-all {more}.",
    )
    common, rare = parser.add_argument_group(), parser.add_argument_group("More options")
    for option in command.options:
        text = option.text if everything or option.positional else _first_sentence(option.text)
        text = text.replace("%", "%%") + f" [{option.shown_default}]" * bool(option.shown_default)
        if option in command.common:
            _declare(common, option, text)
        else:
            _declare(rare, option, text if everything else argparse.SUPPRESS)
    return parser


def _declare(group: Any, option: Option, text: str) -> None:
    """A flag that is left out stays out of the result, so a resumed run can tell it from one at its default."""
    if option.positional:
        count = None if option.required else "?"
        group.add_argument(
            option.name, metavar=option.flag, type=partial(_value, option), nargs=count, help=text
        )
        return
    how: dict[str, Any] = {"dest": option.name, "default": argparse.SUPPRESS}
    if option.kind is bool:
        how |= {"action": "store_const", "const": not option.default}
    else:
        how |= {"type": partial(_value, option), "metavar": option.placeholder}
    if get_origin(option.kind) is tuple:
        parts = get_args(option.kind)
        how |= (
            {"nargs": "+"}
            if ... in parts
            else {"nargs": len(parts), "metavar": (*option.placeholder.split(),)}
        )
    group.add_argument(option.flag, required=option.required, help=text, **how)
    if "_" in option.name:  # as Python and run.json spell it
        group.add_argument("--" + option.flag[2:].replace("-", "_"), help=argparse.SUPPRESS, **how)


def _value(option: Option, word: str) -> Any:
    if word == "None" and option.default is None and option.item is option.kind and not option.positional:
        return None  # undoes what a resumed run or a --config file has
    if get_origin(option.item) is Literal:
        choices = {str(choice): choice for choice in get_args(option.item)}
        if word not in choices:
            raise argparse.ArgumentTypeError(f"{word} is not known; use {' or '.join(choices)}")
        return choices[word]
    try:
        return user_path(word) if option.item is Path else option.item(word)
    except ValueError:
        wanted = {int: "a whole number", float: "a number", Path: "a path"}[option.item]
        raise argparse.ArgumentTypeError(f"give {wanted}, not {word}") from None


def _call(command: Command, given: dict[str, Any]) -> Callable[[], None]:
    typed: dict[str, Any] = {}
    for option in command.options:
        if option.name in given and not option.positional:
            within, value = typed, given[option.name]
            for name in option.place[:-1]:
                within = within.setdefault(name, {})
            within[option.place[-1]] = tuple(value) if isinstance(value, list) else value
    parameters = inspect.signature(command.function).parameters
    keywords = {name: _filled(parameters[name].default, value) for name, value in typed.items()}
    if TYPED in parameters:
        keywords[TYPED] = typed
    return partial(
        command.function, *(given[each.name] for each in command.options if each.positional), **keywords
    )


def _filled(default: Any, given: Any) -> Any:
    """`given`, or for a dataclass its default with the fields that were given."""
    if not isinstance(given, dict):
        return given
    return replace(default, **{name: _filled(getattr(default, name), value) for name, value in given.items()})


def _print_version() -> None:
    try:
        print(f"mottle {version('mottle')}")
    except PackageNotFoundError:
        print("mottle, from a folder that is not installed")


def _first_sentence(text: str) -> str:
    return text.split(". ")[0].removesuffix(".") + "."


def _guess(word: str, known: Iterable[str]) -> str:
    by_letters = {each.lstrip("-"): each for each in known}
    letters = word.lstrip("-").lower()
    close = get_close_matches(letters, by_letters, 1, 0.7) or [
        each for each in by_letters if each.startswith(letters)
    ]
    return f"Did you mean {by_letters[close[0]]}?" if close else ""
