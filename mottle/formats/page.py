"""One web page that holds a scene as a .mottle file, with the scripts in `web/` that decode and draw it."""

import html
import json
import re
import zlib
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from mottle.errors import InputError
from mottle.formats import native, page_spz
from mottle.formats.scene_file import SceneFile
from mottle.scene.edits import transform
from mottle.scene.similarity import Similarity

SUFFIX = ".html"
MAGIC = b"<!doctype html>"
CHARACTERS_PER_BYTE = 16 / 13

# Each module comes after its imports.
_DRAWING = ("sorter", "shaders", "renderer", "orbit", "timeline")
_WHOLE = ("decoder", *_DRAWING, "whole", "main")
_STREAMING = (*_DRAWING, "chunks", "detail", "streaming", "main")
_EMBEDDED = re.compile(
    rb'<script id="settings" type="application/json">([^<]*)</script>\s*'
    rb'<script id="scene" type="application/x-mottle" data-bytes="(\d{1,12})">([^<]*)</script>'
)
# Base 91, in the characters from # to ~, without the < that could end a script. It is 8% shorter than base 64.
_DIGITS = np.array([code for code in range(35, 127) if code != ord("<")], np.uint8)
_PAIR_BITS = 13


def assemble(title: str, coded: bytes, settings: dict[str, Any]) -> bytes:
    """The page. `settings` has the `view`, `background` and `caption` that main.mjs reads.

    If the scene is to stand elsewhere than `coded` has it, they also have its `placement` and its `record`.
    """
    return _assembled(title, coded, settings, _viewer(_WHOLE))


def assemble_streaming(title: str, settings: dict[str, Any]) -> bytes:
    """A page with no scene inside, which streams the lod-meta.json beside it."""
    return _assembled(title, b"", settings | {"streams": True}, _viewer(_STREAMING))


def _assembled(title: str, coded: bytes, settings: dict[str, Any], viewer: bytes) -> bytes:
    text = Template(_source("page.html")).substitute(
        title=html.escape(title),
        settings=json.dumps(settings).replace("<", "\\u003c"),
        scene=_as_text(coded),
        scene_bytes=len(coded),
        viewer=_as_text(viewer),
        viewer_bytes=len(viewer),
    )
    return text.encode(errors="replace")


def read(path: Path) -> SceneFile:
    page = path.read_bytes()
    if embedded := _EMBEDDED.search(page):
        settings = json.loads(embedded[1])
        if settings.get("streams"):
            raise InputError(f"{path} holds no scene, but streams the one beside it. Give its folder.")
        scene = native.decode(path, _from_text(embedded[3])[: int(embedded[2])])
        if "placement" in settings:
            try:
                moved = transform(scene.gaussians, Similarity.from_matrix(settings["placement"]))
            except InputError as error:
                raise ValueError("its placement is not a similarity") from error
            scene = replace(scene, gaussians=moved).with_record(settings["record"])
        return replace(scene, format="HTML")
    if earlier := page_spz.read(path, page):
        return replace(earlier, format="HTML")
    raise InputError(
        f"{path} is a web page without a whole scene that Mottle can read. Give the scene file itself."
    )


def _source(name: str) -> str:
    return files(__package__).joinpath("web", name).read_text(encoding="utf-8")


@cache
def _viewer(modules: tuple[str, ...]) -> bytes:
    """The modules as one, without their indentation and their lines of comment, and deflated."""
    lines = (line.strip() for name in modules for line in _source(f"{name}.mjs").splitlines())
    code = (line for line in lines if line and not line.startswith(("import ", "//", "/**", "* ", "*/")))
    return zlib.compress("\n".join(line.removeprefix("export ") for line in code).encode(), 9)


def _as_text(data: bytes) -> str:
    """Two digits for every 13 bits. The lowest digit and the lowest bit come first."""
    bits = np.unpackbits(np.frombuffer(data + bytes(-len(data) % _PAIR_BITS), np.uint8), bitorder="little")
    pairs = np.packbits(bits.reshape(-1, _PAIR_BITS), axis=1, bitorder="little").view("<u2")
    return _DIGITS[np.hstack([pairs % len(_DIGITS), pairs // len(_DIGITS)])].tobytes().decode()


def _from_text(text: bytes) -> bytes:
    codes = np.frombuffer(text, np.uint8)
    low, high = (codes - _DIGITS[0] - (codes > ord("<"))).reshape(-1, 2, 1).astype("<u2").swapaxes(0, 1)
    bits = np.unpackbits(
        (low + len(_DIGITS) * high).view(np.uint8), axis=1, count=_PAIR_BITS, bitorder="little"
    )
    return np.packbits(bits, bitorder="little").tobytes()
