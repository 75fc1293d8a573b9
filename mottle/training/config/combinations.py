"""Which features of training do not go together, and why. All other pairs do. Imports no torch."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from mottle.errors import InputError

if TYPE_CHECKING:
    from mottle.datasets.capture import Capture
    from mottle.training.settings import TrainSettings

RIG, ONE_CAMERA = "a moving scene from a rig", "a moving scene from one camera"
GPUS, LM, BLOCKS, BATCH = "--gpus", "--optimizer lm", "--blocks", "--batch"
SURFACE, SURFELS, DEPTHS, APPEARANCE, VIEWS = "--surface", "--surfels", "--depths", "--appearance", "--views"

_MOVING = (RIG, ONE_CAMERA)
_FEATURES = (SURFACE, SURFELS, DEPTHS, APPEARANCE, VIEWS)
_RULES = (
    ((*_FEATURES, LM), (BLOCKS,), "it needs the whole scene on the device"),
    ((BLOCKS,), (GPUS,), "it trains on one device"),
    ((BATCH,), (BLOCKS,), "that trains one photo at a time"),
    ((BLOCKS,), _MOVING, "it is for static ones only"),
    ((LM,), _MOVING, "its Jacobian has no terms for motion"),
    (
        (SURFELS,),
        _MOVING,
        "a disc is laid flat by renaming its axes, which would change how it turns over time",
    ),
    ((VIEWS,), _MOVING, "stereo between a few photos needs a scene that stands still"),
)
REFUSED = {(flag, other): reason for flags, others, reason in _RULES for flag in flags for other in others}
_WAYS_ROUND = {
    (BLOCKS, RIG): "A long clip from a rig trains one time window after another by itself.",
}


def features_of(settings: "TrainSettings", ranks: int = 1) -> set[str]:
    given = {
        GPUS: ranks > 1,
        LM: settings.optimizer == "lm",
        BLOCKS: settings.blocks > 1,
        BATCH: settings.batch > 1,
        SURFACE: settings.surface,
        SURFELS: settings.surfels,
        DEPTHS: settings.depths is not None,
        APPEARANCE: settings.appearance != "harmonics",
        VIEWS: settings.views is not None,
    }
    return {feature for feature, is_given in given.items() if is_given}


def refuse_clashes(features: Collection[str]) -> None:
    for (flag, other), reason in REFUSED.items():
        if flag in features and other in features:
            remedy = (
                f"Leave out {flag}, or pass --motion none." if other in _MOVING else "Leave out one of them."
            )
            way_round = _WAYS_ROUND.get((flag, other), "")
            raise InputError(f"{flag} does not go with {other}: {reason}. {remedy} {way_round}".rstrip())


def refuse_unsupported(
    capture: "Capture", settings: "TrainSettings", ranks: int, *, one_camera: bool
) -> None:
    kind = {ONE_CAMERA if one_camera else RIG} if capture.clip else set()
    refuse_clashes(features_of(settings, ranks) | kind)
