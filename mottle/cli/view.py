"""`mottle view`: a scene in the browser."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mottle.errors import InputError

if TYPE_CHECKING:
    from mottle.datasets.capture import View
    from mottle.training.run.folder import Run


def command(
    scene: Path,
    /,
    *,
    port: int = 8080,
    host: str = "127.0.0.1",
    allow_host: tuple[str, ...] = (),
    mode: Literal["auto", "exact", "browser"] = "auto",
    data: Path | None = None,
    up: tuple[float, float, float] | None = None,
    no_edits: bool = False,
    device: str = "auto",
) -> None:
    """Look around a scene in the browser. Play it if it moves, clean, level and measure it, and export it.

    Args:
        scene: A run folder, which keeps the edits that you make, or a scene file.
        port: The first port to try.
        host: The address to listen on. Give 0.0.0.0 to let in other machines that have the printed token.
        allow_host: Further names under which the viewer is reached, such as a proxy's.
        mode: Who draws: Mottle, exactly, or the browser. Auto is exact on a GPU.
        data: The capture, for its cameras and photos. A run knows its own.
        up: The direction that is up, such as 0 0 1. By default the cameras tell; else about -Y.
        no_edits: Show a run as it was trained, and save no edits in it.
        device: auto, cpu, cuda or cuda:N.
    """
    from mottle.cli.devices import choose_device
    from mottle.cli.scenes import capture_for, open_edits
    from mottle.export.editing.edit_list import EditList
    from mottle.export.georeferencing import georeference_of
    from mottle.export.restoring import restore_location
    from mottle.scene.backgrounds import BACKGROUNDS
    from mottle.viewer.server import Viewer

    target = choose_device(device)
    edits, run = open_edits(scene, no_edits=no_edits, data=data, device=target)
    file, views = edits.state.trained, _views_of(run) if run and data is None else []
    georeference = None
    if data is not None:
        capture = capture_for(file.gaussians, data, run)
        file, views = restore_location(file, capture), capture.views
        georeference = georeference_of(file, run, capture)
        # The file keeps its frame, so that its numbers are those of the other commands.
        moved = file.cameras_in_file_frame(view.camera for view in views)
        views = [replace(view, camera=camera) for view, camera in zip(views, moved, strict=True)]
        if run is None:
            edits = EditList(file, cameras=moved, capture=lambda: capture, device=target)
    cameras = run.cameras.values() if run else ()
    with (
        Viewer(
            edits,
            title=scene.resolve().name,
            views=views,
            background=BACKGROUNDS.get(
                run.settings.get("background", "") if run else "", BACKGROUNDS["black"]
            ),
            host=host,
            allowed_hosts=allow_host,
            port=port,
            mode=mode,
            max_size=max((max(camera.width, camera.height) for camera in cameras), default=None),
            run=run,
            up=up,
            georeference=georeference,
            device=target,
        ) as viewer,
        suppress(KeyboardInterrupt),
    ):
        print(viewer.greeting(), "Ctrl-C closes it.", sep="\n", flush=True)
        viewer.wait()


def _views_of(run: "Run") -> list["View"]:
    from mottle.cli.scenes import read_run_capture
    from mottle.datasets.capture import View

    try:
        views = read_run_capture(run, run.capture, masks=run.settings.get("masks", "auto")).views
        if {view.name for view in views} >= run.cameras.keys():
            return [view.at(run.cameras[view.name].time) for view in views if view.name in run.cameras]
    except InputError:
        pass
    print(
        f"The run's capture is no longer at {run.capture}. To compare with its photos, give it with --data.",
        file=sys.stderr,
    )
    return [View(name, run.capture / name, camera) for name, camera in run.cameras.items()]
