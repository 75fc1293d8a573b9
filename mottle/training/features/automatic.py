"""Decides on the features that need no flag, and come on where the capture calls for them."""

from collections.abc import Sequence
from dataclasses import replace

from mottle.training.config.setup import Setup
from mottle.training.data.evidence import views_per_point
from mottle.training.feature import Feature
from mottle.training.features.appearance_grid import appearance_feature
from mottle.training.features.dropout import share_for_few_photos, share_for_overlap
from mottle.training.features.sky.feature import FEWEST_GAUSSIANS, Sky
from mottle.training.features.transients import Transients, are_found, can_judge
from mottle.training.init.points import FEWEST_POINTS
from mottle.training.optim.camera_optimization import POSE_VALUES, VALUES
from mottle.training.optim.state import TrainingState

# In a shorter run, the scene itself is still in error when the probe looks.
_FEWEST_STEPS, _FEWEST_VISITS = 500, 10


def is_ordinary(setup: Setup) -> bool:
    """A static scene, from photos that show its surroundings too."""
    settings = setup.settings
    special = settings.surface or settings.views or settings.appearance != "harmonics"
    return not (special or setup.capture.clip or setup.photos.transparent)


def sky_for(setup: Setup, had_sky: bool | None) -> Sky | None:
    """A run that goes on from a scene or a checkpoint has a sky if that `had_sky`. For a new one it is None."""
    settings = setup.settings
    few = settings.views and len(setup.capture.points)  # `--views` drops the points that tell sky from wall
    usual = is_ordinary(replace(setup, settings=replace(settings, views=None)) if few else setup)
    if settings.sky == "off" or had_sky is False or not usual:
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


def features_for_disagreement(setup: Setup) -> list[Feature]:
    """Those for photos that no one scene can match. On auto they cost nothing unless a probe finds cause.

    The grid also waits for uneven exposure: flare and haze come with that, and passers-by alone do not.
    """
    settings = setup.settings
    possible = is_ordinary(setup) and can_judge(setup) and settings.optimizer == "adam"
    probed = possible and setup.limits.steps >= max(_FEWEST_STEPS, _FEWEST_VISITS * len(setup.cameras))
    wanted = {"on", "auto"} if probed else {"on"}
    features = []
    if settings.appearance_grid in wanted:
        grid = appearance_feature(setup)
        features.append(grid if settings.appearance_grid == "on" else replace(grid, active=_is_uneven_too))
    waits = probed and "auto" in (settings.ignore_transients, settings.appearance_grid)
    if waits or settings.ignore_transients == "on":
        transients = Transients(setup)
        features += [transients.probe] if waits else []
        if settings.ignore_transients in wanted:
            always = settings.ignore_transients == "on"
            features.append(replace(transients.feature, active=None if always else are_found))
    return features


def notes_on_disagreement(features: Sequence[Feature], state: TrainingState) -> list[str]:
    """On what the probe has switched on."""
    notes = {
        are_found: "Some photos show things that the others do not, and those were discounted; "
        "--ignore-transients off prevents that.",
        _is_uneven_too: "Each photo was given an appearance grid; --appearance-grid off prevents that.",
    }
    return [
        note for test, note in notes.items() if any(each.active is test for each in features) and test(state)
    ]


def _is_uneven_too(state: TrainingState) -> bool:
    return are_found(state) and bool(state.camera_parameters[:, POSE_VALUES:VALUES].any())
