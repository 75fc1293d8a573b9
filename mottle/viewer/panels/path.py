"""Key frames for a camera path, which `mottle render --path` turns into a video."""

import asyncio
import json
import time
from dataclasses import replace

import numpy as np
import viser

from mottle.scene.camera import Camera
from mottle.scene.edits import transform_camera
from mottle.scene.paths import MAX_SECONDS, CameraPath
from mottle.scene.playback import key_frame_times
from mottle.scene.similarity import Similarity
from mottle.viewer.connection import PrivateServer
from mottle.viewer.panels.cameras import add_frustum, on_turn
from mottle.viewer.panels.inputs import as_text, bounded
from mottle.viewer.panels.timeline import Timeline
from mottle.viewer.session import HELPERS, move
from mottle.viewer.space import ClientCamera
from mottle.viewer.state import ViewerState

FILE_NAME = "camera-path.json"
MAX_KEY_FRAMES = 200
SHORTEST_SECONDS = 0.5
COLOR = (255, 110, 150)
PREVIEW_FPS = 30
PLAYS, KEYED = "Plays", "Keyed"


class PathPanel:
    """Its callbacks are coroutines, so they run in order on the server's thread."""

    def __init__(
        self,
        server: PrivateServer,
        state: ViewerState,
        timeline: Timeline,
        capture_from_world: Similarity,
    ) -> None:
        self._server, self._capture_from_world = server, capture_from_world
        self._state, self._timeline = state, timeline
        self._key_frames: list[Camera] = []  # in the world, each with the time at which it was added
        self._markers: list[viser.SceneNodeHandle] = []
        self._playing: dict[int, object] = {}  # by client, a token of the preview that it is watching
        self._group = server.scene.add_frame(f"{HELPERS}/path", show_axes=False)

        gui = server.gui
        gui.add_button("Add key frame", hint="Where you stand now.").on_click(self._add)
        self._removal = gui.add_button_group("Remove", ("Last", "All"))
        self._seconds = gui.add_number("Seconds", 8.0, min=SHORTEST_SECONDS, max=MAX_SECONDS, step=0.5)
        self._loop = gui.add_checkbox("Loop", False)
        self._timing = gui.add_dropdown(
            "Time",
            (PLAYS, KEYED),
            hint="Plays: at the clip's own pace. Keyed: from the time of each key frame to that of the next.",
        )
        timeline.only_if_moving(self._timing)
        self._shown = gui.add_checkbox("Show path", True)
        self._play_button = gui.add_button("Play or stop")
        self._save_button = gui.add_button("Save path")
        self._status = gui.add_html("")
        self._removal.on_click(self._remove)
        self._loop.on_update(self._redraw)
        self._shown.on_update(self._redraw)
        self._play_button.on_click(self._play)
        self._save_button.on_click(self._save)
        on_turn(server, state, self._draw)
        self._update_controls()

    def _path(self) -> CameraPath | None:
        if len(self._key_frames) < 2:
            return None
        keyed = self._timeline.moves and self._timing.value == KEYED
        cameras = [camera if keyed else replace(camera, time=None) for camera in self._key_frames]
        return CameraPath(
            cameras, bounded(self._seconds.value, SHORTEST_SECONDS, MAX_SECONDS), self._loop.value
        )

    async def _add(self, event: viser.GuiEvent) -> None:
        camera = None if event.client is None else ClientCamera.of(event.client.camera)
        if camera is not None and len(self._key_frames) < MAX_KEY_FRAMES:
            wide = replace(camera, width=1920, height=1080)
            self._key_frames.append(self._state.space.camera_of(wide, self._state.settings.time))
            self._draw()

    async def _remove(self, event: viser.GuiEvent) -> None:
        del self._key_frames[0 if self._removal.value == "All" else -1 :]
        self._draw()

    async def _redraw(self, _: viser.GuiEvent) -> None:
        self._draw()

    def _draw(self) -> None:
        scene, group, space = self._server.scene, self._group.name, self._state.space
        for marker in self._markers:
            marker.remove()
        self._markers = [
            add_frustum(scene, f"{group}/{n}", space.client_camera_of(camera), COLOR)
            for n, camera in enumerate(self._key_frames)
        ]
        if path := self._path():
            cameras = path.at(np.linspace(0, 1, 16 * len(self._key_frames)))
            points = np.array([space.viewer_from_world(camera.position).numpy() for camera in cameras])
            segments = np.stack([points[:-1], points[1:]], axis=1)
            self._markers.append(
                scene.add_line_segments(
                    f"{group}/line", segments, COLOR, thickness=1.5, thickness_units="screen"
                )
            )
        self._group.visible = self._shown.value
        self._update_controls()

    def _update_controls(self) -> None:
        count = len(self._key_frames)
        self._play_button.disabled = self._save_button.disabled = count < 2
        advice = (
            "Add two or more."
            if count < 2
            else f"Then: mottle render SCENE --path {FILE_NAME} --out video.mp4"
        )
        self._status.content = as_text(f"Key frames: {count}", advice)

    async def _play(self, event: viser.GuiEvent) -> None:
        client, path = event.client, self._path()
        if client is None or self._playing.pop(client.client_id, None) or path is None:
            return
        token = self._playing[client.client_id] = object()
        start, share = time.perf_counter(), 0.0
        while self._playing.get(client.client_id) is token:
            move(client, self._state.space.client_camera_of(path.at([share])[0]))
            times = key_frame_times(path, np.array([share]))
            self._timeline.go_to(times[0] if times else self._timeline.window.after(share * path.seconds))
            if share == 1 or client.client_id not in self._server.get_clients():
                del self._playing[client.client_id]
            await asyncio.sleep(1 / PREVIEW_FPS)
            share = min(1.0, (time.perf_counter() - start) / path.seconds)

    async def _save(self, event: viser.GuiEvent) -> None:
        path = self._path()
        if event.client is not None and path is not None:
            # In the capture's frame, one path fits a run and every export of it.
            cameras = [transform_camera(camera, self._capture_from_world) for camera in path.key_frames]
            content = json.dumps(replace(path, key_frames=cameras).to_json(), indent=2)
            event.client.send_file_download(FILE_NAME, content.encode(), save_immediately=True)
