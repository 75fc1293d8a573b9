"""The tools and commands that the page offers, with their icons and keys."""

from typing import NamedTuple

from viser import Icon


class Action(NamedTuple):
    name: str
    keys: tuple[str, ...]
    icon: str | None = None  # without one it has no button in the toolbar
    starts_group: bool = False


# W, A, S, D, Q and E are viser's, for flying.
ACTIONS = (
    Action("Orbit", ("O",), Icon.VIEW_360),
    Action("Centre", ("F",), Icon.FOCUS_2),
    Action("Rectangle", ("R",), Icon.MARQUEE_2, starts_group=True),
    Action("Lasso", ("L",), Icon.LASSO),
    Action("Brush", ("B",), Icon.BRUSH),
    Action("Box", ("X",), Icon.CUBE),
    Action("Sphere", ("C",), Icon.SPHERE),
    Action("Piece", ("P",), Icon.PUZZLE),
    Action("Delete", ("Delete", "Backspace"), Icon.TRASH, starts_group=True),
    Action("Keep only", ("K",), Icon.CROP),
    Action("Level", ("H",), Icon.ANGLE, starts_group=True),
    Action("Measure", ("M",), Icon.RULER_MEASURE),
    Action("Undo", ("Ctrl+Z",), Icon.ARROW_BACK_UP, starts_group=True),
    Action("Redo", ("Ctrl+Shift+Z", "Ctrl+Y"), Icon.ARROW_FORWARD_UP),
    Action("All", ("Ctrl+A",)),
    Action("Invert", ("I", "Ctrl+I")),
    Action("Cancel", ("Escape",)),
    Action("Smaller brush", ("[",)),
    Action("Larger brush", ("]",)),
)
WHILE_TRAINING = {"Orbit", "Centre", "Measure", "Cancel"}  # those that need no list of edits
