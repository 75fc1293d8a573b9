"""glTF 2.0 whatever it shows: the GLB container, buffers, accessors and nodes."""

import base64
import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.files import replacing
from mottle.formats.limits import MAX_METADATA_BYTES, bomb, check_count, read_neighbor
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.similarity import Similarity, as_float64

MAGIC = b"glTF"
MAX_PRIMITIVES = 10_000

_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4"}
_WRITTEN = {torch.uint8: 5121, torch.uint16: 5123, torch.uint32: 5125, torch.float32: 5126}
_VERTEX_BUFFER, _INDEX_BUFFER = 34962, 34963


def write_glb(
    path: Path,
    attributes: dict[str, Tensor],
    *,
    indices: Tensor | None = None,
    jpegs: Sequence[bytes] = (),
    primitive: dict[str, Any],
    record: dict[str, Any],
    **fields: Any,
) -> None:
    """One primitive in one node. `fields` add to the document, or replace its own.

    Each attribute is [N, 1 to 4], and a whole number in it counts from 0 to 1. `indices` are [M, 1].
    The `jpegs` become its images.
    """
    arrays = [*attributes.values(), *([] if indices is None else [indices])]
    primitive = {**primitive, "attributes": {name: index for index, name in enumerate(attributes)}}
    accessors: list[dict[str, Any]] = []
    views, offset = [], 0
    for index, values in enumerate(arrays):
        kind = {"type": _TYPES[values.shape[1]], "componentType": _WRITTEN[values.dtype]}
        accessors.append({"bufferView": index, "count": len(values), **kind})
        if values is indices:
            primitive["indices"] = index
        elif not values.is_floating_point():
            accessors[index]["normalized"] = True
        target = _INDEX_BUFFER if values is indices else _VERTEX_BUFFER
        views.append({"buffer": 0, "byteOffset": offset, "byteLength": values.nbytes, "target": target})
        offset += values.nbytes
    for jpeg in jpegs:
        fields.setdefault("images", []).append({"bufferView": len(views), "mimeType": "image/jpeg"})
        views.append({"buffer": 0, "byteOffset": offset, "byteLength": len(jpeg)})
        arrays.append(torch.frombuffer(bytearray(jpeg + bytes(-len(jpeg) % 4)), dtype=torch.uint8))
        offset += arrays[-1].nbytes
    low, high = attributes["POSITION"].aminmax(dim=0)
    accessors[primitive["attributes"]["POSITION"]].update(min=low.tolist(), max=high.tolist())
    document = {
        "asset": {"version": "2.0", "generator": "Mottle", "extras": {"mottle": record}},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": offset}],
    }
    write_chunks(path, document | fields, arrays)


def write_chunks(path: Path, document: dict[str, Any], arrays: list[Tensor]) -> None:
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    binary_size = sum(values.nbytes for values in arrays)
    if (size := 28 + len(text) + binary_size) >= 2**32:
        raise InputError(
            f"{path} would take {size:,} bytes, and GLB holds 4 GiB. Use PLY, or fewer Gaussians or --triangles."
        )
    with replacing(path) as temporary, temporary.open("wb") as stream:
        stream.write(struct.pack("<4sIII4s", MAGIC, 2, size, len(text), b"JSON") + text)
        stream.write(struct.pack("<I4s", binary_size, b"BIN"))
        for values in arrays:
            stream.write(values.contiguous().cpu().numpy().tobytes())


def read_chunks(path: Path) -> tuple[dict[str, Any], memoryview]:
    """The document and the binary part of a GLB file."""
    data = memoryview(path.read_bytes())
    _, version, size, text_size = struct.unpack_from("<4sIII", data)
    check_version(path, str(version))
    if size > len(data):
        raise EOFError
    if text_size > MAX_METADATA_BYTES:
        raise bomb(path, f"its JSON chunk claims {text_size:,} bytes")
    return json.loads(bytes(data[20 : 20 + text_size])), data[28 + text_size :]


