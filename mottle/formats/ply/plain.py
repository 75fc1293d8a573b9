"""PLY as a scene file: `mottle.formats.ply.vertices`, and the header comments that say more about the scene."""

import json
from pathlib import Path

from mottle.formats.ply.tables import PlyFile
from mottle.formats.ply.vertices import gaussians_from_ply, write_ply
from mottle.formats.scene_file import SceneFile

_RECORD = "Mottle:"
_MODE = "SplatRenderMode:"


def write(path: Path, scene: SceneFile) -> list[str]:
    write_ply(path, scene.gaussians, comments=comments_for(scene))
    return []


def read(ply: PlyFile) -> SceneFile:
    notes: list[str] = []
    return with_comments(SceneFile(gaussians_from_ply(ply, notes), "PLY", notes), ply)


def comments_for(scene: SceneFile) -> list[str]:
    comments = [f"{_MODE} mip"] if scene.antialiased else []
    if scene.file_from_capture is not None:
        comments.append(f"{_RECORD} {json.dumps({'file_from_capture': scene.record()['file_from_capture']})}")
    return comments


def with_comments(scene: SceneFile, ply: PlyFile) -> SceneFile:
    record = {}
    for comment in ply.comments:
        if comment.startswith(_RECORD):
            record.update(json.loads(comment.removeprefix(_RECORD)))
        elif comment.lower() in (f"{_MODE.lower()} mip", "postshot.anti_aliasing=1"):
            record["antialiased"] = True
    return scene.with_record(record)
