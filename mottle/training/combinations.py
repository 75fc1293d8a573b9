"""Which ways of training do not go together. Those that the settings alone reveal are in settings.py."""

from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.training.settings import TrainSettings


def refuse_unsupported(capture: Capture, settings: TrainSettings, ranks: int, *, one_camera: bool) -> None:
    if ranks > 1 and settings.optimizer == "lm":
        raise InputError("--optimizer lm runs on one device. Train with Adam, then --resume with it on one.")
    if ranks > 1 and settings.blocks > 1:
        raise InputError("Blocks take turns on one device. Leave out --gpus or --blocks.")
    if ranks > 1 and settings.term_flag:
        raise InputError(f"{settings.term_flag} trains on one device. Leave out it or --gpus.")
    if capture.clip is None:
        return
    if settings.optimizer == "lm":
        raise InputError(
            f"{capture.path} is a moving scene, and --optimizer lm fits static ones only. "
            "Leave --optimizer out, or pass --motion none."
        )
    if settings.surfels:
        raise InputError(
            f"{capture.path} is a moving scene, and --surfels trains static ones only. Leave --surfels out."
        )
    if settings.blocks > 1:
        raise InputError(
            f"{capture.path} is a moving scene, and --blocks trains static ones only. Leave --blocks out, "
            "or pass --motion none. A long clip from a rig trains a stretch at a time by itself."
        )
    if settings.batch > 1 and one_camera:
        raise InputError(
            f"{capture.path} is filmed by one moving camera, which trains one photo at a time. "
            "Leave out --batch."
        )
