"""Adapts the learning rates and the loss to what an ordinary capture's photos can pin down."""

from dataclasses import replace
from statistics import median

from mottle.training.config.limits import USUAL_VIEWS
from mottle.training.config.setup import Setup
from mottle.training.optim.schedule import Hyperparameters

_USUAL_FOCAL_LENGTH = 0.85  # over the photo's longest side; about 30 mm on full frame
_SSIM_WEIGHT = 0.4
# Factors on learning rates.
_HARMONICS = 0.6
_OPACITIES, _SCALES = 0.35, 1.4
_POSITIONS, _POSITIONS_WITH_LITTLE_OVERLAP = 0.8, 1.3


def adapted(given: Hyperparameters, setup: Setup, *, little_overlap: bool) -> Hyperparameters:
    """With `little_overlap`, few photos see a typical point, and fast harmonics would overfit them."""
    if little_overlap:
        given = replace(given, harmonics_factor=_HARMONICS * given.harmonics_factor)
    given = _for_the_lens(given, setup)
    return _for_uneven_exposures(given, setup, little_overlap) if given.exposure_first else given


def _for_the_lens(given: Hyperparameters, setup: Setup) -> Hyperparameters:
    """A long lens magnifies each move of a Gaussian. Fine texture then never settles, and haze takes its place."""
    focal_length = median(each.fx / max(each.width, each.height) for each in setup.cameras)
    return given.with_positions_at(min(_USUAL_FOCAL_LENGTH / focal_length, 1))


def _for_uneven_exposures(given: Hyperparameters, setup: Setup, little_overlap: bool) -> Hyperparameters:
    """Opacity can imitate exposure: a veil tints one photo, and a see-through surface is darker over black.

    So opacities learn slowly, and sizes faster. SSIM, which brightness hardly moves, counts for more.
    """
    short, middle = (
        each._replace(opacities=_OPACITIES * each.opacities, scales=_SCALES * each.scales)
        for each in (given.short_rates, given.middle_rates)
    )
    return replace(
        given,
        short_rates=short,
        middle_rates=middle,
        length_share=min(USUAL_VIEWS / len(setup.cameras), 1),  # more photos share the steps, and need more
        ssim_weight=_SSIM_WEIGHT,
    ).with_positions_at(_POSITIONS_WITH_LITTLE_OVERLAP if little_overlap else _POSITIONS)
