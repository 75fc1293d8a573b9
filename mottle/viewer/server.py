"""The viewer as a whole: a server, a render thread and a control panel around one scene."""

import contextlib
import getpass
import socket
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Self, get_args

import torch

from mottle.datasets.capture import View
from mottle.errors import InputError
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Vector
from mottle.scene.gaussians import Gaussians
from mottle.scene.playback import kept_for
from mottle.scene.similarity import Similarity
from mottle.training.progress import Progress
from mottle.training.run.folder import Run
from mottle.viewer.access import EVERY_ADDRESS, LOOPBACK
from mottle.viewer.connection import PrivateServer, sendable
from mottle.viewer.live import LiveTraining, PsnrProbe
from mottle.viewer.panels.cameras import CamerasPanel
from mottle.viewer.panels.crop import add_crop_panel
from mottle.viewer.panels.display import add_display_panel
from mottle.viewer.panels.downloads import DownloadsPanel
from mottle.viewer.panels.inputs import as_text
from mottle.viewer.panels.path import PathPanel
from mottle.viewer.panels.timeline import Timeline
from mottle.viewer.panels.training import TrainingPanel
from mottle.viewer.pictures import Color, Style
from mottle.viewer.render_thread import RenderThread
from mottle.viewer.space import MAX_SIDE, ViewerSpace
from mottle.viewer.splats import pruning_notice
from mottle.viewer.state import EditedScene, RenderSettings, ViewerState
from mottle.viewer.streams import settled

Mode = Literal["auto", "exact", "browser"]

PHOTO_SIZE = 1600
PANEL_WIDTH = 340


