"""Chooses the `Course` for a kind of capture, importing only what it needs."""

from collections.abc import Callable
from functools import partial

from mottle.training.course import Course
from mottle.training.data.kinds import Kind
from mottle.training.paging.blocks.course import BlockCourse
from mottle.training.settings import TrainSettings


def course_for(kind: Kind, settings: TrainSettings) -> Callable[..., Course]:
    """It takes the arguments of `Course`."""
    if settings.blocks > 1:
        return partial(BlockCourse, blocks_per_view=kind.blocks_per_view)
    if kind.motion == "none":
        return _mixed(Course, settings)
    if kind.one_camera:
        from mottle.training.anchored.course import AnchoredCourse

        return partial(_mixed(AnchoredCourse, settings), motion=kind.motion)
    from mottle.training.rig.course import RigCourse

    return partial(_mixed(RigCourse, settings), motion=kind.motion)


def _mixed(course: type[Course], settings: TrainSettings) -> Callable[..., Course]:
    """With what the settings ask of any kind of capture."""
    parts: list[type[Course]] = []
    if settings.appearance != "harmonics":
        from mottle.training.neural.course import Neural

        parts.append(Neural)
    if settings.views is not None:
        from mottle.training.few.course import FewViews

        parts.append(FewViews)
    return type(course.__name__, (*parts, course), {}) if parts else course
