"""Gives a scene a half-precision `Renderer` once it is worth the copy."""

from torch import Tensor

from mottle.gpu.memory import is_out_of_memory
from mottle.rasterizer.renderer import Renderer
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians

# A window gets a draft and then a full picture of each new scene. More frames mean that the camera moves.
FRAMES_WITHOUT = 2


class KeptRenderer:
    """For the scene and the settings of the last frames; for the render thread only."""

    def __init__(self) -> None:
        self._gaussians: Gaussians | None = None
        self._settings: tuple[object, ...] = ()
        self._renderer: Renderer | None = None
        self._frames = 0

    def draw(
        self,
        gaussians: Gaussians,
        camera: Camera,
        background: tuple[float, float, float],
        antialiased: bool | None,
    ) -> Tensor | None:
        """None while the scene is new, or if the device has no room for the copy."""
        if gaussians is not self._gaussians or (background, antialiased) != self._settings:
            self._gaussians, self._settings = gaussians, (background, antialiased)
            self._renderer, self._frames = None, 0
        self._frames += 1
        try:
            if self._frames == FRAMES_WITHOUT + 1:
                self._renderer = Renderer(
                    gaussians, background=background, antialiased=antialiased, half=True
                )
            return None if self._renderer is None else self._renderer.draw(camera)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        self._renderer = None
        return None
