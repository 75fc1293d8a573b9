"""A stand-alone page that holds viser's client and the scene, and needs no network."""

import html
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mottle.files import write_bytes
from mottle.formats.scene_file import SceneFile
from mottle.formats.table import Format
from mottle.scene.camera import Camera
from mottle.scene.first_view import first_view
from mottle.scene.framing import estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.visibility import BROWSER_LIMIT
from mottle.viewer.connection import PrivateServer
from mottle.viewer.pictures import Color
from mottle.viewer.space import ViewerSpace
from mottle.viewer.splats import BrowserSplats

# On a page opened from disk, Chromium silently fails to start a module worker from a blob, and viser's
# splats are then never sorted. When the attempt throws instead, viser falls back to a data URL, which works.
_WORKER_REPAIR = """<script>
window.Worker = class extends Worker {
  constructor(url, options) {
    if (String(url).startsWith("blob:null")) throw new Error("This page cannot start workers from blobs.");
    super(url, options);
  }
};
</script>"""
# Viser fixes the vertical field of view, so a window that is narrower than `aspect` would cut off the sides.
_FIT_TO_WINDOW = """<script>
setInterval(() => {
  const camera = window.__viserMutable?.camera;
  if (!camera) return;
  camera.fov = 360 / Math.PI * Math.atan(%(slope)r * Math.max(1, %(aspect)r / camera.aspect));
  camera.updateProjectionMatrix();
}, 100);
</script>"""


def offline_format(background: Color) -> Format:
    def write(path: Path, scene: SceneFile, cameras: Sequence[Camera]) -> list[str]:
        gaussians, lost = scene.gaussians, []
        write_offline_page(path, gaussians, cameras, background=background)
        if len(gaussians) > BROWSER_LIMIT:
            lost.append(f"The page shows the {BROWSER_LIMIT:,} most visible of {len(gaussians):,} Gaussians.")
        if gaussians.sh_degree > 0:
            lost.append("Dropped the view-dependent colour: the offline page has none.")
        return lost

    return Format(write, most=BROWSER_LIMIT, records=False)


def write_offline_page(
    path: Path, gaussians: Gaussians, cameras: Sequence[Camera] = (), *, background: Color = (0.0, 0.0, 0.0)
) -> None:
    """The page draws as browser mode does. The capture's `cameras` only choose up and the first view."""
    frame = estimate_frame(gaussians, cameras)
    space, view = ViewerSpace(gaussians, cameras, frame.up), first_view(gaussians, cameras, frame)
    splats = BrowserSplats.of(gaussians, space)
    server = PrivateServer()  # viser makes a page only from a running server
    try:
        space.set_first_view(server)
        camera = server.initial_camera
        camera.position, camera.look_at = (space.viewer_from_world(each).numpy() for each in view[:2])
        camera.fov = math.radians(view.fov_degrees)
        server.scene.set_background_image(np.full((1, 1, 3), background), format="png")
        if len(splats.centers):
            splats.add_to(server.scene)
        page = server.scene.as_html(dark_mode=True)
    finally:
        server.stop()
    lens = {"slope": math.tan(math.radians(view.fov_degrees) / 2), "aspect": float(view.aspect)}
    page = page.replace("</head>", _WORKER_REPAIR + _FIT_TO_WINDOW % lens + "</head>", 1)
    page = page.replace("<title>Viser</title>", f"<title>{html.escape(path.stem)}</title>", 1)
    write_bytes(path, page.encode(errors="replace"))
