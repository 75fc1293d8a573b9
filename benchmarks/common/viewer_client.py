"""A client that speaks viser's protocol without a browser, for benchmarks/viewer/frames.py and for tests."""

import json
import math
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import simplejpeg
import viser
import zstandard
from viser.transforms import SO3
from websockets import ConnectionClosed, Origin, Subprotocol
from websockets.sync.client import connect

WIDTH, HEIGHT = 1920, 1080
MOVES_PER_SECOND = 250  # more than can be served. A browser reports 50.
WARM_UP_SECONDS = 1.5
PATIENCE = 120  # seconds


class Client:
    def __init__(self, url: str, *, origin: str | None = None) -> None:
        self.messages: list[dict[str, Any]] = []  # all that has arrived, but for the frames
        self.frames: list[tuple[float, bytes]] = []  # when each arrived, and its JPEG
        self.socket = connect(
            url.replace("http", "ws", 1),
            subprotocols=[Subprotocol(f"viser-v{viser.__version__}")],
            origin=None if origin is None else Origin(origin),
            max_size=None,
            compression=None,
            proxy=None,
            open_timeout=PATIENCE,
            ping_interval=None,
        )
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self) -> None:
        with suppress(ConnectionClosed):
            for packet in self.socket:
                size = int.from_bytes(packet[8:16], "little")
                for message in msgspec.msgpack.decode(zstandard.decompress(packet[16 : 16 + size]))[
                    "messages"
                ]:
                    if message["type"] == "BackgroundImageMessage" and message["rgb_data"]:
                        self.frames.append((time.perf_counter(), message["rgb_data"]))
                    else:
                        self.messages.append(message)

    def of_type(self, kind: str) -> list[dict[str, Any]]:
        return [message for message in self.messages if message["type"] == kind]

    def wait_for_page(self, seconds: float = PATIENCE) -> None:
        deadline = time.monotonic() + seconds
        while not self.of_type("ReplayDoneMessage"):
            if time.monotonic() > deadline:
                raise TimeoutError("The viewer did not send its page.")
            time.sleep(0.01)

    def send(self, kind: str, **fields: Any) -> None:
        self.socket.send(msgspec.msgpack.encode({"type": kind, **fields}))

    def set(self, label: str, value: Any = True) -> None:
        """Give the control with this label a value. A button's is True."""
        [uuid] = {each["uuid"] for each in self.messages if each.get("props", {}).get("label") == label}
        self.send("GuiUpdateMessage", uuid=uuid, updates={"value": value})

    def gesture(
        self,
        kind: str,
        points: Sequence[Sequence[float]] = (),
        window: Sequence[int] = (WIDTH, HEIGHT),
        **fields: Any,
    ) -> None:
        """As the page's own script reports a stroke, a click, a drag or an action."""
        self.send(
            "GestureMessage", content=json.dumps({"kind": kind, "points": points, "window": window, **fields})
        )

    def orbit_to(self, angle: float, width: int = WIDTH, height: int = HEIGHT, **overrides: Any) -> None:
        """Report the first view, turned by `angle` about the vertical axis."""
        turn = SO3.from_z_radians(float(angle))
        position = turn @ np.array(self.of_type("SetCameraPositionMessage")[0]["position"])
        target = turn @ np.array(self.of_type("SetCameraLookAtMessage")[0]["look_at"])
        forward = (target - position) / np.linalg.norm(target - position)
        right = np.cross(forward, (0, 0, 1)) / math.hypot(*forward[:2])
        fields = {
            "wxyz": SO3.from_matrix(np.stack([right, np.cross(forward, right), forward], 1)).wxyz.tolist(),
            "position": position.tolist(),
            "look_at": target.tolist(),
            "up_direction": [0.0, 0.0, 1.0],
            "fov": self.of_type("SetCameraFovMessage")[0]["fov"],
            "near": 0.01,
            "far": 1000.0,
            "image_width": width,
            "image_height": height,
        }
        self.send("ViewerCameraMessage", **fields | overrides)

    def close(self) -> None:
        self.socket.close()
        self.reader.join()


def wait_for_frame(client: Client) -> None:
    client.orbit_to(0)
    while not client.frames and client.reader.is_alive():  # the first one may have to wait for a compiler
        for notice in client.of_type("NotificationShowMessage"):
            sys.exit(f"{notice['props']['title']}: {notice['props']['body']}")
        time.sleep(0.01)


def orbit(client: Client, seconds: float) -> dict[str, Any]:
    """Go once around the scene in `seconds`, and count the frames that arrive meanwhile."""
    wait_for_frame(client)
    client.set("Adapt resolution", False)
    start = time.perf_counter() + WARM_UP_SECONDS
    while (now := time.perf_counter()) < start + seconds:
        client.orbit_to(2 * math.pi * (now - start) / seconds)
        time.sleep(1 / MOVES_PER_SECOND)
    jpegs = [jpeg for arrived, jpeg in client.frames if start <= arrived < start + seconds]
    return {
        "frames_per_second": len(jpegs) / seconds,
        "distinct_frames": len(set(jpegs)),
        "frames": len(jpegs),
        "sizes": sorted({"{1}x{0}".format(*simplejpeg.decode_jpeg_header(jpeg)) for jpeg in jpegs}),
        "kilobytes_per_frame": sum(map(len, jpegs)) / max(len(jpegs), 1) / 1000,
    }


def idle(client: Client) -> dict[str, Any]:
    """Say when the scene shows, then watch without moving until standard input is closed."""
    wait_for_frame(client)
    print("ready", flush=True)
    sys.stdin.read()
    return {"frames": len(client.frames), "messages": len(client.messages)}


def main(arguments: Sequence[str]) -> None:
    """URL, and either the seconds of an orbit or nothing, to stay idle."""
    client = Client(arguments[0])
    client.wait_for_page()
    print(json.dumps(orbit(client, float(arguments[1])) if arguments[1:] else idle(client)))
    client.close()


if __name__ == "__main__":
    main(sys.argv[1:])
