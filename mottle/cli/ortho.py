"""`mottle ortho`."""

import sys
from pathlib import Path

from mottle.cli.mesh import training_cameras
from mottle.cli.progress import tracked
from mottle.cli.scenes import capture_for, open_edited, scene_files
from mottle.cli.times import check_times, window_of
from mottle.errors import InputError
from mottle.files import check_outputs
from mottle.files.marks import TIFF_SUFFIXES


def command(
    scene: Path,
    /,
    *,
    out: Path,
    dsm: Path | None = None,
    gsd: float | None = None,
    crs: str | None = None,
    up: tuple[float, float, float] | None = None,
    data: Path | None = None,
    time: float | None = None,
    no_edits: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    """Draw a scene from straight above, as a GeoTIFF that a map can load.

    Args:
        scene: A run folder or a scene file.
        out: The orthophoto, ending in .tif.
        dsm: Also write the height of each pixel to this .tif.
        gsd: The side of a pixel in metres; by default that of the photos.
        crs: The map's coordinate system, such as EPSG:27700; by default UTM.
        up: Look from this side, such as 0 0 1, in the scene's own coordinates.
        data: The capture that places the scene. A run knows its own.
        time: Which instant of a moving scene, from 0 to 1.
        no_edits: Leave out the edits of a run.
        overwrite: Replace files that exist.
        device: auto, cpu, cuda or cuda:N.
    """
    from mottle.cli.devices import choose_device
    from mottle.export.georeferencing import found_again, georeference_of
    from mottle.export.maps.drawing import MapDrawer
    from mottle.export.maps.geotiff import import_rasterio, write_geotiffs
    from mottle.export.maps.planning import check_request, plan_map
    from mottle.export.restoring import restore_location
    from mottle.files.writing import WriteError
    from mottle.scene.backgrounds import BACKGROUNDS
    from mottle.scene.georeference import map_system

    files = [out] if dsm is None else [out, dsm]
    for file in files:
        if file.suffix.lower() not in TIFF_SUFFIXES:
            raise InputError(f"A map is a GeoTIFF, so end {file} in .tif.")
    if len({str(file.resolve()).casefold() for file in files}) < len(files):
        raise InputError(f"--out and --dsm both name {out}. Give each a file of its own.")
    check_request(gsd, crs, up)
    check_times(time, None, None)
    check_outputs(files, overwrite=overwrite, reads=scene_files(scene))
    import_rasterio()
    chosen = choose_device(device)
    opened, run = open_edited(scene, no_edits=no_edits, device=chosen)
    if window_of(scene, opened.gaussians, None, time=time) and time is None:
        print(f"{scene} moves, and this is its first frame. Choose another with --time.", file=sys.stderr)
    capture = None if data is None else capture_for(opened.gaussians, data, run)
    if capture is not None:
        opened, cameras = restore_location(opened, capture), [view.camera for view in capture.split(None)[0]]
    elif not (cameras := training_cameras(run)):
        print(f"{scene} has no cameras to tell what was photographed. --data gives them.", file=sys.stderr)
    cameras = opened.cameras_in_file_frame(cameras) if cameras else []
    try:
        place = georeference_of(opened, run, capture)
        if place is None and capture is None and run is not None:
            place = found_again(opened, run)
        plan = plan_map(
            opened.gaussians.at(time or 0.0), cameras, place, gsd=gsd, crs=crs, up=up, device=chosen
        )
        background = run.settings.get("background", "black") if run else "black"
        drawer = MapDrawer(plan, chosen, BACKGROUNDS.get(background) if cameras else None)
        share = write_geotiffs(plan, tracked(drawer, len(drawer), "Drawing the map"), out, dsm)
    except WriteError:
        raise
    except InputError as error:
        raise InputError(f"Cannot map {scene}. {error}") from error
    system = f" m in {map_system(plan.frame.crs).name}" if plan.frame.crs else ""
    print(
        f"Wrote {' and '.join(map(str, files))}: {plan.grid.width:,} x {plan.grid.height:,} pixels of "
        f"{plan.gsd:g}{system}, {share:.0%} of them with data.",
        *plan.notes,
        sep="\n  ",
    )
