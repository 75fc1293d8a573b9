"""Turns a checkpoint of version 1 to 4 into one of version 5."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.scene.gaussians import COLUMNS, MIP_FILTER_VARIANCE
from mottle.scene.motion import FOREVER
from mottle.training.paging.host_store import RESIDENT

Arrays = dict[str, Callable[[], Tensor]]

_KINDS = ("parameters", "first_moments", "second_moments")
_NETWORKS = {"decoder": "decoder", "network": "deformation"}
_BUFFERS = {
    "anchors": "control_points",
    "stage": "deformation_frame",
    "primed": "prefitted",
}
_DIGIT = 2**20  # whole numbers were stored as two float32 digits


def migrate(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays. Before version 5, rows in the host store had no statistics."""
    header, arrays = _version_4(header, arrays) if header["version"] < 4 else (header, arrays)
    records, stored, resident = header["records"], header["on_host"], len(arrays["statistics"]())
    rows: Tensor | slice = slice(None)
    if "time_window" in records:
        records[RESIDENT] = records.pop("time_window")
    # With --blocks the device had a frozen proxy and one block, and the host store all blocks as that one's turn began.
    if blocks := records.pop("blocks", None):
        sizes, own = blocks["sizes"], blocks["block"]
        parts = [*torch.arange(resident, resident + stored).split_with_sizes(sizes)]
        parts[own] = torch.arange(header["frozen"], resident)
        rows = torch.cat(parts)
        header["on_host"] = len(rows)
        records.pop("least_sh_degree", None)
        for name in ("view_errors", "block_camera_parameters", "turn_corrections"):
            arrays.pop(f"buffers.{name}", None)
    for name in {f"{kind}.{column}" for kind in _KINDS for column in header["scene"]["columns"]}:
        arrays[name] = partial(lambda read: read()[rows], arrays[name])
    for name in arrays.keys() & {"statistics", "split_sums"}:
        arrays[name] = pad(arrays[name](), (0, 0, 0, stored))[rows].contiguous
    return header, arrays


def _version_4(old: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Versions 2 and 3 only added to version 1, so one reading serves all three."""
    extras = {
        name.removeprefix("extras."): arrays.pop(name)() for name in [*arrays] if name.startswith("extras.")
    }
    beginning = {"motion": "none"} | old["beginning"]
    beginning["initial_count"] = beginning.pop("seed_count")
    names, added = [*COLUMNS, *["motion"] * ("basis" in old)], dict[str, Tensor]()
    scene = {
        "origin": old["origin"],
        "basis": old.get("basis", {"kind": "polynomial", "terms": 1}),
        "clip": old.get("clip", {}),
    }
    scene |= {"antialiased": False, "filter_variance": MIP_FILTER_VARIANCE, "up": None}
    header: dict[str, Any] = old | {
        "beginning": beginning,
        "scene": scene,
        "groups": [],
        "on_host": old.get("shelved", 0),
    }

    if "anchors" in extras:
        added = _deformation_attributes(arrays)
        names[-1:] = dict.fromkeys(name.partition(".")[2] for name in added)
    for name in _NETWORKS.keys() & extras.keys():
        tables = extras.pop(name), *extras.pop(f"{name}_moments")
        added |= {f"{kind}.{_NETWORKS[name]}": table for kind, table in zip(_KINDS, tables, strict=True)}
        header["groups"].append(_NETWORKS[name])
    header["records"] = _take_records(extras)
    if "blocks" in header["records"]:  # the frozen proxy was marked by infinite second moments
        header["frozen"] = int(arrays["second_moments.opacity_logits"]().isinf().cumprod(dim=0).sum())
    added |= {f"buffers.{_BUFFERS.get(name, name)}": extra for name, extra in extras.items()}

    arrays |= {name: tensor.contiguous for name, tensor in added.items()}
    scene["columns"] = {name: list(arrays[f"parameters.{name}"]().shape[1:]) for name in names}
    return header, arrays


def _deformation_attributes(arrays: Arrays) -> dict[str, Tensor]:
    """They lay in a linear `motion` column: the mobility in place of the lifetime, and the home in the velocity's."""
    values, first, second = (arrays.pop(f"{kind}.motion")() for kind in _KINDS)
    moving, homes = values[:, 1] < FOREVER, values[:, 2:5]
    tables = {
        "deformation_mobility": (values[:, 1] * moving, first[:, 1], second[:, 1]),
        "deformation_moves": (moving.float(), *2 * [torch.zeros(len(moving))]),
        "deformation_home": (homes, *2 * [torch.zeros_like(homes)]),
    }
    return {
        f"{kind}.{name}": table for name in tables for kind, table in zip(_KINDS, tables[name], strict=True)
    }


def _take_records(extras: dict[str, Tensor]) -> dict[str, Any]:
    records: dict[str, Any] = {}
    if "stretch" in extras:
        records["time_window"] = extras.pop("stretch").tolist()
    if "lm_damping" in extras:
        records["lm_damping"] = float(extras.pop("lm_damping"))
    extras.pop("least_degree", None)
    if "blocks" in extras:
        _, block, *rest = (_DIGIT * int(high) + int(low) for high, low in extras.pop("blocks").tolist())
        records["blocks"] = {"block": block, "sizes": rest[len(rest) // 2 + 1 :]}
    return records
