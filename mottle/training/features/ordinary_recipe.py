"""Adapts the learning rates and the loss to what an ordinary capture's photos can pin down."""

from dataclasses import replace
from statistics import median

from mottle.training.config.limits import USUAL_VIEWS
from mottle.training.config.setup import Setup
from mottle.training.optim.schedule import Hyperparameters

_USUAL_FOCAL_LENGTH = 0.85  # over the photo's longest side; about 30 mm on full frame
_FEW_VIEWS_HARMONICS = 0.6  # on their learning rate
_OPACITIES, _SCALES = 0.35, 1.5  # on theirs, with uneven exposures
_SSIM_WEIGHT = 0.35


def adapted(given: Hyperparameters, setup: Setup, *, little_overlap: bool, sky: bool) -> Hyperparameters:
    """With `little_overlap`, few photos see a typical point, and fast harmonics would overfit them."""
    if little_overlap:
        given = replace(given, harmonics_factor=_FEW_VIEWS_HARMONICS * given.harmonics_factor)
    given = _for_the_lens(given, setup)
    return _for_uneven_exposures(given, setup, sky) if given.exposure_first else given


def _for_the_lens(given: Hyperparameters, setup: Setup) -> Hyperparameters:
    """A long lens magnifies each move of a Gaussian. Fine texture then never settles, and haze takes its place."""
    focal_length = median(each.fx / max(each.width, each.height) for each in setup.cameras)
    return given.with_positions_at(min(_USUAL_FOCAL_LENGTH / focal_length, 1))


def _for_uneven_exposures(given: Hyperparameters, setup: Setup, sky: bool) -> Hyperparameters:
    """Opacity can imitate exposure: a veil tints one photo, and a see-through surface is darker over black.

    So opacities learn slowly, and sizes take over their work. SSIM, which brightness hardly moves, counts for more.
    The penalty that clears a `sky` needs the opacities' full rate.
    """
    opacities = 1 if sky else _OPACITIES
    short, middle = (
        each._replace(opacities=opacities * each.opacities, scales=_SCALES * each.scales)
        for each in (given.short_rates, given.middle_rates)
    )
    return replace(
        given,
        short_rates=short,
        middle_rates=middle,
        length_share=min(USUAL_VIEWS / len(setup.cameras), 1),  # each photo is visited only so often
        ssim_weight=_SSIM_WEIGHT,
    )
