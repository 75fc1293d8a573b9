"""Which course a capture is trained on: static, a rig of cameras, or one moving camera."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.training.blocks.course import BlockCourse
from mottle.training.blocks.partition import blocks_per_view
from mottle.training.course import Course
from mottle.training.mixing import mixed
from mottle.training.settings import TrainSettings


class Kind(NamedTuple):
    course: Callable[..., Course]
    motion: str
    long_clip: bool = False  # only a stretch of it is on the device at a time
    one_camera: bool = False  # that moves, in a moving scene
    blocks_per_view: float = 1.0  # with --blocks; each needs steps of its own


def kind_of(capture: Capture, cameras: Sequence[Camera], motion: str, settings: TrainSettings) -> Kind:
    """`cameras` are those of the training views, and `motion` is what the user or the checkpoint asks for."""
    if capture.clip is None:
        if motion != "none" and (motion != "auto" or settings.dynamic):
            raise InputError(
                f"{capture.path} has no times, so nothing in it can move. For a video or photos in order pass "
                "--dynamic (in Python, to read_capture too); otherwise leave --motion out."
            )
        if settings.blocks == 1:
            return Kind(mixed(Course, settings), "none")
        each = blocks_per_view(cameras, capture.points, settings.blocks)
        return Kind(partial(BlockCourse, blocks_per_view=each), "none", blocks_per_view=each)

    from mottle.training.rig.course import RigCourse
    from mottle.training.rig.layout import is_rig
    from mottle.training.rig.stretches import stretch_count

    if is_rig(cameras):
        motion = "linear" if motion == "auto" else motion
        return Kind(
            _moving(RigCourse, motion, settings),
            motion,
            stretch_count(len({c.time for c in cameras})) > 1,
        )

    from mottle.training.anchored.course import AnchoredCourse

    motion = "fourier" if motion == "auto" else motion
    return Kind(_moving(AnchoredCourse, motion, settings), motion, one_camera=True)


def _moving(course: type[Course], motion: str, settings: TrainSettings) -> Callable[..., Course]:
    make: Callable[..., Course] = mixed(course, settings)
    return partial(make, motion=motion)
