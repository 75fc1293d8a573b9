"""3D Tiles 1.1: tileset.json, and a GLB for each tile that holds its Gaussians as SPZ, which Cesium requires.

The root is the whole scene's last level, and each tile is replaced by two that have the next finer one.
A tile's own axes are east, north and up, and the root's transform sets those on the Earth.
"""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mottle.files import write_bytes
from mottle.formats import spz
from mottle.formats.axes import SIGNS
from mottle.formats.gltf import EXTENSION, SPZ_EXTENSION, sh_names
from mottle.formats.gltf_asset import write_chunks
from mottle.formats.levels import LevelledScene, Piece, in_background
from mottle.formats.recognition import TILESET_FILE
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity, as_float64

INDEX_FILE = TILESET_FILE
# From an upright scene's axes, which are east, down and north.
TILE_FROM_SCENE = Similarity(as_float64([[1, 0, 0], [0, 0, 1], [0, -1, 0]]))

_AXES: spz.Axes = "rub"  # glTF has Y up, which a viewer turns to Z
# Cesium refines a tile whose error covers 16 pixels, and that is to be when its typical Gaussian covers one.
_ERROR_IN_SCALES = 16.0
_EXTENSIONS = [EXTENSION, SPZ_EXTENSION]
_BYTE, _FLOAT = 5121, 5126


class _Tile(NamedTuple):
    name: str
    bounds: Tensor  # [2, 3] in the tile's axes
    error: float


def write(folder: Path, scene: LevelledScene, earth_from_scene: Similarity | None = None) -> list[str]:
    """Without `earth_from_scene`, which leads to geocentric metres, a viewer has to place the tiles."""
    layout, tiles = scene.layout, dict[tuple[int, int], _Tile]()
    last = layout.levels - 1
    with in_background() as submit:
        for piece in scene.regrouped(lambda level: layout.leaves >> (last - level)):
            number = piece.first // len(piece.counts)
            tile = tiles[piece.level, number] = _described(piece, f"tiles/{piece.level}_{number}.glb")
            submit(partial(_write_tile, folder / tile.name, piece.gaussians.to("cpu")))

    root, bounds = _node(tiles, last, 0)
    placed = (earth_from_scene or Similarity()) @ Similarity(
        translation=as_float64(scene.sample.gaussians.origin)
    )
    if earth_from_scene is not None:
        root["transform"] = (placed @ TILE_FROM_SCENE.inverse()).matrix.T.flatten().tolist()
    content = {"extensionsUsed": _EXTENSIONS, "extensionsRequired": _EXTENSIONS}
    tileset = {
        "asset": {"version": "1.1", "extras": {"generator": "Mottle", "mottle": scene.sample.record()}},
        "extensionsUsed": ["3DTILES_content_gltf"],
        "extensions": {"3DTILES_content_gltf": content},
        "geometricError": max(
            _ERROR_IN_SCALES * float((bounds[1] - bounds[0]).norm()), root["geometricError"]
        ),
        "root": root | {"refine": "REPLACE"},
    }
    write_bytes(folder / INDEX_FILE, json.dumps(tileset, separators=(",", ":"), allow_nan=False).encode())
    notes = ["Rounded the values as SPZ does."]
    return notes + ["Left out the sky, since a globe has its own."] * (scene.sky is not None)


def _described(piece: Piece, name: str) -> _Tile:
    corners = TILE_FROM_SCENE(piece.bounds()).flatten(0, 1)
    sample = piece.gaussians.log_scales[:: len(piece.gaussians) // 10_000 + 1]
    scale = float(((sample.sum(dim=1) - sample.amin(dim=1)) / 2).median().clamp(-30, 30).exp())
    return _Tile(name, torch.stack(corners.aminmax(dim=0)), _ERROR_IN_SCALES * scale * (piece.level > 0))


def _node(tiles: dict[tuple[int, int], _Tile], level: int, number: int) -> tuple[dict[str, Any], Tensor]:
    """With the bounds that hold it and all below it."""
    tile = tiles[level, number]
    children = [_node(tiles, level - 1, 2 * number + side) for side in (0, 1) if level > 0]
    low, high = torch.cat([tile.bounds, *(bounds for _, bounds in children)]).aminmax(dim=0)
    node: dict[str, Any] = {
        "boundingVolume": {
            "box": [*((low + high) / 2).tolist(), *((high - low) / 2).diag().flatten().tolist()]
        },
        "geometricError": max([tile.error, *(child["geometricError"] for child, _ in children)]),
        "content": {"uri": tile.name},
    }
    return node | ({"children": [child for child, _ in children]} if children else {}), torch.stack(
        [low, high]
    )


def _write_tile(path: Path, gaussians: Gaussians) -> None:
    data, _ = spz.encode(SceneFile(replace(gaussians, up=None)), axes=_AXES)
    kinds = {
        "POSITION": "VEC3",
        "COLOR_0": "VEC4",
        f"{EXTENSION}:SCALE": "VEC3",
        f"{EXTENSION}:ROTATION": "VEC4",
        **dict.fromkeys(sh_names(gaussians.sh_degree)[1:], "VEC3"),  # Cesium counts on the first being absent
    }
    accessors: list[dict[str, Any]] = [
        {"componentType": _FLOAT, "count": len(gaussians), "type": kind} for kind in kinds.values()
    ]
    low, high = (gaussians.means * torch.tensor(SIGNS[_AXES])).aminmax(dim=0)
    accessors[0].update(min=low.tolist(), max=high.tolist())
    accessors[1].update(componentType=_BYTE, normalized=True)
    options = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
    primitive = {
        "mode": 0,
        "attributes": {name: index for index, name in enumerate(kinds)},
        "material": 0,
        "extensions": {EXTENSION: options | {"extensions": {SPZ_EXTENSION: {"bufferView": 0}}}},
    }
    document = {
        "asset": {"version": "2.0", "generator": "Mottle"},
        "extensionsUsed": [*_EXTENSIONS, "KHR_materials_unlit"],
        "extensionsRequired": _EXTENSIONS,
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "matrix": torch.eye(4).flatten().tolist()}],  # Cesium needs it stated
        "meshes": [{"primitives": [primitive]}],
        "materials": [{"extensions": {"KHR_materials_unlit": {}}}],
        "accessors": accessors,
        "bufferViews": [{"buffer": 0, "byteLength": len(data)}],
        "buffers": [{"byteLength": len(data)}],
    }
    write_chunks(
        path, document, [torch.frombuffer(bytearray(data + bytes(-len(data) % 4)), dtype=torch.uint8)]
    )
