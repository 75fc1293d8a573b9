"""`render --projection`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from mottle.errors import InputError

if TYPE_CHECKING:
    import torch

    from mottle.rasterizer.rendering import Rendering
    from mottle.scene.camera import Camera, Vector
    from mottle.scene.gaussians import Gaussians
    from mottle.viewer.pictures import Style

Projection = Literal["perspective", "orthographic", "equirectangular", "fisheye"]
WIDE_SIZES = {"equirectangular": (3840, 1920), "fisheye": (2048, 2048)}  # by default
FISHEYE_DEGREES = (1, 360)


def check_projection(projection: Projection, fov: float | None, layer: str) -> None:
    if fov is not None and projection != "fisheye":
        raise InputError("--fov is that of a fisheye. Add --projection fisheye, or leave it out.")
    if fov is not None and not FISHEYE_DEGREES[0] <= fov <= FISHEYE_DEGREES[1]:
        raise InputError(
            f"--fov {fov:g} is out of range. Give {FISHEYE_DEGREES[0]} to {FISHEYE_DEGREES[1]} degrees."
        )
    if projection in WIDE_SIZES and layer in ("median-depth", "normal"):
        raise InputError(
            f"--projection {projection} does not draw --layer {layer}. Choose color, depth or alpha."
        )


def projected(
    projection: Projection,
    gaussians: "Gaussians",
    known: Sequence["Camera"],
    style: "Style",
    device: "torch.device",
    *,
    up: "Vector | None",
    fov: float | None,
) -> Callable[["Camera"], "Rendering"]:
    """What draws the scene from a pinhole's place. The `known` cameras tell its middle, and which way is up."""
    from mottle.rasterizer.drawing import Drawer
    from mottle.rasterizer.wide import levelled, render_wide
    from mottle.scene.framing import estimate_frame
    from mottle.scene.playback import player

    draw = partial(Drawer(gaussians, device), antialiased=style.antialiased, surface=style.surface)
    if projection == "perspective":
        return draw
    frame = estimate_frame(gaussians, known, up=up)
    if projection == "orthographic":

        def parallel(camera: "Camera") -> "Rendering":
            distance = float((frame.center - camera.position).norm()) or frame.radius
            return draw(replace(camera, fx=camera.fx / distance, fy=camera.fy / distance, orthographic=True))

        return parallel
    active = player(gaussians, device)

    def wide(camera: "Camera") -> "Rendering":
        camera = levelled(camera, frame.up) if projection == "equirectangular" else camera
        return render_wide(active(camera.time or 0.0), camera, projection, fov_degrees=fov or 180)

    return wide
