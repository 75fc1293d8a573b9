"""The viewer as a whole: a server, a render thread and a control panel around one scene."""

import contextlib
import getpass
import socket
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self, get_args

import torch

from mottle.datasets.capture import View
from mottle.errors import InputError
from mottle.export.editing.edit_list import EditList
from mottle.formats.scene_file import SceneFile
from mottle.relighting.materials import has_materials
from mottle.scene.camera import Vector
from mottle.scene.gaussians import Gaussians, unit_direction
from mottle.scene.georeference import Georeference
from mottle.scene.playback import kept_for
from mottle.scene.similarity import Similarity, as_float64
from mottle.training.progress import Progress
from mottle.training.run.folder import Run
from mottle.viewer.access import EVERY_ADDRESS, LOOPBACK
from mottle.viewer.connection import PrivateServer, sendable
from mottle.viewer.edited_scene import EditedScene
from mottle.viewer.editing.editor import Editor
from mottle.viewer.live import LiveTraining, PsnrProbe
from mottle.viewer.pages import Pages
from mottle.viewer.panels.cameras import CamerasPanel
from mottle.viewer.panels.cleanup import add_cleanup_panel
from mottle.viewer.panels.display import add_display_panel
from mottle.viewer.panels.downloads import DownloadsPanel
from mottle.viewer.panels.edit_list import add_edit_list_panel
from mottle.viewer.panels.inputs import as_text
from mottle.viewer.panels.light import LightPanel
from mottle.viewer.panels.path import PathPanel
from mottle.viewer.panels.placement import add_level_panel, add_measure_panel
from mottle.viewer.panels.selection import SelectionPanel
from mottle.viewer.panels.timeline import Timeline
from mottle.viewer.panels.training import TrainingPanel
from mottle.viewer.pictures import Color, Style
from mottle.viewer.render_thread import RenderThread
from mottle.viewer.space import MAX_SIDE, ViewerSpace
from mottle.viewer.splats import browser_budget, pruning_notice
from mottle.viewer.state import RenderSettings, ViewerState
from mottle.viewer.streams import settled

Mode = Literal["auto", "exact", "browser"]

PHOTO_SIZE = 1600
PANEL_WIDTH = 340


