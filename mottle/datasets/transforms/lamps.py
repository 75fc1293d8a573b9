"""The point light of a frame, as the captures of NRHints and GS³ give it."""

from mottle.datasets.capture import PhotoLamp
from mottle.datasets.json_files import Entry
from mottle.datasets.points import MAX_COORDINATE


def lamp_of(frame: Entry) -> PhotoLamp | None:
    if "pl_pos" not in frame.fields:
        return None
    position = frame.array("pl_pos", (3,))
    if abs(position).max() > MAX_COORDINATE:
        raise frame.error("has a pl_pos that is absurdly large")
    if "pl_intensity" not in frame.fields:
        return PhotoLamp(tuple(position.tolist()))
    is_list = isinstance(frame.fields["pl_intensity"], list)
    intensity = frame.array("pl_intensity", (3,)).tolist() if is_list else [frame.number("pl_intensity")] * 3
    if min(intensity) < 0 or not 1e-20 < max(intensity) < 1e20:
        raise frame.error("has a pl_intensity that is negative, zero or absurd")
    return PhotoLamp(tuple(position.tolist()), tuple(intensity))
