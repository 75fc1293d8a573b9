"""Parses a transforms.json into frames, forgiving what a person who types one would not notice."""

import json
import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mottle.datasets.finding import portable, refuse_too_many
from mottle.datasets.images import has_image_suffix
from mottle.datasets.text_files import read_text, shown
from mottle.errors import InputError

FOCAL_KEYS = ("x_fov", "fl_x", "camera_angle_x", "y_fov", "fl_y", "camera_angle_y")

Document = dict[str, Any]  # keys in lower case, and no nulls


@dataclass(frozen=True)
class Frame:
    name: str
    fields: Mapping[str, Any]  # its own, over those at the top of its file
    source: Path

    @property
    def where(self) -> str:
        return f"In {self.source}, the frame {self.name}"

    def error(self, cause: str, remedy: str = "Correct it or export the cameras again.") -> InputError:
        return InputError(f"{self.where} {cause}. {remedy}")

    def number(self, key: str, default: float = 0.0) -> float:
        value = self.fields.get(key, default)
        try:
            if math.isfinite(number := float(value)) and not isinstance(value, bool):
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.error(f"has {key} = {shown(value)}, which is not a finite number")

    def flag(self, key: str) -> bool:
        value = self.fields.get(key)
        return (
            value.strip().lower() not in ("", "0", "false", "no") if isinstance(value, str) else bool(value)
        )


def read_document(path: Path) -> Document:
    text = read_text(path)
    try:
        document = json.loads(text, object_pairs_hook=_tidied)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{path} is not valid JSON at {place}: {_diagnosis(error)}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Copy or export it again.") from error
    if not isinstance(document, dict) or not isinstance(document.get("frames"), list):
        raise InputError(f'{path} has no list of "frames", so it holds no cameras. Export it again.')
    refuse_too_many(len(document["frames"]), path)
    return document


def _tidied(pairs: list[tuple[str, Any]]) -> Document:
    """A key that is spelt in lower case wins over its other spellings."""
    ordered = sorted(pairs, key=lambda pair: pair[0].islower())
    return {key.strip().lower(): value for key, value in ordered if value is not None}


def _diagnosis(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not after or error.msg.startswith("Unterminated"):
        return "it ends too soon. Copy or export it again."
    if (before.endswith(",") and after[0] in "]}") or "trailing comma" in error.msg:
        return "a comma comes before a closing bracket. Remove the comma."
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove it."
    if after[0] in "'\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}":
        return f'it has the quotation mark {after[0]}. Use a plain ".'
    if "escape" in error.msg:
        return "a backslash starts an escape. Write paths with / instead."
    return f"{error.msg.removesuffix(' at')}, before {shown(after[:20])}. Correct it or export it again."


def frames_of(path: Path, document: Document) -> list[Frame]:
    unfocused = {key: value for key, value in document.items() if key not in FOCAL_KEYS}
    frames = []
    for index, own in enumerate(document["frames"]):
        if not isinstance(own, dict) or not isinstance(own.get("file_path"), str):
            raise InputError(f'Frame {index} of {path} has no "file_path". Name its photo or remove it.')
        # A frame's focal length wins in whichever way it is written.
        shared = unfocused if own.keys() & FOCAL_KEYS else document
        frames.append(Frame(photo_name(own["file_path"]), ChainMap(own, shared), path))
    return frames


def photo_name(file_path: str) -> str:
    name = portable(file_path.strip())
    return name if has_image_suffix(name.rpartition("/")[2]) else name + ".png"
