"""Recordings take turns with what would break them. All but the last test mock CUDA."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from mottle import Renderer
from mottle.gpu import graph
from tests.scenes import random_gaussians, skewed_camera

CUDA = torch.device("cuda", 0)


@pytest.fixture
def events(monkeypatch):
    events = []

    recording = SimpleNamespace(
        capture_begin=lambda *_, **__: events.append("begin"),
        capture_end=lambda: events.append("end"),
        replay=lambda: events.append("replay"),
    )
    stream = SimpleNamespace(wait_stream=lambda _: None)
    monkeypatch.setattr(graph, "_recording_stream", lambda _: stream)
    answers = {
        "CUDAGraph": lambda: recording,
        "graph_pool_handle": lambda: None,
        "current_stream": lambda _: stream,
        "synchronize": lambda _: events.append("synchronize"),
        "empty_cache": lambda: events.append("empty_cache"),
    }
    for name in ("device", "stream"):
        answers[name] = nullcontext
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    return events


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (lambda: graph.record(lambda: None, CUDA), ["empty_cache", "begin", "end"]),
        (lambda: graph.synchronize(CUDA), ["synchronize"]),
        (graph.empty_cache, ["empty_cache"]),
    ],
)
def test_another_thread_waits_for_a_recording(other, expected, events):
    thread = threading.Thread(target=other)
    graph.record(lambda: (thread.start(), thread.join(0.1)), CUDA)
    thread.join()
    assert events == ["empty_cache", "begin", "end", *expected]


def test_work_on_the_host_runs_between_two_graphs_at_each_replay(events):
    replay = graph.record(lambda: graph.on_host(lambda: events.append("host")), CUDA)
    assert events == ["empty_cache", "begin", "end", "begin", "end"]
    events.clear()
    replay()
    assert events == ["replay", "host", "replay"]


def test_no_garbage_is_collected_during_a_recording_and_a_failed_one_holds_nothing(events):
    def fail():
        raise ValueError(f"collecting: {gc.isenabled()}")

    with pytest.raises(ValueError, match="collecting: False"):
        graph.record(fail, CUDA)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(graph.empty_cache).result(timeout=10)
    assert gc.isenabled()


def test_two_renderers_record_and_draw_on_two_threads(gpu):
    scene = random_gaussians(20_000).to(gpu.device)
    cameras = [skewed_camera(64 + 16 * size, 48) for size in range(20)]
    expected = [Renderer(scene).draw(camera).cpu() for camera in cameras]

    def draw(_):
        renderer = Renderer(scene)
        return [[renderer.draw(camera) for _ in range(8)][-1].cpu() for camera in cameras]  # each records

    with ThreadPoolExecutor(2) as pool:
        for images in pool.map(draw, range(2)):
            assert all(map(torch.equal, images, expected))
