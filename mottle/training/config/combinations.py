"""Which features of training do not go together, and why. All other pairs do. Imports no torch."""

from collections.abc import Collection

from mottle.errors import InputError

RIG, ONE_CAMERA = "a moving scene from a rig", "a moving scene from one camera"
GPUS, LM, BLOCKS, BATCH = "--gpus", "--optimizer lm", "--blocks", "--batch"
SURFACE, SURFELS, DEPTHS, APPEARANCE, VIEWS = "--surface", "--surfels", "--depths", "--appearance", "--views"
ANCHORS = "--model anchors"

_MOVING = (RIG, ONE_CAMERA)
_RULES = (
    ((LM,), (BLOCKS,), "it needs the whole scene on the device"),
    ((BLOCKS,), (RIG,), "its densification draws the whole scene at an instant"),
    ((BLOCKS,), (ONE_CAMERA,), "its deformation can carry any Gaussian into any view"),
    ((ANCHORS,), (GPUS, *_MOVING), "it is for a static scene on one device"),
    ((ANCHORS,), (LM, APPEARANCE, VIEWS), "that works on the harmonics, which anchors replace"),
    (
        (ANCHORS,),
        (SURFELS, SURFACE),
        "that flattens each Gaussian in place, and a network gives their shapes",
    ),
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


def refuse_clashes(features: Collection[str]) -> None:
    for (flag, other), reason in REFUSED.items():
        if flag in features and other in features:
            remedy = (
                f"Leave out {flag}, or pass --motion none." if other in _MOVING else "Leave out one of them."
            )
            way_round = _WAYS_ROUND.get((flag, other), "")
            raise InputError(f"{flag} does not go with {other}: {reason}. {remedy} {way_round}".rstrip())
