"""Scores a scene against photos."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from mottle.datasets.capture import Capture
from mottle.datasets.few_views import spread_views
from mottle.datasets.photos import load_layers, write_image
from mottle.errors import InputError
from mottle.files import check_output, user_path
from mottle.metrics.images import comparable, psnr, ssim, with_fitted_gains
from mottle.rasterizer.drawing import Drawer
from mottle.rasterizer.rendering import render
from mottle.relighting.lobes import has_lobes
from mottle.relighting.relighter import Relighter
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

    Masked pixels do not count, and no exposure is applied. `refined` gives better poses and focal lengths;
    held-out views are always drawn from where the capture has them. A moving light stands as in each photo.
    `masked_psnr` also leaves out what is mostly transparent in the photo. `fitted_psnr` is the PSNR after one
    least-squares gain for each channel of each view, so it forgives a photo's exposure and white balance.
    `lpips` adds that score. `per_view` has the scores of each view, by name.
    A few views are written to the folder `previews`, the render beside the photo.
    With a `device`, a scene in host memory is drawn there, in slabs if it does not fit.
    """
    if not isinstance(gaussians, Gaussians) or not isinstance(capture, Capture):
        raise InputError(
            f"evaluate takes Gaussians and a Capture, and got {type(gaussians).__name__} and "
            f"{type(capture).__name__}. Give read_scene(...).gaussians and read_capture(...)."
        )
    if gaussians.motion is not None and capture.clip is None:
        raise InputError(
            f"The scene moves, and {capture.path} has no times. Read it with dynamic=True, or score one "
            "instant: mottle export SCENE frame.ply --time 0.5."
        )
    if background not in BACKGROUNDS:
        raise InputError(f"The background {background!r} is not known; use {' or '.join(BACKGROUNDS)}.")
    if max_size is not None and max_size < 1:
        raise InputError(f"max_size {max_size} is too small; use 1 or more.")
    train, held_out = capture.split(holdout)
    views = held_out or train
    color = BACKGROUNDS[background]
    shown = [views[index] for index in spread_views(len(views), PREVIEWS)]
    folder = user_path(previews) if previews else None
    files = [check_output(folder / f"{index}.png") for index in range(len(shown))] if folder else []
    draw = partial(render, gaussians) if device is None else Drawer(gaussians, torch.device(device))
    relighter = Relighter(gaussians.to(device or gaussians.device)) if has_lobes(gaussians) else None
    scores: dict[str, dict[str, float]] = {}
    written = []
    with ThreadPoolExecutor(PREVIEWS) as writers:  # a PNG takes longer than a GPU needs for all the views
        for view, (camera, layers) in zip(
            views, load_layers(views, max_size=max_size, background=color), strict=True
        ):
            if refined and view.name in refined:
                better = camera.corrected(refined[view.name])
                camera = replace(better, camera_from_world=camera.camera_from_world) if held_out else better
            with torch.no_grad():
                if relighter:
                    draw = partial(render, relighter.seen_from(relighter.lamp_of(view), camera))
                image = draw(camera, background=color, antialiased=antialiased).color.clamp(0, 1)
            photo = torch.from_numpy(layers.color).to(image.device) / 255
            keep = None if layers.keep is None else torch.from_numpy(layers.keep).to(image.device)
            if keep is None or keep.any():
                solid = (
                    None if layers.alpha is None else torch.from_numpy(layers.alpha >= 128).to(image.device)
                )
                scores[view.name] = score_view(image, photo, keep, solid, lpips)
            if files and view in shown:
                pair = (255 * torch.cat([image, photo], dim=1)).round().byte()
                written.append(
                    writers.submit(write_image, files[shown.index(view)], pair.cpu().numpy(), marked=True)
                )
    for each in written:
        each.result()
    if not scores:
        raise InputError(
            f"The masks of {capture.path} hide every pixel to be scored. Try --masks inverted or none."
        )
    names = dict.fromkeys(name for each in scores.values() for name in each)
    return {name: fmean(each[name] for each in scores.values() if name in each) for name in names} | {
        "scored_on": "holdout" if held_out else "train",
        "gaussians": len(gaussians),
        "views": len(scores),
        "per_view": scores,
    }


def score_view(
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
    score["fitted_psnr"] = float(psnr(with_fitted_gains(image, photo, keep), photo, keep))
    if lpips:
        score["lpips"] = lpips(*comparable(image, photo, keep))
    return score
