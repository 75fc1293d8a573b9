"""PlayCanvas's Streamed SOG, version 1: lod-meta.json, which holds a tree, and a folder of SOG for each chunk.

A leaf of the tree names a run of rows in one chunk for each level. The sky is the `environment`, which viewers
always draw.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.files import write_bytes
from mottle.formats import sog
from mottle.formats.levels import LevelledScene, in_background
from mottle.formats.limits import MAX_METADATA_BYTES, check_count, read_neighbor
from mottle.formats.recognition import STREAMED_SOG_FILE
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.harmonics import at_degree
from mottle.scene.sky import SKY

INDEX_FILE = STREAMED_SOG_FILE
VERSION = 1
CHUNK_SIZE = 1 << 18  # Gaussians, at most. A viewer loads a chunk whole, even for one leaf

_ENVIRONMENT = f"env/{sog.META_FILE}"


def write(folder: Path, scene: LevelledScene, quality: sog.Quality = "normal") -> list[str]:
    layout, names = scene.layout, list[str]()
    leaves: list[dict[str, Any]] = [{"lods": {}} for _ in range(layout.leaves)]
    bounds = torch.tensor([torch.inf, -torch.inf], dtype=torch.float64)[:, None].repeat(layout.leaves, 1, 3)
    counts, model = [0] * layout.levels, {"model": "antialiased"} if scene.sample.antialiased else {}
    with in_background() as submit:
        if scene.sky is not None:
            sog.write_chunk(folder / _ENVIRONMENT, scene.sky, quality, submit)
        for piece in scene.regrouped(lambda level: layout.leaves_within(CHUNK_SIZE, level)):
            names.append(f"{piece.level}_{piece.first // len(piece.counts)}/{sog.META_FILE}")
            step = sog.write_chunk(folder / names[-1], piece.gaussians, quality, submit)
            counts[piece.level] += len(piece.gaussians)
            these, theirs = slice(piece.first, piece.first + len(piece.counts)), piece.bounds()
            slack = step * (1 + theirs.abs().amax(dim=1))  # for the rounding of positions
            bounds[these, 0] = bounds[these, 0].minimum(theirs[:, 0] - slack)
            bounds[these, 1] = bounds[these, 1].maximum(theirs[:, 1] + slack)
            for leaf, run in zip(leaves[these], piece.runs, strict=True):
                where = {"file": len(names) - 1, "offset": run.start, "count": run.stop - run.start}
                leaf["lods"][str(piece.level)] = where
            if piece.level == 0:  # a key of Mottle's own, by which its page chooses levels
                for leaf, core in zip(leaves[these], piece.cores(), strict=True):
                    leaf["core"] = _box(core)
    index = {
        "version": VERSION,
        "asset": {"generator": "Mottle", "mottle": scene.sample.record()},
        "count": sum(counts),
        "counts": counts,
        "lodLevels": layout.levels,
        **model,
        **({} if scene.sky is None else {"environment": _ENVIRONMENT}),
        "filenames": names,
        "tree": _node(leaves, bounds),
    }
    write_bytes(folder / INDEX_FILE, json.dumps(index, separators=(",", ":"), allow_nan=False).encode())
    return ["Rounded the values as SOG does."]


def _node(leaves: list[dict[str, Any]], bounds: Tensor) -> dict[str, Any]:
    node, half = (
        {"bound": _box(torch.stack([bounds[:, 0].amin(dim=0), bounds[:, 1].amax(dim=0)]))},
        len(leaves) // 2,
    )
    if half == 0:
        return node | leaves[0]
    return {**node, "children": [_node(leaves[:half], bounds[:half]), _node(leaves[half:], bounds[half:])]}


def _box(corners: Tensor) -> dict[str, list[float]]:
    low, high = ([float(f"{value:.7g}") for value in corner] for corner in corners.tolist())
    return {"min": low, "max": high}


def read(path: Path, index: dict[str, Any], level: int = 0) -> SceneFile:
    """One level of the scene whose `index` was read from `path`, with its environment marked as the sky."""
    if (version := index.get("version", VERSION)) != VERSION:
        raise InputError(
            f"{path} is Streamed SOG version {version!s:.20}, and Mottle reads version {VERSION}. "
            "Convert it to PLY with splat-transform."
        )
    if not 0 <= level < index["lodLevels"]:
        raise InputError(f"{path} has no level {level}. Give one from 0 to {index['lodLevels'] - 1}.")
    wanted: dict[str, int] = {}  # Gaussians, by the name of the chunk; its runs cover it
    for leaf in _leaves(index["tree"]):
        if (run := leaf["lods"].get(str(level))) and run["count"]:
            name = index["filenames"][run["file"]]
            wanted[name] = wanted.get(name, 0) + run["count"]
    if not wanted:
        raise InputError(f"{path} has no Gaussians at level {level}. Give another level or scene.")
    stored_bytes = sum(file.stat().st_size for file in path.parent.rglob("*.webp"))
    check_count(path, sum(wanted.values()), stored_bytes)
    chunks = [_read_chunk(path, name, count) for name, count in wanted.items()]
    count = sum(wanted.values())
    if index.get("environment"):
        chunks.append(_read_chunk(path, index["environment"]))
    degree = max(chunk.gaussians.sh_degree for chunk in chunks)
    gaussians = concatenate(
        [replace(each.gaussians, sh=at_degree(each.gaussians.sh, degree)) for each in chunks]
    )
    if len(gaussians) > count:
        gaussians = gaussians.with_columns({SKY: (torch.arange(len(gaussians)) >= count).float()})
    antialiased = index["model"] == "antialiased" if "model" in index else chunks[0].antialiased
    notes = list(dict.fromkeys(note for chunk in chunks for note in chunk.notes))
    name = f"Streamed SOG, level {level} of 0 to {index['lodLevels'] - 1}"
    scene = SceneFile(_as_plain(gaussians, antialiased), name, notes)
    return scene.with_record(index.get("asset", {}).get("mottle", {}))


def _as_plain(gaussians: Gaussians, antialiased: bool) -> Gaussians:
    """Without what a chunk has recorded, since the index speaks for all."""
    return Gaussians(**gaussians.drawn_columns(), attributes=gaussians.attributes, antialiased=antialiased)  # type: ignore[arg-type]


def _leaves(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "lods" in node:
        yield node
    for child in node.get("children", ()):
        yield from _leaves(child)


def _read_chunk(path: Path, name: str, count: int | None = None) -> SceneFile:
    meta = json.loads(read_neighbor(path, name, MAX_METADATA_BYTES))
    if count is not None and meta["count"] != count:
        raise ValueError(f"{name} holds {meta['count']!s:.20} Gaussians where the tree has {count}")
    return sog.read_folder(path.parent / name, meta)
