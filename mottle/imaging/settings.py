"""What a user can choose about a fit. It imports nothing heavy, as the command line reads it."""

from dataclasses import dataclass
from numbers import Real

from mottle.errors import InputError, whole_number

PIXELS_PER_GAUSSIAN = 16
STEPS = {"cpu": 600, "cuda": 6_000}
ROUNDS = 40  # the steps are taken in so many equal parts


@dataclass(frozen=True)
class ImageSettings:
    """How to fit a picture."""

    gaussians: int | None = None
    """How many to fit; by default one for every 16 pixels."""
    steps: int | None = None
    """Optimisation steps; by default 600 on a CPU and 6,000 on a GPU."""
    rounding: float = 0.15
    """The share by which rounding may raise the squared error; more gives a smaller file."""
    seed: int = 0
    """The random seed of the shapes that Gaussians start with."""

    def __post_init__(self) -> None:
        for name in ("gaussians", "steps", "seed"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(value, f"The setting {name}"))

    def check(self) -> None:
        for name, least in (("gaussians", 1), ("steps", ROUNDS), ("seed", 0)):
            if (value := getattr(self, name)) is not None and value < least:
                raise InputError(f"--{name} {value} is too small; use {least} or more.")
        if self.seed >= 2**63:
            raise InputError(f"--seed {self.seed} is too large; use one below 2^63.")
        if not isinstance(self.rounding, Real) or not 0 <= self.rounding <= 10:
            raise InputError(f"--rounding {self.rounding} is out of range. Give 0 to 10, such as 0.15.")
