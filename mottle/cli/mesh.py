"""`mottle mesh`."""

import sys
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from mottle.cli.progress import tracked
from mottle.cli.scenes import capture_for, open_scene, scene_files
from mottle.cli.times import check_times, window_of
from mottle.errors import DeviceError, InputError
from mottle.files import check_outputs
from mottle.meshing.settings import MeshSettings

if TYPE_CHECKING:
    from mottle.scene.camera import Camera
    from mottle.training.run.folder import Run


def command(
    scene: Path,
    /,
    *,
    out: Path,
    data: Path | None = None,
    settings: MeshSettings = MeshSettings(),
    time: float | None = None,
    no_upright: bool = False,
    keep_location: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    """Turn a scene into a coloured triangle mesh. Scenes trained with --surface give the best.

    Args:
        scene: A run folder or a scene file.
        out: Ends in .ply, .obj or .glb.
        data: The capture whose cameras look at the scene; a run remembers its own.
        time: Which instant of a moving scene, from 0 (first frame, the default) to 1 (last).
        no_upright: Keep a GLB file in the scene's frame, as PLY and OBJ files always are.
        keep_location: Keep a geo-referenced scene's place in the file.
        overwrite: Replace the file if it exists.
        device: Where to render depth: auto, cpu, cuda or cuda:N.
    """
    from mottle.cli.devices import choose_device
    from mottle.export.exporting import size_in_words
    from mottle.export.restoring import restore_location
    from mottle.gpu.memory import is_out_of_memory
    from mottle.meshing.extracting import extract_mesh
    from mottle.meshing.writing import mesh_suffix, write_mesh
    from mottle.scene.framing import estimate_frame
    from mottle.scene.open3d_extra import import_open3d

    settings.check()
    check_times(time, None, None)
    mesh_suffix(out)
    check_outputs([out], overwrite=overwrite, reads=scene_files(scene))
    import_open3d("`mottle mesh`")
    chosen = choose_device(device)
    opened, run = open_scene(scene)
    if window_of(scene, opened.gaussians, None, time=time) and time is None:
        print(f"{scene} moves, and this is its first frame. Choose another with --time.", file=sys.stderr)
    if data is not None:
        capture = capture_for(opened.gaussians, data, run)
        opened, cameras = restore_location(opened, capture), [view.camera for view in capture.split(None)[0]]
    elif not (cameras := training_cameras(run)):
        print(f"{scene} has no cameras, so some are placed around it. --data does better.", file=sys.stderr)
    gaussians, cameras = opened.gaussians, opened.cameras_in_file_frame(cameras) if cameras else []

    began = perf_counter()
    try:
        mesh = extract_mesh(
            gaussians,
            cameras,
            settings,
            time=time,
            antialiased=opened.antialiased,
            device=chosen,
            track=lambda views: tracked(views, len(views), "Rendering depth"),
        )
    except InputError as error:
        raise InputError(f"Cannot mesh {scene}. {error}") from error
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise DeviceError(
            f"There is too little memory to mesh {scene} on {chosen}. Lower --resolution, or keep a part of the "
            f"scene with `mottle export --crop`{', or use --device cpu' * (chosen.type == 'cuda')}."
        ) from error
    upright = None if no_upright else estimate_frame(gaussians, cameras).upright_from_world
    notes = write_mesh(mesh, out, upright=upright, keep_location=keep_location)
    print(
        f"Wrote {out}: {len(mesh.triangles):,} triangles, {len(mesh.vertices):,} vertices, "
        f"{size_in_words(out.stat().st_size)}, in {perf_counter() - began:.1f} s.",
        *notes,
        sep="\n  ",
    )


def training_cameras(run: "Run | None") -> list["Camera"]:
    if run is None:
        return []
    held_out = set(run.held_out)
    return [camera for name, camera in (run.cameras | run.refined_cameras).items() if name not in held_out]
