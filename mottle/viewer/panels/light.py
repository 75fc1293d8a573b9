"""A new light for a scene that has materials: a sun or a lamp to drag, or an environment to turn."""

import math
import shlex
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import viser
from torch import Tensor

from mottle.export.lighting import MOST_STOPS, LightSetup, angles_of, direction_of
from mottle.relighting.environment_files import read_environment
from mottle.relighting.lights import Environment, Light
from mottle.relighting.relighter import Relighter
from mottle.scene.camera import Camera
from mottle.scene.framing import Frame, estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import as_float64
from mottle.viewer.connection import sendable
from mottle.viewer.edited_scene import EditedScene
from mottle.viewer.panels.inputs import as_text, assign, bounded, bounded_vector, on_input
from mottle.viewer.render_thread import RenderThread, reporting
from mottle.viewer.session import HELPERS
from mottle.viewer.state import ViewerState

CAPTURED, SUN, LAMP, ENVIRONMENT = "As captured", "Sun", "Lamp", "Environment"
HANDLE = f"{HELPERS}/light"
_SUN_DISTANCE, _DISTANCES = 0.4, (0.1, 6.0)  # in radii of the subject: of the sun's handle, and of a lamp


class Shading:
    """Keeps a `Relighter` for the scene as it is edited. Screenshots and videos call it from other threads."""

    def __init__(self, state: ViewerState, cameras: Sequence[Camera]) -> None:
        self._state, self._cameras, self._lock = state, cameras, threading.RLock()
        self._scene: EditedScene | None = None
        self._last: tuple[LightSetup, list[Light], float] | None = None

    def frame(self) -> Frame:
        """As `mottle relight` finds it, in the trained frame."""
        with self._lock:
            if (scene := self._state.scene) is not self._scene:
                kept = scene.edits.remaining() if scene.edits else scene.whole
                self._frame, self._scene = estimate_frame(kept, self._cameras), scene
                self._relighter: Relighter | None = None
            return self._frame

    @torch.no_grad()
    def shaded(self, setup: LightSetup, given: Gaussians, camera: Camera) -> Gaussians:
        if self._state.selection.rows is not None:  # its tint must show
            return given
        with self._lock:
            frame = self.frame()
            assert self._scene
            if self._relighter is None:
                self._relighter, self._last = Relighter(self._scene.kept_and_scaled()), None
            if self._last is None or self._last[0] is not setup:
                self._last = setup, *setup.exposed(self._relighter, frame)
            shaded = self._relighter.seen_from(self._last[1], camera, exposure=self._last[2])
            if shaded.device.type == "cuda":  # the next caller may be on another stream
                torch.cuda.current_stream(shaded.device).synchronize()
            return shaded


