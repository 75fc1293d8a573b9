"""Scores a scene against photos."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from mottle.datasets.capture import Capture, View
from mottle.datasets.photos import load_layers, write_image
from mottle.errors import InputError
from mottle.metrics.images import comparable, psnr, ssim
from mottle.rasterizer.drawing import Drawer
from mottle.rasterizer.rendering import render
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians

PREVIEWS = 4


def evaluate(
    gaussians: Gaussians,
    capture: Capture,
    *,
    holdout: int | None = None,
    max_size: int | None = None,
    background: str = "black",
    antialiased: bool | None = None,
    refined: Mapping[str, Camera] | None = None,
    previews: Path | str | None = None,
    device: torch.device | str | None = None,
    lpips: Callable[[Tensor, Tensor], float] | None = None,
) -> dict[str, Any]:
    """Mean PSNR and SSIM over the held-out views, or over all views if none is held out.

    Masked pixels do not count, and no exposure is applied. `refined` gives better poses for training views;
    held-out views are always drawn as the capture has them.
    `masked_psnr` also leaves out what is mostly transparent in the photo. `lpips` adds that score.
    A few views are written to the folder `previews`, the render beside the photo.
    With a `device`, a scene in host memory is drawn there, in slabs if it does not fit.
    """
    if gaussians.motion is not None and capture.clip is None:
        raise InputError(
            f"The scene moves, and {capture.path} has no times. Read it with dynamic=True, or score one "
            "instant: mottle export SCENE frame.ply --time 0.5."
        )
    train, held_out = capture.split(holdout)
    views = held_out or train
    color = BACKGROUNDS[background]
    shown = _spread(views, PREVIEWS)
    draw = partial(render, gaussians) if device is None else Drawer(gaussians, torch.device(device))
    scores: list[dict[str, float]] = []
    for view, (camera, layers) in zip(
        views, load_layers(views, max_size=max_size, background=color), strict=True
    ):
        if not held_out and refined and view.name in refined:
            camera = replace(camera, camera_from_world=refined[view.name].camera_from_world)
        with torch.no_grad():
            image = draw(camera, background=color, antialiased=antialiased).color.clamp(0, 1)
        photo = torch.from_numpy(layers.color).to(image.device) / 255
        keep = None if layers.keep is None else torch.from_numpy(layers.keep).to(image.device)
        if keep is None or keep.any():
            solid = None if layers.alpha is None else torch.from_numpy(layers.alpha >= 128).to(image.device)
            scores.append(_score(image, photo, keep, solid, lpips))
        if previews and view in shown:
            pair = (255 * torch.cat([image, photo], dim=1)).round().byte()
            write_image(Path(previews) / f"{shown.index(view)}.png", pair.cpu().numpy())
    if not scores:
        raise InputError(
            f"The masks of {capture.path} hide every pixel to be scored. Try --masks inverted or none."
        )
    names = dict.fromkeys(name for each in scores for name in each)
    return {name: fmean(each[name] for each in scores if name in each) for name in names} | {
        "scored_on": "holdout" if held_out else "train",
        "gaussians": len(gaussians),
        "views": len(scores),
    }


def _score(
    image: Tensor,
    photo: Tensor,
    keep: Tensor | None,
    solid: Tensor | None,
    lpips: Callable[[Tensor, Tensor], float] | None,
) -> dict[str, float]:
    score = {"psnr": float(psnr(image, photo, keep)), "ssim": float(ssim(image, photo, keep))}
    subject = keep if solid is None else solid if keep is None else solid & (keep > 0)
    if subject is None or subject.any():
        score["masked_psnr"] = float(psnr(image, photo, subject))
    if lpips:
        score["lpips"] = lpips(*comparable(image, photo, keep))
    return score


def _spread(views: Sequence[View], count: int) -> list[View]:
    return [views[index] for index in sorted({step * len(views) // count for step in range(count)})]
