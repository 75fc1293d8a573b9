"""What the names in the settings stand for."""

from mottle.training.density.classic import Classic
from mottle.training.density.guided import Guided
from mottle.training.density.mcmc import Mcmc
from mottle.training.density.steepest import Steepest
from mottle.training.density.strategy import Strategy

STRATEGIES: dict[str, Strategy] = {
    "guided": Guided(),
    "mcmc": Mcmc(),
    "steepest": Steepest(),
    "classic": Classic(),
}
