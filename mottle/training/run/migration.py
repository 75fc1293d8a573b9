"""Turns a checkpoint of version 1, 2 or 3 into one of version 4."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mottle.scene.gaussians import COLUMNS, MIP_FILTER_VARIANCE
from mottle.scene.motion import FOREVER

Arrays = dict[str, Callable[[], Tensor]]

_KINDS = ("parameters", "first_moments", "second_moments")
_NETWORKS = {"decoder": "decoder", "network": "deformation"}
_BUFFERS = {
    "anchors": "control_points",
    "stage": "deformation_frame",
    "primed": "prefitted",
    "turn_corrections": "block_camera_parameters",
}
_DIGIT = 2**20  # whole numbers were stored as two float32 digits


def migrate(old: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays. Versions 2 and 3 only added to version 1, so one reading serves all three."""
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
        "frozen": 0,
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
        added |= {
            f"second_moments.{name}": arrays[f"second_moments.{name}"]().nan_to_num(posinf=0)
            for name in names
        }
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
    if "least_degree" in extras:
        records["least_sh_degree"] = int(extras.pop("least_degree"))
    if "blocks" in extras:
        steps, block, *rest = (_DIGIT * int(high) + int(low) for high, low in extras.pop("blocks").tolist())
        middle = len(rest) // 2 + 1
        records["blocks"] = {"steps": steps, "block": block, "bounds": rest[:middle], "sizes": rest[middle:]}
    return records
