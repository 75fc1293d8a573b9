"""A capture's photo beside the scene as that photo's camera sees it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.viewer.pictures import draw
from mottle.viewer.space import ClientCamera
from mottle.viewer.state import EditedScene, RenderSettings

MARGIN_GREY = 24


@dataclass(frozen=True, eq=False)
class Comparison:
    viewpoint: ClientCamera
    camera: Camera
    photo: np.ndarray  # [H, W, 3] uint8

    def holds(self, viewpoint: ClientCamera, scene: EditedScene, settings: RenderSettings) -> bool:
        """Whether the client still stands where, and when, the photo was taken."""
        return viewpoint.stands_at(self.viewpoint) and (
            scene.whole.motion is None or self.camera.time == settings.time
        )

    def draw(self, gaussians: Gaussians, settings: RenderSettings, width: int, height: int) -> np.ndarray:
        """uint8 [height, width, 3]: as large as fits, the photo left of a line and the scene right of it."""
        scale = min(width / self.camera.width, height / self.camera.height)
        across, down = max(1, round(scale * self.camera.width)), max(1, round(scale * self.camera.height))

        def fitted(pixels: np.ndarray) -> np.ndarray:
            return np.asarray(Image.fromarray(pixels).resize((across, down), Image.Resampling.BILINEAR))

        # Both sides are made at the photo's size and then resized alike, so that neither looks the sharper.
        pair = fitted(draw(gaussians, self.camera, settings.style)).copy()
        line = round(settings.wipe * across)
        pair[:, :line] = fitted(self.photo)[:, :line]
        if 0 < line < across:
            pair[:, line] = 255
        window = np.full((height, width, 3), MARGIN_GREY, np.uint8)
        left, top = (width - across) // 2, (height - down) // 2
        window[top : top + down, left : left + across] = pair
        return window
