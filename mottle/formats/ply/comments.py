"""The comments in a PLY header that say more about a scene: Mottle's record, and other programs' marks."""

import json
import re
from dataclasses import replace

from mottle.errors import InputError
from mottle.formats.ply.tables import PlyFile
from mottle.formats.scene_file import UNSTATED_FILTER_VARIANCE, SceneFile
from mottle.scene.gaussians import MIP_FILTER_VARIANCE, unit_direction

_RECORD = "Mottle:"
_MIP = "SplatRenderMode: mip"
_UP = re.compile(r"(?:vertical|up)[ _]?axis\s*[:= ]\s*(.*)", re.IGNORECASE)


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
    return _with_stated_up(scene, ply).with_record(record)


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


def _with_stated_up(scene: SceneFile, ply: PlyFile) -> SceneFile:
    """From `Vertical axis: z`, as nerfstudio and Brush write it, or the same with a sign or three numbers."""
    for stated in (found[1].lower() for comment in ply.comments if (found := _UP.fullmatch(comment))):
        if stated == "y":  # what Brush writes when it does not know; it means the usual -Y
            continue
        try:
            if axis := re.fullmatch(r"([+-]?)([xyz])", stated):
                x, y, z = (float(f"{axis[1]}1") if name == axis[2] else 0.0 for name in "xyz")
            else:
                x, y, z = unit_direction(re.findall(r"[^\s,\[\]()]+", stated))
                z = -z if "Exported from Brush" in ply.comments else z  # it stores +Z as 0 0 -1
        except InputError:
            scene.notes.append(
                f"Its header gives {stated!r:.40} as the vertical axis, which is no direction."
            )
        else:
            scene = replace(scene, gaussians=replace(scene.gaussians, up=(x, y, z)))
    return scene
