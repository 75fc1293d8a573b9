"""A scene with its edits, and the forms in which it is drawn and aimed at."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.export.editing.state import EditState
from mottle.export.georeferencing import georeference_of
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians
from mottle.scene.georeference import Georeference
from mottle.scene.playback import Player, lives, most_at_once, player
from mottle.scene.regions import Region
from mottle.scene.similarity import Similarity
from mottle.scene.sky import sky_rows
from mottle.training.run.folder import Run
from mottle.viewer.space import ViewerSpace
from mottle.viewer.splats import AnimationBuffer, BrowserSplats, browser_budget, pruned


class Targets(NamedTuple):
    """What the pointer can aim at: the Gaussians that show at one time, other than the sky."""

    gaussians: Gaussians  # static, with base colours only, on the device that draws
    among: Tensor  # [N] which rows of the whole scene they are

    def in_whole(self, some: Tensor) -> Tensor:
        """[N] from a mask over `gaussians`."""
        return self.among.masked_scatter(self.among, some.to(self.among.device))


@dataclass(frozen=True, eq=False)
class EditedScene:
    """It stays in the trained frame, which is the viewer's "world"; edits only say how that is turned and scaled.

    The cached forms belong to the render thread and its CUDA stream.
    """

    whole: Gaussians  # in host memory if it moves, and else on `device`
    space: ViewerSpace
    device: torch.device  # that draws
    edits: EditState | None = None  # None while training changes the scene
    splat_scale: float = 1.0
    run: Run | None = None  # for the poses and exposures that were learned together with `whole`
    given_georeference: Georeference | None = None  # in place of the run's

    @property
    def edited_from_trained(self) -> Similarity:
        """Into the frame of every number that a user sees or types."""
        return Similarity() if self.edits is None else self.edits.edited_from_trained

    @cached_property
    def kept(self) -> Tensor:
        """[N] which rows the edits have left."""
        kept = torch.ones(len(self.whole), dtype=torch.bool) if self.edits is None else self.edits.kept
        return kept.to(self.whole.device)

    def kept_and_scaled(self) -> Gaussians:
        """For any thread."""
        kept = self.whole
        if self.edits is not None and not self.edits.kept.all():
            kept = kept[self.edits.kept.nonzero()[:, 0].to(kept.device)]
        if self.splat_scale == 1:
            return kept
        return replace(kept, log_scales=kept.log_scales + math.log(self.splat_scale))

    @cached_property
    def shown(self) -> Gaussians:
        return self.kept_and_scaled()

    @cached_property
    def active(self) -> Player:
        """What the device holds of `shown`, for a time."""
        return player(self.shown, self.device)

    @cached_property
    def at_once(self) -> int:
        """The most Gaussians that show at one time."""
        return len(self.shown) if self.shown.motion is None else most_at_once(self.shown)

    @cached_property
    def streams(self) -> bool:
        """Whether a browser gets it in levels of detail. One that moves or is being trained is pruned instead."""
        return (
            self.whole.motion is None and self.edits is not None and int(self.kept.sum()) > browser_budget()
        )

    @cached_property
    def georeference(self) -> Georeference | None:
        """Of the world."""
        file = SceneFile(self.whole) if self.edits is None else self.edits.trained
        return self.given_georeference or georeference_of(file, self.run)

    @cached_property
    def animation(self) -> AnimationBuffer | None:
        return None if self.shown.motion is None else AnimationBuffer(self.shown, self.space)

    @cached_property
    def for_browser(self) -> tuple[BrowserSplats, Tensor]:
        """Of a static scene: the splats, and the numbers of their rows in `shown`."""
        gaussians, rows = pruned(_base(self.shown))
        return BrowserSplats.row_for_row(gaussians, self.space), rows

    def targets(self, time: float) -> Targets:
        if self.whole.motion is None:
            return self._static_targets
        starts, ends = lives(self.whole)
        among = self.kept & ~sky_rows(self.whole) & (starts <= time) & (time <= ends)
        return Targets(_base(self.whole)[among].sliced(time).to(self.device), among)

    def inside(self, region: Region) -> Tensor:
        """[N] what a crop to `region` keeps."""
        assert self.edits is not None
        here = replace(self.edits, trained=replace(self.edits.trained, gaussians=self.whole))
        return region.holds(here.positions()) & self.kept & ~sky_rows(self.whole)

    @cached_property
    def _static_targets(self) -> Targets:
        among = self.kept & ~sky_rows(self.whole)
        return Targets(_base(self.whole) if among.all() else _base(self.whole)[among.nonzero()[:, 0]], among)


def _base(gaussians: Gaussians) -> Gaussians:
    """Without view-dependent colour, which takes longest to copy."""
    return replace(gaussians, sh=gaussians.sh[:, :1].contiguous(), decoder=None)
