"""What is selected, and the scene with that tinted."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mottle.scene.edits import lower_sh_degree
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import sh_from_colors
from mottle.scene.playback import Player, player
from mottle.viewer.edited_scene import EditedScene
from mottle.viewer.renderers import KeptRenderer
from mottle.viewer.splats import AnimationBuffer, BrowserSplats

TINT = (1.0, 0.15, 0.85)  # a colour that few scenes have
TINT_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class Selection:
    """It draws as `EditedScene` does, and reuses what that has prepared."""

    scene: EditedScene
    rows: Tensor | None = None  # [N] bool over `scene.whole`, and on its device; None if there are none

    @cached_property
    def count(self) -> int:
        return 0 if self.rows is None else int(self.rows.sum())

    @property
    def others(self) -> Tensor:
        """[N] all that is kept and not selected, the sky included."""
        return self.scene.kept if self.rows is None else self.scene.kept & ~self.rows

    @cached_property
    def active(self) -> Player:
        return self.scene.active if self.rows is None else player(self._tinted(), self.scene.device)

    @cached_property
    def renderer(self) -> KeptRenderer | None:
        """Of `active`. There is none during training, which has better use for the memory."""
        return None if self.scene.edits is None else KeptRenderer()

    @cached_property
    def animation(self) -> AnimationBuffer | None:
        if self.rows is None or self.scene.whole.motion is None:
            return self.scene.animation
        return AnimationBuffer(self._tinted(), self.scene.space)

    @cached_property
    def for_browser(self) -> BrowserSplats:
        """All that does not move."""
        if self.animation is not None:
            return self.animation.still
        splats, sent = self.scene.for_browser
        if self.rows is None:
            return splats
        return tinted_splats(splats, self.rows[self.scene.kept][sent])

    def _shares(self) -> Tensor:
        """[K] of the tint, in each Gaussian that is shown."""
        assert self.rows is not None
        return TINT_SHARE * self.rows[self.scene.kept].to(self.scene.whole.sh.dtype)

    def _tinted(self) -> Gaussians:
        shown, shares = self.scene.shown, self._shares()
        if shown.decoder is not None:  # which has never seen such colours
            shown = lower_sh_degree(shown, 0)
        sh = shown.sh * (1 - shares)[:, None, None]
        sh[:, :1] += shares[:, None, None] * sh_from_colors(sh.new_tensor([TINT]))
        return replace(shown, sh=sh)


def tinted_splats(splats: BrowserSplats, selected: Tensor) -> BrowserSplats:
    colors = torch.from_numpy(splats.colors)
    shares = TINT_SHARE * selected.to(colors)
    return splats._replace(colors=colors.lerp(colors.new_tensor(TINT), shares[:, None]).numpy())
