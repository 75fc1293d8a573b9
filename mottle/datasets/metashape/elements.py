"""Parses the file, and the numbers in its elements."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from mottle.datasets.notes import counted
from mottle.datasets.points import MAX_COORDINATE
from mottle.datasets.text_files import read_text, shown
from mottle.errors import InputError

REMEDY = "Export it again, with File > Export > Export Cameras."


def parse(path: Path) -> Element:
    text = read_text(path).lstrip()
    try:
        return ElementTree.fromstring(text, forbid_dtd=True)
    except DefusedXmlException as error:
        raise InputError(
            f"{path} declares a document type or entities, which Metashape never does and which can "
            f"expand without limit. {REMEDY}"
        ) from error
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid XML: {error}. {REMEDY}") from error


def is_off(element: Element) -> bool:
    return element.get("enabled", "").lower() in ("false", "0")


def similarity_in(parent: Element, translation: str, where: str) -> np.ndarray:
    """[4, 4] of the rotation, the scale and the element named `translation`, each of which may be absent."""
    matrix = np.eye(4)
    if parent.find("rotation") is not None:
        matrix[:3, :3] = numbers_in(parent, "rotation", 9, where).reshape(3, 3)
    if parent.find(translation) is not None:
        matrix[:3, 3] = numbers_in(parent, translation, 3, where)
    matrix[:3, :3] *= number_in(parent, "scale", where, default=1.0)
    return matrix


def number_in(parent: Element, tag: str, where: str, *, default: float) -> float:
    return default if parent.find(tag) is None else float(numbers_in(parent, tag, 1, where)[0])


def numbers_in(parent: Element, tag: str, count: int, where: str) -> np.ndarray:
    text = parent.findtext(tag, "")
    try:
        numbers = np.array([float(word) for word in text.split(maxsplit=count)])
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) != count or not (np.abs(numbers) < MAX_COORDINATE).all():
        raise InputError(
            f"{where} should have {counted(count, 'finite number')} in <{tag}>, but has {shown(text)}. "
            + REMEDY
        )
    return numbers
