"""A viser server with its doors shut, and a faster way to send it frames.

Every use of viser's internals is in this file, which is why pyproject.toml pins its minor version.
"""

import asyncio
import errno
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn

import rich
import viser
import websockets.asyncio.server
from viser import _icons, _messages
from websockets import ConnectionClosed, Request, Response
from websockets.asyncio.server import ServerConnection

from mottle.errors import InputError, MottleError
from mottle.viewer.access import LOOPBACK, Access

PORTS_TRIED = 100

# Viser buffers an upload of any size, even when the page has no upload button.
_UPLOADS = (_messages.FileTransferStartUpload, _messages.FileTransferPart)
_SHARING = (_messages.ShareUrlRequest, _messages.ShareUrlDisconnect)
_STARTING = threading.Lock()


@dataclass
class GestureMessage(_messages.Message, include_in_scene_serialization=False):
    """From the page's own script. Viser finds the class by its name."""

    content: str


_messages.Message._subclass_from_type_string.cache_clear()  # another server may have listed the classes before


class PrivateServer(viser.ViserServer):
    """Opens no share tunnel, takes no uploads, answers only whom its `Access` lets in, and prints nothing."""

    def __init__(self, host: str = LOOPBACK, port: int = 0, allowed_hosts: Sequence[str] = ()) -> None:
        self.access = Access(host, allowed_hosts)
        port, self._stopping = _free_port(host, port), False
        with _quiet(), _guarding(self.access) as guarded:
            super().__init__(host=host, port=port, verbose=False)
        if not guarded.is_set():
            self.stop()
            raise MottleError(
                "This release of viser cannot be kept private. Reinstall Mottle's dependencies."
            )
        for message in (*_SHARING, *_UPLOADS):
            self._websock_server.unregister_handler(message)
        self._websock_server.on_client_connect(self._prepare)
        self.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)

    def request_share_url(self, verbose: bool = True) -> NoReturn:
        raise InputError("Mottle's viewer opens no public tunnel. Forward its port over SSH instead.")

    def stop(self) -> None:
        # Viser would drop unfinished callbacks with its loop, and asyncio would complain of each.
        asyncio.run_coroutine_threadsafe(self._cancel_callbacks(), self.get_event_loop()).result()
        with _quiet():
            super().stop()

    def run_script(self, client: viser.ClientHandle, source: str) -> None:
        client._websock_connection.queue_message(_messages.RunJavascriptMessage(source=source))

    def on_gesture(self, callback: Callable[[viser.ClientHandle, str], None]) -> None:
        """`callback` runs on the server's thread, in order with the client's other messages."""

        async def heard(client_id: int, message: GestureMessage) -> None:
            if (client := self.get_clients().get(client_id)) and isinstance(message.content, str):
                callback(client, message.content)

        self._websock_server.register_handler(GestureMessage, heard)

    def soon(self, action: Callable[[], object]) -> None:
        """From any thread, have the server's thread run `action`, unless it is stopping."""
        self.get_event_loop().call_soon_threadsafe(lambda: None if self._stopping else action())

    def every(self, seconds: float, action: Callable[[], None]) -> None:
        def tick() -> None:
            action()
            self.later(seconds, tick)

        self.soon(lambda: self.later(seconds, tick))

    def later(self, seconds: float, action: Callable[[], None]) -> asyncio.TimerHandle:
        """From the server's thread, have it run `action` then, unless it is stopping."""
        return self.get_event_loop().call_later(seconds, lambda: None if self._stopping else action())

    async def _cancel_callbacks(self) -> None:
        self._stopping = True
        for task in asyncio.all_tasks():
            if getattr(task.get_coro(), "__name__", "") in ("_handle_incoming_message", "_deliver"):
                task.cancel()

    def resend(self, control: Any) -> None:
        """Tell every client a control's value. Assigning it sends nothing, if it is the one held here."""
        message = _messages.GuiUpdateMessage(control._impl.uuid, {"value": control.value})
        self._websock_server.queue_message(message)

    def send_frame(self, client: viser.ClientHandle, jpeg: bytes | None) -> Future[float]:
        """Fill the client's window with `jpeg`, if any. The result is the seconds until all has arrived there.

        Viser's own call would encode the image itself, and would not tell when it has arrived.
        """
        return asyncio.run_coroutine_threadsafe(self._deliver(client, jpeg), self.get_event_loop())

    async def _deliver(self, client: viser.ClientHandle, jpeg: bytes | None) -> float:
        start = time.perf_counter()
        websocket = self._websock_server._live_connections.get(client.client_id)
        outbox = client._websock_connection.get_message_buffer()
        if websocket is None or outbox.done:
            return 0.0
        if jpeg is not None:
            outbox.push(_messages.BackgroundImageMessage(format="jpeg", rgb_data=jpeg, depth_data=None))
        while outbox.message_from_id and not outbox.done:
            outbox.flush()
            await asyncio.sleep(0.001)
        try:
            await (await websocket.ping())  # answered once all that was sent before it has been read
        except ConnectionClosed:
            return 0.0
        return time.perf_counter() - start

    async def _prepare(self, connection: Any) -> None:
        for message in _UPLOADS:
            connection.unregister_handler(message)
        # A client may leave at any moment, so a message that comes too late deserves no warning.
        connection.get_message_buffer()._warned_push_after_done = True


