"""The near plane of a free camera, in a capture whose own cameras needed a far one to see past their rig."""

from collections.abc import Sequence
from statistics import median

from mottle.scene.camera import Camera
from mottle.scene.framing import Frame
from mottle.scene.similarity import as_float64

USUAL_NEAR = 0.05  # of the subject's radius; no near plane up to this was chosen to hide anything
MOST_CLEARANCE = 0.5


def clearance(frame: Frame, cameras: Sequence[Camera]) -> float:
    """The share of its distance to the centre within which a camera draws nothing; 0 for most captures.

    A share, so that one can still come close to the subject.
    """
    if not cameras or (near := median(camera.near for camera in cameras)) <= USUAL_NEAR * frame.radius:
        return 0.0
    distance = median(float((as_float64(camera.position) - frame.center).norm()) for camera in cameras)
    return near / max(distance, near / MOST_CLEARANCE)
