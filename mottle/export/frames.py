"""A moving scene as static ones, for the formats that have no motion."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from mottle.errors import InputError
from mottle.export.preparing import Edits, Prepared, prepare
from mottle.formats.ply.vertices import OPAQUE_LOGIT
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.edits import crop
from mottle.scene.gaussians import Gaussians
from mottle.scene.playback import player
from mottle.scene.similarity import Similarity


def prepare_frames(
    scene: SceneFile,
    cameras: Sequence[Camera],
    edits: Edits,
    times: Sequence[float],
    *,
    for_web: bool,
    device: torch.device,
) -> Iterator[Prepared]:
    """`prepare` at each time. The whole clip decides what is upright, so that all frames line up."""
    placing = replace(edits, crop=None, remove_floaters=False, max_gaussians=None, sh_degree=0)
    subject = scene.gaussians if edits.crop is None else crop(scene.gaussians, *edits.crop)
    placed = replace(scene, gaussians=subject if len(subject) else scene.gaussians)
    before = scene.file_from_capture
    after = prepare(placed, cameras, placing, for_web=for_web).scene.file_from_capture
    move = None if after is None or after is before else after @ (before or Similarity()).inverse()
    edits = replace(edits, upright=False, up=None, transform=move)

    finite = scene.gaussians[scene.gaussians.finite_rows()]
    active = player(finite, device)

    def shows(frame: Gaussians) -> bool:
        return len(frame if edits.crop is None else crop(frame, *edits.crop)) > 0

    if not any(shows(active(time).at(time)) for time in times):
        when = f"at time {times[0]:g}" if len(times) == 1 else "at any of these times"
        raise InputError(f"Nothing is left to export {when}. Choose another time, or check the edits.")
    for time in times:
        if shows(frame := active(time).at(time)):
            yield prepare(replace(scene, gaussians=frame), cameras, edits, for_web=for_web)
            continue
        # Readers refuse an empty file, and a gap in the numbers would end the sequence.
        clear = replace(finite[:1], motion=None, opacity_logits=finite.means.new_full((1,), -OPAQUE_LOGIT))
        blank = prepare(replace(scene, gaussians=clear), cameras, replace(edits, crop=None), for_web=for_web)
        yield blank._replace(dropped=["Nothing shows, so the file holds one clear Gaussian."])
