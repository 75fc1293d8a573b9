from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

from mottle.viewer.frame_stream import IN_FLIGHT, AdaptiveResolution, FrameStream
from tests.viewer.subjects import decoded


def settled_scale(*, drawing=0.0, sending=0.0, latency=0.0):
    """Where the scale of a 1080p window ends up, given the seconds that a whole one would take."""
    resolution = AdaptiveResolution()
    for _ in range(30):
        share = resolution.scale_for(1920, 1080) ** 2
        resolution.record(
            1920 * 1080 * share, drawing=drawing * share, encoding=0, delivery=latency + sending * share
        )
    return resolution.scale_for(1920, 1080)


@pytest.mark.parametrize(
    ("costs", "scale"),
    [
        ({"drawing": 0.005}, 1),
        ({"drawing": 0.15}, 1 / 2),
        ({"drawing": 60}, 1 / 4),
        ({"sending": 0.6}, 1 / 2),
        ({"drawing": 0.005, "latency": 0.3}, 1),
    ],
)
def test_drafts_shrink_for_slow_drawing_or_a_narrow_link_but_not_for_distance(costs, scale):
    assert settled_scale(**costs) == scale


def test_a_slow_client_holds_back_frames_and_an_overtaken_frame_is_dropped():
    jobs, sent, arrival = [], [], Future()
    encoders = SimpleNamespace(submit=lambda *job: jobs.append(job))
    stream = FrameStream(encoders, lambda jpeg: sent.append(jpeg) or arrival, on_room=lambda: None)
    for number in range(IN_FLIGHT):
        assert stream.has_room
        stream.send(np.full((8, 8, 3), 50 * number, np.uint8))
    assert not stream.has_room
    function, *arguments = jobs.pop()
    function(*arguments)
    assert not stream.has_room
    arrival.set_result(0.01)
    assert stream.has_room
    for function, *arguments in jobs:
        function(*arguments)
    assert [decoded(jpeg).mean() for jpeg in sent] == [50 * (IN_FLIGHT - 1)]
