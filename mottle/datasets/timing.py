"""Puts the views of a moving capture on one timeline, from 0 at its first instant to 1 at its last."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mottle.datasets.capture import Capture, View
from mottle.datasets.notes import counted, listed
from mottle.scene.motion import Clip

USUAL_RATE = 30.0  # frames a second, where a capture does not say
MAX_TIME = 1e30  # in any unit; far beyond nanoseconds since 1970, and no difference overflows
SAME_INSTANT = 2e-6  # of the clip's length; one time, printed with six decimals and in full, differs by less


def timed(capture: Capture, rate: float | None = USUAL_RATE) -> Capture:
    """`capture`, whose cameras have times in any unit, with its clip; or static if it has one instant.

    `rate` is the instants in a second, or None if the times are seconds.
    """
    raw = np.array([view.camera.time for view in capture.views], np.float64)
    if len({time for time, view in zip(raw, capture.views, strict=True) if _trains(capture, view)}) < 2:
        capture.notes.append("The training views all show one instant, so the scene is taken to be still.")
        return capture.frozen()
    span = float(raw.max() - raw.min())
    times, frames = _merged((raw - raw.min()) / span)
    views = [view.at(time) for view, time in zip(capture.views, times.tolist(), strict=True)]
    capture = replace(capture, views=views, clip=Clip(frames, frames / (rate or (frames - 1) / span)))
    capture.notes.extend(_warnings(capture, frames))
    return capture


def _trains(capture: Capture, view: View) -> bool:
    return view.name not in capture.test_names


def _merged(times: np.ndarray) -> tuple[np.ndarray, int]:
    """Times from 0 to 1, with those that differ only by rounding made equal, and how many instants remain."""
    values, indices = np.unique(times, return_inverse=True)
    starts = np.diff(values, prepend=-1) > SAME_INSTANT
    instants = values[starts]
    instants[-1] = 1.0
    return instants[np.cumsum(starts) - 1][indices], len(instants)


def _warnings(capture: Capture, frames: int) -> Iterator[str]:
    photos = {view.photo: view for view in capture.views if view.rig_camera is not None}
    shown = Counter((view.rig_camera, view.camera.time) for view in photos.values())
    lengths = Counter(camera for camera, _ in shown)
    if short := [f"{camera} has {length:,}" for camera, length in lengths.items() if length < frames]:
        yield f"Not every camera shows all {frames:,} instants: {listed(short)}."
    if twice := [name for name, view in photos.items() if shown[view.rig_camera, view.camera.time] > 1]:
        yield f"Kept {counted(len(twice), 'photo')} that share a camera and a time: {listed(twice)}."
    trained = [view.camera.time or 0.0 for view in capture.views if _trains(capture, view)]
    first, last = min(trained), max(trained)
    if beyond := [view.name for view in capture.views if not first <= (view.camera.time or 0.0) <= last]:
        yield f"Nothing is trained as early or as late as the held-out {listed(beyond)}."
