"""Adds Mottle's toolbar, overlay and style to each client's page, and keeps them up to date."""

import json
import threading
from importlib.resources import files
from typing import Any

import viser

from mottle.viewer.connection import PrivateServer, icon_svg
from mottle.viewer.editing.actions import ACTIONS

SCRIPTS = ("overlay.js", "pointer.js", "toolbar.js", "start.js")


class Pages:
    def __init__(self, server: PrivateServer, title: str) -> None:
        folder = files("mottle.viewer") / "page"
        actions = [action._asdict() | {"icon": action.icon and icon_svg(action.icon)} for action in ACTIONS]
        setup = {
            "title": title,
            "style": (folder / "style.css").read_text(encoding="utf-8"),
            "actions": actions,
        }
        sources = [(folder / name).read_text(encoding="utf-8") for name in SCRIPTS]
        self._script = "\n".join([f"const setup = {json.dumps(setup)};", *sources])
        self._server, self._state, self._lock = server, "", threading.Lock()
        self._clients: dict[int, viser.ClientHandle] = {}  # those that have the script
        server.on_client_connect(self._join)
        server.on_client_disconnect(self._leave)

    def show(self, **state: Any) -> None:
        call = f"mottle.show({json.dumps(state)});"
        with self._lock:
            if call != self._state:
                self._state = call
                for client in self._clients.values():
                    self._server.run_script(client, call)

    async def _join(self, client: viser.ClientHandle) -> None:
        with self._lock:
            self._clients[client.client_id] = client
            self._server.run_script(client, self._script)
            self._server.run_script(client, self._state)

    async def _leave(self, client: viser.ClientHandle) -> None:
        with self._lock:
            self._clients.pop(client.client_id, None)
