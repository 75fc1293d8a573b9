"""What a user can choose about compression. Each field is also a flag of `mottle compress`. Imports no torch."""

from dataclasses import dataclass
from typing import Literal, get_args

from mottle.errors import InputError
from mottle.training.settings import MOST_STEPS, Background, require_at_least

Quality = Literal["low", "medium", "high"]
Scorer = Literal["error", "variation", "weight", "spectral"]


@dataclass(frozen=True, kw_only=True)
class CompressSettings:
    """How to compress."""

    target_mb: float | None = None
    """The size of the file in millions of bytes. It comes within 5 percent of this, and is never larger."""
    quality: Quality | None = None
    """How much may be lost, in place of a size. Medium if neither is given."""
    max_gaussians: int | None = None
    """Keep at most so many. Given alone, it is the only pruning."""
    scorer: Scorer = "error"
    """Prune by the error that each Gaussian's removal makes, by its spatial-temporal variation score, by its summed
    blend weight, or by a graph filter on the positions."""
    steps: int | None = None
    """Steps of fine-tuning, one view each; 0 for none. By default 6,000 on a GPU and 1,000 on a CPU; more
    for a long clip, fewer for a small scene."""
    max_size: int | None = None
    """The longest side of the views in pixels. Detail finer than that is dropped. By default a run's own."""
    holdout: int | None = None
    """Score on every K-th photo by name, from the first, and use only the rest. By default a run's own."""
    background: Background | None = None
    """The colour behind the scene. By default a run's own, else black."""
    seed: int = 0
    """Seeds the order of views, and where they are placed if there are no photos."""

    def check(self) -> None:
        """Raise for a value that cannot be used."""
        for name, least in (("steps", 0), ("max_gaussians", 1), ("max_size", 1), ("holdout", 2), ("seed", 0)):
            require_at_least(name, getattr(self, name), least)
        if self.target_mb is not None and not 0 < self.target_mb < 1e9:
            raise InputError(f"--target-mb {self.target_mb} is no size; give a positive number, such as 5.")
        if self.target_mb is not None and self.quality is not None:
            raise InputError("--target-mb and --quality both set the size. Give only one of them.")
        if (self.steps or 0) > MOST_STEPS:
            raise InputError(f"--steps {self.steps} is too large; use at most {MOST_STEPS:,}.")
        for name, kind in (("quality", Quality), ("scorer", Scorer), ("background", Background)):
            if (value := getattr(self, name)) not in (None, *get_args(kind)):
                raise InputError(f"--{name} {value} is not known; use {' or '.join(get_args(kind))}.")
