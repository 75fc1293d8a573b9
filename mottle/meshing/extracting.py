"""`mottle.extract_mesh`: depth maps -> signed distances -> triangles -> cleaning -> colours."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mottle.datasets.demo.lighting import spiral
from mottle.errors import InputError
from mottle.gpu import memory
from mottle.meshing.cleaning import Surface, filled, restricted, simplified, smoothed, without_crumbs
from mottle.meshing.depth_maps import BYTES_PER_PIXEL, render_depth_maps, surface_points
from mottle.meshing.evidence import Witnesses
from mottle.meshing.fusion import blocks_near, fuse
from mottle.meshing.holes import closed
from mottle.meshing.mesh import Mesh
from mottle.meshing.settings import MeshSettings
from mottle.meshing.space import Space, lengths
from mottle.meshing.texturing import import_xatlas, painted, unwrapped
from mottle.rasterizer.arguments import read_cameras
from mottle.relighting.layers import showing
from mottle.relighting.materials import has_materials
from mottle.scene.camera import Camera
from mottle.scene.framing import Frame, estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.open3d_extra import import_open3d, quietly
from mottle.scene.similarity import as_float64
from mottle.scene.sky import without_sky

PIXELS_PER_VOXEL = 2  # along a view's longest side, if the subject fills it
MAX_SIZE = 2048
INVENTED_VIEWS = 64
WIDEST_HOLE = 2.5  # radii of the subject. A wider one is the rim of its surroundings
_SAMPLES_PER_SIDE = 48  # of a view, to find the subject
_BEYOND_FARTHEST = 1.25  # times the distance of the farthest point that a view shows
_VIEWS_PER_WITNESS = 24  # with more views, two or three must have seen a voxel

Track = Callable[[Sequence[Camera]], Iterable[Camera]]


def extract_mesh(
    gaussians: Gaussians,
    cameras: Sequence[Camera] = (),
    settings: MeshSettings = MeshSettings(),
    *,
    time: float | None = None,
    antialiased: bool | None = None,
    device: torch.device | str | None = None,
    track: Track = iter,
) -> Mesh:
    """The surface that `cameras` see of a scene, in the scene's frame and with its origin. Needs Open3D.

    Args:
        gaussians: The scene. Its sky, if it has one, is left out.
        cameras: Best those that it was trained with. Without any, some are placed around it.
        settings: The mesh's detail and extent.
        time: Which instant of a moving scene, from 0 to 1; by default the first.
        antialiased: Whether to draw the scene so; by default as `Gaussians.antialiased` says.
        device: Where to render; by default where the Gaussians are. Fusion runs on the CPU.
        track: Iterates over the cameras as they are rendered, and may show progress.
    """
    settings.check()
    open3d = import_open3d("Meshing")
    if settings.texture:
        import_xatlas()
    origin, cameras = gaussians.origin, read_cameras(cameras) if cameras else []
    scene = replace(without_sky(gaussians, cameras).at(time or 0.0), origin=(0.0, 0.0, 0.0))
    if len(scene) == 0:
        raise _no_surface(settings)
    scene = scene.map(torch.Tensor.detach).to(device or scene.device)
    given = [_plain(camera.relative_to(origin)) for camera in cameras]
    frame = estimate_frame(scene, given)
    views = _views(given or _all_round(frame, min(INVENTED_VIEWS, settings.max_views)), settings)
    box = None if settings.crop is None else np.reshape(settings.crop, (2, 3)) - origin

    with_materials = settings.texture and settings.materials and has_materials(scene)
    _require_memory(views, settings, copies=1 + with_materials)
    maps = render_depth_maps(
        showing(scene, "albedo") if with_materials else scene, views, track(views), antialiased
    )
    depths = np.split(maps.depths, maps.starts[1:-1])

    def shown(per_side: int) -> Iterator[np.ndarray]:
        for depth, view in zip(depths, views, strict=True):
            points = surface_points(depth, view, max(1, max(view.width, view.height) // per_side))
            yield points[_inside(points, box)]

    if len(sample := np.concatenate(list(shown(_SAMPLES_PER_SIDE if box is None else 256)))) < 2:
        raise _no_surface(settings)
    space = _space(sample, frame if box is None else None, views, settings.resolution)
    # Invented views also see a shell from behind, which would pass for disagreement.
    witnesses = Witnesses(maps, views, space, space.local_from_scene(sample) if given else sample[:0])
    blocks, reach = _extent(map(space.local_from_scene, shown(settings.resolution)), space, settings.reach)

    with quietly(open3d):
        vertices, triangles = fuse(
            open3d, blocks, witnesses, space, min(1 + len(views) // _VIEWS_PER_WITNESS, 3)
        )
        wanted = (lengths(vertices) <= reach) & _inside(space.scene_from_local(vertices), box)
        vertices, triangles = without_crumbs(*restricted(vertices, triangles, wanted), settings.min_piece)
        vertices = smoothed(vertices, triangles, settings.smoothing)
        vertices, triangles = _finished(open3d, vertices, triangles, space, settings)
    if len(triangles) == 0:
        raise _no_surface(settings)

    finishes = None
    if with_materials:
        finishes = witnesses.seeing(
            render_depth_maps(showing(scene, "finish"), views, track(views), antialiased)
        )

    def color_at(points: np.ndarray) -> np.ndarray:
        colors = witnesses.ask(points, colors=True).colors
        return np.c_[colors, finishes.ask(points, colors=True).colors[:, 1:]] if finishes else colors

    colors = filled(color_at(vertices), vertices).round().astype(np.uint8)
    texture = None
    if settings.texture:
        layout = unwrapped(space.grid_from_local(vertices), triangles, settings.texture_size)
        texture = painted(
            open3d,
            layout,
            settings.texture_size,
            vertices[triangles],
            colors[triangles],
            color_at,
        )
    return Mesh(
        space.scene_from_local(vertices).astype(np.float32), triangles, colors[:, :3].copy(), origin, texture
    )


def _extent(point_sets: Iterable[np.ndarray], space: Space, reach: float) -> tuple[np.ndarray, float]:
    """The blocks around the local points that the views show, and how far from the centre a surface may lie.

    On a coarse grid, blocks reach far past an object, into space that is hidden behind it and so passes for solid.
    """
    farthest = []

    def within_reach(points: np.ndarray) -> np.ndarray:
        farthest.append((distances := lengths(points)).max(initial=0))
        return points[distances <= reach]

    return blocks_near(map(within_reach, point_sets), space), min(reach, _BEYOND_FARTHEST * max(farthest))


def _finished(
    open3d: Any, vertices: np.ndarray, triangles: np.ndarray, space: Space, settings: MeshSettings
) -> Surface:
    """Closed and simplified, as far as `settings` ask. Simplifying may tear a surface, so closing comes last."""
    most = aim = settings.most_triangles or math.inf
    while True:
        if settings.close_holes and len(triangles):
            vertices, triangles = closed(vertices, triangles, WIDEST_HOLE)
        if len(triangles) <= most or aim < 1:
            return vertices, triangles
        # In the grid's terms, so that the distance gets no more than its share of the triangles.
        on_grid, triangles = simplified(open3d, space.grid_from_local(vertices), triangles, int(aim))
        vertices, aim = space.local_from_grid(on_grid), 0.98 * aim - 2
        if not settings.close_holes:
            return vertices, triangles


def _plain(camera: Camera) -> Camera:
    return replace(camera, camera_from_world=as_float64(camera.camera_from_world), time=None)


def _all_round(frame: Frame, count: int) -> list[Camera]:
    """Cameras on every side of the subject. They see through whatever stands right in front of them."""
    positions = frame.center + 3 * frame.radius * torch.from_numpy(spiral(count, -1, 1))
    cameras = (Camera.look_at(position, frame.center, width=1, height=1) for position in positions)
    return [replace(camera, near=frame.radius) for camera in cameras]


def _views(cameras: list[Camera], settings: MeshSettings) -> list[Camera]:
    """Distinct ones, as a rig repeats its cameras in every frame, at the size that the voxels and texels call for."""
    distinct = list({(*c.camera_from_world.flatten().tolist(), c.fx, c.cx): c for c in cameras}.values())
    count = min(len(distinct), settings.max_views)
    wanted = max(PIXELS_PER_VOXEL * settings.resolution, settings.texture * settings.texture_size // 2)
    size, views = min(wanted, MAX_SIZE), []
    for camera in (distinct[step * len(distinct) // count] for step in range(count)):
        scale = size / max(camera.width, camera.height)
        views.append(
            camera.resized(max(1, round(scale * camera.width)), max(1, round(scale * camera.height)))
        )
    return views


def _require_memory(views: list[Camera], settings: MeshSettings, copies: int) -> None:
    needed = copies * BYTES_PER_PIXEL * sum(view.width * view.height for view in views)
    if needed > memory.free_bytes(torch.device("cpu")):
        raise InputError(
            f"The depth maps of {len(views)} views take {needed / 2**30:.1f} GiB, which is more than is free. "
            f"Lower --max-views or --resolution{', and --texture-size' * settings.texture}."
        )


def _inside(points: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    if box is None:
        return np.ones(len(points), bool)
    return ((points >= box[0]) & (points <= box[1])).all(axis=1)


def _space(sample: np.ndarray, frame: Frame | None, views: list[Camera], resolution: int) -> Space:
    """The subject is what the views have in common, or else most of what they show; without a `frame`, all."""
    center = (sample.min(axis=0) + sample.max(axis=0)) / 2 if frame is None else frame.center.numpy()
    some, most, nearly_all, everything = np.quantile(lengths(sample - center), [0.1, 0.8, 0.999, 1])
    if frame is None:
        return Space(center, float(1.05 * everything) or 1.0, resolution)
    converge = 2 * sum(_frames(view, center) for view in views) > len(views)
    radius = min(max(1.2 * frame.radius, some if converge else most), 1.1 * nearly_all)
    return Space(center, float(radius) or 1.0, resolution)


def _frames(view: Camera, point: np.ndarray) -> bool:
    x, y, z, _ = view.camera_from_world.numpy() @ [*point, 1]
    return (
        z > 0 and 0 < view.fx * x / z + view.cx < view.width and 0 < view.fy * y / z + view.cy < view.height
    )


def _no_surface(settings: MeshSettings) -> InputError:
    if settings.crop is not None:
        return InputError(
            "The cameras see no surface within --crop. Give a box in the scene's coordinates, whose bounds "
            "`mottle info` shows."
        )
    return InputError(
        "The cameras see no solid surface of the scene. Check that they belong to it, or train it for longer."
    )
