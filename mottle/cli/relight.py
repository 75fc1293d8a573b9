"""`mottle relight`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mottle.cli.scenes import applied, capture_as_trained, lost_capture, open_edits, open_scene, scene_files
from mottle.errors import InputError
from mottle.files import check_outputs
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.training.settings import require_at_least

if TYPE_CHECKING:
    import torch

    from mottle.export.materials import MaterialFit
    from mottle.formats.scene_file import SceneFile
    from mottle.training.run.folder import Run


def command(
    scene: Path,
    out: Path | None = None,
    /,
    *,
    environment: Path | None = None,
    turn: float = 0.0,
    sun: tuple[float, float] | None = None,
    lamp: tuple[float, float, float] | None = None,
    ambient: float = 0.1,
    exposure: float = 0.0,
    sh_degree: Literal[0, 1, 2, 3] = 3,
    data: Path | None = None,
    steps: int | None = None,
    metal: bool = False,
    refit: bool = False,
    force: bool = False,
    no_edits: bool = False,
    keep_location: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    """Put a captured object under new light. The first use fits its materials, which a run keeps.

    Args:
        scene: A run folder or a scene file.
        out: Any format of `mottle export`. Without it, only the materials are fitted.
        environment: A .hdr or .exr panorama.
        turn: Degrees by which to turn it, clockwise from above.
        sun: Its direction, in degrees.
        lamp: The position of a point light.
        ambient: The share of even light beside a sun or a lamp.
        exposure: Stops, added to the automatic exposure.
        sh_degree: Of the baked colours.
        data: The capture; a run remembers its own.
        steps: Of the fit; by default 1,000 on a GPU and 400 on a CPU.
        metal: Also fit which parts are metal.
        refit: Fit the materials again.
        force: Fit what seems to be a room or a mirror.
        no_edits: Leave out the edits of a run.
        keep_location: Keep a geo-referenced scene's place in the file.
        overwrite: Replace files that exist.
        device: auto, cpu, cuda or cuda:N.
    """
    from mottle.cli.devices import choose_device
    from mottle.export.exporting import export_scene, export_suffix, files_written, needing_memory
    from mottle.export.lighting import LightSetup
    from mottle.relighting.environment_files import read_environment
    from mottle.relighting.materials import has_materials
    from mottle.relighting.relighter import Relighter
    from mottle.scene.framing import estimate_frame
    from mottle.training.run.folder import locate_scene

    if (out is None) != (environment is None and sun is None and lamp is None):
        raise InputError(
            "Give a light for OUT: --environment FILE, --sun AZIMUTH ELEVATION or --lamp X Y Z."
            if out
            else f"Name the file to write, as in: mottle relight {scene} relit.spz ..."
        )
    if turn and environment is None:
        raise InputError("--turn is for an environment. Add --environment, or leave it out.")
    require_at_least("steps", steps, 0)
    setup = LightSetup(None, turn, sun, lamp, ambient, exposure)
    if out:
        export_suffix(out)
        check_outputs(files_written(out), overwrite=overwrite, reads=scene_files(scene))
    if environment:
        setup = replace(setup, environment=read_environment(environment))
    chosen, (file, run) = choose_device(device), locate_scene(scene)
    if out is None and run is None:
        raise InputError(
            f"{scene} is no run, and so cannot keep materials. Name a file to write, and a light."
        )

    source = open_scene(scene)[0]
    if refit or not has_materials(source.gaussians):
        with needing_memory("fit materials", chosen):
            fit = _fitted(scene, source, run, data, chosen, steps=steps, metal=metal, force=force)
        print(fit)
        source = replace(source, gaussians=fit.gaussians.to("cpu"))
        if run:
            from mottle.export.materials import keep_in_run

            keep_in_run(file.parent, fit)
            print(f"  {file} now has them, and `mottle view {scene}` can move the light.")
    elif metal or steps is not None or out is None:
        print(f"{scene} has materials already. Pass --refit to fit them again.")
    if out is None:
        return

    if run:
        source = applied(open_edits(scene, no_edits=no_edits, device=chosen)[0])
    cameras = source.cameras_in_file_frame(run.cameras.values()) if run else []
    with needing_memory("relight the scene", chosen):
        relighter = Relighter(source.gaussians.to(chosen))
        lights, gain = setup.exposed(relighter, estimate_frame(source.gaussians, cameras))
        baked = relighter.bake(lights, exposure=gain, sh_degree=sh_degree)
    background = BACKGROUNDS.get(run.settings.get("background", "") if run else "", BACKGROUNDS["black"])
    report = export_scene(
        baked,
        out,
        cameras=cameras,
        source=replace(source, coded=None),
        background=background,
        keep_location=keep_location,
    )
    if left := len(source.gaussians) - len(baked):
        report.dropped.insert(
            0, f"Left out {left:,} Gaussians of the surroundings, whose place the new light takes."
        )
    print(report)


def _fitted(
    scene: Path,
    source: "SceneFile",
    run: "Run | None",
    data: Path | None,
    device: "torch.device",
    *,
    steps: int | None,
    metal: bool,
    force: bool,
) -> "MaterialFit":
    from mottle.cli.training_report import with_bar
    from mottle.export.materials import fit_materials
    from mottle.export.restoring import restore_location

    if source.gaussians.motion is not None:
        raise InputError(
            f"{scene} moves, and cannot be relit. Relight a capture of something that stands still."
        )
    if data is None and (run is None or lost_capture(run)):
        gone = f", which are no longer at {lost_capture(run)}" if run else ""
        raise InputError(
            f"Materials are fitted to the photos of {scene}{gone}. Give its capture with --data."
        )
    capture = capture_as_trained(source.gaussians, run, data, None)
    located = restore_location(source, capture)
    try:
        return fit_materials(
            located.gaussians.to(device),
            capture,
            steps=steps,
            metal=metal,
            force=force,
            run=run,
            source=located,
            watch=lambda fit, count: with_bar(fit, 0, count),
        )
    except InputError as error:
        raise InputError(f"Cannot relight {scene}. {error}") from error
