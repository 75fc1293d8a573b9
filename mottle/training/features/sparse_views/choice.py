"""Decides whether a run takes the recipe for a few photos without `--views`."""

from collections.abc import Sequence
from dataclasses import replace

from mottle.datasets.capture import Capture, View
from mottle.datasets.depth_model import MODEL_MAPS
from mottle.datasets.depths import OWN_MAPS
from mottle.datasets.one_photo import ONE_PHOTO
from mottle.datasets.predictions import PREDICTIONS
from mottle.datasets.solved import is_solved
from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians
from mottle.training.features import focal_length
from mottle.training.features.sparse_views.feature import most_sh_degree
from mottle.training.run.checkpoint import Checkpoint
from mottle.training.settings import TrainSettings

MOST_PHOTOS = 8


def with_few_photos(
    settings: TrainSettings, capture: Capture, views: Sequence[View], start: Gaussians | Checkpoint | None
) -> TrainSettings:
    """If the capture has few photos, with `views` set to those that train, and with any depth maps that it implies.

    A resumed run goes on as it began, and a scene to start from is never robbed of its harmonics.
    """
    if (
        settings.depths is None
        and settings.depth_model != TrainSettings.depth_model
        and capture.layout != ONE_PHOTO
    ):
        raise InputError("--depth-model has no effect by itself. Add --depths model, or leave it out.")
    if settings.views is not None:
        # It drops the points, and without them shading and occlusion pass for exposure.
        return replace(settings, exposure="off") if settings.exposure == "auto" else settings
    if settings.few_photos == "off" or len(capture.views) > MOST_PHOTOS:
        return settings
    implied = {ONE_PHOTO: MODEL_MAPS, PREDICTIONS: OWN_MAPS if all(view.depth for view in views) else None}
    few = replace(settings, views=len(views), depths=settings.depths or implied.get(capture.layout))
    if settings.refine_focal == "auto" and _has_rough_lenses(few, capture, start):
        few = replace(few, refine_focal="on")
    if isinstance(start, Checkpoint):
        return few if start.beginning.few_photos else settings
    special = (
        capture.clip
        or settings.blocks > 1
        or settings.model != "splats"
        or any(view.cut_from for view in views)
    )
    richer = start is not None and start.sh_degree > most_sh_degree(few)
    return settings if special or richer or (len(views) == 1 and few.depths is None) else few


def _has_rough_lenses(
    settings: TrainSettings, capture: Capture, start: Gaussians | Checkpoint | None
) -> bool:
    """Whether the focal lengths were estimated from these few photos, and can be polished with their poses."""
    if isinstance(start, Checkpoint):
        return focal_length.NAME in start.state.groups
    estimated = capture.layout == PREDICTIONS or is_solved(capture.path)
    return (
        estimated and settings.views != 1 and settings.optimizer == "adam" and settings.refine_poses != "off"
    )
