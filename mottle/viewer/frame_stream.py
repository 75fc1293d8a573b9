"""One client's stream of frames: encodes them off the drawing thread, and learns what size keeps up."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future

import numpy as np
import simplejpeg

from mottle.viewer.space import MAX_PIXELS

IN_FLIGHT = 3  # frames being encoded or on their way; more would only add delay
DRAFT_SECONDS = 1 / 30  # what one frame may cost while the camera moves
MIN_DRAFT_PIXELS = 400 * 225
SCALE_STEPS = 8  # a draft's size changes in steps, so that it does not shimmer


class AdaptiveResolution:
    """The number of pixels that can be drawn, encoded and delivered in time."""

    def __init__(self) -> None:
        self._pixels = float(MIN_DRAFT_PIXELS)
        self._latency = math.inf

    def scale_for(self, width: int, height: int) -> float:
        scale = math.sqrt(self._pixels / (width * height))
        return min(1.0, math.ceil(scale * SCALE_STEPS) / SCALE_STEPS)

    def record(self, pixels: int, *, drawing: float, encoding: float, delivery: float) -> None:
        """Take in the seconds that a frame spent in each stage. Stages overlap, so the slowest counts."""
        self._latency = min(self._latency, delivery)  # which a smaller frame would not shorten
        seconds = max(drawing, encoding / IN_FLIGHT, (delivery - self._latency) / IN_FLIGHT, 1e-6)
        affordable = min(max(pixels * DRAFT_SECONDS / seconds, MIN_DRAFT_PIXELS), MAX_PIXELS)
        self._pixels = math.sqrt(self._pixels * affordable)


class FrameStream:
    def __init__(
        self,
        encoders: Executor,
        deliver: Callable[[bytes | None], Future[float]],
        on_room: Callable[[], None],
    ) -> None:
        self.resolution = AdaptiveResolution()
        self._encoders, self._deliver, self._on_room = encoders, deliver, on_room
        self._lock = threading.Lock()
        self._submitted = self._finished = self._newest_sent = 0

    @property
    def has_room(self) -> bool:
        return self._submitted - self._finished < IN_FLIGHT

    def send(self, picture: np.ndarray, *, draft: bool = False, drawing: float | None = None) -> None:
        """Queue uint8 `picture` [H, W, 3]. If `drawing` gives the seconds that it took, it steers the resolution."""
        self._submitted += 1
        self._encoders.submit(self._encode, self._submitted, picture, draft, drawing)

    def count_in(self) -> None:
        """Let what has just been sent another way take up a frame's room, until it has arrived."""
        self._submitted += 1
        self._deliver(None).add_done_callback(lambda _: self._finish())

    def _encode(self, number: int, picture: np.ndarray, draft: bool, drawing: float | None) -> None:
        start, pixels = time.perf_counter(), picture.shape[0] * picture.shape[1]
        quality, chroma = (80, "420") if draft else (92, "444")
        jpeg = simplejpeg.encode_jpeg(picture, quality, colorsubsampling=chroma)
        encoding = time.perf_counter() - start

        def arrived(delivery: Future[float]) -> None:
            if drawing is not None and not delivery.cancelled():
                self.resolution.record(pixels, drawing=drawing, encoding=encoding, delivery=delivery.result())
            self._finish()

        with self._lock:
            overtaken = number < self._newest_sent
            if not overtaken:
                self._newest_sent, delivery = number, self._deliver(jpeg)
        if overtaken:
            self._finish()
        else:
            delivery.add_done_callback(arrived)

    def _finish(self) -> None:
        with self._lock:
            self._finished += 1
        self._on_room()
