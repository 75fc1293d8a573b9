"""Writes a page: codes the scene, or reuses the .mottle file that it came from, and chooses the first view."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from mottle.compression.settings import CompressSettings
from mottle.compression.whole_scene import code_whole_scene
from mottle.export.location import Site
from mottle.export.page_view import page_view
from mottle.files import write_bytes
from mottle.formats import native, page
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.edits import transform
from mottle.scene.similarity import Similarity, as_float64
from mottle.scene.visibility import BROWSER_LIMIT, keep_most_visible

ROUNDED = "Rounded the scene as a .mottle file does. `mottle compress` makes a smaller page."

_SETTINGS_BYTES = 1500  # at most
_TOLERANCE = 1e-4  # of a column's values, for the rounding in a change of frame


def write_page(
    path: Path, scene: SceneFile, cameras: Sequence[Camera], background: Sequence[float]
) -> list[str]:
    """Returns what was lost."""
    total, shown = len(scene.gaussians), keep_most_visible(scene.gaussians, BROWSER_LIMIT)
    notes = [f"The page shows the {len(shown):,} most visible of {total:,} Gaussians."] * (len(shown) < total)
    settings: dict[str, Any] = {"background": list(map(float, background)), "caption": "".join(notes)}
    notes += ["To stream all of them from a folder, export to DIR/lod-meta.json."] * bool(notes)
    scene = replace(scene, gaussians=shown)
    if scene.coded and (placement := _placement(scene, native.decode(path, scene.coded))):
        coded, (move, origin) = scene.coded, placement
        settings |= {"placement": move.matrix.tolist(), "record": scene.record()}
    else:
        coded, move, origin = code_whole_scene(scene, cameras, background), Similarity(), shown.origin
        notes.append(ROUNDED)
    stored_from_world = Similarity(translation=-as_float64(origin)) @ move.inverse()
    settings["view"] = page_view(shown, cameras, stored_from_world)
    write_bytes(path, page.assemble(path.stem, coded, settings))
    return notes


def page_size(path: Path, coded: int) -> int:
    """At most so many bytes has the page of a .mottle file of `coded` bytes."""
    return len(page.assemble(path.stem, b"", {})) + _SETTINGS_BYTES + int(page.CHARACTERS_PER_BYTE * coded)


def settings_for_a_page(settings: CompressSettings, path: Path, gaussians: int) -> CompressSettings:
    """For the .mottle file inside a page that is to meet `settings`, from a scene of so many `gaussians`."""
    if settings.target_mb is not None:
        room = int((1e6 * settings.target_mb - page_size(path, 0)) / page.CHARACTERS_PER_BYTE)
        settings = replace(settings, target_mb=max(room, 1) / 1e6)
    elif settings.max_gaussians is None:  # or else the limit below would be the only pruning
        settings = replace(settings, quality=settings.quality or "medium")
    return replace(settings, max_gaussians=min(settings.max_gaussians or gaussians, BROWSER_LIMIT))


def _placement(scene: SceneFile, stored: SceneFile) -> tuple[Similarity, Sequence[float]] | None:
    """The move that takes `stored` to `scene`, and the stored origin. None if more than a move has changed."""

    def description(each: SceneFile) -> tuple[object, ...]:
        its = each.gaussians
        shapes = [column.shape for column in its.drawn_columns().values()]
        located = Site.of(each, ()).shows_in(each)
        return (
            shapes,
            its.basis,
            its.clip,
            its.antialiased,
            its.filter_variance,
            each.withheld_location,
            located,
        )

    if description(scene) != description(stored):
        return None
    move = (scene.file_from_capture or Similarity()) @ (stored.file_from_capture or Similarity()).inverse()
    moved = transform(stored.gaussians, move)
    shift = as_float64(scene.gaussians.origin) - as_float64(moved.origin)
    wanted = scene.gaussians.drawn_columns()
    wanted["means"] = wanted["means"] + shift.to(wanted["means"])
    for name, column in moved.drawn_columns().items():
        if not torch.allclose(
            wanted[name].cpu(), column, _TOLERANCE, _TOLERANCE * float(column.abs().mean())
        ):
            return None
    return move, stored.gaussians.origin