@dataclass(frozen=True, eq=False)
class Asset:
    path: Path
    document: dict[str, Any]
    buffers: list[memoryview]

    def view(self, index: int) -> memoryview:
        view = self.document["bufferViews"][index]
        data = self.buffers[view["buffer"]][view.get("byteOffset", 0) :][: view["byteLength"]]
        if len(data) != view["byteLength"]:
            raise EOFError
        return data

    def array(self, index: int, width: int) -> np.ndarray:
        """[N, width] the first components of an accessor, as they are stored."""
        accessor = self.document["accessors"][index]
        if "sparse" in accessor or "bufferView" not in accessor:
            raise unsupported(self.path, "sparse or compressed accessors")
        dtype, data = np.dtype(_DTYPES[accessor["componentType"]]), self.view(accessor["bufferView"])
        stored_width = {name: size for size, name in _TYPES.items()}[accessor["type"]]
        row = stored_width * dtype.itemsize
        stride = self.document["bufferViews"][accessor["bufferView"]].get("byteStride", row)
        count, offset = accessor["count"], accessor.get("byteOffset", 0)
        check_count(self.path, count, len(data))
        if (
            stored_width < width
            or stride < row
            or offset < 0
            or offset + (count - 1) * stride + row > len(data)
        ):
            raise ValueError(f"accessor {index} does not hold the {count:,} rows of {width} that it should")
        return np.ndarray((count, width), dtype, data, offset, (stride, dtype.itemsize))

    def values(self, index: int, width: int) -> Tensor:
        """[N, width] float32"""
        stored = self.array(index, width)
        values = torch.from_numpy(stored.astype(np.float32))
        if self.document["accessors"][index].get("normalized") and stored.dtype.kind != "f":
            return (values / np.iinfo(stored.dtype).max).clamp_min(-1)
        return values


def check_version(path: Path, version: str) -> None:
    if version.split(".")[0] != "2":
        raise InputError(
            f"{path} is glTF version {version:.20}, and Mottle reads version 2. Export it as that."
        )


def unsupported(path: Path, what: str) -> InputError:
    return InputError(f"{path} uses {what}, which Mottle does not read. Export it without, or as PLY.")


def read_buffers(path: Path, document: dict[str, Any], binary: memoryview | None) -> list[memoryview]:
    by_uri = {None: binary or memoryview(b"")}
    for buffer in document["buffers"]:
        if (uri := buffer.get("uri")) in by_uri:
            continue
        if uri.startswith("data:"):
            by_uri[uri] = memoryview(base64.b64decode(uri.partition(",")[2]))
        else:
            by_uri[uri] = memoryview(read_neighbor(path, unquote(uri), 2**32))
    return [by_uri[buffer.get("uri")] for buffer in document["buffers"]]


def primitives_with(
    extension: str, path: Path, document: dict[str, Any]
) -> Iterator[tuple[dict[str, Any], Similarity]]:
    """Those of the default scene, each with its place in the world."""
    nodes = document.get("nodes", [])
    roots = document["scenes"][document.get("scene", 0)].get("nodes", []) if document.get("scenes") else []
    pending = [(index, torch.eye(4, dtype=torch.float64)) for index in reversed(roots)]
    seen, found = set(), 0
    while pending:
        index, world_from_parent = pending.pop()
        if index in seen:
            raise ValueError(f"node {index} is in the scene twice")
        seen.add(index)
        node = nodes[index]
        matrix = world_from_parent @ _node_matrix(node)
        pending += [(child, matrix) for child in reversed(node.get("children", []))]
        for primitive in document["meshes"][node["mesh"]]["primitives"] if "mesh" in node else []:
            if extension not in primitive.get("extensions", {}):
                continue
            if (found := found + 1) > MAX_PRIMITIVES:
                raise unsupported(path, f"more than {MAX_PRIMITIVES:,} primitives")
            if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
                raise unsupported(path, "the extension EXT_mesh_gpu_instancing")
            try:
                yield primitive, Similarity.from_matrix(matrix)
            except InputError as error:
                raise unsupported(path, "a node that mirrors or stretches its Gaussians") from error


def _node_matrix(node: dict[str, Any]) -> Tensor:
    if "matrix" in node:
        return as_float64(node["matrix"]).view(4, 4).T
    matrix = torch.eye(4, dtype=torch.float64)
    rotation = matrix_from_quaternion(as_float64(node.get("rotation", (0, 0, 0, 1))).roll(1))
    matrix[:3, :3] = rotation * as_float64(node.get("scale", (1, 1, 1)))
    matrix[:3, 3] = as_float64(node.get("translation", (0, 0, 0)))
    return matrix


def linear_from_srgb(colors: Tensor) -> Tensor:
    return torch.where(colors > 0.04045, ((colors.abs() + 0.055) / 1.055) ** 2.4, colors / 12.92)
