"""Viser stores whatever a client sends for a control, within the control's range or not."""

import html
from collections.abc import Callable
from functools import partial
from typing import Any

import viser


def bounded(value: Any, low: float, high: float) -> float:
    """`value` within the range, or `low` if it is no number."""
    return min(float(value), high) if isinstance(value, int | float) and value >= low else low


def bounded_vector(values: Any, low: float, high: float, size: int = 3) -> tuple[float, ...]:
    return tuple(bounded(value, low, high) for value in [*values, *[low] * size][:size])


def assign(control: Any, value: Any) -> None:
    """Set a control's value, which mypy takes to be read-only."""
    control.value = value


def on_input(control: Any, submit: Callable[..., None], action: Callable[[Any], object]) -> None:
    """Whenever a client presses or changes `control`, `submit` a job that calls `action` with its value."""

    async def heard(event: viser.GuiEvent) -> None:
        if event.client is not None:
            submit(partial(action, control.value), event.client)

    (control.on_click if hasattr(control, "on_click") else control.on_update)(heard)


def as_text(*lines: str) -> str:
    """HTML that shows the lines as they are. Viser's Markdown would let a file name add links and images."""
    content = "<br>".join(map(html.escape, lines))
    return f'<div style="padding: 0.2em 0.9em 0.6em; font-size: 0.8em; opacity: 0.85">{content}</div>'
