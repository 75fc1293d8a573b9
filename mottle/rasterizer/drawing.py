"""Draws a finished scene on a device: whole if it fits the free memory, and otherwise in depth slabs."""

from typing import Any

import torch

from mottle.errors import DeviceError
from mottle.gpu import memory
from mottle.rasterizer.rendering import Rendering, render
from mottle.rasterizer.slabs import render_in_slabs
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.playback import Player, most_at_once, player

_BUFFER_BYTES = 200  # of one Gaussian: its splat, and its keys in a few tiles
_SMALLEST_SLAB = 1_000


class Drawer:
    """Call it as `render`, without the Gaussians. No estimate knows the splats' sizes, so it also backs off."""

    def __init__(self, gaussians: Gaussians, device: torch.device) -> None:
        self._gaussians, self._device = gaussians, device
        self._player: Player | None = None
        self.slab_size: int | None = None  # once the scene has proved too large

    def __call__(self, camera: Camera, **options: Any) -> Rendering:
        while True:
            try:
                return self._draw(camera, options)
            except (MemoryError, RuntimeError) as error:
                if not memory.is_out_of_memory(error):
                    raise
                if (self.slab_size or _SMALLEST_SLAB + 1) <= _SMALLEST_SLAB:
                    raise DeviceError(
                        f"{self._device} has too little memory free for a picture of {camera.width}x"
                        f"{camera.height}. Free some, or draw a smaller one."
                    ) from error
            self._player = None
            self.slab_size = max((self.slab_size or len(self._gaussians)) // 2, _SMALLEST_SLAB)

    def _draw(self, camera: Camera, options: dict[str, Any]) -> Rendering:
        scene = self._gaussians
        if self._player is None and self.slab_size is None:
            each = _BUFFER_BYTES + 4 * sum(column[:1].numel() for column in scene.columns().values())
            spare = memory.free_bytes(self._device) - memory.working_bytes(camera.width * camera.height)
            room = max(spare // each, _SMALLEST_SLAB)
            if len(scene) <= room or (scene.motion is not None and most_at_once(scene) <= room):
                self._player = player(scene, self._device)
            else:
                self.slab_size = room
        if self.slab_size:
            options = dict(options)
            if options.pop("surface", False):
                raise DeviceError(
                    f"Median depth and normals need all {len(scene):,} Gaussians on {self._device} at once, and it "
                    "has too little memory free. Crop or prune the scene first, or choose another --device."
                )
            return render_in_slabs(scene, camera, device=self._device, slab_size=self.slab_size, **options)
        assert self._player
        return render(self._player(camera.time or 0.0), camera, **options)
