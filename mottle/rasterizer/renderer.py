"""`mottle.Renderer`: many pictures of one scene, without gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.rasterizer.arguments import read_background, read_table, timed
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.cuda.frames import CudaFrames
from mottle.rasterizer.cuda.half import packed
from mottle.rasterizer.rendering import render
from mottle.rasterizer.stages import Backend, pack_view
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import drawing_order


class Renderer:
    """Gives the colours that `render` does. On a GPU it replays recorded graphs, so the host adds little.

    With `half`, a GPU draws a sorted copy of the scene with its harmonics and its blend in half precision.
    That is faster, and differs by less than 8-bit colour shows.
    """

    def __init__(
        self,
        gaussians: Gaussians,
        *,
        background: Sequence[float] = (0.0, 0.0, 0.0),
        antialiased: bool | None = None,
        half: bool = False,
        backend: Backend | None = None,
    ) -> None:
        if not isinstance(gaussians, Gaussians):
            raise InputError(
                f"A Renderer draws Gaussians, not a {type(gaussians).__name__}; use mottle.render."
            )
        self._gaussians, self._antialiased = gaussians.map(Tensor.detach), antialiased
        self._backend = backend or backend_for(gaussians.device)
        self._background = (
            read_background(background, torch.Size([3]), gaussians.device).expand(3).contiguous()
        )
        columns, _, options, _ = read_table(self._gaussians, None, antialiased)
        self._frames = None
        if isinstance(self._backend, CudaBackend) and len(gaussians) and gaussians.decoder is None:
            columns = packed(columns, drawing_order(self._gaussians)) if half else columns
            self._frames = CudaFrames(self._backend.launcher, columns, options, self._background)

    @torch.no_grad()
    def draw(self, camera: Camera, time: float | None = None) -> Tensor:
        """[H, W, 3], not clamped. A moving scene is drawn at `time`, or else at the camera's own."""
        scene = self._gaussians
        if scene.motion is not None:
            (camera,) = timed([camera], time)
        if self._frames and not camera.orthographic:
            return self._frames.draw(pack_view(camera.relative_to(scene.origin)), camera.width, camera.height)
        return render(
            scene, camera, background=self._background, antialiased=self._antialiased, backend=self._backend
        ).color
