"""`mottle render`: pictures or a video of a scene."""

import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal

from mottle.cli.cameras import Subset, capture_cameras, choose_cameras
from mottle.cli.progress import tracked
from mottle.cli.projections import WIDE_SIZES, Projection, check_projection, projected
from mottle.cli.times import Span, check_times, window_of
from mottle.errors import InputError
from mottle.files import check_outputs, is_own_output, staged

if TYPE_CHECKING:
    import numpy as np

    from mottle.scene.camera import Camera

STILL_SUFFIXES = (".png", ".jpg", ".jpeg")
DEFAULT_SIZE = (1920, 1080)
MAX_SIDE = 16_384
SPEEDS = (0.001, 1000.0)


def command(
    scene: Path,
    /,
    *,
    out: Path,
    path: Path | None = None,
    cameras: Subset | None = None,
    view: tuple[str, ...] = (),
    fixed: bool = False,
    time: float | None = None,
    span: Span = None,
    speed: float | None = None,
    data: Path | None = None,
    holdout: int | None = None,
    width: int | None = None,
    height: int | None = None,
    frames: int | None = None,
    fps: float = 30.0,
    background: Literal["black", "white", "transparent"] | None = None,
    layer: Literal["color", "depth", "median-depth", "normal", "alpha", "albedo", "roughness"] = "color",
    projection: Projection = "perspective",
    fov: float | None = None,
    up: tuple[float, float, float] | None = None,
    distance: float | None = None,
    elevation: float | None = None,
    no_edits: bool = False,
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    """Draw pictures or a video of a scene.

    It follows an orbit, a camera path saved from the viewer, or a capture's cameras. A moving scene plays
    meanwhile, and a capture's cameras see it at the times of their photos.

    Args:
        scene: A run folder or a scene file.
        out: A video (.mp4, .mov, .mkv, .webm), one picture (.png, .jpg), or a folder for a PNG of each view.
        path: Follow this camera path, saved from the viewer, instead of orbiting.
        cameras: Draw these of the capture's cameras instead of orbiting.
        view: Draw the cameras of the photos with these names, or in these folders, instead of orbiting.
        fixed: Keep to the first camera while a moving scene plays once.
        time: Freeze a moving scene at this time, from 0 (first frame) to 1 (last).
        span: Play only this part of a moving scene, such as 0.2 0.6.
        speed: How fast a moving scene plays; 0.25 is slow motion.
        data: The capture that has the cameras. A run knows its own.
        holdout: Count every K-th view as held out, in place of the run's or the capture's split.
        width: The width in pixels. By default 1920, or that of the cameras. Given alone, the height follows.
        height: The height in pixels. By default 1080, or that of the cameras. Given alone, the width follows.
        frames: How many frames, in place of a duration. A moving scene plays once in them.
        fps: Frames per second.
        background: By default the run's, or black. Transparent needs PNG.
        layer: What to draw.
        projection: How directions become pixels.
        fov: Degrees across a fisheye's circle; by default 180.
        up: The direction that is up in an orbit, such as 0 0 1. By default the cameras tell; else about -Y.
        distance: Orbit at this multiple of the usual distance.
        elevation: Orbit at so many degrees above level. By default the cameras tell; else 20.
        no_edits: Leave out the edits of a run.
        overwrite: Replace pictures or a video that exist.
        device: auto, cpu, cuda or cuda:N.
    """
    from mottle.cli.devices import choose_device
    from mottle.cli.scenes import footage_of, open_edited
    from mottle.export.restoring import restore_location
    from mottle.scene.backgrounds import BACKGROUNDS
    from mottle.scene.paths import read_camera_path, reframed
    from mottle.scene.similarity import as_float64
    from mottle.viewer.filming import Film
    from mottle.viewer.orbiting import orbit_of
    from mottle.viewer.pictures import Style, picture_of
    from mottle.viewer.video import check_fps, write_video

    kind = _kind_of(out)
    check_fps(fps)
    check_times(time, span, frames)
    _check_playing(fixed, time, speed, frames)
    _check_options(out, kind, path, cameras, view, background)
    if (path or cameras or view) and (distance, elevation) != (None, None):
        raise InputError(
            "--distance and --elevation shape an orbit. Leave them out with --path, --cameras or --view."
        )
    _check_size(width, height)
    check_projection(projection, fov, layer)
    if kind != "folder":  # whose files depend on the cameras
        check_outputs([out], overwrite=overwrite)
    target = choose_device(device)
    route = None if path is None else read_camera_path(path)
    file, run = open_edited(scene, no_edits=no_edits, device=target)
    if run and up and file.file_from_capture:  # it is drawn in the frame of its cameras
        up = tuple((as_float64(up) @ file.file_from_capture.rotation).tolist())
    known, held_out, capture = capture_cameras(scene, file.gaussians, run, data, holdout)
    # With no capture, a path comes from the viewer on this same file, which showed it without its location.
    file = restore_location(file, capture) if capture else replace(file, withheld_location=None)
    gaussians = file.in_capture_frame() if known or route else file.gaussians
    window = window_of(scene, gaussians, span, fixed=fixed or None, time=time, speed=speed)
    film = Film(window, fps, frames or (1 if kind == "still" else None), time, speed or 1.0)

    def orbiting(count: int) -> list["Camera"]:
        size = _size(*DEFAULT_SIZE, width, height)
        return orbit_of(
            gaussians, list(known.values()), up, count, size, distance=distance, elevation=elevation
        )

    chosen = choose_cameras(scene, known, held_out, cameras, view) if cameras or view else {}
    if window is not None and (fixed or (kind == "video" and len(chosen) == 1 and time is None)):
        candidates = list(chosen.values()) or (route.key_frames if route else orbiting(1))
        shots = film.fixed(candidates[0])
    elif not chosen:
        shots = film.orbit(orbiting) if route is None else film.along(route)
    elif frames is not None or (window is not None and speed is not None):
        given, extra = "--cameras" if cameras else "--view", "--speed" if frames is None else "--frames"
        raise InputError(f"{given} draws one frame per camera. Leave out {extra}.")
    else:
        shots = film.of_photos(chosen, in_order=cameras is not None)
    if kind == "still" and len(shots) > 1:
        raise InputError(f"{out} holds one picture, not {len(shots)}. Give --out a folder or a video.")

    files = _files(out, shots) if kind == "folder" else [out]
    check_outputs(
        files,
        overwrite=overwrite,
        reads=footage_of(capture.path if capture else run.capture if run else None),
    )

    background = background or (run.settings.get("background", "black") if run else "black")
    style = Style(layer, BACKGROUNDS.get(background), antialiased=file.antialiased)
    sized = list(shots.values())
    if projection in WIDE_SIZES:
        sized = [reframed(camera, *WIDE_SIZES[projection]) for camera in sized]
    sized = _sized(sized, width, height, for_video=kind == "video")
    if layer == "albedo" or layer == "roughness":
        from mottle.relighting.layers import showing

        gaussians = showing(gaussians, layer)
    draw = projected(projection, gaussians, list(known.values()), style, target, up=up, fov=fov)
    pictures = (picture_of(draw(camera), style) for camera in tracked(sized, len(sized), "Rendering"))
    if kind == "video":
        write_video(out, pictures, fps)
    else:
        _write_stills(files, pictures)
    print(_report(out, sized, "frame" if kind == "video" else "picture", moving=window is not None))
    if kind == "folder" and (left := len({*filter(is_own_output, out.glob("*.png"))} - {*files})):
        print(
            f"  The folder also holds {left:,} from an earlier render, which a player may take for more frames."
        )


def _report(out: Path, cameras: list["Camera"], noun: str, *, moving: bool) -> str:
    sizes = {f" of {camera.width}x{camera.height}" for camera in cameras}
    size = sizes.pop() if len(sizes) == 1 else ""
    report = f"Wrote {len(cameras)} {noun}{'s' * (len(cameras) > 1)}{size} to {out}"
    if not moving:
        return report
    first, last = (pick(camera.time or 0.0 for camera in cameras) for pick in (min, max))
    return report + (f", at time {first:.3g}" if first == last else f", over times {first:.3g} to {last:.3g}")


def _kind_of(out: Path) -> Literal["still", "video", "folder"]:
    from mottle.viewer.video import VIDEO_SUFFIXES

    suffix = out.suffix.lower()
    if out.is_dir() or not suffix:
        return "folder"
    if suffix in (*STILL_SUFFIXES, *VIDEO_SUFFIXES):
        return "still" if suffix in STILL_SUFFIXES else "video"
    raise InputError(
        f"Cannot write {out}: {suffix} is not one of {', '.join(STILL_SUFFIXES + VIDEO_SUFFIXES)}. "
        "Choose one of those, or a folder."
    )


def _check_options(
    out: Path,
    kind: str,
    path: Path | None,
    cameras: Subset | None,
    view: tuple[str, ...],
    background: str | None,
) -> None:
    given = [name for name, value in (("--path", path), ("--cameras", cameras), ("--view", view)) if value]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each choose the cameras. Give only one of them.")
    if background == "transparent" and kind != "folder" and out.suffix.lower() != ".png":
        raise InputError(f"{out} cannot be transparent. Write PNG, or choose another --background.")


def _check_playing(fixed: bool, time: float | None, speed: float | None, frames: int | None) -> None:
    if time is not None and (fixed or speed is not None):
        raise InputError(
            f"--time holds time still, and {'--fixed' if fixed else '--speed'} lets it run. Give one."
        )
    if speed is not None and frames is not None:
        raise InputError("--frames plays the clip once, which sets its speed. Leave out --speed.")
    if speed is not None and not SPEEDS[0] <= speed <= SPEEDS[1]:
        raise InputError(
            f"--speed {speed:g} is out of range. Give {SPEEDS[0]:g} to {SPEEDS[1]:g}, such as 0.5."
        )


def _check_size(*sides: int | None) -> None:
    for side in sides:
        if side is not None and not 1 <= side <= MAX_SIDE:
            raise InputError(
                f"A picture cannot be {side} pixels across. Give --width and --height from 1 to {MAX_SIDE}."
            )


def _size(own_width: int, own_height: int, width: int | None, height: int | None) -> tuple[int, int]:
    scale = width / own_width if width else height / own_height if height else 1
    size = width or max(1, round(scale * own_width)), height or max(1, round(scale * own_height))
    _check_size(*size)
    return size


def _sized(
    cameras: list["Camera"], width: int | None, height: int | None, *, for_video: bool
) -> list["Camera"]:
    from mottle.scene.paths import reframed

    if for_video:  # its frames share one size, and it stores colour at half resolution
        width, height = (
            side + side % 2 for side in _size(cameras[0].width, cameras[0].height, width, height)
        )
    return [reframed(camera, *_size(camera.width, camera.height, width, height)) for camera in cameras]


def _files(folder: Path, names: Iterable[str]) -> list[Path]:
    """A PNG directly inside `folder` for each name, distinct even where case is ignored."""
    files: dict[str, Path] = {}
    for name in names:
        stem = re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", name.removesuffix(PurePosixPath(name).suffix))
        while stem.casefold() in files:
            stem += "_"
        files[stem.casefold()] = folder / f"{stem}.png"
    return list(files.values())


def _write_stills(files: list[Path], pictures: Iterator["np.ndarray"]) -> None:
    """Pictures in one folder. New ones appear as they are drawn, but earlier ones stay until all are."""
    from mottle.datasets.photos import write_image

    folder, is_series = files[0].parent, len(files) > 1
    with staged(folder) if is_series and any(map(Path.exists, files)) else nullcontext(folder) as target:
        for file, picture in zip(files, pictures, strict=True):
            write_image(target / file.name, picture, compact=not is_series, marked=True)
