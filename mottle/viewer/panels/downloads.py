"""Screenshots and exports. They go to the client that asks; it names no file and no size."""

import io
import re
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import viser
from PIL import Image

from mottle.errors import InputError
from mottle.export.exporting import EXPORT_SUFFIXES, MOVING_SUFFIXES, Export
from mottle.export.preparing import Edits
from mottle.formats.scene_file import SceneFile
from mottle.formats.table import formats
from mottle.scene.camera import Camera
from mottle.viewer.offline import offline_format
from mottle.viewer.panels.inputs import as_text
from mottle.viewer.panels.timeline import Timeline
from mottle.viewer.pictures import draw
from mottle.viewer.render_thread import reporting
from mottle.viewer.space import ClientCamera
from mottle.viewer.state import ViewerState
from mottle.viewer.streams import own_stream


class DownloadsPanel:
    def __init__(
        self,
        gui: viser.GuiApi,
        state: ViewerState,
        timeline: Timeline,
        title: str,
        cameras: Sequence[Camera],
        source: SceneFile | None,
    ) -> None:
        self._state, self._cameras, self._source = state, cameras, source
        stem = re.sub(r"(\.compressed)?\.[a-z]+$", "", title)
        self._stem = re.sub(r"[^\w-]+", "-", stem)[:60].strip("-") or "scene"
        self._format = gui.add_dropdown("Format", EXPORT_SUFFIXES, initial_value=".spz")
        self._motion = gui.add_checkbox(
            "Keep motion",
            True,
            hint=f"In {' and '.join(MOVING_SUFFIXES)}. Any other file holds the frame that is shown.",
        )
        timeline.only_if_moving(self._motion)
        self._offline = gui.add_checkbox(
            "Works offline",
            False,
            visible=False,
            hint="The page needs no network, but has no view-dependent colour.",
        )

        @self._format.on_update
        async def _(_: viser.GuiEvent) -> None:
            self._offline.visible = self._format.value == ".html"

        self._add_button(gui, "Download scene", self._export)
        gui.add_html(as_text("With the crop and the SH degree applied. All but plain PLY come out upright."))
        self._add_button(gui, "Screenshot", self._screenshot)

    def _add_button(self, gui: viser.GuiApi, label: str, job: Callable[[viser.ClientHandle], None]) -> None:
        """A button that runs one `job` at a time, however often it is pressed."""
        button, busy = gui.add_button(label), threading.Lock()

        def work(client: viser.ClientHandle) -> None:
            with reporting(client, f"{label} failed"), own_stream(self._state.scene.device):
                job(client)
            busy.release()
            button.disabled = False

        @button.on_click
        async def _(event: viser.GuiEvent) -> None:
            if event.client is not None and busy.acquire(blocking=False):
                button.disabled = True
                # A daemon, so that Ctrl-C does not have to wait for a long export.
                threading.Thread(
                    target=work, args=(event.client,), name="viewer-download", daemon=True
                ).start()

    def _export(self, client: viser.ClientHandle) -> None:
        suffix = self._format.value
        if suffix not in EXPORT_SUFFIXES:
            raise InputError(f"Choose one of {', '.join(EXPORT_SUFFIXES)}.")
        gaussians, name = self._state.scene.cropped(), self._stem + suffix
        if len(gaussians) == 0:
            raise InputError("There are no Gaussians to export. Move or enlarge the crop box.")
        scene, style, shown = self._state.scene, self._state.settings.style, self._state.settings.time
        background = style.background or (0.0, 0.0, 0.0)
        offline = suffix == ".html" and self._offline.value
        form = offline_format(background) if offline else formats(background)[suffix]
        time = (
            shown if gaussians.motion is not None and not (self._motion.value and form.keeps_motion) else None
        )
        file_scene = (
            SceneFile(gaussians) if self._source is None else replace(self._source, gaussians=gaussians)
        )
        # A plain PLY stays in its frame, and only records which way is up.
        edits = Edits(sh_degree=style.sh_degree, up=scene.space.up, upright=form.for_sharing)
        notice = client.add_notification("Exporting", name, loading=True)
        try:
            with tempfile.TemporaryDirectory(prefix="mottle-") as folder:
                export, losses = Export(file_scene, form, self._cameras, edits, scene.device).baked()
                report = export.write(Path(folder, name), time)
                report.dropped[:0] = losses
                for file in sorted(Path(folder).iterdir()):  # a .splat comes with a second file
                    client.send_file_download(file.name, file.read_bytes(), save_immediately=True)
        finally:
            notice.remove()
        if time is not None:
            report.dropped.append(f"It holds the frame at time {time:.4g}, with no motion.")
        client.add_notification("Exported", str(replace(report, path=Path(name))), auto_close_seconds=15)

    def _screenshot(self, client: viser.ClientHandle) -> None:
        camera, scene, settings = ClientCamera.of(client.camera), self._state.scene, self._state.settings
        if camera is None:
            raise InputError("The window shows nothing. Reset the view.")
        frame = scene.cropped_and_scaled().at(settings.time).to(scene.device)
        picture = draw(frame, scene.space.camera_of(camera), settings.style)
        Image.fromarray(picture).save(png := io.BytesIO(), "PNG")
        client.send_file_download(f"{self._stem}.png", png.getvalue(), save_immediately=True)
