"""The options that choose times in a moving scene."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from mottle.errors import InputError

if TYPE_CHECKING:
    from mottle.scene.gaussians import Gaussians
    from mottle.scene.playback import TimeWindow

Span = tuple[float, float] | None


def check_times(time: float | None, span: Span, frames: int | None) -> None:
    from mottle.scene.playback import MAX_FRAMES

    remedy = "Times run from 0 at the first frame to 1 at the last; they are not seconds or frame numbers."
    if time is not None and not 0 <= time <= 1:
        raise InputError(f"--time {time:g} is outside the clip. {remedy}")
    if span is not None and not 0 <= span[0] < span[1] <= 1:
        raise InputError(f"--span {span[0]:g} {span[1]:g} is not a part of the clip, in order. {remedy}")
    if time is not None and span is not None:
        raise InputError("--time holds time still, and --span lets it run. Give only one of them.")
    if frames is not None and not 1 <= frames <= MAX_FRAMES:
        raise InputError(f"--frames {frames} is out of range. Give 1 to {MAX_FRAMES:,}.")


def window_of(scene: Path, gaussians: "Gaussians", span: Span, **options: object) -> "TimeWindow | None":
    """What is to be played; None for a static scene, with a word on the `options` that it has no use for."""
    from mottle.scene.playback import TimeWindow

    if gaussians.motion is not None:
        return TimeWindow(gaussians.clip, *span or ())
    if given := [f"--{name}" for name, value in {"span": span, **options}.items() if value is not None]:
        print(f"{scene} does not move, so {' and '.join(given)} changed nothing.", file=sys.stderr)
    return None
