"""A box that is moved and turned in the scene, and sized in the panel."""

import itertools
import math

import numpy as np
import viser

from mottle.viewer.panels.inputs import as_text, assign, bounded_vector
from mottle.viewer.session import HELPERS
from mottle.viewer.state import Box, ViewerState

REACH = 1000.0
SMALLEST = 0.001
_CORNERS = list(itertools.product((-0.5, 0.5), repeat=3))
_EDGES = np.array([(a, b) for a, b in itertools.combinations(_CORNERS, 2) if math.dist(a, b) == 1])


def add_crop_panel(server: viser.ViserServer, state: ViewerState) -> None:
    """Its callbacks are coroutines, so they run in order on the server's thread."""
    gui, start = server.gui, Box()
    enabled = gui.add_checkbox("Crop to box", False)
    outlined = gui.add_checkbox("Show box", True)
    center = gui.add_vector3("Centre", np.array(start.center), step=0.05)
    size = gui.add_vector3("Size", np.array(start.size), min=(SMALLEST,) * 3, step=0.05)
    reset = gui.add_button("Reset box")
    gui.add_html(as_text("Drag the arrows and rings in the scene. Z is up, and the subject's radius is 1."))
    handle = server.scene.add_transform_controls(f"{HELPERS}/crop", visible=False)
    outline = server.scene.add_line_segments(
        f"{HELPERS}/crop/edges", _EDGES * start.size, (255, 200, 60), thickness=2, thickness_units="screen"
    )

    def read_box() -> Box:
        wxyz = bounded_vector(handle.wxyz.tolist(), -1, 1, size=4)
        return Box(
            bounded_vector(center.value, -REACH, REACH),
            bounded_vector(size.value, SMALLEST, REACH),
            wxyz if math.hypot(*wxyz) > 0.5 else start.wxyz,
        )

    def show_box() -> None:
        box = read_box()
        handle.position, handle.visible = np.array(box.center), enabled.value and outlined.value
        handle.scale = max(box.size) / 2  # the browser's splats would bury smaller arrows
        outline.points = (_EDGES * box.size).astype(np.float32)
        state.change_scene(crop=box if enabled.value else None)

    def set_box(box: Box) -> None:
        assign(center, box.center)
        assign(size, box.size)
        handle.wxyz = np.array(box.wxyz)
        show_box()

    async def apply(_: object) -> None:
        show_box()

    state.on_turn.append(lambda move: set_box(read_box().turned(move)))
    for control in (enabled, outlined, center, size):
        control.on_update(apply)

    @handle.on_update
    async def _(event: object) -> None:
        assign(center, bounded_vector(handle.position.tolist(), -REACH, REACH))
        await apply(event)

    @reset.on_click
    async def _(_: object) -> None:
        set_box(start)