class LightPanel:
    """Its state lives in its controls, and changes on the render thread."""

    def __init__(
        self,
        server: viser.ViserServer,
        state: ViewerState,
        render_thread: RenderThread,
        cameras: Sequence[Camera],
    ) -> None:
        gui, self._state, self._shading = server.gui, state, Shading(state, cameras)
        folder = state.edit_list.folder if state.edit_list else None
        files = sorted(
            each for each in (folder.iterdir() if folder else ()) if each.suffix.lower() in (".hdr", ".exr")
        )
        self._files = {sendable(each.name): each for each in files}
        self._read: tuple[Path, Environment] | None = None

        self._kind = gui.add_dropdown("Light", (CAPTURED, SUN, LAMP, *[ENVIRONMENT] * bool(files)))
        self._file = gui.add_dropdown(
            "Map", tuple(self._files) or ("",), hint="The .hdr and .exr files in the run's folder."
        )
        self._azimuth = gui.add_slider("Azimuth", -180, 180, 1, 120)
        self._elevation = gui.add_slider("Elevation", -90, 90, 1, 30)
        self._distance = gui.add_slider("Distance", *_DISTANCES, 0.05, 0.6, hint="In radii of the subject.")
        self._ambient = gui.add_slider("Ambient", 0, 1, 0.01, LightSetup.ambient)
        self._stops = gui.add_slider("Exposure", -MOST_STOPS / 2, MOST_STOPS / 2, 0.1, 0)
        self._flags = gui.add_html("")
        self._handle = server.scene.add_transform_controls(
            HANDLE, scale=0.25, disable_rotations=True, depth_test=False, visible=False
        )
        server.scene.add_icosphere(f"{HANDLE}/bulb", radius=0.03, color=(255, 220, 90))

        def submit(job: Callable[[], object], client: viser.ClientHandle) -> None:
            def run() -> None:
                with reporting(client, "Cannot change the light"):
                    job()

            render_thread.submit(run)

        for control in (
            self._kind,
            self._file,
            self._azimuth,
            self._elevation,
            self._distance,
            self._ambient,
            self._stops,
        ):
            on_input(control, submit, lambda _: self._apply())

        @self._handle.on_update
        async def _(event: viser.TransformControlsEvent) -> None:
            if event.client is not None:
                submit(partial(self._dragged, tuple(map(float, self._handle.position))), event.client)

        state.on_new_space.append(lambda _: self._apply())
        self._show_controls()

    def _dragged(self, position: Sequence[float]) -> None:
        frame, place = self._shading.frame(), as_float64(bounded_vector(position, -100, 100))
        offset = self._state.space.viewer_from_world.inverse()(place) - frame.center
        azimuth, elevation = angles_of(frame, offset)
        assign(self._azimuth, round(azimuth, 1))
        assign(self._elevation, round(elevation, 1))
        if self._kind.value == LAMP:
            assign(self._distance, round(bounded(float(offset.norm()) / frame.radius, *_DISTANCES), 2))
        self._apply(move_handle=False)

    def _apply(self, move_handle: bool = True) -> None:
        self._show_controls()
        kind, light, flags = self._kind.value, None, list[str]()
        if kind in (SUN, LAMP, ENVIRONMENT):
            setup, place, flags = self._setup(kind)
            light = partial(self._shading.shaded, setup)
            if move_handle:
                self._handle.position = self._state.space.viewer_from_world(place).numpy()
        self._flags.content = (
            as_text("To keep it:", sendable(" ".join(["mottle relight RUN OUT", *flags]))) if flags else ""
        )
        self._state.change_settings(style=replace(self._state.settings.style, light=light))

    def _setup(self, kind: str) -> tuple[LightSetup, Tensor, list[str]]:
        """With the place of its handle, and the flags that give the same."""
        frame, stops = self._shading.frame(), bounded(self._stops.value, -MOST_STOPS, MOST_STOPS)
        azimuth, elevation = bounded(self._azimuth.value, -180, 180), bounded(self._elevation.value, -90, 90)
        distance = bounded(self._distance.value, *_DISTANCES) if kind == LAMP else _SUN_DISTANCE
        place = frame.center + distance * frame.radius * direction_of(frame, azimuth, elevation)
        setup = LightSetup(ambient=bounded(self._ambient.value, 0, 1), stops=stops)
        flags = [f"--ambient {setup.ambient:g}"] * (
            kind != ENVIRONMENT and setup.ambient != LightSetup.ambient
        )
        flags += [f"--exposure {stops:g}"] * (not math.isclose(stops, 0, abs_tol=1e-6))
        if kind == SUN:
            return (
                replace(setup, sun=(azimuth, elevation)),
                place,
                [f"--sun {azimuth:g} {elevation:g}", *flags],
            )
        if kind == LAMP:
            (x, y, z), shown = place.tolist(), self._state.scene.edited_from_trained(place).tolist()
            digits = max(
                0, 3 - math.floor(math.log10(frame.radius * self._state.scene.edited_from_trained.scale))
            )
            return (
                replace(setup, lamp=(x, y, z)),
                place,
                ["--lamp", *(f"{each:.{digits}f}" for each in shown), *flags],
            )
        if (path := self._files.get(self._file.value)) is None:
            return setup, place, []
        if self._read is None or self._read[0] != path:
            self._read = path, read_environment(path)
        named = [f"--environment RUN/{shlex.quote(path.name)}", f"--turn {azimuth:g}", *flags]
        return replace(setup, environment=self._read[1], turn=azimuth), place, named

    def _show_controls(self) -> None:
        kind = self._kind.value
        self._azimuth.visible = self._stops.visible = kind != CAPTURED
        self._elevation.visible = self._ambient.visible = self._handle.visible = kind in (SUN, LAMP)
        self._distance.visible, self._file.visible = kind == LAMP, kind == ENVIRONMENT