class Viewer:
    """Serves a scene to browsers from the moment it is made until `close`, or the end of its `with` block.

    Args:
        title: Shown above the controls; it also names downloads.
        views: The capture's, to stand at and to compare with. Their photos are read only when needed.
            With `follow`, give those that are trained on: the plotted PSNR is taken from them.
        host: The address to listen on. Beyond loopback, clients need the random token that `url` holds.
        allowed_hosts: Further names under which it is served, such as a proxy's. Any other is refused.
        port: The first to try; 0 takes any free one.
        mode: Who draws at first. "auto" is exact on a GPU or for a neural scene, and else the browser.
        max_size: The longest side at which photos are compared and scored. Give that of training.
        source: The file that the Gaussians were read from, so that what it has recorded carries over.
        run: The record of the run, as `Trainer.record` gives it. Photos are compared at the poses and the
            exposures that it has learned.
        losses: The steps and losses from before a resumed run, with which the plot begins.
        up: The direction that is up, in place of the estimate.
        device: The one that draws; by default that of the Gaussians. A moving scene waits in host memory,
            and only its active segments go there.
    """

    def __init__(
        self,
        gaussians: Gaussians,
        *,
        title: str,
        views: Sequence[View] = (),
        background: Color = (0.0, 0.0, 0.0),
        host: str = LOOPBACK,
        allowed_hosts: Sequence[str] = (),
        port: int = 8080,
        mode: Mode = "auto",
        max_size: int | None = None,
        source: SceneFile | None = None,
        run: Run | None = None,
        losses: Sequence[tuple[int, float]] = (),
        up: Vector | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        if mode not in get_args(Mode):
            raise InputError(f"The viewer has no mode {mode!r}. Choose from {', '.join(get_args(Mode))}.")
        device = torch.device(device or gaussians.device)
        exact = mode == "exact" or (
            mode == "auto" and (device.type == "cuda" or gaussians.decoder is not None)
        )
        style = Style(background=background, antialiased=True if source and source.antialiased else None)
        gaussians, max_size = settled(kept_for(gaussians, device)), min(max_size or PHOTO_SIZE, MAX_SIDE)
        space = ViewerSpace(gaussians, [view.camera for view in views], up)
        self.state = ViewerState(EditedScene(gaussians, space, device, run=run), RenderSettings(exact, style))
        self._probe = PsnrProbe(views, max_size, background)
        self._live: LiveTraining | None = None
        self._closed, self._earlier_losses = threading.Event(), list(losses)

        self.server = PrivateServer(host, port, allowed_hosts)
        space.set_first_view(self.server)
        self._summary = self.server.gui.add_html("")
        self._timeline = Timeline(self.server, self.state)
        self._render_thread = RenderThread(self.server, self.state, self._summarize)
        self._add_panels(title, views, max_size, source)

    def _add_panels(self, title: str, views: Sequence[View], max_size: int, source: SceneFile | None) -> None:
        server, gui, state = self.server, self.server.gui, self.state
        gui.set_panel_label(sendable(title))
        server.set_up_page(sendable(title))
        gui.main_panel.dock_right()
        gui.main_panel.set_width(PANEL_WIDTH)
        tabs = gui.add_tab_group()
        with tabs.add_tab("View"):
            add_display_panel(server, state, self._render_thread)
        with tabs.add_tab("Crop"):
            add_crop_panel(server, state)
        if views:
            with tabs.add_tab("Photos"):
                CamerasPanel(server, state, self._render_thread, self._timeline, views, max_size)
        with tabs.add_tab("Path"):
            moved = source.file_from_capture if source else None
            PathPanel(server, state, self._timeline, Similarity() if moved is None else moved.inverse())
        with tabs.add_tab("Export"):
            DownloadsPanel(gui, state, self._timeline, title, [view.camera for view in views], source)

    @property
    def url(self) -> str:
        """Where a browser finds it, with the token if it needs one."""
        return self._url_at(self._address)

    def greeting(self) -> str:
        """What to print: the address, how to reach it from elsewhere, and whether the scene is pruned."""
        host, port = self.server.get_host(), self.server.get_port()
        lines = [f"Viewer: {self.url}"]
        if self.server.access.token is None:
            lines.append(
                f"From another machine, first run: ssh -N -L {port}:{self._address}:{port} {_login()}"
            )
        else:
            if host in EVERY_ADDRESS:
                lines.append(f"From another machine: {self._url_at(socket.gethostname())}")
            lines.append(
                "Whoever has this address can download the scene and see the photos. It is not encrypted."
            )
        if self.state.settings.drawn_by_browser and (notice := pruning_notice(self.state.scene.at_once)):
            lines.append(notice)
        return "\n".join(lines)

    def follow(
        self,
        progress: Progress,
        *,
        save: Callable[[], Path],
        scene: Callable[[], Gaussians] | None = None,
        run: Callable[[], Run] | None = None,
    ) -> None:
        """Call on the training thread with every `Progress`. It returns only once training is not paused.

        `save` is called from here when a client asks, and returns the file that it wrote.
        `scene` returns the whole of a long clip, of which `progress` has only the time window being trained.
        `run` is `Trainer.record`, for the poses and exposures that have been learned so far.
        """
        if self._live is None:
            self._live = LiveTraining(
                TrainingPanel(self.server.gui, self._earlier_losses),
                self.state,
                self._render_thread,
                self._probe,
            )
        self._live.follow(
            progress, save, scene or (lambda: progress.gaussians), run or (lambda: self.state.scene.run)
        )

    def show(self, gaussians: Gaussians, *, run: Run | None = None) -> None:
        """Replace the scene with one that will not change any more, and the run's record if that is given."""
        run = run or self.state.scene.run
        gaussians = settled(kept_for(gaussians, self.state.scene.device))
        # Through the render thread, so that no older snapshot can land after it.
        self._render_thread.submit(lambda: self.state.change_scene(whole=gaussians, run=run))
        if self._live is not None:
            self._live.finish(gaussians, run)

    def wait(self) -> None:
        """Return at Ctrl-C, or once the viewer is closed."""
        with contextlib.suppress(KeyboardInterrupt):
            while not self._closed.wait(0.2):  # Windows delivers Ctrl-C only between waits
                pass

    def close(self) -> None:
        """Stop serving, and free the port."""
        if not self._closed.is_set():
            self._closed.set()
            if self._live is not None:
                self._live.release()
            self._render_thread.close()
            self.server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _address(self) -> str:
        host = self.server.get_host()
        host = EVERY_ADDRESS.get(host, host)
        return f"[{host}]" if ":" in host else host

    def _url_at(self, address: str) -> str:
        return f"http://{address}:{self.server.get_port()}{self.server.access.prefix}"

    def _summarize(self, scene: EditedScene, settings: RenderSettings) -> None:
        shown, whole = len(scene.shown), len(scene.whole)
        count = f"{whole:,}" if scene.crop is None else f"{shown:,} of {whole:,}"
        notice = pruning_notice(scene.at_once) if settings.drawn_by_browser else None
        neural = "neural appearance; the browser draws base colours only"
        appearance = neural if scene.whole.decoder else f"SH degree {scene.whole.sh_degree}"
        lines = [f"{count} Gaussians, {appearance}", *filter(None, [notice])]
        self._timeline.fit(scene.whole)
        self._summary.content = as_text(*lines)


def _login() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (OSError, KeyError, ImportError):  # a container's user may have no name
        return socket.gethostname()
