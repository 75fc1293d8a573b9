"""Screenshots and exports. They go to the client that asks; it names no file and no size."""

import io
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import viser
from PIL import Image

from mottle.errors import InputError
from mottle.export.exporting import EXPORT_SUFFIXES, MOVING_SUFFIXES, Export, format_of
from mottle.export.preparing import Edits
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.edits import transform_camera
from mottle.scene.framing import UP
from mottle.scene.similarity import as_float64
from mottle.viewer.edited_scene import EditedScene
from mottle.viewer.panels.buttons import add_slow_button
from mottle.viewer.panels.inputs import as_text
from mottle.viewer.panels.timeline import Timeline
from mottle.viewer.pictures import draw
from mottle.viewer.space import ClientCamera
from mottle.viewer.state import ViewerState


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
        device = state.scene.device
        add_slow_button(gui, "Download scene", self._export, device)
        gui.add_html(as_text("With the edits and the SH degree applied. All but plain PLY come out upright."))
        add_slow_button(gui, "Screenshot", self._screenshot, device)

    def _export(self, client: viser.ClientHandle) -> None:
        suffix = self._format.value
        if suffix not in EXPORT_SUFFIXES:
            raise InputError(f"Choose one of {', '.join(EXPORT_SUFFIXES)}.")
        scene, style, shown = self._state.scene, self._state.settings.style, self._state.settings.time
        file, name, frame = self._edited(scene), self._stem + suffix, scene.edited_from_trained
        if len(file.gaussians) == 0:
            raise InputError("There are no Gaussians to export. Open another scene.")
        form = format_of(Path(name), style.background or (0.0, 0.0, 0.0), "normal", 3, "rub")
        freezes = file.gaussians.motion is not None and not (self._motion.value and form.keeps_motion)
        time = shown if freezes else None
        cameras = [transform_camera(camera, frame) for camera in self._cameras]
        edits, up = Edits(sh_degree=style.sh_degree), frame.rotation @ scene.space.up
        if not (scene.edits and scene.edits.levelled and up.allclose(as_float64(UP))):
            # A plain PLY stays in its frame, and only records which way is up.
            edits = replace(edits, up=up, upright=form.for_sharing)
        notice = client.add_notification("Exporting", name, loading=True)
        try:
            with tempfile.TemporaryDirectory(prefix="mottle-") as folder:
                export, losses = Export(file, form, cameras, edits, scene.device).baked()
                report = export.write(Path(folder, name), time)
                report.dropped[:0] = losses
                for part in sorted(Path(folder).iterdir()):  # a .splat comes with a second file
                    client.send_file_download(part.name, part.read_bytes(), save_immediately=True)
        finally:
            notice.remove()
        if time is not None:
            report.dropped.append(f"It holds the frame at time {time:.4g}, with no motion.")
        client.add_notification("Exported", str(replace(report, path=Path(name))), auto_close_seconds=15)

    def _edited(self, scene: EditedScene) -> SceneFile:
        if (edit_list := self._state.edit_list) is not None:
            return edit_list.edited()
        return (
            SceneFile(scene.whole) if self._source is None else replace(self._source, gaussians=scene.whole)
        )

    def _screenshot(self, client: viser.ClientHandle) -> None:
        camera, scene, settings = ClientCamera.of(client.camera), self._state.scene, self._state.settings
        if camera is None:
            raise InputError("The window shows nothing. Reset the view.")
        frame = scene.kept_and_scaled().at(settings.time).to(scene.device)
        picture = draw(frame, scene.space.camera_of(camera), settings.style)
        Image.fromarray(picture).save(png := io.BytesIO(), "PNG")
        client.send_file_download(f"{self._stem}.png", png.getvalue(), save_immediately=True)
