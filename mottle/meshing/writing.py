"""Mesh files. Open3D's writers would lose the origin, and give glTF colours that are not linear."""

import io
import os
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from mottle.errors import InputError
from mottle.export.location import KEPT, LEFT_OUT, is_located, local_frame, without_earths_tilt
from mottle.files import MARK, check_output, replacing, staged, write_bytes
from mottle.formats.gltf_asset import linear_from_srgb, write_glb
from mottle.formats.ply.tables import origin_comments
from mottle.meshing.mesh import Mesh, Texture
from mottle.scene.earth import is_geocentric
from mottle.scene.similarity import Similarity, as_float64

SUFFIXES = (".ply", ".obj", ".glb", ".stl")
TEXTURED_SUFFIXES = (".obj", ".glb")

_LINES_AT_ONCE = 50_000
# From a frame in which -Y is up.
_Y_UP = Similarity(torch.tensor([-1.0, -1.0, 1.0]).diag())
_Z_UP = Similarity(torch.tensor([[-1.0, 0, 0], [0, 0, -1], [0, -1, 0]]))
_UNLIT = "KHR_materials_unlit"  # the light is in the colours already
_CLAMP_TO_EDGE, _LINEAR = 33071, 9729


def mesh_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"Cannot tell what mesh format {path} should have. End it in .ply, .obj, .glb or .stl."
        )
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    return path.suffix.lower()


def mesh_files(path: Path, *, textured: bool, finish: bool = False) -> list[Path]:
    """`path`, and for an OBJ with a texture its material and its picture; with a `finish`, two more pictures.

    Those are named inside the files, where a space or a line break would end a name and a dash begin an option.
    """
    if not textured or path.suffix.lower() != ".obj":
        return [path]
    stem = re.sub(r"[^\w.-]|^-", "_", path.stem)
    if stem != path.stem:  # so that "a b" and "a_b" do not share a texture
        stem += f"_{zlib.crc32(os.fsencode(path.stem)):08x}"
    ends = ["mtl", "texture.jpg", *(["roughness.jpg", "metallic.jpg"] if finish else [])]
    return [path, *(path.with_name(f"{stem}.{end}") for end in ends)]


def write_mesh(
    mesh: Mesh, path: Path | str, *, upright: Similarity | None = None, keep_location: bool = False
) -> list[str]:
    """Write PLY, OBJ, GLB or STL, by the suffix. Returns notes on further files, and on what was left out.

    `upright` takes the world to a frame in which -Y is up. A GLB or a textured OBJ then stands with +Y up, and an
    STL with +Z. A PLY and an OBJ without a texture keep the world's frame.
    A geo-referenced mesh is moved to zero. With `keep_location` its vertices stay, with the origin beside them.
    """
    files = mesh_files(
        check_output(path), textured=mesh.texture is not None, finish=len(_pictures(mesh.texture)) > 1
    )
    path, *others = map(check_output, files)
    suffix, notes = mesh_suffix(path), []
    center, radius = _ball_around(mesh)
    if is_located(center, radius):
        notes.append(KEPT if keep_location else LEFT_OUT)
        if not keep_location:
            mesh, upright = _without_location(mesh, upright, center)
        elif suffix != ".glb":  # which alone has room for a transform
            upright = None
    if suffix == ".ply" or (suffix == ".obj" and mesh.texture is None):
        upright = None
    axes = _Z_UP if suffix == ".stl" else _Y_UP
    placed = upright and axes @ upright @ Similarity(translation=as_float64(mesh.origin))
    if suffix == ".glb":
        _write_glb(mesh, path, placed)
        return notes
    if placed:
        mesh = replace(
            mesh, vertices=placed(as_float64(mesh.vertices)).float().numpy(), origin=(0.0, 0.0, 0.0)
        )
    if mesh.texture and others:
        material, *pictures = others
        with staged(path.parent) as folder:
            for picture, image in zip(pictures, _pictures(mesh.texture), strict=True):
                write_bytes(folder / picture.name, _jpeg(image))
            write_bytes(folder / material.name, _material([picture.name for picture in pictures]))
            _write(folder / path.name, _textured_obj(mesh, mesh.texture, material.name))
        names = ", ".join(each.name for each in others[:-1])
        return [f"Keep {names} and {others[-1].name} beside it; they hold its texture.", *notes]
    _write(path, {".ply": _ply, ".obj": _obj, ".stl": _stl}[suffix](mesh))
    return notes + ["Left out the texture, which only GLB and OBJ hold."] * (mesh.texture is not None)


