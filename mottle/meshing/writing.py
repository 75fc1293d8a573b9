"""Mesh files. Open3D's writers would lose the origin, and give glTF colours that are not linear."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mottle.errors import InputError
from mottle.export.location import KEPT, LEFT_OUT, is_located, local_frame, without_earths_tilt
from mottle.files import MARK, check_output, replacing
from mottle.formats.gltf_asset import linear_from_srgb, write_glb
from mottle.formats.ply.tables import origin_comments
from mottle.meshing.mesh import Mesh
from mottle.scene.earth import is_geocentric
from mottle.scene.similarity import Similarity, as_float64

SUFFIXES = (".ply", ".obj", ".glb")

_LINES_AT_ONCE = 50_000
_GLTF_FROM_PLY = np.diag([-1.0, -1.0, 1.0, 1.0])
_UNLIT = "KHR_materials_unlit"  # the light is in the colours already


def mesh_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot tell what mesh format {path} should have. End it in .ply, .obj or .glb.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    return path.suffix.lower()


def write_mesh(
    mesh: Mesh, path: Path | str, *, upright: Similarity | None = None, keep_location: bool = False
) -> list[str]:
    """Write PLY, OBJ or GLB, by the suffix. Returns what became of a geo-referenced mesh's location.

    `upright` takes the world to a frame in which -Y is up. It becomes the transform of a GLB file's node.
    A geo-referenced mesh is moved to zero. With `keep_location` its vertices stay, with the origin beside them.
    """
    path = check_output(path)
    suffix, notes = mesh_suffix(path), []
    center, radius = _ball_around(mesh)
    if is_located(center, radius):
        notes.append(KEPT if keep_location else LEFT_OUT)
        if not keep_location:
            mesh, upright = _without_location(mesh, upright, center)
    if suffix == ".glb":
        _write_glb(mesh, path, upright)
    else:
        with replacing(path) as temporary, temporary.open("wb") as stream:
            stream.writelines(_ply(mesh) if suffix == ".ply" else _obj(mesh))
    return notes


def _ball_around(mesh: Mesh) -> tuple[torch.Tensor, float]:
    """Of most of it, in the world."""
    vertices = mesh.vertices.astype(np.float64) if len(mesh.vertices) else np.zeros((1, 3))
    middle = np.median(vertices, axis=0)
    return as_float64(middle + mesh.origin), float(
        np.quantile(np.linalg.norm(vertices - middle, axis=1), 0.8)
    ) or 1.0


def _without_location(
    mesh: Mesh, upright: Similarity | None, center: torch.Tensor
) -> tuple[Mesh, Similarity | None]:
    local = local_frame(center, geocentric := is_geocentric(center))
    if upright is not None:
        turns, upright = upright.turns, upright @ local.inverse()
        if geocentric:
            upright = (without_earths_tilt(upright) if turns else None) or Similarity.from_euler((90, 0, 0))
        if is_located(upright.translation, _ball_around(mesh)[1] * upright.scale):
            upright = replace(upright, translation=torch.zeros(3))
    vertices = local(as_float64(mesh.vertices) + as_float64(mesh.origin)).float().numpy()
    return replace(mesh, vertices=vertices, origin=(0.0, 0.0, 0.0)), upright


def _ply(mesh: Mesh) -> Iterator[bytes]:
    header = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment {comment}" for comment in (MARK, *origin_comments(mesh.origin))),
        f"element vertex {len(mesh.vertices)}",
        *(f"property float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")),
        *(f"property uchar {name}" for name in ("red", "green", "blue")),
        f"element face {len(mesh.triangles)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    yield "\n".join(header).encode()
    vertices = np.empty(
        len(mesh.vertices), [("position", "<f4", 3), ("normal", "<f4", 3), ("color", "u1", 3)]
    )
    vertices["position"], vertices["normal"], vertices["color"] = mesh.vertices, mesh.normals(), mesh.colors
    yield vertices.tobytes()
    faces = np.empty(len(mesh.triangles), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.triangles
    yield faces.tobytes()


def _obj(mesh: Mesh) -> Iterator[bytes]:
    yield "".join(f"# {comment}\n" for comment in origin_comments(mesh.origin)).encode()
    for line, rows in (
        ("v %.9g %.9g %.9g %.4f %.4f %.4f\n", np.hstack([mesh.vertices, mesh.colors / 255])),
        ("f %d %d %d\n", mesh.triangles + 1),
    ):
        for first in range(0, len(rows), _LINES_AT_ONCE):
            some = rows[first : first + _LINES_AT_ONCE]
            yield (line * len(some) % tuple(some.ravel().tolist())).encode()


def _write_glb(mesh: Mesh, path: Path, upright: Similarity | None) -> None:
    linear = linear_from_srgb(torch.arange(256, dtype=torch.float64) / 255).numpy()
    opaque = np.pad(mesh.colors, ((0, 0), (0, 1)), constant_values=255)
    attributes = {
        "POSITION": mesh.vertices.astype(np.float32),
        "NORMAL": mesh.normals().astype(np.float32),
        "COLOR_0": (65535 * linear).round().astype(np.uint16)[opaque],
    }
    node: dict[str, Any] = {"mesh": 0}
    if upright is not None:
        placed = upright @ Similarity(translation=as_float64(mesh.origin))
        node["matrix"] = (_GLTF_FROM_PLY @ placed.matrix.numpy()).T.ravel().tolist()
    write_glb(
        path,
        {name: torch.from_numpy(values) for name, values in attributes.items()},
        indices=torch.from_numpy(mesh.triangles.astype(np.uint32).reshape(-1, 1)),
        primitive={"material": 0},
        record={"origin": list(mesh.origin)},
        extensionsUsed=[_UNLIT],
        nodes=[node],
        materials=[
            {"pbrMetallicRoughness": {"metallicFactor": 0}, "doubleSided": True, "extensions": {_UNLIT: {}}}
        ],
    )
