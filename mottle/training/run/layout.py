"""All that there is to know of a scene apart from its rows, as JSON: for a checkpoint's header, and for other ranks."""

from dataclasses import asdict
from typing import Any

import torch

from mottle.scene.gaussians import COLUMNS, Gaussians
from mottle.scene.motion import Basis, Clip


def layout_of(gaussians: Gaussians) -> dict[str, Any]:
    return {
        "columns": {name: list(column.shape[1:]) for name, column in gaussians.columns().items()},
        "origin": gaussians.origin,
        "basis": asdict(gaussians.basis),
        "clip": asdict(gaussians.clip),
        "antialiased": gaussians.antialiased,
        "filter_variance": gaussians.filter_variance,
        "up": gaussians.up,
    }


def empty_scene(layout: dict[str, Any]) -> Gaussians:
    columns: dict[str, Any] = {name: torch.empty(0, *shape) for name, shape in layout["columns"].items()}
    drawn = {name: columns.pop(name, None) for name in (*COLUMNS, "motion")}
    x, y, z = map(float, layout["origin"])
    return Gaussians(
        **drawn,
        origin=(x, y, z),
        basis=Basis(**layout["basis"]),
        clip=Clip(**layout["clip"]),
        attributes=columns,
        antialiased=bool(layout["antialiased"]),
        filter_variance=float(layout["filter_variance"]),
        up=layout["up"] and tuple(layout["up"]),
    )
