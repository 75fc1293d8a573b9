"""A capture's photo beside the scene as that photo's camera sees it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image

from mottle.datasets.capture import View
from mottle.datasets.photos import Photo, load_layers
from mottle.scene.camera import Camera
from mottle.training.run.folder import Run
from mottle.viewer.edited_scene import EditedScene
from mottle.viewer.highlight import Selection
from mottle.viewer.pictures import Color, Style, draw, psnr
from mottle.viewer.space import ClientCamera
from mottle.viewer.state import RenderSettings

MARGIN_GREY = 24


def as_trained(name: str, camera: Camera, style: Style, run: Run | None) -> tuple[Camera, Style]:
    """The camera and the style of the view `name`, with the pose and the exposure that `run` learned for it."""
    if run is not None and name in run.refined_cameras:
        camera = camera.corrected(run.refined_cameras[name])
    if run is not None and name in run.gains:
        red, green, blue = run.gains[name]
        style = replace(style, gain=(red, green, blue))
    return camera, style


class Comparison:
    """It follows the scene and the settings, for as long as the client stays where it was put."""

    def __init__(
        self,
        view: View,
        viewpoint: ClientCamera,
        max_size: int,
        selection: Selection,
        settings: RenderSettings,
        on_visible: Callable[[bool], None],
    ) -> None:
        """It raises if the photo cannot be read. The session calls `on_visible` when it appears or goes."""
        self.view, self.on_visible, self._max_size = view, on_visible, max_size
        self._viewpoint, self._time = viewpoint, settings.time
        self._edits, self._selected, self._edited = selection.scene.edits, selection.rows, False
        self._loaded: tuple[Color, Camera, Photo] | None = None
        self._drawn: tuple[EditedScene, Style, np.ndarray] | None = None
        self.caption = ""  # of what was last drawn
        self._photo(settings.style)

    def holds(self, viewpoint: ClientCamera, selection: Selection, settings: RenderSettings) -> bool:
        """Whether the client still stands where and when the photo was taken, and has not turned to editing."""
        scene = selection.scene
        self._edited |= scene.edits not in (self._edits, None) or selection.rows is not self._selected
        return (
            viewpoint.stands_at(self._viewpoint)
            and (scene.whole.motion is None or settings.time == self._time)
            and not self._edited
        )

    def draw(self, scene: EditedScene, settings: RenderSettings, width: int, height: int) -> np.ndarray:
        """uint8 [height, width, 3]: as large as fits, the photo left of a line and the scene right of it."""
        camera, photo = self._photo(settings.style)
        scale = min(width / camera.width, height / camera.height)
        across, down = max(1, round(scale * camera.width)), max(1, round(scale * camera.height))

        def fitted(pixels: np.ndarray) -> np.ndarray:
            return np.asarray(Image.fromarray(pixels).resize((across, down), Image.Resampling.BILINEAR))

        # Both sides are made at the photo's size and then resized alike, so that neither looks the sharper.
        pair = fitted(self._picture(scene, settings.style)).copy()
        line = round(settings.wipe * across)
        pair[:, :line] = fitted(photo.color)[:, :line]
        if 0 < line < across:
            pair[:, line] = 255
        window = np.full((height, width, 3), MARGIN_GREY, np.uint8)
        left, top = (width - across) // 2, (height - down) // 2
        window[top : top + down, left : left + across] = pair
        return window

    def _photo(self, style: Style) -> tuple[Camera, Photo]:
        """A transparent photo is put over the same background as the scene."""
        background = style.background or (0.0, 0.0, 0.0)
        if self._loaded is None or (self._loaded[0] != background and self._loaded[2].alpha is not None):
            [(camera, photo)] = load_layers([self.view], max_size=self._max_size, background=background)
            self._loaded = background, replace(camera, time=self._time), photo
        return self._loaded[1:]

    def _picture(self, scene: EditedScene, style: Style) -> np.ndarray:
        if self._drawn is None or self._drawn[:2] != (scene, style):
            (camera, photo), gaussians = self._photo(style), scene.active(self._time)
            camera, exposed = as_trained(self.view.name, camera, style, scene.run)
            picture = draw(gaussians, camera, exposed)
            color = (
                picture
                if style.layer == "color"
                else draw(gaussians, camera, replace(exposed, layer="color"))
            )
            score = psnr(color, photo.color, photo.keep)
            self.caption = f"Photo left, scene right. PSNR {score:.2f} dB at {camera.width}x{camera.height}."
            self._drawn = scene, style, picture
        return self._drawn[2]
