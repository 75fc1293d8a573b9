"""A browser, a server of folders for it, and the programs that come from npm."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks import ROOT

SPLAT_TRANSFORM = ROOT / "tests/node/node_modules/@playcanvas/splat-transform/bin/cli.mjs"


@contextmanager
def chromium(*, software: bool) -> Iterator[Any]:
    """With `software`, it draws on the CPU."""
    from playwright.sync_api import sync_playwright

    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"] if software else ["--enable-gpu"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*flags, "--disable-background-networking"]
        )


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
