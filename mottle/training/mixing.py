"""Adds to a course what the settings ask of any kind of capture."""

from mottle.training.course import Course
from mottle.training.settings import TrainSettings


def mixed(course: type[Course], settings: TrainSettings) -> type[Course]:
    parts: list[type[Course]] = []
    if settings.appearance != "harmonics":
        from mottle.training.neural.course import Neural

        parts.append(Neural)
    if settings.views is not None:
        from mottle.training.few.course import FewViews

        parts.append(FewViews)
    return type(course.__name__, (*parts, course), {}) if parts else course
