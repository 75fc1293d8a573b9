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
from mottle.scene.rotations import matrix_from_quaternion
from mottle.viewer.pictures import Style
from mottle.viewer.splats import BrowserSplats, Reel
from mottle.viewer.stage import Stage


@dataclass(frozen=True)
class Box:
    """On the stage."""

    center: tuple[float, ...] = (0.0, 0.0, 0.0)
    size: tuple[float, ...] = (2.0, 2.0, 2.0)
    wxyz: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0)

    def holds(self, points: torch.Tensor) -> torch.Tensor:
        """[N] whether each of `points` [N, 3] is inside."""
        along_edges = (points - points.new_tensor(self.center)) @ matrix_from_quaternion(
            points.new_tensor(self.wxyz)
        )
        return (along_edges.abs() <= points.new_tensor(self.size) / 2).all(dim=1)


@dataclass(frozen=True)
class Look:
    exact: bool  # whether the server draws even what the browser could
    style: Style
    adaptive: bool = True  # whether resolution may drop while the camera moves
    wipe: float = 0.5  # the share of a comparison, from the left, that shows the photo
    time: float = 0.0  # of a moving scene

    @property
    def drawn_by_browser(self) -> bool:
        return not self.exact and self.style.layer == "color"


@dataclass(frozen=True, eq=False)
class Piece:
    """A scene and its edits. The cached forms belong to the painter's thread and its CUDA stream."""

    whole: Gaussians  # in host memory if it moves, and else on `device`
    stage: Stage
    device: torch.device  # that draws
    crop: Box | None = None
    splat_scale: float = 1.0

    def cropped(self) -> Gaussians:
        return self.whole if self.crop is None else self.whole[self.crop.holds(self.stage.place(self.whole))]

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
    def reel(self) -> Reel | None:
        return None if self.shown.motion is None else Reel(self.shown, self.stage)

    @cached_property
    def for_browser(self) -> BrowserSplats:
        """All that does not move."""
        return BrowserSplats.of(self.shown, self.stage) if self.reel is None else self.reel.still


class Exhibit:
    """Any thread may change it. `piece` and `look` are replaced whole, so readers need no lock."""

    def __init__(self, piece: Piece, look: Look) -> None:
        self.piece, self.look, self.stage = piece, look, piece.stage
        self.on_change: Callable[[], None] = lambda: None
        self._lock = threading.Lock()

    def change_piece(self, **fields: Any) -> None:
        with self._lock:
            if "whole" in fields or any(getattr(self.piece, name) != value for name, value in fields.items()):
                self.piece = replace(self.piece, **fields)
        self.on_change()

    def change_look(self, **fields: Any) -> None:
        with self._lock:
            self.look = replace(self.look, **fields)
        self.on_change()
