"""Decides on the features that need no flag, and come on where the capture calls for them."""

from mottle.training.config.setup import Setup
from mottle.training.data.evidence import views_per_point
from mottle.training.features.dropout import share_for_few_photos, share_for_overlap
from mottle.training.features.sky.feature import FEWEST_GAUSSIANS, Sky
from mottle.training.init.points import FEWEST_POINTS


def is_ordinary(setup: Setup) -> bool:
    """A static scene, from photos that show its surroundings too."""
    settings = setup.settings
    special = settings.surface or settings.views or settings.appearance != "harmonics"
    return not (special or setup.capture.clip or setup.photos.transparent)


def sky_for(setup: Setup, had_sky: bool | None) -> Sky | None:
    """A run that goes on from a scene or a checkpoint has a sky if that `had_sky`. For a new one it is None."""
    settings = setup.settings
    if settings.sky == "off" or had_sky is False or not is_ordinary(setup):
        return None
    if had_sky:
        return Sky(setup)
    if settings.background != "black" or setup.limits.max_gaussians < FEWEST_GAUSSIANS:
        return None  # whoever names a background wants that one
    return sky if (sky := Sky(setup)).is_seen() else None


def dropout_share(setup: Setup) -> float:
    settings = setup.settings
    if settings.dropout == "off":
        return 0.0
    if settings.views:
        return share_for_few_photos(settings.views)
    # Levenberg-Marquardt would undo its work, and without points nothing tells how the photos overlap.
    if not is_ordinary(setup) or settings.optimizer == "lm" or len(setup.capture.points) < FEWEST_POINTS:
        return 0.0
    return share_for_overlap(views_per_point([view.camera for view in setup.views], setup.capture.points))
