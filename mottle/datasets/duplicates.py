"""Finds photos that are copies of others. Held out, a copy of a training photo would flatter the score."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from mottle.datasets import images
from mottle.datasets.capture import Capture, View
from mottle.datasets.notes import counted, listed
from mottle.errors import InputError

_SAMPLE_BYTES = 4096


def identical_files(paths: Iterable[Path]) -> dict[Path, Path]:
    """The original of each file that is a copy, byte for byte. The one with the shortest name is the original."""
    groups = [sorted(group, key=lambda path: (len(path.name), path)) for group in _identical(paths)]
    return {copy: original for original, *copies in groups for copy in copies}


def without_copies(capture: Capture) -> Capture:
    """`capture` with one photo of each set of identical ones. At another instant, the same picture is no copy."""
    photos = {view.photo: view for view in reversed(capture.views) if view.frame is None}
    at_path: dict[Path, list[View]] = defaultdict(list)
    for view in photos.values():
        at_path[view.path].append(view)

    def preference(view: View) -> tuple[bool, bool, int, str]:
        return view.name in capture.test_names, view.mask is None, len(view.photo), view.photo

    originals = {}
    for files in _identical(at_path):
        if _is_blank(files[0]):  # empty space looks the same from anywhere
            continue
        # One picture in place of most photos is a placeholder, and it is the cameras that are wanted.
        is_placeholder = 2 * len(files) > len(at_path)
        firsts: dict[Hashable, View] = {}
        for view in sorted((view for file in files for view in at_path[file]), key=preference):
            pose = view.camera.camera_from_world.numpy().round(6) + 0.0
            first = firsts.setdefault((view.camera.time, pose.tobytes() if is_placeholder else None), view)
            if first is not view:
                originals[view.photo] = first.photo
    if not originals:
        return capture
    pairs = [f"{copy} (of {original})" for copy, original in sorted(originals.items())]
    capture.notes.append(f"Dropped {counted(len(pairs), 'byte-identical duplicate')}: {listed(pairs)}.")
    views = [view for view in capture.views if view.photo not in originals]
    return replace(capture, views=views, test_names=capture.test_names & {view.name for view in views})


def _identical(paths: Iterable[Path]) -> list[list[Path]]:
    """Sets of several files with the same bytes. Few are read whole, since most differ in size or in a sample."""
    groups = [list(dict.fromkeys(paths))]
    keys: tuple[Callable[[Path], Hashable], ...] = (lambda path: path.stat().st_size, _middle, _digest)
    for key in keys:
        alike = defaultdict(list)
        for number, group in enumerate(groups):
            for path in group:
                alike[number, key(path)].append(path)
        groups = [group for group in alike.values() if len(group) > 1]
    return groups


def _middle(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(path.stat().st_size // 2)
        return hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_blank(path: Path) -> bool:
    try:
        with images.opened(path) as file:
            file.draft(None, (64, 64))
            pixels = np.asarray(images.decode(file, turned=False, managed=False))
    except InputError:  # loading it will say so
        return True
    return bool((pixels == pixels[0, 0]).all())
