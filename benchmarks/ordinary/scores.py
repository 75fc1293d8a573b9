"""The splits and scores of captures.py. They follow Nerfbusters (Warburg et al. 2023) off the path."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn.functional import interpolate

import mottle
from mottle import Camera, Capture, Gaussians, View

Color = tuple[float, float, float]
Lpips = Callable[[Tensor, Tensor], float]

OFF_PATH_SHARE = 0.15
_DEPTH_SIDE, _MOST_WITNESSES, _FEWEST_WITNESSES, _DEPTH_TOLERANCE = 320, 48, 2, 0.15


def usual_split(capture: Capture) -> Capture:
    """Every eighth photo is held out, unless the capture has test views of its own."""
    _, held_out = capture.split(None if capture.test_names else 8)
    return replace(capture, test_names=frozenset(view.name for view in held_out))


def off_path_split(capture: Capture, rule: str) -> Capture:
    """Holds out the `last` photos by name, the `highest` cameras, or the `outermost` along their widest spread."""
    views, _ = capture.split()
    poses = torch.stack([view.camera.camera_from_world[:3, :3] for view in views]).double()
    positions = torch.stack([view.camera.position for view in views]).double()
    positions -= positions.mean(dim=0)
    if rule == "highest":
        order = positions @ -poses[:, 1].mean(dim=0)
    elif rule == "outermost":
        order = positions @ torch.linalg.svd(positions).Vh[0]
        order *= order[order.abs().argmax()].sign()
    else:
        order = torch.arange(len(views))
    chosen = order.argsort()[-math.ceil(OFF_PATH_SHARE * len(views)) :]
    return replace(capture, views=views, test_names=frozenset(views[index].name for index in chosen))


def with_cut_outs(capture: Capture, source: Capture, folder: Path) -> Capture:
    """Every second training photo gets three upright ellipses, of 5% each, from the photos of `source`."""
    random, pasted = np.random.default_rng(0), {}
    sources = [Image.open(view.path).convert("RGB") for view in source.views[:5]]
    folder.mkdir(parents=True, exist_ok=True)
    for index, view in enumerate(capture.split()[0][::2]):
        photo = Image.open(view.path).convert("RGB")
        width, height = int(0.127 * photo.width), photo.height // 2
        mask = Image.new("1", (width, height))
        ImageDraw.Draw(mask).ellipse((0, 0, width, height), fill=1)
        for third in range(3):
            other = sources[random.integers(len(sources))]
            x, y = random.integers((other.width - 120, other.height - 300))
            left, top = random.integers((photo.width // 3 - width, photo.height - height))
            piece = other.crop((x, y, x + 120, y + 300)).resize(mask.size)
            photo.paste(piece, (third * photo.width // 3 + left, top), mask)
        pasted[view.name] = replace(view, path=folder / f"{index}.bmp")
        photo.save(pasted[view.name].path)
    return replace(capture, views=[pasted.get(view.name, view) for view in capture.views])


class Target(NamedTuple):
    """A held-out photo, on the device."""

    camera: Camera
    photo: Tensor  # [H, W, 3]
    background: Color = (0.0, 0.0, 0.0)
    visible: Tensor | None = None  # [H, W] bool: the training cameras saw what this pixel shows
    depth: Tensor | None = None  # [H, W] of that, and at most that of the scene's farthest parts


def targets(
    capture: Capture, max_size: int, device: torch.device, background: Color = (0.0, 0.0, 0.0)
) -> list[Target]:
    _, views = capture.split()
    photos = mottle.read_photos(views, max_size=max_size, background=background, device=device)
    return [Target(camera, photo, background) for camera, photo in photos]


@torch.no_grad()
def with_visibility(
    targets: Sequence[Target], training: Sequence[View], reference: Gaussians
) -> list[Target]:
    """Judged by the depths of a `reference` scene that was trained on photos from all over the capture."""
    cameras = [
        view.camera.limited_to(_DEPTH_SIDE) for view in training[:: len(training) // _MOST_WITNESSES + 1]
    ]
    witnesses = [(camera.relative_to(reference.origin), _depth(reference, camera)) for camera in cameras]
    sample = reference.means[:: len(reference) // 50_000 + 1]
    result = []
    for target in targets:
        camera = target.camera.limited_to(_DEPTH_SIDE)
        depth, camera = _depth(reference, camera), camera.relative_to(reference.origin)
        points = _points(camera, depth)
        count = sum(_sees(*witness, points).int() for witness in witnesses)
        visible = (depth > 0) & (count >= _FEWEST_WITNESSES)
        farthest = (sample - camera.position.to(sample)).norm(dim=1).quantile(0.9)
        planes = interpolate(torch.stack([visible, depth.clamp_max(farthest)])[None], target.photo.shape[:2])[
            0
        ]
        result.append(target._replace(visible=planes[0] > 0, depth=planes[1]))
    return result


@torch.no_grad()
def scores(scene: Gaussians, targets: Sequence[Target], lpips: Lpips | None = None) -> dict[str, float]:
    """Means over the views. `ssim` and `lpips` are after the same fit of three gains as `fitted_psnr`."""
    rows = []
    for camera, photo, background, visible, depth in targets:
        if visible is not None and visible.float().mean() < 0.05:
            continue
        image = mottle.render(scene, camera, background=background).color.clamp(0, 1)
        ours, theirs = (each.flatten(0, 1) if visible is None else each[visible] for each in (image, photo))
        fitted = image * (ours * theirs).sum(dim=0) / ours.square().sum(dim=0).clamp_min(1e-9)
        row = {
            "psnr": float(mottle.psnr(image, photo, visible)),
            "fitted_psnr": float(mottle.psnr(fitted, photo, visible)),
            "ssim": float(mottle.ssim(fitted, photo, visible)),
        }
        if lpips:
            shown = 1 if visible is None else visible[..., None]
            row["lpips"] = lpips(fitted.clamp(0, 1) * shown, photo * shown)
        if visible is not None and depth is not None:
            drawn = _depth(scene, camera)
            row["coverage"] = float((drawn > 0)[visible].float().mean())
            row["veiled"] = float(((drawn > 0) & (drawn < depth / 2))[visible].float().mean())
        rows.append(row)
    return {name: fmean(row[name] for row in rows) for name in rows[0]} if rows else {}


def _depth(scene: Gaussians, camera: Camera) -> Tensor:
    """At which half of the light is gone, or zero."""
    depth = mottle.render(scene, camera, sh_degree=0, surface=True).median_depth
    assert depth is not None
    return depth


def _points(camera: Camera, depth: Tensor) -> Tensor:
    y, x = torch.from_numpy(np.indices(depth.shape) + 0.5).to(depth)
    local = torch.stack(
        [(x - camera.cx) / camera.fx * depth, (y - camera.cy) / camera.fy * depth, depth], dim=-1
    )
    return local @ camera.camera_from_world[:3, :3].to(depth) + camera.position.to(depth)


def _sees(camera: Camera, depth: Tensor, points: Tensor) -> Tensor:
    pose = camera.camera_from_world.to(points)
    x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).unbind(dim=-1)
    x, y = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    inside = (z > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    return inside & (z < (1 + _DEPTH_TOLERANCE) * depth[y.where(inside, 0).long(), x.where(inside, 0).long()])
