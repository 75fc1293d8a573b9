"""Serves folders to a browser on this machine, and counts what it sends."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit


@contextmanager
def serving(**folders: Path) -> Iterator[tuple[str, list[Path]]]:
    """Yield the address under which each folder has its name, and the files that have been asked for so far."""
    asked: list[Path] = []

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            name, _, rest = urlsplit(path).path[1:].partition("/")
            if name not in folders:
                return ""
            self.directory = str(folders[name])
            asked.append(Path(super().translate_path(f"/{rest}")))
            return str(asked[-1])

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
