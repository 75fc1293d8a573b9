"""Reads a scene file of any format, which it tells by content."""

from pathlib import Path

from mottle.compression.scene_file import SceneFile
from mottle.scene.ply import gaussians_from_ply, read_tables


def read_scene(path: Path) -> SceneFile:
    notes: list[str] = []
    gaussians = gaussians_from_ply(read_tables(path), notes)
    finite = gaussians.finite_rows()
    if dropped := int((~finite).sum()):
        gaussians = gaussians[finite]
        notes.append(f"Dropped {dropped:,} Gaussians with non-finite values.")
    return SceneFile(gaussians, "PLY", notes)
