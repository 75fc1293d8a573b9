"""Runs a training for `train` and `demo`: says what it will do, shows progress, and reports."""

import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.console import Console

from mottle.cli import LAUNCHED
from mottle.cli.devices import choose_device
from mottle.datasets.reading import read_capture
from mottle.gpu.devices import device_name
from mottle.training.progress import Progress
from mottle.training.run_folder import PREVIEW_FOLDER, SCENE_FILE, prepare_folder
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer


def train_and_report(
    data: Path, out: Path, settings: TrainSettings, *, overwrite: bool, viewer: tuple[str, int] | None
) -> None:
    """`viewer` is the host and port on which to show the training, and afterwards the scene."""
    choose_device(settings.device)  # an unusable GPU is the first thing to say
    capture = read_capture(data)
    prepare_folder(out, overwrite=overwrite)
    for note in capture.notes:
        print(f"{data}: {note}", file=sys.stderr)
    trainer = Trainer(capture, settings, launched=LAUNCHED)
    print(_describe(trainer), flush=True)

    with ExitStack() as stack:
        window = None
        if viewer:
            from mottle.viewer.server import Viewer

            window = stack.enter_context(
                Viewer(
                    trainer.gaussians,
                    title=out.resolve().name,
                    views=trainer.views,
                    background=trainer.background,
                    max_size=trainer.limits.max_size,
                    host=viewer[0],
                    port=viewer[1],
                )
            )
            print(window.greeting(), flush=True)
        with _deferred_interrupt() as interrupted:
            for progress in _with_bar(trainer.run(), trainer.limits.steps):
                if window:
                    window.follow(progress, save=lambda: trainer.save(out))
                if interrupted.is_set():
                    break
        if interrupted.is_set():
            print(f"Saved {trainer.save(out)} as it stood at step {trainer.state.step:,}.")
            raise KeyboardInterrupt
        print(_report(trainer.finish(out), out), flush=True)
        if window:
            window.show(trainer.gaussians)
            print(f"The scene is at {window.url}. Press Ctrl-C to close the viewer.", flush=True)
            window.wait()


def _describe(trainer: Trainer) -> str:
    limits, camera = trainer.limits, trainer.targets[0].camera
    lines = [
        f"Training on {len(trainer.views)} photos at {camera.width}x{camera.height}, {len(trainer.held_out)} held out, "
        f"for {limits.steps:,} steps with up to {limits.max_gaussians:,} Gaussians ({device_name(trainer.device)})."
    ]
    shrunk = any(max(view.camera.width, view.camera.height) > limits.max_size for view in trainer.views)
    chosen = [
        f"--{name.replace('_', '-')} {value}"
        for name, value in limits._asdict().items()
        if getattr(trainer.settings, name) is None and (name != "max_size" or shrunk)
    ]
    if chosen and trainer.device.type == "cpu":
        lines.append(
            f"CPU defaults, chosen to finish in minutes: {' '.join(chosen)}. Raise them for more detail."
        )
    elif chosen:
        lines.append(f"Defaults: {' '.join(chosen)}.")
    return "\n".join(lines)


def _report(metrics: dict[str, Any], out: Path) -> str:
    views = "held-out" if metrics["scored_on"] == "holdout" else "training"
    return "\n".join(
        [
            f"{metrics['psnr']:.2f} dB, SSIM {metrics['ssim']:.3f} on {metrics['views']} {views} views; "
            f"{metrics['gaussians']:,} Gaussians in {metrics['train_seconds']:.1f} s.",
            f"Scene: {out / SCENE_FILE}; renders beside photos: {out / PREVIEW_FOLDER}",
            f"  To look around:  mottle view {_quoted(out)}",
            f"  To share a page: mottle export {_quoted(out)} {_quoted(out / 'scene.html')}",
            f"  A small file:    mottle export {_quoted(out)} {_quoted(out / 'scene.sog')}",
        ]
    )


def _quoted(path: Path) -> str:
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))


def _with_bar(training: Iterator[Progress], steps: int) -> Iterator[Progress]:
    """Pass `training` through, with a bar on a terminal and ten lines in a log."""
    console = Console(stderr=True)
    columns = (
        bars.BarColumn(20),
        bars.MofNCompleteColumn(),
        "{task.description}",
        bars.TimeRemainingColumn(),
        "left",
    )
    with bars.Progress(
        *columns, console=console, refresh_per_second=4, disable=not console.is_terminal
    ) as bar:
        bar.add_task("compiling kernels", total=steps)
        (task,) = bar.tasks
        for progress in training:
            status = f"loss {progress.loss:.4f}, {len(progress.gaussians):,} Gaussians,"
            new_tenth = 10 * progress.step // steps > 10 * task.completed // steps
            bar.update(task.id, completed=progress.step, description=status)
            if new_tenth and not console.is_terminal:
                print(
                    f"step {progress.step}/{steps}: {status} {task.time_remaining or 0:.0f} s left",
                    file=sys.stderr,
                )
            yield progress


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, so that training can stop between steps; a second stops at once."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def note(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
