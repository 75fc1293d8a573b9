"""Every format that Mottle writes: how its files are named, recognised, read and written, and what they hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mottle.formats import cloud, gltf, gltf_asset, native, page, sog, splat, spz
from mottle.formats.ply import compressed, vertices
from mottle.formats.ply.tables import read_tables
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.visibility import BROWSER_LIMIT

Reader = Callable[[Path], SceneFile]
Writer = Callable[[Path, SceneFile, Sequence[Camera]], list[str]]  # returns what was lost


@dataclass(frozen=True)
class Format:
    write: Writer | None  # None if it needs the encoder, which lies in a layer above
    name: str = ""  # in messages
    magic: tuple[bytes, ...] = ()  # a file starts with one of these
    read: Reader | None = None
    for_sharing: bool = True  # whether scenes come out upright, with unit rotations and without a location
    keeps_motion: bool = False
    keeps_attributes: bool = False
    most: int | None = None  # Gaussians in a file


def formats(
    sog_quality: sog.Quality = "normal",
    spz_version: int = 3,
    spz_axes: spz.Axes | None = None,
) -> dict[str, Format]:
    """By suffix, with these options. Without `spz_axes`, SPZ is read as it declares and written as it is specified."""
    ply = b"ply\n", b"ply\r"
    return {
        ".ply": Format(
            _without_cameras(vertices.write),
            "PLY",
            ply,
            _read_ply,
            for_sharing=False,
            keeps_motion=True,
            keeps_attributes=True,
        ),
        ".compressed.ply": Format(_without_cameras(compressed.write), "compressed PLY", ply, _read_ply),
        ".splat": Format(_without_cameras(splat.write), ".splat", (), splat.read),
        ".spz": Format(
            _without_cameras(partial(spz.write, version=spz_version, axes=spz_axes or "rub")),
            "SPZ",
            (spz.MAGIC, spz.GZIP_MAGIC),
            partial(spz.read, axes=spz_axes),
        ),
        ".sog": Format(
            _without_cameras(partial(sog.write, quality=sog_quality)), "SOG", (sog.MAGIC,), sog.read_bundle
        ),
        ".glb": Format(_without_cameras(gltf.write), "GLB", (gltf_asset.MAGIC,), gltf.read_glb),
        page.SUFFIX: Format(
            None,
            "HTML",
            (page.MAGIC,),
            page.read,
            keeps_motion=True,
            most=BROWSER_LIMIT,
        ),
        native.SUFFIX: Format(None, native.SUFFIX, (native.MAGIC,), native.read, keeps_motion=True),
    }


def _without_cameras(write: Callable[[Path, SceneFile], list[str]]) -> Writer:
    return lambda path, scene, _: write(path, scene)


def _read_ply(path: Path) -> SceneFile:
    tables = read_tables(path)
    if vertices.holds_points(tables):
        return cloud.read_ply(tables)
    return compressed.read(tables) if compressed.holds_compressed(tables) else vertices.read(tables)