@contextmanager
def _guarding(access: Access) -> Iterator[threading.Event]:
    """A viser server that starts in here checks every request from its first. The event tells that one did.

    Viser has no hook for this, so the function with which it starts listening is replaced meanwhile.
    """
    guarded = threading.Event()
    with _STARTING:
        serve = websockets.asyncio.server.serve

        def guarded_serve(handler: Any, *arguments: Any, **options: Any) -> Any:
            if getattr(handler, "__module__", "").startswith("viser."):
                options["process_request"] = partial(_answer, access, options["process_request"])
                guarded.set()
            return serve(handler, *arguments, **options)

        websockets.asyncio.server.serve = guarded_serve  # type: ignore[assignment, misc]
        try:
            yield guarded
        finally:
            websockets.asyncio.server.serve = serve  # type: ignore[misc]


def _answer(
    access: Access, serve_file: Callable[..., Response | None], connection: ServerConnection, request: Request
) -> Response | None:
    """The response to a request for the page or for the websocket. None lets the websocket open."""
    if refusal := access.refusal(request.path, request.headers, connection.local_address[0]):
        return connection.respond(HTTPStatus.FORBIDDEN, refusal + "\n")
    path, _, query = request.path.partition("?")
    if query and "Upgrade" not in request.headers:
        # A query can tell viser's page to obey another server, which could then run its scripts as ours.
        response = connection.respond(HTTPStatus.SEE_OTHER, "")
        response.headers["Location"] = "./" + path.rpartition("/")[2]
        return response
    return serve_file(connection, Request(path[len(access.prefix) :], request.headers))


def icon_svg(icon: Any) -> str:
    """One of `viser.Icon`."""
    return _icons.svg_from_icon(icon)


def sendable(text: str) -> str:
    """A file name need not be valid Unicode, and one such message would break every connection."""
    return text.encode(errors="backslashreplace").decode()


def _free_port(host: str, first: int) -> int:
    """The first free port from `first` on. Viser would wait for ever on an address that it cannot bind."""
    if not 0 <= first <= 65535:
        raise InputError(f"--port {first} is not a port. Give 1 to 65535, or 0 for any free one.")
    if not host:
        raise InputError("--host is empty. Leave it out, or give an address of this machine.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in range(first, min(first + PORTS_TRIED, 65536)):
        try:
            socket.create_server((host, port), family=family).close()
            return port
        except OSError as error:
            reserved = error.errno == errno.EACCES and port > 1023  # by Windows, for Hyper-V or WSL
            if error.errno != errno.EADDRINUSE and not reserved:
                raise InputError(
                    f"Cannot serve the viewer on {host}, port {port}: {error.strerror}. "
                    "Give --host an address of this machine, and --port a number above 1023."
                ) from error
    raise InputError(f"Ports {first} to {port} on {host} are all in use. Choose another with --port.")


@contextmanager
def _quiet() -> Iterator[None]:
    """Viser announces its start and stop on rich's global console, whatever `verbose` says."""
    console = rich.get_console()
    was_quiet, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = was_quiet
