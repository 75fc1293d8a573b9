"""The capture's cameras: go to one, and compare the scene with its photo."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import viser

from mottle.datasets.capture import View
from mottle.viewer.comparison import Comparison, as_trained
from mottle.viewer.connection import PrivateServer, sendable
from mottle.viewer.panels.inputs import assign, bounded
from mottle.viewer.panels.timeline import Timeline
from mottle.viewer.pictures import Style
from mottle.viewer.render_thread import RenderThread, reporting
from mottle.viewer.session import HELPERS, move
from mottle.viewer.space import ClientCamera
from mottle.viewer.state import ViewerState

MAX_FRUSTA = 300  # more would hide the scene and slow the browser; the list has every view
NO_VIEW = "(none)"


def add_frustum(
    scene: viser.SceneApi, name: str, viewpoint: ClientCamera, color: tuple[int, int, int]
) -> viser.CameraFrustumHandle:
    return scene.add_camera_frustum(
        name,
        viewpoint.fov,
        viewpoint.width / viewpoint.height,
        scale=0.045,
        thickness=1.0,
        thickness_units="screen",
        color=color,
        wxyz=np.array(viewpoint.wxyz),
        position=np.array(viewpoint.position),
    )


def on_turn(server: PrivateServer, state: ViewerState, redraw: Callable[[], None]) -> None:
    """Have the server's thread `redraw` what stands in viewer space, whenever that has turned."""
    state.on_new_space.append(lambda old: None if old.up.equal(state.space.up) else server.soon(redraw))


class CamerasPanel:
    """Its callbacks are coroutines, so they run in order, and the list names the photo that is shown."""

    def __init__(
        self,
        server: PrivateServer,
        state: ViewerState,
        render_thread: RenderThread,
        timeline: Timeline,
        views: Sequence[View],
        max_size: int,
    ) -> None:
        self._server, self._state, self._render_thread, self._max_size = (
            server,
            state,
            render_thread,
            max_size,
        )
        self._timeline = timeline
        self._views = {sendable(view.name): view for view in views}
        self._group = server.scene.add_frame(f"{HELPERS}/cameras", show_axes=False, visible=False)
        self._frusta: list[viser.CameraFrustumHandle] = []
        self._last_chosen = NO_VIEW
        self._wanted: dict[int, str] = {}  # by client; only its latest choice is served

        gui = server.gui
        self._shown = gui.add_checkbox("Show cameras", False, hint="Click one to go there.")
        self._choice = gui.add_dropdown("Photo", (NO_VIEW, *self._views))
        self._steps = gui.add_button_group("Step", ("Previous", "Next"))
        wipe = gui.add_slider(
            "Photo share",
            0.0,
            1.0,
            0.01,
            state.settings.wipe,
            hint="The photo is on the left, the scene on the right.",
        )
        self._shown.on_update(self._show_frusta)
        self._choice.on_update(self._choose)
        self._steps.on_click(self._step)
        on_turn(server, state, lambda: self._draw_frusta() if self._frusta else None)

        @wipe.on_update
        async def _(_: viser.GuiEvent) -> None:
            state.change_settings(wipe=bounded(wipe.value, 0, 1))

    async def _show_frusta(self, _: viser.GuiEvent) -> None:
        self._group.visible = self._shown.value
        if not self._frusta:
            self._draw_frusta()

    def _draw_frusta(self) -> None:
        for frustum in self._frusta:
            frustum.remove()
        places = self._places()
        some = places[:: math.ceil(len(places) / MAX_FRUSTA)]
        self._frusta = [self._add_frustum(number, names) for number, names in enumerate(some)]

    def _places(self) -> list[list[str]]:
        """The names of the photos, with those together that a camera took without moving."""
        places: dict[object, list[str]] = {}
        for name, view in self._views.items():
            pose = tuple(view.camera.camera_from_world.flatten().tolist())
            places.setdefault(name if view.camera.time is None else pose, []).append(name)
        return list(places.values())

    def _viewpoint(self, view: View) -> ClientCamera:
        scene = self._state.scene
        return scene.space.client_camera_of(as_trained(view.name, view.camera, Style(), scene.run)[0])

    def _add_frustum(self, number: int, names: list[str]) -> viser.CameraFrustumHandle:
        viewpoint = self._viewpoint(self._views[names[0]])
        frustum = add_frustum(self._server.scene, f"{self._group.name}/{number}", viewpoint, (90, 170, 255))
        frustum.on_click(partial(self._click, names))
        return frustum

    async def _click(self, names: list[str], event: viser.SceneNodePointerEvent) -> None:
        now = self._state.settings.time
        self._visit(
            event.client, min(names, key=lambda name: abs((self._views[name].camera.time or 0.0) - now))
        )

    async def _choose(self, event: viser.GuiEvent) -> None:
        self._visit(event.client, self._choice.value)

    async def _step(self, event: viser.GuiEvent) -> None:
        names, by = [*self._views], 1 if self._steps.value == "Next" else -1
        here = names.index(self._last_chosen) if self._last_chosen in self._views else -(by > 0)
        self._visit(event.client, names[(here + by) % len(names)])

    def _visit(self, client: viser.ClientHandle | None, name: str) -> None:
        session = None if client is None else self._render_thread.sessions.get(client.client_id)
        if session is None:  # no client asked: this is the list being set below
            return
        if name not in self._views:
            name = NO_VIEW
        else:
            taken = self._views[name].camera.time
            self._timeline.go_to(self._state.settings.time if taken is None else taken)
        assign(self._choice, name)
        self._wanted[session.client.client_id] = self._last_chosen = name
        self._render_thread.submit(lambda: self._compare(session.client))

    def _compare(self, client: viser.ClientHandle) -> None:
        name = self._wanted.pop(client.client_id, None)
        session, window = self._render_thread.sessions.get(client.client_id), ClientCamera.of(client.camera)
        if name is None or session is None or window is None:
            return
        session.comparison = None
        if (view := self._views.get(name)) is None:
            return
        viewpoint, state, list_it = self._viewpoint(view), self._state, partial(self._list, name)
        overhang = max(1.0, viewpoint.width / viewpoint.height * window.height / window.width)
        move(client, replace(viewpoint, fov=2 * math.atan(overhang * math.tan(viewpoint.fov / 2))))
        with reporting(client, f"No photo to compare with at {view.name}"):
            session.comparison = Comparison(
                view, viewpoint, self._max_size, state.selection, state.settings, list_it
            )
        if session.comparison is None:
            list_it(False)

    def _list(self, name: str, shown: bool) -> None:
        """The page reports only a change of the list, so a photo can be chosen again only once it is cleared."""
        if name == self._last_chosen:
            assign(self._choice, name if shown else NO_VIEW)
