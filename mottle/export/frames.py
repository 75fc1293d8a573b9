"""A moving scene as static ones, for the formats that have no motion."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from mottle.errors import InputError
from mottle.export.preparing import Edits, Prepared, placement, prepare
from mottle.formats.ply.vertices import OPAQUE_LOGIT
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.edits import crop
from mottle.scene.gaussians import Gaussians
from mottle.scene.playback import player


def prepare_frames(
    scene: SceneFile,
    cameras: Sequence[Camera],
    edits: Edits,
    times: Sequence[float],
    first: int = 0,
    *,
    for_sharing: bool,
    device: torch.device,
) -> Iterator[Prepared]:
    """`prepare` at each time from the `first` on. The whole clip decides what is upright, so that frames line up."""
    finite = scene.gaussians[scene.gaussians.finite_rows()]
    subject = finite if edits.crop is None else crop(finite, *edits.crop)
    placed = replace(scene, gaussians=subject if len(subject) else finite)
    up, move = placement(placed, cameras, edits, for_sharing=for_sharing)
    edits = replace(edits, upright=False, up=None, transform=move)

    finite = replace(finite, up=up)
    active = player(finite, device)

    def shows(frame: Gaussians) -> bool:
        return len(frame if edits.crop is None else crop(frame, *edits.crop)) > 0

    if not any(shows(active(time).at(time)) for time in times):
        when = f"at time {times[0]:g}" if len(times) == 1 else "at any of these times"
        raise InputError(f"Nothing is left to export {when}. Choose another time, or check the edits.")
    for time in times[first:]:
        if shows(frame := active(time).at(time)):
            yield prepare(replace(scene, gaussians=frame), cameras, edits, for_sharing=for_sharing)
            continue
        # Readers refuse an empty file, and a gap in the numbers would end the sequence.
        clear = replace(finite[:1], motion=None, opacity_logits=finite.means.new_full((1,), -OPAQUE_LOGIT))
        blank = prepare(
            replace(scene, gaussians=clear), cameras, replace(edits, crop=None), for_sharing=for_sharing
        )
        yield blank._replace(dropped=["Nothing shows, so the file holds one clear Gaussian."])
