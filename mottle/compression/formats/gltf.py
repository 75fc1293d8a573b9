"""glTF 2.0 with KHR_gaussian_splatting. Written as GLB with one primitive, of floats, in a plain node."""

import base64
import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mottle.compression.formats import spz
from mottle.compression.formats.axes import swap_axes
from mottle.compression.limits import MAX_METADATA_BYTES, bomb, check_count, read_neighbor
from mottle.compression.quantization import logits_from_opacities, to_steps
from mottle.compression.scene_file import SceneFile
from mottle.errors import InputError
from mottle.files import replacing
from mottle.scene.edits import transform
from mottle.scene.gaussians import COLUMNS, Gaussians
from mottle.scene.harmonics import MAX_DEGREE, base_colors, sh_from_colors
from mottle.scene.ply import FLAT_LOG_SCALE
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.similarity import Similarity, as_float64

MAGIC = b"glTF"
EXTENSION = "KHR_gaussian_splatting"
SPZ_EXTENSION = f"{EXTENSION}_compression_spz_2"
MAX_PRIMITIVES = 10_000

_AXES = "luf"
_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}
_POINTS, _VERTEX_BUFFER = 0, 34962


def _sh_names(degree: int) -> list[str]:
    return [
        f"{EXTENSION}:SH_DEGREE_{band}_COEF_{index}"
        for band in range(degree + 1)
        for index in range(2 * band + 1)
    ]


