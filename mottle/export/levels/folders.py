"""Takes a scene to a folder with levels of detail: Streamed SOG with a page that streams it, or 3D Tiles.

The scene stays where it is, and is not copied. Its move into the file's frame is found from a sample, and made
block by block on the device.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.export.levels.building import piece_count, pieces
from mottle.export.levels.tuning import DEFAULT_STEPS
from mottle.export.location import KEPT, Site, strays_note
from mottle.export.page_view import page_view
from mottle.export.preparing import Edits, placement, reduced, with_unit_rotations
from mottle.files import check_beside, replacing_folder, write_bytes
from mottle.formats import page, sog, streamed_sog, tiles
from mottle.formats.levels import Layout, LevelledScene, Piece
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.edits import transform, transform_camera
from mottle.scene.framing import UP, estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.georeference import Georeference, local_axes
from mottle.scene.similarity import Similarity, as_float64
from mottle.scene.sky import sky_rows

INDEX_FILES = (streamed_sog.INDEX_FILE, tiles.INDEX_FILE)
PAGE_FILE = "index.html"

_NO_ORIGIN = (0.0, 0.0, 0.0)
_SAMPLE_SIZE = 20_000  # Gaussians from which the frame and a page's first view are chosen


@dataclass(frozen=True, eq=False)
class LevelOptions:
    steps: int | None = None  # of training, for each coarse level of each block
    sog_quality: sog.Quality = "normal"
    background: Sequence[float] = (0.0, 0.0, 0.0)  # of the page
    georeference: Georeference | None = None  # of the scene's Gaussians as they come
    held_out: Collection[int] = ()  # the numbers of the cameras from which no level is trained
    overwrite: bool = False  # files in the folder that Mottle did not write
    watch: Callable[[Iterator[Piece], int], Iterator[Piece]] | None = (
        None  # given the pieces and their number
    )


class Written(NamedTuple):
    bytes: int
    gaussians: int  # at level 0, with the sky
    notes: list[str]
    file_from_capture: Similarity | None


class _Placed(NamedTuple):
    sample: SceneFile  # as it is stored
    file_from_scene: Similarity
    cameras: list[Camera]  # in the file's frame
    strays: Tensor | None  # [N] rows that would give the location away
    notes: list[str]


def has_levels(path: Path) -> bool:
    return path.name in INDEX_FILES


def is_for_a_globe(path: Path) -> bool:
    return path.name == tiles.INDEX_FILE


def check_folder(path: Path, *, overwrite: bool) -> None:
    """Refuse what can be told before any work is done."""
    streamed = [PAGE_FILE, f"0_0/{sog.META_FILE}"]
    names = streamed if path.name == streamed_sog.INDEX_FILE else ["tiles/0_0.glb"]
    check_beside(path, [path.parent / name for name in names], overwrite=overwrite)


def write_folder(
    path: Path,
    scene: SceneFile,
    cameras: Sequence[Camera],
    edits: Edits,
    options: LevelOptions,
    *,
    time: float,
    keep_location: bool,
    device: torch.device,
) -> Written:
    check_folder(path, overwrite=options.overwrite)
    steps, is_tileset = (
        DEFAULT_STEPS if options.steps is None else options.steps,
        is_for_a_globe(path),
    )
    if steps < 0:
        raise InputError(f"Levels cannot be trained for {steps} steps; give 0 or more.")
    gaussians, notes = reduced(scene.gaussians.at(time), edits)
    # The whole clip decides what is upright, as for any other frame.
    framed = _sample_of(replace(scene, gaussians=gaussians) if scene.gaussians.motion is None else scene)
    georeference, earth_from_file = options.georeference if is_tileset else None, None
    up: Any
    local_from_scene: Similarity | None
    if georeference is not None:
        earth_from_file, local_from_scene = _on_the_earth(
            georeference, estimate_frame(framed.gaussians).center
        )
        up = tuple((as_float64(UP) @ local_from_scene.rotation).tolist())
        if edits.transform is not None:  # which is taken east, north and up
            earth_from_file @= tiles.TILE_FROM_SCENE.inverse() @ edits.transform @ tiles.TILE_FROM_SCENE
        notes += _placement_notes(georeference, earth_from_file)
    else:
        up, local_from_scene = placement(framed, cameras, edits, for_sharing=True)
    scene = replace(scene, gaussians=replace(gaussians, up=up))
    placed = _placed(scene, cameras, local_from_scene, keep_location or is_tileset)
    notes += [note for note in placed.notes if georeference is None]
    if is_tileset and georeference is None:
        notes.append(
            "Nothing says where on the Earth the scene lies, so the tiles are upright about their own zero. "
            "Give the tileset a modelMatrix in Cesium, or export a run whose photos have GPS."
        )

    origin = as_float64(placed.sample.gaussians.origin)
    stored_from_file = Similarity(translation=-origin)
    move = stored_from_file @ placed.file_from_scene @ Similarity(translation=as_float64(gaussians.origin))
    bare = replace(gaussians, attributes={}, origin=_NO_ORIGIN, up=None)

    def load(rows: Tensor) -> Gaussians:
        some = bare.map(lambda column: column.index_select(0, rows.to(column.device))).to(device)
        moved = transform(some, move)
        means = moved.means + moved.means.new_tensor(moved.origin)
        return with_unit_rotations(replace(moved, means=means, origin=_NO_ORIGIN))

    kept = torch.ones(len(gaussians), dtype=torch.bool) if placed.strays is None else ~placed.strays.cpu()
    sky = sky_rows(gaussians).cpu() & kept
    sky &= bool((kept & ~sky).any())  # a sky alone is the scene
    rows = (kept & ~sky).nonzero()[:, 0]
    used = (camera for number, camera in enumerate(placed.cameras) if number not in options.held_out)
    layout, viewers = Layout.of(len(rows)), [camera.relative_to(origin.tolist()) for camera in used]
    made = pieces(gaussians.means, rows, layout, load, viewers, steps)
    levelled = LevelledScene(
        placed.sample,
        layout,
        options.watch(made, piece_count(layout)) if options.watch else made,
        load(sky.nonzero()[:, 0]) if sky.any() else None,
    )
    with replacing_folder(path, overwrite=options.overwrite) as folder:
        if is_tileset:
            notes += tiles.write(folder, levelled, earth_from_file)
        else:
            notes += streamed_sog.write(folder, levelled, options.sog_quality)
            view = page_view(placed.sample.gaussians, placed.cameras, stored_from_file)
            settings = {"view": view, "background": list(map(float, options.background))}
            write_bytes(folder / PAGE_FILE, page.assemble_streaming(path.absolute().parent.name, settings))
            notes.append(f"{path.with_name(PAGE_FILE)} streams it from any web server.")
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    how = f"trained for {steps:,} step{'s' * (steps > 1)} each" if steps else "not trained"
    made_levels = f"It has {layout.levels} levels of detail. The coarse ones are merged, and {how}."
    count = len(rows) + int(sky.sum()) * (not is_tileset)
    return Written(size, count, [made_levels] * (layout.levels > 1) + notes, placed.sample.file_from_capture)


def _sample_of(scene: SceneFile) -> SceneFile:
    some = scene.gaussians[:: len(scene.gaussians) // _SAMPLE_SIZE + 1]
    return replace(scene, gaussians=some.to("cpu"), coded=None)


def _placed(
    scene: SceneFile, cameras: Sequence[Camera], move: Similarity | None, keep_location: bool
) -> _Placed:
    sample = _sample_of(scene)
    site = Site.of(sample, cameras)
    if move is not None:
        recorded = move @ (scene.file_from_capture or Similarity())
        sample = replace(sample, gaussians=transform(sample.gaussians, move), file_from_capture=recorded)
    move, strays, notes = move or Similarity(), None, [KEPT] * site.shows_in(sample)
    if not keep_location:
        sample, further, local, _ = shareable = site.withhold(sample)
        move, notes = (further or Similarity()) @ move, list(shareable.notes[:1])
        if further is not None and site.has_stray_cameras:
            cameras = []
        if local is not None and (at_zero := site.rows_at_zero(scene)).any():
            strays, notes = at_zero, [*notes, strays_note(int(at_zero.sum()))]
    return _Placed(sample, move, [transform_camera(camera, move) for camera in cameras], strays, notes)


def _on_the_earth(georeference: Georeference, center: Tensor) -> tuple[Similarity, Similarity]:
    """Geocentric from local, and local from the scene. The local frame is upright, in metres from `center`."""
    earth_from_scene = georeference.geocentric_from_frame(center)
    east_north_up = as_float64(local_axes(georeference.geodetic(center)))
    earth_from_local = Similarity(east_north_up.T, earth_from_scene(center)) @ tiles.TILE_FROM_SCENE
    return earth_from_local, earth_from_local.inverse() @ earth_from_scene


def _placement_notes(georeference: Georeference, earth_from_local: Similarity) -> list[str]:
    longitude, latitude, height = Georeference(earth_from_local).geodetic(torch.zeros(3)).tolist()
    caveat = (
        "Its heights are taken as above the ellipsoid, which lies up to 100 m from sea level."
        if georeference.has_heights
        else "The capture has no heights."
    )
    caveat += " If it floats or sinks, raise it with --translate 0 0 METRES."
    place = f"latitude {latitude:.6f}, longitude {longitude:.6f} and a height of {height:.1f} m"
    return [f"The file keeps the scene's location: {place}.", caveat]
