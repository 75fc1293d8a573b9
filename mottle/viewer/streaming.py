"""Sends one client the levels of detail that its view needs, within the budget."""

import math
import time
from dataclasses import replace

import numpy as np
import torch
import viser
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.scene.gaussians import concatenate
from mottle.viewer.edited_scene import EditedScene
from mottle.viewer.highlight import Selection, tinted_splats
from mottle.viewer.levels import Levels
from mottle.viewer.space import ClientCamera
from mottle.viewer.splats import BrowserSplats, SplatNode

STILL_SECONDS = 0.4  # before levels are chosen anew; viser draws nothing while it sorts a new set
OUT_OF_VIEW = 0.02  # what a pixel counts for there

_NODES = 32  # of neighbouring leaves. Only those whose levels have changed are sent again


class LevelStream:
    def __init__(self, client: viser.ClientHandle) -> None:
        self._client, self._nodes = client, dict[int, SplatNode]()
        self._sent: dict[int, tuple[list[int], BrowserSplats, Tensor]] = {}  # the levels, and the source rows
        self._selection: Selection | None = None
        self._camera: ClientCamera | None = None
        self._due: float | None = None
        self._counts = np.zeros((0, 0))  # [levels, leaves] that the edits have left
        self.chosen: list[int] = []  # the level of each leaf

    def show(
        self, levels: Levels, selection: Selection, camera: ClientCamera, *, first: bool
    ) -> float | None:
        """The `first` time, only the last level is sent. Returns the time at which more will be due, if any."""
        scene, now, old = selection.scene, time.perf_counter(), self._selection
        if old is None or scene is not old.scene:
            kept, self._sent = scene.kept.cpu(), {}
            self._counts = np.array([[int(kept[rows].sum()) for rows in level] for level in levels.sources])
        if camera != self._camera or first:
            self._camera, self._due = camera, now + STILL_SECONDS
        if selection is old and (self._due is None or now < self._due):
            return self._due
        if first:
            self.chosen = [len(self._counts) - 1] * len(levels.cores)
        else:
            view = scene.space.camera_of(camera).relative_to(levels.whole.origin)
            pixels = coverage(levels.cores.numpy(), view)
            self.chosen, self._due = (
                chosen_levels(self._counts, pixels, levels.budget - len(levels.sky)),
                None,
            )
        self._selection, size = selection, math.ceil(len(self.chosen) / _NODES)
        with self._client.atomic():
            for start in (-1, *range(0, len(self.chosen), size)):  # the first is the sky
                wanted = self.chosen[start : start + size] if start >= 0 else []
                if start not in self._sent or self._sent[start][0] != wanted:
                    self._sent[start] = wanted, *_splats(levels, scene, start, wanted)
                elif selection is old:
                    continue
                _, splats, sources = self._sent[start]
                if (
                    selection.rows is not None
                    and (rows := selection.rows[sources.to(selection.rows.device)]).any()
                ):
                    splats = tinted_splats(splats, rows)
                if start not in self._nodes:
                    self._nodes[start] = SplatNode(self._client, f"/levels/{start}")
                self._nodes[start].show(splats)
        return self._due

    def hide(self) -> None:
        if self._selection is not None:
            self._selection = None
            for node in self._nodes.values():
                node.hide()

    def remove(self) -> None:
        for node in self._nodes.values():
            node.remove()
        self._nodes, self._selection = {}, None


def _splats(
    levels: Levels, scene: EditedScene, start: int, wanted: list[int]
) -> tuple[BrowserSplats, Tensor]:
    if wanted:
        gaussians = concatenate([levels.gaussians(level, leaf) for leaf, level in enumerate(wanted, start)])
        sources = torch.cat([levels.sources[level][leaf] for leaf, level in enumerate(wanted, start)])
    else:
        gaussians, sources = levels.rows(levels.sky), levels.sky
    kept = scene.kept[sources.to(scene.kept.device)].cpu()
    gaussians = replace(gaussians, log_scales=gaussians.log_scales + math.log(scene.splat_scale))
    return BrowserSplats.row_for_row(gaussians[kept], scene.space), sources[kept]


def coverage(boxes: np.ndarray, camera: Camera) -> np.ndarray:
    """[L] roughly the pixels that each of `boxes` [L, 2, 3] covers. formats/web/detail.mjs does the same."""
    (low, high), position = boxes.swapaxes(0, 1), camera.position.numpy()
    sides = np.sort(high - low, axis=1)
    radii = np.linalg.norm(sides, axis=1) / 2
    gaps = np.linalg.norm(np.maximum(low - position, position - high).clip(min=0), axis=1)
    areas = sides[:, 2] * np.maximum(sides[:, 1], sides[:, 2] / 8)
    seen = ((low + high) / 2 - position) @ camera.camera_from_world[:3, :3].numpy().T
    halves = np.array([camera.width, camera.height]) / 2
    beyond = (abs(seen[:, :2]) * camera.fy - seen[:, 2:] * halves) / np.hypot(camera.fy, halves)
    in_view = (beyond < radii[:, None]).all(axis=1)
    pixels = (
        camera.fy**2 * areas / np.maximum(gaps + radii / 8, 1e-30) ** 2 * np.where(in_view, 1, OUT_OF_VIEW)
    )
    return pixels.clip(max=halves.prod())  # a quarter of the picture; a box around the camera is mostly empty


def chosen_levels(counts: np.ndarray, pixels: np.ndarray, budget: int) -> list[int]:
    """For each leaf. Those with the fewest Gaussians for a pixel are refined first. `counts` is [levels, L]."""
    chosen, room = [len(counts) - 1] * len(pixels), budget - counts[-1].sum()
    densities = counts[:0:-1] / (pixels + 1e-9)
    for step, leaf in zip(*np.unravel_index(densities.argsort(None, "stable"), densities.shape), strict=True):
        level = len(counts) - 1 - step
        if chosen[leaf] == level and (more := counts[level - 1, leaf] - counts[level, leaf]) <= room:
            chosen[leaf], room = int(level) - 1, room - more
    return chosen
