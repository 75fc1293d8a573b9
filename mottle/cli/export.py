"""`mottle export`"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from mottle.cli.progress import tracked
from mottle.cli.scenes import applied, open_edits, scene_files
from mottle.cli.times import Span, check_times, window_of
from mottle.errors import InputError
from mottle.files import check_outputs, staged
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.training.settings import Background, require_at_least

Triple = tuple[float, float, float] | None
Box = tuple[float, float, float, float, float, float] | None

_OTHER_COMMANDS = {".obj": "mesh", **dict.fromkeys((".png", ".jpg", ".mp4", ".mov", ".webm"), "render")}


def command(
    scene: Path,
    out: Path,
    /,
    *,
    time: float | None = None,
    sequence: bool = False,
    frames: int | None = None,
    span: Span = None,
    crop: Box = None,
    remove_floaters: bool = False,
    max_gaussians: int | None = None,
    sh_degree: Literal[0, 1, 2, 3] | None = None,
    keep_neural: bool = False,
    bake_steps: int | None = None,
    lod_steps: int | None = None,
    level: int | None = None,
    upright: bool = False,
    no_upright: bool = False,
    up: Triple = None,
    scale: float | None = None,
    rotate: Triple = None,
    translate: Triple = None,
    sog_quality: Literal["normal", "high"] = "normal",
    spz_version: Literal[3, 4] = 3,
    spz_axes: Literal["rub", "rdf"] = "rub",
    input_axes: Literal["rub", "rdf"] | None = None,
    background: Background | None = None,
    offline: bool = False,
    no_edits: bool = False,
    keep_location: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    """Write a scene in another format, and tidy it on the way.

    Args:
        scene: A run folder or a scene file.
        out: Ends in .ply, .compressed.ply, .splat, .spz, .sog, .glb, .html, /lod-meta.json or /tileset.json.
        time: Write a moving scene as it stands at this time, from 0 (first frame) to 1 (last).
        sequence: Write a numbered file for each frame of a moving scene: OUT_0000.ply and so on.
        frames: Write a sequence of so many files, evenly spaced in time.
        span: Write a sequence of this part of the clip, such as 0.2 0.6.
        crop: Keep what lies between a box's lowest and highest corner, in the coordinates of SCENE.
        remove_floaters: Drop Gaussians that hang in empty space. Of a run, its photos tell which.
        max_gaussians: Keep only so many, the most visible.
        sh_degree: Drop the view-dependent colour above this degree.
        keep_neural: Keep a neural scene's decoder, in a PLY. Otherwise it is baked into harmonics.
        bake_steps: Steps of that baking; by default 3,000 on a GPU and 1,000 on a CPU.
        lod_steps: Training steps for each level of detail; by default 200.
        level: The level to read of a Streamed SOG.
        upright: Level the scene and centre it. The default, but for plain PLY, --rotate or --translate.
        no_upright: Keep the frame of SCENE.
        up: The direction that is up in SCENE, such as 0 0 1. By default the file or a run's cameras tell; else -Y.
        scale: Multiply all lengths by this.
        rotate: Then turn by so many degrees about the fixed x, y and z axes, in that order.
        translate: Then shift by this.
        sog_quality: A high quality takes finer steps and a larger palette of view-dependent colours.
        spz_version: More programs read version 3.
        spz_axes: SPZ's standard axes (rub), or those of a PLY (rdf), which some programs expect.
        input_axes: The axes of SCENE if that is an SPZ file; give rdf if it comes out upside down.
        background: The colour behind the scene in a page. By default the one that a run was trained on, else black.
        offline: Changes nothing, as every page works without a network.
        no_edits: Leave out the edits of a run.
        keep_location: Keep a geo-referenced scene's place in the file. A plain PLY of Gaussians always has it.
        overwrite: Replace files that exist.
        device: Where to compute: auto, cpu, cuda or cuda:N. A GPU matters for SOG, levels and pages.
    """
    from mottle.cli.devices import choose_device
    from mottle.export.editing.operations import RemoveFloaters
    from mottle.export.exporting import (
        Export,
        export_suffix,
        files_written,
        format_of,
        numbered,
        require_room_for_a_decoder,
        summary_of,
    )
    from mottle.export.georeferencing import georeference_of
    from mottle.export.levels.folders import LevelOptions, check_folder, has_levels, is_for_a_globe
    from mottle.export.preparing import Edits
    from mottle.scene.similarity import Similarity

    if other := _OTHER_COMMANDS.get(out.suffix.lower()):
        raise InputError(f"{out} is not a scene file. Write it with: mottle {other} {scene} --out {out}")
    if (has_levels(out) or export_suffix(out) != ".html") and offline:
        raise InputError(f"--offline is for pages, and {out} is none. End the name with .html.")
    if keep_neural:
        require_room_for_a_decoder(out)
    require_at_least("bake_steps", bake_steps, 0)
    check_times(time, span, frames)
    sequence = sequence or frames is not None or span is not None
    if sequence and time is not None:
        raise InputError("--time gives one file. Leave it out for a sequence.")
    require_at_least("lod_steps", lod_steps, 0)
    if lod_steps is not None and not has_levels(out):
        raise InputError(f"--lod-steps is for levels of detail, and {out} has none. Write DIR/lod-meta.json.")
    if sequence and has_levels(out):
        raise InputError(f"{out} holds one instant. Choose it with --time.")
    if no_upright and (upright or up):
        raise InputError("--no-upright contradicts --upright and --up. Give only one of them.")
    move = None
    if (scale, rotate, translate) != (None, None, None):
        move = Similarity.from_euler(
            rotate or (0, 0, 0), translate or (0, 0, 0), 1 if scale is None else scale
        )
    edits = Edits(
        crop=None if crop is None else (crop[:3], crop[3:]),
        remove_floaters=remove_floaters,
        max_gaussians=max_gaussians,
        sh_degree=sh_degree,
        upright=False if no_upright else upright or None,
        up=up,
        transform=move,
    )

    def check(files: list[Path]) -> None:
        written = (each for file in files for each in files_written(file))
        check_outputs(written, overwrite=overwrite, reads=scene_files(scene))

    if not sequence:  # whose files depend on the scene
        check([out])
    if has_levels(out):
        check_folder(out, overwrite=overwrite)
    chosen = choose_device(device)
    listed, run = open_edits(scene, no_edits=no_edits, spz_axes=input_axes, level=level, device=chosen)
    losses: list[str] = []
    if remove_floaters and run and listed.state.trained.gaussians.motion is None:  # by the run's photos
        source, edits = applied(listed, RemoveFloaters()), replace(edits, remove_floaters=False)
        floaters = int(listed.state.kept.sum()) - len(source.gaussians)
        losses += [f"Dropped {floaters:,} Gaussians that float."] * (floaters > 0)
    else:
        source = applied(listed)
    cameras = [] if run is None else source.cameras_in_file_frame(run.cameras.values())
    color = BACKGROUNDS.get(
        background or (run and run.settings.get("background")) or "", BACKGROUNDS["black"]
    )
    form = format_of(out, color, sog_quality, spz_version, spz_axes)
    export = Export(source, form, cameras, edits, chosen, keep_location)
    window = window_of(scene, source.gaussians, span, time=time, sequence=sequence or None)
    count = frames or round(window.frames) if window and sequence else 0
    files = numbered(out, count) if count else [out]
    check(files)
    if source.gaussians.decoder is not None and not keep_neural:
        from mottle.cli.training_report import with_bar

        export, baking = export.baked(
            run=run, steps=bake_steps, watch=lambda fit, steps: with_bar(fit, 0, steps) if steps else fit
        )
        losses += baking
    if has_levels(out):
        held_out = {at for at, name in enumerate(run.cameras) if name in run.held_out} if run else set()
        place = georeference_of(source, run) if is_for_a_globe(out) else None
        watch = partial(tracked, label="Making levels")
        options = LevelOptions(lod_steps, sog_quality, color, place, held_out, overwrite, watch)
        print(export.write_levels(out, options, time), *losses, sep="\n  ")
        return
    if window is None or not sequence:
        print(export.write(out, time), *losses, sep="\n  ")
        return
    with staged(out.parent) as staging:
        writing = export.write_frames([staging / file.name for file in files], window.spread(count))
        reports = [
            replace(each, path=out.with_name(each.path.name)) for each in tracked(writing, count, "Exporting")
        ]
    print(summary_of(reports), *losses, sep="\n  ")
    if (left := numbered(out, count + 1)[-1]).exists():
        print(f"  {left.name} is left from a longer sequence; a player may take it for the next frame.")
