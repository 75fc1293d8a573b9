"""`mottle mesh`."""

import sys
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from mottle.cli.progress import tracked
from mottle.cli.scenes import capture_for, open_edited, scene_files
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
    no_edits: bool = False,
    keep_location: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    """Turn a scene into a coloured triangle mesh. Scenes trained with --surface give the best.

    Args:
        scene: A run folder or a scene file.
        out: Ends in .ply, .obj, .glb or .stl.
        data: The capture whose cameras look at the scene; a run remembers its own.
        time: Which instant of a moving scene, from 0 (first frame, the default) to 1 (last).
        no_upright: Keep the scene's frame, as a PLY and an OBJ without a texture always do.
        no_edits: Leave out the edits of a run.
        keep_location: Keep a geo-referenced scene's place in the file.
        overwrite: Replace files that exist.
        device: Where to render depth: auto, cpu, cuda or cuda:N.
    """
    from mottle.cli.devices import choose_device
    from mottle.export.exporting import size_in_words
    from mottle.export.preparing import Edits, placement
    from mottle.export.restoring import restore_location
    from mottle.gpu.memory import is_out_of_memory
    from mottle.meshing.extracting import extract_mesh
    from mottle.meshing.holes import open_edges
    from mottle.meshing.texturing import import_xatlas
    from mottle.meshing.writing import TEXTURED_SUFFIXES, mesh_files, mesh_suffix, write_mesh
    from mottle.relighting.materials import has_materials
    from mottle.scene.open3d_extra import import_open3d
    from mottle.scene.similarity import Similarity

    settings.check()
    check_times(time, None, None)
    suffix = mesh_suffix(out)
    if settings.texture and suffix not in TEXTURED_SUFFIXES:
        raise InputError(f"{out} cannot hold a texture. End it in .glb or .obj, or leave out --texture.")
    check_outputs(mesh_files(out, textured=settings.texture), overwrite=overwrite, reads=scene_files(scene))
    import_open3d("`mottle mesh`")
    if settings.texture:
        import_xatlas()
    chosen = choose_device(device)
    opened, run = open_edited(scene, no_edits=no_edits, device=chosen)
    if with_materials := settings.texture and settings.materials and has_materials(opened.gaussians):
        check_outputs(
            mesh_files(out, textured=True, finish=True), overwrite=overwrite, reads=scene_files(scene)
        )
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
    move = None
    if not no_upright:  # by the cameras that an export goes by, so that the two agree
        levelling = opened.cameras_in_file_frame(run.cameras.values()) if run else cameras
        move = placement(opened, levelling, Edits(), for_sharing=True)[1] or Similarity()
    notes = write_mesh(mesh, out, upright=move, keep_location=keep_location)
    if with_materials:
        notes.append(
            "Its textures hold albedo and roughness, for a program to light. --no-materials keeps the photos' light."
        )
    if settings.close_holes:
        notes.append(
            "An opening wider than the subject stays open. --reach 1 or --crop gives a closed mesh."
            if len(open_edges(mesh.triangles))
            else "The mesh is watertight."
        )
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