class Viewer:
    """Serves a scene to browsers from the moment it is made until `close`, or the end of its `with` block.

    Args:
        gaussians: The scene, whose edits then last as long as the viewer. Or a list from `read_edits`, whose
            scene is shown with its edits, and in which further ones are saved.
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
        up: The direction that is up, in place of the estimate or of the edits' own.
        georeference: Where the scene lies on the Earth, in place of what `run` or its coordinates say.
        device: The one that draws; by default that of the Gaussians. A moving scene waits in host memory,
            and only its active segments go there.
    """

    def __init__(
        self,
        gaussians: Gaussians | EditList,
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
        georeference: Georeference | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        if mode not in get_args(Mode):
            raise InputError(f"The viewer has no mode {mode!r}. Choose from {', '.join(get_args(Mode))}.")
        self._source, self._cameras = source, [view.camera for view in views]
        edit_list = self._edit_list_of(gaussians, device)
        edits, source = edit_list.state, edit_list.state.trained
        gaussians, device = source.gaussians, torch.device(device or edit_list.device)
        exact = mode == "exact" or (
            mode == "auto" and (device.type == "cuda" or gaussians.decoder is not None)
        )
        style = Style(background=background, antialiased=True if source.antialiased else None)
        gaussians, max_size = settled(kept_for(gaussians, device)), min(max_size or PHOTO_SIZE, MAX_SIDE)
        if up is None:
            space = ViewerSpace(gaussians, self._cameras).edited(edits)
        else:
            up = as_float64(unit_direction(up)) @ edits.edited_from_trained.rotation
            space = ViewerSpace(gaussians, self._cameras, up).overruling(edits).edited(edits)
        scene = EditedScene(gaussians, space, device, edits, run=run, given_georeference=georeference)
        self.state = ViewerState(scene, RenderSettings(exact, style), edit_list)
        self._probe = PsnrProbe(views, max_size, background)
        self._live: LiveTraining | None = None
        self._training = False
        self._closed, self._earlier_losses = threading.Event(), list(losses)

        self.server = PrivateServer(host, port, allowed_hosts)
        space.set_first_view(self.server)
        self._summary = self.server.gui.add_html("")
        self._timeline = Timeline(self.server, self.state)
        self._render_thread = RenderThread(self.server, self.state, self._summarize)
        self.editor = Editor(
            self.server, Pages(self.server, sendable(title)), self.state, self._render_thread
        )
        self._add_panels(title, views, max_size, source)
        self.editor.submit(self.editor.history.restart)

    def _edit_list_of(self, scene: Gaussians | EditList, device: torch.device | str | None) -> EditList:
        if isinstance(scene, EditList):
            return scene
        scene = settled(scene)
        file = SceneFile(scene) if self._source is None else replace(self._source, gaussians=scene)
        return EditList(file, cameras=self._cameras, device=device)

    def _add_panels(self, title: str, views: Sequence[View], max_size: int, source: SceneFile) -> None:
        server, gui, state = self.server, self.server.gui, self.state
        gui.set_panel_label(sendable(title))
        gui.main_panel.dock_right()
        gui.main_panel.set_width(PANEL_WIDTH)
        tabs = gui.add_tab_group()
        with tabs.add_tab("View"):
            add_display_panel(server, state, self._render_thread)
        if has_materials(state.scene.whole) and state.scene.whole.motion is None:
            with tabs.add_tab("Light"):
                LightPanel(server, state, self._render_thread, self._cameras)
        with tabs.add_tab("Edit"):
            add_level_panel(gui, self.editor)
            add_measure_panel(gui, self.editor)
            SelectionPanel(gui, self.editor)
            add_cleanup_panel(gui, self.editor)
            add_edit_list_panel(gui, self.editor)
        if views:
            with tabs.add_tab("Photos"):
                CamerasPanel(server, state, self._render_thread, self._timeline, views, max_size)
        with tabs.add_tab("Path"):
            PathPanel(server, state, self._timeline, (source.file_from_capture or Similarity()).inverse())
        with tabs.add_tab("Export"):
            DownloadsPanel(gui, state, self._timeline, title, self._cameras, self._source)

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
                "Whoever has this address can edit and download the scene, and see the photos. It is not encrypted."
            )
        if self.state.settings.drawn_by_browser and (notice := self._notice(self.state.scene)):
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

        From here to `show`, the scene is shown without edits and takes none.
        `save` is called from here when a client asks, and returns the file that it wrote.
        `scene` returns the whole of a long clip, of which `progress` has only the time window being trained.
        `run` is `Trainer.record`, for the poses and exposures that have been learned so far.
        """
        if not self._training:
            self._training = True
            self.editor.submit(lambda: self.editor.open(None))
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

    def show(self, gaussians: Gaussians | EditList, *, run: Run | None = None) -> None:
        """Replace the scene and its edits, and the run's record if that is given. It must not change any more."""
        run, device = run or self.state.scene.run, self.state.scene.device
        edit_list = self._edit_list_of(gaussians, device)
        whole = settled(kept_for(edit_list.state.trained.gaussians, device))

        def swap() -> None:
            self.state.replace_scene(whole, run)
            self.editor.open(edit_list)

        self._training = False
        self.editor.submit(swap)  # through the render thread, so that no older snapshot can land after it
        if self._live is not None:
            self._live.finish(whole, run)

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

    def _notice(self, scene: EditedScene) -> str | None:
        if not scene.streams:
            return pruning_notice(scene.at_once)
        notice = f"The browser streams levels of detail, at most {browser_budget():,} Gaussians at a time."
        levels = self._render_thread.levels
        return (
            notice if levels and levels.ready else f"{notice} Until they are merged, it draws a pruned copy."
        )

    def _summarize(self, scene: EditedScene, settings: RenderSettings) -> None:
        shown, whole = len(scene.shown), len(scene.whole)
        count = f"{whole:,}" if shown == whole else f"{shown:,} of {whole:,}"
        notice = self._notice(scene) if settings.drawn_by_browser else None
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
