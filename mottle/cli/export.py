"""`mottle export`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from mottle.cli.scenes import open_scene, refuse_to_overwrite
from mottle.errors import InputError
from mottle.training.settings import BACKGROUNDS, Background

if TYPE_CHECKING:
    from mottle.compression.exporting import ExportReport
    from mottle.compression.preparing import Edits
    from mottle.compression.scene_file import SceneFile
    from mottle.scene.camera import Camera

Triple = Annotated[tuple[float, float, float] | None, tyro.conf.arg(metavar="X Y Z")]
Box = Annotated[tuple[float, float, float, float, float, float] | None, tyro.conf.arg(metavar="X Y Z X Y Z")]


def command(
    scene: Annotated[Path, tyro.conf.arg(metavar="SCENE")],
    out: Annotated[Path, tyro.conf.arg(metavar="OUT")],
    /,
    *,
    crop: Box = None,
    remove_floaters: bool = False,
    max_gaussians: int | None = None,
    sh_degree: Literal[0, 1, 2, 3] | None = None,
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
    device: str = "auto",
) -> None:
    """Write a scene in another format, and tidy it on the way.

    Args:
        scene: A run folder or a scene file.
        out: Ends in .ply, .compressed.ply, .splat, .spz, .sog, .glb or .html.
        crop: Keep what lies between a box's lowest and highest corner, in the coordinates of SCENE.
        remove_floaters: Drop Gaussians that hang in empty space.
        max_gaussians: Keep only so many, the most visible.
        sh_degree: Drop the view-dependent colour above this degree.
        upright: Level the scene and centre it. The default, but for plain PLY or your own transform.
        no_upright: Keep the frame of SCENE.
        up: The direction that is up in SCENE, such as 0 0 1. By default a run's cameras tell; else -Y.
        scale: Multiply all lengths by this.
        rotate: Then turn by so many degrees about the fixed x, y and z axes, in that order.
        translate: Then shift by this.
        sog_quality: A high quality takes finer steps and a larger palette of view-dependent colours.
        spz_version: More programs read version 3.
        spz_axes: SPZ's standard axes (rub), or those of a PLY (rdf), which some programs expect.
        input_axes: The axes of SCENE if that is an SPZ file; give rdf if it comes out upside down.
        background: Of a page. By default the one that a run was trained on, else black.
        offline: Write a page that needs no internet connection, without view-dependent colour.
        device: Where to compute: auto, cpu, cuda or cuda:N. A GPU matters for SOG.
    """
    from mottle.cli.devices import choose_device
    from mottle.compression.exporting import export_scene, export_suffix
    from mottle.compression.preparing import Edits
    from mottle.scene.similarity import Similarity

    if export_suffix(out) != ".html" and offline:
        raise InputError(f"--offline is for pages, and {out} is none. End the name with .html.")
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
    refuse_to_overwrite(scene, out)
    source, run = open_scene(scene, spz_axes=input_axes)
    gaussians = source.gaussians.to(choose_device(device))
    cameras = [] if run is None else list(run.cameras.values())
    color = BACKGROUNDS.get(
        background or (run and run.settings.get("background")) or "", BACKGROUNDS["black"]
    )
    if offline:
        print(_export_offline(replace(source, gaussians=gaussians), out, cameras, edits, color))
        return
    print(
        export_scene(
            gaussians,
            out,
            cameras=cameras,
            edits=edits,
            source=source,
            background=color,
            sog_quality=sog_quality,
            spz_version=spz_version,
            spz_axes=spz_axes,
        )
    )


def _export_offline(
    source: "SceneFile",
    out: Path,
    cameras: list["Camera"],
    edits: "Edits",
    background: tuple[float, float, float],
) -> "ExportReport":
    from mottle.compression.exporting import ExportReport
    from mottle.compression.preparing import prepare
    from mottle.compression.pruning import BROWSER_LIMIT
    from mottle.viewer.offline import write_offline_page

    scene, cameras, dropped = prepare(source, cameras, edits, for_web=True)
    write_offline_page(out, scene.gaussians, cameras, background=background)
    if len(scene.gaussians) > BROWSER_LIMIT:
        dropped.append(
            f"The page shows the {BROWSER_LIMIT:,} most visible of {len(scene.gaussians):,} Gaussians."
        )
    if scene.gaussians.sh_degree > 0:
        dropped.append("Dropped the view-dependent colour: the offline page has none.")
    return ExportReport(out, out.stat().st_size, min(len(scene.gaussians), BROWSER_LIMIT), dropped, None)
