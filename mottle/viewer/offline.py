"""A stand-alone page that holds viser's client and the scene, and needs no network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mottle.export.exporting import Format
from mottle.files import write_bytes
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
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
    space = ViewerSpace(gaussians, cameras)
    splats = BrowserSplats.of(gaussians, space)
    server = PrivateServer()  # viser makes a page only from a running server
    try:
        space.set_first_view(server)
        server.scene.set_background_image(np.full((1, 1, 3), background), format="png")
        if len(splats.centers):
            splats.add_to(server.scene)
        page = server.scene.as_html(dark_mode=True)
    finally:
        server.stop()
    write_bytes(path, page.replace("</head>", _WORKER_REPAIR + "</head>", 1).encode())
