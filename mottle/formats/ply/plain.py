"""PLY as a scene file: `mottle.formats.ply.vertices`, and the header comments that say more about the scene."""

import json
from dataclasses import replace
from pathlib import Path

from mottle.formats.ply.tables import PlyFile
from mottle.formats.ply.vertices import gaussians_from_ply, write_ply
from mottle.formats.scene_file import UNSTATED_FILTER_VARIANCE, SceneFile
from mottle.scene.gaussians import MIP_FILTER_VARIANCE

_RECORD = "Mottle:"
_MIP = "SplatRenderMode: mip"


def write(path: Path, scene: SceneFile) -> list[str]:
    write_ply(path, scene.gaussians, comments=comments_for(scene))
    return []


def read(ply: PlyFile) -> SceneFile:
    notes: list[str] = []
    return with_comments(SceneFile(gaussians_from_ply(ply, notes), "PLY", notes), ply)


def comments_for(scene: SceneFile) -> list[str]:
    comments = [_MIP] if scene.antialiased else []
    if record := {key: value for key, value in scene.record().items() if key != "origin"}:
        comments.append(f"{_RECORD} {json.dumps(record)}")
    return comments


def with_comments(scene: SceneFile, ply: PlyFile) -> SceneFile:
    record = {}
    for comment in ply.comments:
        if comment.startswith(_RECORD):
            record.update(json.loads(comment.removeprefix(_RECORD)))
    if any(comment.lower() in (_MIP.lower(), "postshot.anti_aliasing=1") for comment in ply.comments):
        scene = replace(scene, antialiased=True)
        if "filter_variance" not in record and _is_mottles_own(ply):
            record["antialiased"] = True
            scene.notes.append(
                f"It has the header that Mottle wrote for a filter of {UNSTATED_FILTER_VARIANCE} square pixels, "
                f"and is drawn with that. Other programs use {MIP_FILTER_VARIANCE}."
            )
    return scene.with_record(record)


def _is_mottles_own(ply: PlyFile) -> bool:
    """Whether an antialiased file has just the layout and comments that Mottle writes.

    Brush, Postshot and the compressed files of splat-transform name their maker, and its plain ones have no normals.
    """
    properties = ply.properties("vertex")
    return (
        (properties[3:7] == ("nx", "ny", "nz", "f_dc_0") or "packed_position" in properties)
        and _MIP in ply.comments[: ply.leading_comments]
        and all(comment == _MIP or comment.startswith(("Mottle", "Offset: ")) for comment in ply.comments)
    )