def write(path: Path, scene: SceneFile) -> list[str]:
    gaussians = swap_axes(scene.gaussians, _AXES)
    opacities = gaussians.opacities[:, None]
    attributes = {
        "POSITION": gaussians.means,
        # For viewers without the extension, which draw points.
        "COLOR_0": to_steps(torch.cat([_linear_from_srgb(base_colors(gaussians.sh)), opacities], dim=1)),
        f"{EXTENSION}:ROTATION": normalize(gaussians.rotations, dim=1).roll(-1, dims=1),
        f"{EXTENSION}:SCALE": gaussians.scales,
        f"{EXTENSION}:OPACITY": opacities,
        **dict(zip(_sh_names(gaussians.sh_degree), gaussians.sh.unbind(dim=1), strict=True)),
    }
    text = json.dumps(_describe(attributes, scene.record()), separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    binary_size = sum(values.nbytes for values in attributes.values())
    size = 28 + len(text) + binary_size
    if size >= 2**32:
        raise InputError(
            f"{path} would take {size:,} bytes, and GLB holds 4 GiB. Use PLY, or fewer Gaussians."
        )
    with replacing(path) as temporary, temporary.open("wb") as stream:
        stream.write(struct.pack("<4sIII4s", MAGIC, 2, size, len(text), b"JSON") + text)
        stream.write(struct.pack("<I4s", binary_size, b"BIN"))
        for values in attributes.values():
            stream.write(values.contiguous().cpu().numpy().tobytes())
    return []


def _describe(attributes: dict[str, Tensor], record: dict[str, Any]) -> dict[str, Any]:
    views, offset = [], 0
    accessors: list[dict[str, Any]] = []
    for index, values in enumerate(attributes.values()):
        views.append(
            {"buffer": 0, "byteOffset": offset, "byteLength": values.nbytes, "target": _VERTEX_BUFFER}
        )
        kind = (
            {"componentType": 5126}
            if values.is_floating_point()
            else {"componentType": 5121, "normalized": True}
        )
        accessors.append({"bufferView": index, "count": len(values), "type": _TYPES[values.shape[1]], **kind})
        offset += values.nbytes
    low, high = attributes["POSITION"].aminmax(dim=0)
    accessors[0].update(min=low.tolist(), max=high.tolist())
    primitive = {
        "mode": _POINTS,
        "attributes": {name: index for index, name in enumerate(attributes)},
        "extensions": {EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
    }
    return {
        "asset": {"version": "2.0", "generator": "Mottle", "extras": {"mottle": record}},
        "extensionsUsed": [EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": offset}],
    }


@dataclass(frozen=True, eq=False)
class _Asset:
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
            raise _unsupported(self.path, "sparse or compressed accessors")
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


def read_glb(path: Path) -> SceneFile:
    data = memoryview(path.read_bytes())
    _, version, size, text_size = struct.unpack_from("<4sIII", data)
    _check_version(path, str(version))
    if size > len(data):
        raise EOFError
    if text_size > MAX_METADATA_BYTES:
        raise bomb(path, f"its JSON chunk claims {text_size:,} bytes")
    return read(path, json.loads(bytes(data[20 : 20 + text_size])), data[28 + text_size :])


def read(path: Path, document: dict[str, Any], binary: memoryview | None = None) -> SceneFile:
    """Every Gaussian primitive of the default scene, placed by its nodes."""
    _check_version(path, str(document["asset"]["version"]))
    for name in document.get("extensionsRequired", []):
        if "compression" in name and name != SPZ_EXTENSION:
            raise _unsupported(path, f"the extension {name}")
    primitives = list(_primitives(path, document))
    if not primitives:
        raise InputError(
            f"{path} is a glTF model without Gaussians ({EXTENSION}). Give a splat scene instead."
        )
    asset = _Asset(path, document, _read_buffers(path, document, binary))
    stored_bytes = sum(map(len, asset.buffers))
    notes: list[str] = []
    parts, count = [], 0
    for primitive, world_from_node in primitives:
        parts.append(transform(_read_primitive(asset, primitive, notes), world_from_node))
        count += len(parts[-1])
        check_count(path, count, stored_bytes)  # a mesh can be placed any number of times
    gaussians = _joined(parts)
    x, y, z = gaussians.origin
    gaussians = replace(swap_axes(gaussians, _AXES), origin=(-x + 0.0, -y + 0.0, z))
    extras = document["asset"].get("extras")
    record = extras.get("mottle", {}) if isinstance(extras, dict) else {}
    name = "glTF" if binary is None else "GLB"
    return SceneFile(gaussians, name, list(dict.fromkeys(notes))).with_record(record)


def _check_version(path: Path, version: str) -> None:
    if version.split(".")[0] != "2":
        raise InputError(
            f"{path} is glTF version {version:.20}, and Mottle reads version 2. Export it as that."
        )


def _unsupported(path: Path, what: str) -> InputError:
    return InputError(f"{path} uses {what}, which Mottle does not read. Export it without, or as PLY.")


def _read_buffers(path: Path, document: dict[str, Any], binary: memoryview | None) -> list[memoryview]:
    by_uri = {None: binary or memoryview(b"")}
    for buffer in document["buffers"]:
        if (uri := buffer.get("uri")) in by_uri:
            continue
        if uri.startswith("data:"):
            by_uri[uri] = memoryview(base64.b64decode(uri.partition(",")[2]))
        else:
            by_uri[uri] = memoryview(read_neighbor(path, unquote(uri), 2**32))
    return [by_uri[buffer.get("uri")] for buffer in document["buffers"]]


def _primitives(path: Path, document: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Similarity]]:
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
            if EXTENSION not in primitive.get("extensions", {}):
                continue
            if (found := found + 1) > MAX_PRIMITIVES:
                raise _unsupported(path, f"more than {MAX_PRIMITIVES:,} primitives")
            if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
                raise _unsupported(path, "the extension EXT_mesh_gpu_instancing")
            try:
                yield primitive, Similarity.from_matrix(matrix)
            except InputError as error:
                raise _unsupported(path, "a node that mirrors or stretches its Gaussians") from error


def _node_matrix(node: dict[str, Any]) -> Tensor:
    if "matrix" in node:
        return as_float64(node["matrix"]).view(4, 4).T
    matrix = torch.eye(4, dtype=torch.float64)
    rotation = matrix_from_quaternion(as_float64(node.get("rotation", (0, 0, 0, 1))).roll(1))
    matrix[:3, :3] = rotation * as_float64(node.get("scale", (1, 1, 1)))
    matrix[:3, 3] = as_float64(node.get("translation", (0, 0, 0)))
    return matrix


def _read_primitive(asset: _Asset, primitive: dict[str, Any], notes: list[str]) -> Gaussians:
    options = primitive["extensions"][EXTENSION]
    if options.get("kernel", "ellipse") != "ellipse":
        raise _unsupported(asset.path, f"the kernel {options['kernel']!r:.40}")
    if packed := options.get("extensions", {}).get(SPZ_EXTENSION):
        # Its axes are already glTF's, so nothing is to be converted.
        gaussians = spz.decode(asset.path, bytes(asset.view(packed["bufferView"])), "rdf").gaussians
    else:
        gaussians = _read_attributes(asset, primitive["attributes"])
    if "indices" in primitive:
        rows = asset.array(primitive["indices"], 1)[:, 0]
        gaussians = gaussians[torch.from_numpy(np.unique(rows).astype(np.int64))]
    if options.get("colorSpace") == "lin_rec709_display":
        notes.append(
            "Converted linear colours to sRGB; where Gaussians overlap, the picture differs a little."
        )
        gaussians = replace(gaussians, sh=_srgb_harmonics(gaussians.sh))
    return gaussians


def _read_attributes(asset: _Asset, attributes: dict[str, int]) -> Gaussians:
    def attribute(name: str, width: int) -> Tensor:
        # Early drafts of the extension began its names with an underscore.
        index = attributes[f"_{name}" if f"_{name}" in attributes else f"{EXTENSION}:{name}"]
        return asset.values(index, width)

    degrees = [degree for degree in range(MAX_DEGREE + 1) if set(_sh_names(degree)) <= set(attributes)]
    if degrees:
        sh = torch.stack([asset.values(attributes[name], 3) for name in _sh_names(degrees[-1])], dim=1)
        opacities = attribute("OPACITY", 1)
    else:  # and had only a colour
        colors, opacities = asset.values(attributes["COLOR_0"], 4).split(3, dim=1)
        sh = sh_from_colors(colors)
    means, scales, xyzw = (
        asset.values(attributes["POSITION"], 3),
        attribute("SCALE", 3),
        attribute("ROTATION", 4),
    )
    if len({len(column) for column in (means, scales, xyzw, opacities, sh)}) > 1:
        raise ValueError("its attributes differ in length")
    log_scales = scales.abs().log().clamp_min(FLAT_LOG_SCALE)
    return Gaussians(means, log_scales, xyzw.roll(1, dims=1), logits_from_opacities(opacities[:, 0]), sh)


def _joined(parts: list[Gaussians]) -> Gaussians:
    """One scene, at the first part's origin and the highest SH degree."""
    if len(parts) == 1:
        return parts[0]
    origin, coefficients = parts[0].origin, max(part.sh.shape[1] for part in parts)
    parts = [
        replace(
            part,
            means=part.means + (as_float64(part.origin) - as_float64(origin)).float(),
            sh=pad(part.sh, (0, 0, 0, coefficients - part.sh.shape[1])),
        )
        for part in parts
    ]
    columns: dict[str, Any] = {name: torch.cat([getattr(part, name) for part in parts]) for name in COLUMNS}
    return Gaussians(**columns, origin=origin)


def _linear_from_srgb(colors: Tensor) -> Tensor:
    return torch.where(colors > 0.04045, ((colors.abs() + 0.055) / 1.055) ** 2.4, colors / 12.92)


def _srgb_harmonics(sh: Tensor) -> Tensor:
    """Exact for the base colour, and to first order for its change with direction."""
    linear = base_colors(sh)
    knee = linear.clamp_min(0.0031308)
    colors = torch.where(linear < knee, 12.92 * linear, 1.055 * knee ** (1 / 2.4) - 0.055)
    slopes = 1.055 / 2.4 * knee ** (1 / 2.4 - 1)
    return torch.cat([sh_from_colors(colors), sh[:, 1:] * slopes[:, None]], dim=1)
