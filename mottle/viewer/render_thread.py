"""The one thread that draws. It sleeps until a camera, a setting or the scene changes."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import viser

from mottle.errors import MottleError
from mottle.scene.levelling import within
from mottle.scene.similarity import as_float64
from mottle.viewer.connection import PrivateServer, sendable
from mottle.viewer.edited_scene import EditedScene
from mottle.viewer.frame_stream import IN_FLIGHT, FrameStream
from mottle.viewer.levels import Levels
from mottle.viewer.session import Session, move
from mottle.viewer.space import ClientCamera, ViewerSpace
from mottle.viewer.splats import browser_budget
from mottle.viewer.state import RenderSettings, ViewerState
from mottle.viewer.streams import own_stream

LEAST_UPSET = 45  # degrees


class RenderThread:
    def __init__(
        self,
        server: PrivateServer,
        state: ViewerState,
        on_update: Callable[[EditedScene, RenderSettings], None],
    ) -> None:
        self._server, self._state, self._on_update = server, state, on_update
        self.sessions: dict[int, Session] = {}  # by client id
        self._jobs: deque[Callable[[], None]] = deque()
        self.levels: Levels | None = None  # of the last scene that needed any
        self._awake, self._closed = threading.Event(), False
        self._encoders = ThreadPoolExecutor(IN_FLIGHT, thread_name_prefix="viewer-encoder")
        self._thread = threading.Thread(target=self._run, name="viewer-render", daemon=True)
        self._thread.start()
        state.on_change = self.wake
        state.on_new_space.append(self._follow_space)
        server.on_client_connect(self._join)
        server.on_client_disconnect(self._leave)

    def wake(self) -> None:
        self._awake.set()

    def submit(self, job: Callable[[], None]) -> None:
        """Run `job` on the render thread, before the next frames."""
        self._jobs.append(job)
        self.wake()

    def reset_view(self, client: viser.ClientHandle) -> None:
        """The first view may be a photo's, so its comparison has to be ended too."""
        if session := self.sessions.get(client.client_id):
            session.comparison = None
        space = self._state.space
        move(client, space.first_view, space.look_at(space.first_view))
        self.wake()

    def close(self) -> None:
        self._closed = True
        self.wake()
        self._thread.join()
        if self.levels is not None:
            self.levels.close()
        self._encoders.shutdown(cancel_futures=True)

    def update(self) -> float | None:
        """Update every window; for this thread only. Returns the time at which more will be due, if any."""
        selection, settings, due = self._state.selection, self._state.settings, []
        levels = self._levels_for(selection.scene) if settings.drawn_by_browser else None
        for session in self.sessions.copy().values():
            with reporting(session.client, "Cannot draw the scene"):
                due.append(session.update(selection, settings, levels))
                self._on_update(selection.scene, settings)
        return min(filter(None, due), default=None)

    def _levels_for(self, scene: EditedScene) -> Levels | None:
        """None if it needs none, or while they are being merged."""
        if not scene.streams:
            return None
        if self.levels is None or self.levels.whole is not scene.whole:
            if self.levels is not None:
                self.levels.close()
            self.levels = Levels(scene.whole, browser_budget(), self.wake)
        return self.levels if self.levels.ready else None

    def _follow_space(self, old: ViewerSpace) -> None:
        """When up changes, each camera stays where it is in the world, unless the scene has been upset."""
        space = self._state.space
        space.set_first_view(self._server)
        if space.up.equal(old.up):
            return
        new_from_old = space.viewer_from_world @ old.viewer_from_world.inverse()
        for session in self.sessions.copy().values():
            client, camera = session.client, ClientCamera.of(session.client.camera)
            if camera is None or not within(space.up, old.up, LEAST_UPSET):
                self.reset_view(client)
            else:
                target = new_from_old(as_float64(client.camera.look_at)).numpy()
                move(client, space.client_camera_of(old.camera_of(camera)), target)

    def _run(self) -> None:
        due = None
        with own_stream(self._state.scene.device):
            while True:
                self._awake.wait(None if due is None else max(0.0, due - time.perf_counter()))
                self._awake.clear()
                if self._closed:
                    return
                for _ in range(len(self._jobs)):
                    with reporting(None, "The viewer could not be updated"):
                        self._jobs.popleft()()
                due = self.update()

    async def _join(self, client: viser.ClientHandle) -> None:
        async def moved(_: viser.CameraHandle) -> None:
            self.wake()

        stream = FrameStream(self._encoders, partial(self._server.send_frame, client), self.wake)
        self.sessions[client.client_id] = Session(client, stream)
        client.camera.on_update(moved)
        self.wake()

    async def _leave(self, client: viser.ClientHandle) -> None:
        if session := self.sessions.pop(client.client_id, None):
            self.submit(session.close)


@contextmanager
def reporting(client: viser.ClientHandle | None, title: str) -> Iterator[None]:
    """Turn a failure into a notice in the client's window, so that the viewer and training go on."""
    try:
        yield
    except Exception as error:
        expected = isinstance(error, MottleError)
        if client is None or not expected:
            logging.getLogger("mottle.viewer").error("%s: %s", title, error, exc_info=not expected)
        if client is not None:
            client.add_notification(sendable(title), sendable(str(error)), color="red", auto_close_seconds=15)
