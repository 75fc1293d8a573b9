"""Decides on the features that need no flag, and come on where the capture calls for them."""

from collections.abc import Sequence
from dataclasses import replace

from mottle.scene.gaussians import Gaussians
from mottle.training.config.setup import Setup
from mottle.training.data.evidence import views_per_point
from mottle.training.data.lenses import are_from_many_cameras
from mottle.training.feature import Feature
from mottle.training.features.appearance_grid.feature import GRID, appearance_feature
from mottle.training.features.dropout import share_for_few_photos, share_for_overlap
from mottle.training.features.sky.feature import FEWEST_GAUSSIANS, Sky
from mottle.training.features.transients import Transients, are_found, can_judge
from mottle.training.init.points import FEWEST_POINTS
from mottle.training.optim.camera_optimization import POSE_VALUES, VALUES
from mottle.training.optim.state import TrainingState
from mottle.training.run.checkpoint import Checkpoint

# In a shorter run, what differs between the photos cannot be told from what is still to be learned.
_FEWEST_STEPS, _FEWEST_VISITS = 500, 10
_MOST_PHOTOS_FOR_GRID = 100  # more of them outvote the flare of one, and the grid would only cost time


def is_ordinary_but_for_views(setup: Setup) -> bool:
    """A static scene, from photos that show its surroundings too."""
    settings = setup.settings
    special = settings.surface or settings.appearance != "harmonics"
    return not (special or setup.capture.clip or setup.photos.transparent)


def is_ordinary(setup: Setup) -> bool:
    """The same, and not trained by the recipe for a few photos."""
    return is_ordinary_but_for_views(setup) and not setup.settings.views


def sky_for(setup: Setup, had_sky: bool | None) -> Sky | None:
    """A run that goes on from a scene or a checkpoint has a sky if that `had_sky`. For a new one it is None."""
    settings = setup.settings
    few = settings.views and len(setup.capture.points)  # `--views` drops the points that tell sky from wall
    usual = is_ordinary_but_for_views(setup) if few else is_ordinary(setup)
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


def grid_for(setup: Setup, sky: Sky | None, start: Gaussians | Checkpoint | None) -> Feature | None:
    """Flare and haze come from a bright sky in the picture, and make a camera on automatic change its exposure."""
    choice = setup.settings.appearance_grid
    if choice == "on" or (isinstance(start, Checkpoint) and GRID in start.state.groups):
        return appearance_feature(setup)
    if choice == "auto" and sky and len(setup.cameras) <= _MOST_PHOTOS_FOR_GRID and _has_time(setup):
        return replace(appearance_feature(setup), active=_has_exposures)
    return None


def transient_features(setup: Setup) -> list[Feature]:
    """On auto they cost nothing, unless a probe finds cause."""
    choice = setup.settings.ignore_transients
    if choice == "on":
        return [Transients(setup).feature]
    if choice == "auto" and is_ordinary(setup) and can_judge(setup) and _has_time(setup):
        transients = Transients(setup)
        return [transients.probe, replace(transients.feature, active=are_found)]
    return []


def is_photo_collection(setup: Setup) -> bool:
    """Whether each photo is likely to show other people, cars and weather, so that only what was matched lasts."""
    wanted = setup.settings.ignore_transients != "off" and is_ordinary(setup) and can_judge(setup)
    return wanted and are_from_many_cameras(setup.cameras)


def notes_on_disagreement(features: Sequence[Feature], state: TrainingState) -> list[str]:
    """On what has come on during the run."""
    notes = {
        are_found: "Some photos show things that the others do not, and those were discounted; "
        "--ignore-transients off prevents that.",
        _has_exposures: "Flare was learned apart from the scene; --appearance-grid off prevents that.",
    }
    return [
        note for test, note in notes.items() if any(each.active is test for each in features) and test(state)
    ]


def _has_time(setup: Setup) -> bool:
    steps = max(_FEWEST_STEPS, _FEWEST_VISITS * len(setup.cameras))
    return setup.settings.optimizer == "adam" and setup.limits.steps >= steps


def _has_exposures(state: TrainingState) -> bool:
    return GRID in state.groups or bool(state.camera_parameters[:, POSE_VALUES:VALUES].any())
