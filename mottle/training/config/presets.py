"""What the names in the settings stand for."""

from typing import NamedTuple

from mottle.training.densify.classic import Classic
from mottle.training.densify.guided import Guided
from mottle.training.densify.mcmc import Mcmc
from mottle.training.densify.steepest import Steepest
from mottle.training.densify.strategy import Strategy


class Effort(NamedTuple):
    """For a usual capture; limits.py scales it to the one at hand."""

    steps: int
    max_gaussians: int
    max_size: int
    fewest_visits: int  # steps per photo, which a large site needs


PRESETS = {
    "cuda": {
        "fast": Effort(2_400, 800_000, 1600, 14),
        "balanced": Effort(6_000, 1_300_000, 1600, 35),
        "quality": Effort(28_000, 2_000_000, 2000, 100),
    },
    "cpu": {
        "fast": Effort(600, 100_000, 400, 3),
        "balanced": Effort(1_400, 200_000, 400, 5),
        "quality": Effort(4_000, 400_000, 800, 15),
    },
}

STRATEGIES: dict[str, Strategy] = {
    "guided": Guided(),
    "mcmc": Mcmc(),
    "steepest": Steepest(),
    "classic": Classic(),
}
