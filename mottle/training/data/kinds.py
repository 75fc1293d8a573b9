"""Which kind of capture a run trains on: static, a rig of cameras, or one moving camera."""

from collections.abc import Sequence
from typing import NamedTuple

from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.training.data.layout import is_rig
from mottle.training.paging.time_windows import window_count
from mottle.training.settings import TrainSettings


class Kind(NamedTuple):
    motion: str = "none"  # as in the settings, but never "auto"
    long_clip: bool = False  # only a time window of it is on the device at a time
    one_camera: bool = False  # that moves, in a moving scene


STATIC = Kind()


def kind_of(capture: Capture, cameras: Sequence[Camera], motion: str, settings: TrainSettings) -> Kind:
    """`cameras` are those of the training views, and `motion` is what the user or the checkpoint asks for."""
    if capture.clip is None:
        if motion != "none" and (motion != "auto" or settings.dynamic):
            raise InputError(
                f"{capture.path} has no times, so nothing in it can move. For a video or photos in order pass "
                "--dynamic (in Python, to read_capture too); otherwise leave --motion out."
            )
        return STATIC
    if is_rig(cameras):
        frames = len({camera.time for camera in cameras})
        return Kind("linear" if motion == "auto" else motion, long_clip=window_count(frames) > 1)
    return Kind("fourier" if motion == "auto" else motion, one_camera=True)
