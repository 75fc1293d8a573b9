"""Settings as files hold them: a run's run.json, and the TOML or JSON file of `train --config`."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from mottle.errors import InputError
from mottle.training.settings import TrainSettings

_PRESET_SETTINGS = ("steps", "max_gaussians", "max_size")  # run.json has what its preset chose for these
_MACHINE_SETTINGS = ("device", "photo_memory")  # a run may be resumed or repeated on another machine


def read_config(path: Path, typed: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the file chooses, by name, with those that were `typed` on the command line on top."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except OSError as error:
        raise InputError(
            f"Cannot read --config {path}: {error.strerror}. Give a TOML or JSON file."
        ) from error
    except (ValueError, RecursionError) as error:
        kind = "JSON" if path.suffix.lower() == ".json" else "TOML"
        raise InputError(f"{path} is not valid {kind} in UTF-8: {error}. Correct the file.") from error
    is_run = isinstance(values, dict) and {"version", "settings", "capture"} <= values.keys()
    values = values["settings"] if is_run else values
    if not isinstance(values, dict):
        raise InputError(f'{path} does not hold settings by name. Write them as in {{"steps": 7000}}.')
    values = _with_underscores(values)
    settings_from(values, str(path))
    if values.get("depths") and (beside := path.parent / Path(values["depths"]).expanduser()).is_dir():
        values["depths"] = str(beside)
    return merged(values, typed, of_a_run=is_run)


def merged(stored: Mapping[str, Any], chosen: Mapping[str, Any], *, of_a_run: bool) -> dict[str, Any]:
    """`stored` with `chosen` on top, field by field within a group such as `learning_rates`.

    Of a run's settings, those that depend on its machine, or on a choice that is now changed, are left out.
    """
    dropped: list[str] = []
    if of_a_run:
        dropped += _MACHINE_SETTINGS
        if "preset" in chosen and chosen["preset"] != stored.get("preset"):
            dropped += _PRESET_SETTINGS
    if chosen.get("optimizer") == "adam":
        dropped += [name for name in stored if name.startswith("lm_")]
    values = {name: value for name, value in stored.items() if name not in dropped}
    for name, value in chosen.items():
        values[name] = {**values.get(name, {}), **value} if isinstance(value, Mapping) else value
    return values


def settings_from(values: Mapping[str, Any], source: str) -> TrainSettings:
    """The inverse of `asdict`, for some or all of the fields. `source` is what a message calls their file."""
    if unknown := list(_unknown_names(values, TrainSettings())):
        raise InputError(
            f"{source} has settings that Mottle does not know: {', '.join(unknown)}. "
            "`mottle train --help-all` lists them all."
        )
    try:
        return msgspec.convert(values, TrainSettings, strict=False)
    except msgspec.ValidationError as error:
        cause, _, name = str(error).partition(" - at `$.")
        raise InputError(
            f"{source} has a value for {name.rstrip('`') or 'a setting'} that cannot be used ({cause}). "
            "`mottle train --help-all` shows what each setting takes."
        ) from error


def _unknown_names(values: Mapping[str, Any], defaults: Any, group: str = "") -> Iterator[str]:
    known = [field.name for field in fields(defaults)]
    for name, value in values.items():
        if name not in known:
            close = get_close_matches(name, known, 1)
            yield f"{group}{name}" + (f" (did you mean {close[0]}?)" if close else "")
        elif isinstance(value, Mapping) and is_dataclass(inner := getattr(defaults, name)):
            yield from _unknown_names(value, inner, f"{name}.")


def _with_underscores(values: dict[str, Any]) -> dict[str, Any]:
    """A name may be spelt as its flag is."""
    return {
        name.replace("-", "_"): _with_underscores(value) if isinstance(value, dict) else value
        for name, value in values.items()
    }
