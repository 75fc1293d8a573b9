"""Writes a scene in the format that a file name asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from mottle.compression.formats import compressed_ply, gltf, native, page, ply, sog, splat, spz
from mottle.compression.preparing import Edits, prepare
from mottle.compression.pruning import BROWSER_LIMIT
from mottle.compression.scene_file import SceneFile
from mottle.errors import InputError
from mottle.rasterizer.conventions import MIN_QUATERNION_NORM2
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.ply import OPAQUE_LOGIT
from mottle.scene.similarity import Similarity

EXPORT_SUFFIXES = (".ply", ".compressed.ply", ".splat", ".spz", ".sog", ".glb", ".html")


@dataclass(frozen=True, eq=False)
class ExportReport:
    path: Path
    bytes: int
    gaussians: int
    dropped: list[str]  # what the edits removed and what the format lost, a sentence each
    file_from_capture: Similarity | None  # recorded in the file; None if that is in the capture's frame

    def __str__(self) -> str:
        lines = [
            f"Wrote {self.path}: {self.gaussians:,} Gaussians, {size_in_words(self.bytes)}.",
            *self.dropped,
        ]
        if self.file_from_capture is not None:
            lines.append("The scene was moved from its capture's frame, and the transform is recorded.")
        return "\n  ".join(lines)


def export_scene(
    gaussians: Gaussians,
    path: Path | str,
    *,
    cameras: Sequence[Camera] = (),
    edits: Edits | None = None,
    source: SceneFile | None = None,
    background: Sequence[float] = (0.0, 0.0, 0.0),
    sog_quality: sog.Quality = "normal",
    spz_version: int = 3,
    spz_axes: spz.Axes = "rub",
) -> ExportReport:
    """Write `gaussians` in the format that the suffix of `path` names. The work is done on their device.

    Args:
        cameras: The capture's, in the frame of `gaussians`. They show the subject and which way is up.
        edits: What to change on the way. Every format but plain PLY comes out upright unless these say not.
        source: The file that `gaussians` were read from, so that what it has recorded carries over.
        background: The colour behind the scene in a page.
        sog_quality: "high" takes finer steps and a larger palette of view-dependent colours.
        spz_version: 3, or 4, which fewer programs read.
        spz_axes: "rub" as SPZ specifies, or "rdf" for programs that expect a PLY's axes in it.
    """
    path = Path(path)
    suffix = export_suffix(path)
    gaussians = gaussians.map(lambda column: column.detach().float())
    scene = SceneFile(gaussians) if source is None else replace(source, gaussians=gaussians)
    scene, cameras, dropped = prepare(scene, cameras, edits or Edits(), for_web=suffix != ".ply")
    if suffix != ".ply":
        scene = replace(scene, gaussians=with_unit_rotations(scene.gaussians))
    writers: dict[str, Callable[[Path, SceneFile], list[str]]] = {
        ".ply": ply.write,
        ".compressed.ply": compressed_ply.write,
        ".splat": splat.write,
        ".spz": partial(spz.write, version=spz_version, axes=spz_axes),
        ".sog": partial(sog.write, quality=sog_quality),
        ".glb": gltf.write,
        ".html": partial(page.write, cameras=cameras, background=background),
    }
    dropped += writers[suffix](path, scene)
    count = min(len(scene.gaussians), BROWSER_LIMIT) if suffix == ".html" else len(scene.gaussians)
    return ExportReport(path, path.stat().st_size, count, dropped, scene.file_from_capture)


def size_in_words(size: float) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def export_suffix(path: Path) -> str:
    """The one of `EXPORT_SUFFIXES` that `path` has."""
    matches = [suffix for suffix in EXPORT_SUFFIXES if path.name.lower().endswith(suffix)]
    if path.suffix.lower() == native.SUFFIX:
        raise InputError(f"{path} is not a format that is exported. Write it with `mottle compress`.")
    if not matches:
        raise InputError(f"{path} names no format. End the name with one of {', '.join(EXPORT_SUFFIXES)}.")
    return max(matches, key=len)


def with_unit_rotations(gaussians: Gaussians) -> Gaussians:
    """Compact formats cannot hold a zero quaternion. Such a Gaussian is not drawn, so it becomes clear."""
    lengths2 = gaussians.rotations.double().square().sum(dim=1, keepdim=True)
    drawn = lengths2 > MIN_QUATERNION_NORM2
    unit = (gaussians.rotations / lengths2.sqrt()).float()
    return replace(
        gaussians,
        rotations=torch.where(drawn, unit, unit.new_tensor([1, 0, 0, 0])),
        opacity_logits=gaussians.opacity_logits.where(drawn[:, 0], -OPAQUE_LOGIT),
    )
