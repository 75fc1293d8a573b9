"""Tells whether the frames show a moving scene, and by which camera of a rig each was taken."""

from collections import Counter
from dataclasses import replace

from mottle.datasets.assembly import PosedPhoto
from mottle.datasets.json_files import Entry
from mottle.datasets.lens import MAX_PARAMETER
from mottle.datasets.notes import counted, listed
from mottle.datasets.timing import MAX_TIME, USUAL_RATE
from mottle.errors import InputError

CAMERA_KEYS = ("camera", "camera_id", "cam_id")


def time_of(frame: Entry) -> float | None:
    try:
        time = frame.number("time") if "time" in frame.fields else None
    except InputError:
        return None
    return time if time is not None and abs(time) < MAX_TIME else None


def moves(train: list[Entry], notes: list[str]) -> bool:
    """Files of still scenes have times too: the same on every frame, dates, or left over on a few."""
    if not any("time" in frame.fields for frame in train):
        return False
    times = [time for time in map(time_of, train) if time is not None]
    if 2 * len(times) <= len(train):
        cause = f"only {len(times):,} of {counted(len(train), 'training frame')} give a finite number"
    elif len(set(times)) == 1:
        cause = "every training frame gives the same"
    else:
        return True
    notes.append(f"The frames have times, which are ignored: {cause}. The scene is taken to be still.")
    return False


def with_times(frames: list[Entry], notes: list[str]) -> list[Entry]:
    """Those of a moving scene's frames that say when they were taken."""
    if lost := [frame.name for frame in frames if time_of(frame) is None]:
        notes.append(f"Skipped {counted(len(lost), 'frame')} with no finite time: {listed(lost)}.")
    return [frame for frame in frames if time_of(frame) is not None]


def rate_of(frame: Entry) -> float:
    if not 1 / MAX_PARAMETER < (rate := frame.number("fps", USUAL_RATE)) < MAX_PARAMETER:
        raise frame.error(f"has fps = {rate:g}, which is no frame rate", "Give the frames in a second.")
    return rate


def camera_of(frame: Entry) -> str | None:
    names = (frame.fields.get(key) for key in CAMERA_KEYS)
    return next((str(name) for name in names if isinstance(name, str | int)), None)


def with_rig(shots: list[PosedPhoto]) -> list[PosedPhoto]:
    """Unless every frame names its camera, fixed cameras are told apart by their poses, which repeat."""
    names = [shot.rig_camera for shot in shots]
    if None in names or not _is_rig(names):
        poses = [(shot.camera_from_world.round(6) + 0.0).tobytes() for shot in shots]
        numbers = {pose: number for number, pose in enumerate(dict.fromkeys(poses))}
        names = [f"cam{numbers[pose]:0{len(str(len(numbers)))}}" for pose in poses]
        # One camera that pauses repeats its pose too, but is never in two places at once.
        if not _is_rig(names) or len({shot.time for shot in shots}) == len(shots):
            names = [None] * len(shots)
    return [replace(shot, rig_camera=name) for shot, name in zip(shots, names, strict=True)]


def _is_rig(names: list[str | None]) -> bool:
    """Whether there are several cameras, of which most took several photos."""
    counts = Counter(names).values()
    return len(counts) > 1 and 2 * sum(count > 1 for count in counts) > len(counts)