def _write(path: Path, parts: Iterator[bytes]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as stream:
        stream.writelines(parts)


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
    yield from _lines("v %.9g %.9g %.9g %.4f %.4f %.4f\n", np.hstack([mesh.vertices, mesh.colors / 255]))
    yield from _lines("f %d %d %d\n", mesh.triangles + 1)


def _textured_obj(mesh: Mesh, texture: Texture, material: str) -> Iterator[bytes]:
    """Without vertex colours, by which some programs would multiply the texture."""
    yield "".join(f"# {comment}\n" for comment in origin_comments(mesh.origin)).encode()
    yield f"mtllib {material}\n".encode()
    yield from _lines("v %.9g %.9g %.9g\n", mesh.vertices)
    yield from _lines("vt %.6f %.6f\n", texture.uvs * [1, -1] + [0, 1])
    yield from _lines("vn %.4f %.4f %.4f\n", mesh.normals())
    yield b"usemtl surface\n"
    corners = np.stack([mesh.triangles, texture.corners, mesh.triangles], axis=2)
    yield from _lines("f %d/%d/%d %d/%d/%d %d/%d/%d\n", corners + 1)


def _lines(line: str, rows: np.ndarray) -> Iterator[bytes]:
    for first in range(0, len(rows), _LINES_AT_ONCE):
        some = rows[first : first + _LINES_AT_ONCE]
        yield (line * len(some) % tuple(some.ravel().tolist())).encode()


def _material(pictures: list[str]) -> bytes:
    """Roughness and metal are in the extension of the format that Blender and others read."""
    gloss = "Ks 0.5 0.5 0.5\nillum 2" if pictures[1:] else "Ks 0 0 0\nillum 1"
    maps = "".join(f"map_{key} {name}\n" for key, name in zip(("Kd", "Pr", "Pm"), pictures, strict=False))
    return f"newmtl surface\nKa 1 1 1\nKd 1 1 1\n{gloss}\n{maps}".encode()


def _pictures(texture: Texture | None) -> list[np.ndarray]:
    """The colour, and any roughness and metal."""
    if texture is None:
        return []
    return [texture.image, *([] if texture.finish is None else np.moveaxis(texture.finish, 2, 0))]


def _jpeg(image: np.ndarray) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(image)).save(stream, "JPEG", quality=93, subsampling=0, comment=MARK)
    return stream.getvalue()


def _stl(mesh: Mesh) -> Iterator[bytes]:
    title = "Offset: {:.15g} {:.15g} {:.15g}".format(*mesh.origin) if any(mesh.origin) else MARK
    yield struct.pack("<80sI", title.encode(), len(mesh.triangles))
    faces = np.zeros(
        len(mesh.triangles), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")]
    )
    faces["corners"] = corners = mesh.vertices[mesh.triangles].astype(np.float64)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    faces["normal"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    yield faces.tobytes()


def _write_glb(mesh: Mesh, path: Path, placed: Similarity | None) -> None:
    attributes = {"POSITION": mesh.vertices.astype(np.float32), "NORMAL": mesh.normals().astype(np.float32)}
    triangles, texture = mesh.triangles, mesh.texture
    shading: dict[str, Any] = {"metallicFactor": 0}
    fields: dict[str, Any] = {}
    if texture is None:
        linear = linear_from_srgb(torch.arange(256, dtype=torch.float64) / 255).numpy()
        opaque = np.pad(mesh.colors, ((0, 0), (0, 1)), constant_values=255)
        attributes["COLOR_0"] = (65535 * linear).round().astype(np.uint16)[opaque]
    else:  # glTF has one index for a corner, so a vertex on a seam is repeated
        vertex_of = np.zeros(len(texture.uvs), np.intp)
        vertex_of[texture.corners], triangles = mesh.triangles, texture.corners
        attributes = {name: values[vertex_of] for name, values in attributes.items()}
        attributes["TEXCOORD_0"], shading["baseColorTexture"] = texture.uvs.astype(np.float32), {"index": 0}
        # Mipmaps would blend each chart with its neighbours, and so show the seams.
        sampler = {
            "minFilter": _LINEAR,
            "magFilter": _LINEAR,
            "wrapS": _CLAMP_TO_EDGE,
            "wrapT": _CLAMP_TO_EDGE,
        }
        jpegs = [_jpeg(texture.image)]
        if texture.finish is not None:
            jpegs.append(_jpeg(np.pad(texture.finish, ((0, 0), (0, 0), (1, 0)), constant_values=255)))
            shading |= {"metallicFactor": 1, "metallicRoughnessTexture": {"index": 1}}
        textures = [{"source": index, "sampler": 0} for index in range(len(jpegs))]
        fields = {"jpegs": jpegs, "samplers": [sampler], "textures": textures}
    material: dict[str, Any] = {"pbrMetallicRoughness": shading, "doubleSided": True}
    if "metallicRoughnessTexture" not in shading:
        material["extensions"], fields["extensionsUsed"] = {_UNLIT: {}}, [_UNLIT]
    node: dict[str, Any] = {"mesh": 0}
    if placed is not None:
        node["matrix"] = placed.matrix.T.flatten().tolist()
    write_glb(
        path,
        {name: torch.from_numpy(values) for name, values in attributes.items()},
        indices=torch.from_numpy(triangles.astype(np.uint32).reshape(-1, 1)),
        primitive={"material": 0},
        record={"origin": list(mesh.origin)},
        nodes=[node],
        materials=[material],
        **fields,
    )
