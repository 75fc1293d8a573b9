"""A button whose work takes a while."""

import threading
from collections.abc import Callable

import torch
import viser

from mottle.viewer.render_thread import reporting
from mottle.viewer.streams import own_stream


def add_slow_button(
    gui: viser.GuiApi,
    label: str,
    job: Callable[[viser.ClientHandle], None],
    device: torch.device,
    hint: str | None = None,
) -> None:
    """It runs one `job` at a time, however often it is pressed, on a thread of its own."""
    button, busy = gui.add_button(label, hint=hint), threading.Lock()

    def work(client: viser.ClientHandle) -> None:
        with reporting(client, f"{label} failed"), own_stream(device):
            job(client)
        busy.release()
        button.disabled = False

    @button.on_click
    async def _(event: viser.GuiEvent) -> None:
        if event.client is not None and busy.acquire(blocking=False):
            button.disabled = True
            # A daemon, so that Ctrl-C does not have to wait for it.
            threading.Thread(target=work, args=(event.client,), name="viewer-job", daemon=True).start()
