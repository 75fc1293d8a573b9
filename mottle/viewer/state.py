"""What all clients share: the scene, and the settings that say how it looks."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from mottle.scene.gaussians import Gaussians
from mottle.scene.playback import Player, most_at_once, player
from mottle.scene.rotations import matrix_from_quaternion, multiply_quaternions, quaternion_from_matrix
from mottle.scene.similarity import Similarity, as_float64
from mottle.training.run.folder import Run
from mottle.viewer.pictures import Style
from mottle.viewer.space import ViewerSpace
from mottle.viewer.splats import AnimationBuffer, BrowserSplats


@dataclass(frozen=True)
class Box:
    """In viewer space."""

    center: tuple[float, ...] = (0.0, 0.0, 0.0)
    size: tuple[float, ...] = (2.0, 2.0, 2.0)
    wxyz: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0)

    def holds(self, points: torch.Tensor) -> torch.Tensor:
        """[N] whether each of `points` [N, 3] is inside."""
        along_edges = (points - points.new_tensor(self.center)) @ matrix_from_quaternion(
            points.new_tensor(self.wxyz)
        )
        return (along_edges.abs() <= points.new_tensor(self.size) / 2).all(dim=1)

    def turned(self, move: Similarity) -> "Box":
        wxyz = multiply_quaternions(quaternion_from_matrix(move.rotation), as_float64(self.wxyz))
        return Box(tuple(move(as_float64(self.center)).tolist()), self.size, tuple(wxyz.tolist()))


@dataclass(frozen=True)
class RenderSettings:
    exact: bool  # whether the server draws even what the browser could
    style: Style
    adaptive: bool = True  # whether resolution may drop while the camera moves
    wipe: float = 0.5  # the share of a comparison, from the left, that shows the photo
    time: float = 0.0  # of a moving scene

    @property
    def drawn_by_browser(self) -> bool:
        return not self.exact and self.style.layer == "color"


@dataclass(frozen=True, eq=False)
class EditedScene:
    """A scene and its edits. The cached forms belong to the render thread and its CUDA stream."""

    whole: Gaussians  # in host memory if it moves, and else on `device`
    space: ViewerSpace
    device: torch.device  # that draws
    crop: Box | None = None
    splat_scale: float = 1.0
    run: Run | None = None  # for the poses and exposures that were learned together with `whole`

    def cropped(self) -> Gaussians:
        return self.whole if self.crop is None else self.whole[self.crop.holds(self.space.place(self.whole))]

    def cropped_and_scaled(self) -> Gaussians:
        kept = self.cropped()
        if self.splat_scale == 1:
            return kept
        return replace(kept, log_scales=kept.log_scales + math.log(self.splat_scale))

    @cached_property
    def shown(self) -> Gaussians:
        return self.cropped_and_scaled()

    @cached_property
    def active(self) -> Player:
        """What the device holds of `shown`, for a time."""
        return player(self.shown, self.device)

    @cached_property
    def at_once(self) -> int:
        """The most Gaussians that show at one time."""
        return len(self.shown) if self.shown.motion is None else most_at_once(self.shown)

    @cached_property
    def animation(self) -> AnimationBuffer | None:
        return None if self.shown.motion is None else AnimationBuffer(self.shown, self.space)

    @cached_property
    def for_browser(self) -> BrowserSplats:
        """All that does not move."""
        return BrowserSplats.of(self.shown, self.space) if self.animation is None else self.animation.still


class ViewerState:
    """Any thread may change it. `scene` and `settings` are replaced whole, so readers need no lock."""

    def __init__(self, scene: EditedScene, settings: RenderSettings) -> None:
        self.scene, self.settings = scene, settings
        self.on_change: Callable[[], None] = lambda: None
        # Each is called with the new viewer space from the old, to move what it has placed there.
        self.on_turn: list[Callable[[Similarity], None]] = []
        self._lock = threading.Lock()

    @property
    def space(self) -> ViewerSpace:
        return self.scene.space

    def turn(self, up: torch.Tensor) -> None:
        """Make `up` [3], in the world, the direction that is up. For the server's thread only."""
        old, new = self.space, self.space.with_up(up)
        move, crop = new.viewer_from_world @ old.viewer_from_world.inverse(), self.scene.crop
        self.change_scene(space=new, crop=crop and crop.turned(move))
        for callback in self.on_turn:
            callback(move)

    def change_scene(self, **fields: Any) -> None:
        with self._lock:
            if "whole" in fields or any(getattr(self.scene, name) != value for name, value in fields.items()):
                self.scene = replace(self.scene, **fields)
        self.on_change()

    def change_settings(self, **fields: Any) -> None:
        with self._lock:
            self.settings = replace(self.settings, **fields)
        self.on_change()
