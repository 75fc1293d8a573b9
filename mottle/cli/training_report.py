"""What a training prints: before, during and after."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import progress as bars

from mottle.cli.streams import as_text, bar_console
from mottle.formats.names import SCENE_FILE
from mottle.gpu.devices import device_name
from mottle.training.progress import Progress
from mottle.training.run.folder import PREVIEW_FOLDER

if TYPE_CHECKING:  # `compress` needs only the bar
    from mottle.training.trainer import Trainer

_FAR_OFF = 1.25


def describe(trainer: "Trainer") -> str:
    limits, largest = trainer.limits, max(trainer.cameras, key=lambda camera: camera.width * camera.height)
    lines = [
        *trainer.notes,
        f"Training on {len(trainer.views)} views at {largest.width}x{largest.height}, "
        f"{len(trainer.held_out)} held out, for {limits.steps:,} steps with up to {limits.max_gaussians:,} Gaussians.",
        f"The device is {device_name(trainer.device)}.",
    ]
    if (ranks := trainer.ranks.size) > 1:
        lines[-1] = f"The scene is spread over {ranks} ranks; the first is on {device_name(trainer.device)}."
    if trainer.state.step:
        count = trainer.state.count + len(trainer.state.host_store)
        among = f"{count:,} Gaussians{' on the first rank' if ranks > 1 else ''}"
        lines.append(f"Resuming at step {trainer.state.step:,} with {among}.")
    if clip := trainer.capture.clip:
        lines.append(
            f"The scene moves: {clip.frames:,} frames in {clip.seconds:.3g} s, with --motion {trainer.motion}."
        )
    if trainer.resident:
        lines.append(
            f"The scene is paged, with at most {trainer.resident:,} Gaussians on the device. That takes further time, "
            "and much more if a view sees more than those."
        )
    shrunk = any(max(view.camera.width, view.camera.height) > limits.max_size for view in trainer.views)
    chosen = " ".join(
        f"--{name.replace('_', '-')} {value}"
        for name, value in limits._asdict().items()
        if getattr(trainer.settings, name) is None and (name != "max_size" or shrunk)
    )
    if chosen and trainer.device.type == "cpu":
        more = "raise them" if trainer.settings.preset == "quality" else "raise them or --preset"
        lines.append(f"CPU defaults, chosen to finish in minutes: {chosen}. For more detail, {more}.")
    elif chosen:
        lines.append(f"Defaults of --preset {trainer.settings.preset}: {chosen}.")
    if trainer.learns_exposure:
        lines.append("Learning each photo's exposure and white balance.")
    if trainer.method.sky:
        lines.append("Learning the sky apart from the scene; --sky off prevents that.")
    if trainer.method.dropout:
        lines.append(
            f"Few photos see each point, so dropout leaves out {trainer.method.dropout:.0%} of the Gaussians."
        )
    if trainer.refines_poses:
        lines.append("Refining the cameras' poses.")
    if trainer.photos.streamed and ranks == 1:
        lines.append(
            f"{trainer.photos.streamed:,} photos do not fit in --photo-memory, and stream from disk."
        )
    return "\n".join(lines)


def announcing(training: Iterator[Progress], trainer: "Trainer") -> Iterator[Progress]:
    """Pass `training` through, and say how long it will take once its first steps have shown that.

    A long run says so early, and again if it then turns out to be far off.
    """
    said, is_final = 0.0, False
    for progress in chain([None], training):
        if not is_final and (trainer.pace_is_final if said else trainer.knows_its_pace):
            seconds = trainer.checkpoint().train_seconds + trainer.expected_seconds()
            if not said or not 1 / _FAR_OFF < seconds / said < _FAR_OFF:
                print(
                    f"{'Now expect' if said else 'Expect'} roughly {_duration(seconds)} of training in all.",
                    flush=True,
                )
            said, is_final = max(seconds, 1), trainer.pace_is_final
        if progress:
            yield progress


def with_bar(training: Iterator[Progress], first_step: int, steps: int) -> Iterator[Progress]:
    """Pass `training` through, with a bar on a terminal and ten lines in a log."""
    console = bar_console()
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
        bar.add_task("compiling kernels", total=steps, completed=first_step)
        (task,) = bar.tasks
        for progress in training:
            for note in progress.notes:
                console.print(as_text(note))
            status = f"loss {progress.loss:.4f}, {progress.total:,} Gaussians"
            new_tenth = 10 * progress.step // steps > 10 * task.completed // steps
            bar.update(task.id, completed=progress.step, description=status)
            if new_tenth and not console.is_terminal:
                left = f", {_duration(task.time_remaining)} left" if task.time_remaining else ""
                console.print(f"step {progress.step}/{steps}: {status}{left}")
            yield progress


def stopped(trainer: "Trainer", out: Path, *, viewer: bool) -> str:
    again = f"mottle train --out {_quoted(out)} --resume" + " --viewer" * viewer
    if trainer.ranks.size > 1:
        again = "run the same command with --resume"
    return f"Stopped and saved at step {trainer.state.step:,}. To go on: {again}"


def finished(metrics: dict[str, Any], out: Path, moves: bool = False) -> str:
    views = "held-out" if metrics["scored_on"] == "holdout" else "training"
    lines = [
        f"{metrics['psnr']:.2f} dB, SSIM {metrics['ssim']:.3f} on {metrics['views']} {views} views; "
        f"{metrics['gaussians']:,} Gaussians in {metrics['train_seconds']:.1f} s.",
        f"Scene: {out / SCENE_FILE}; renders beside photos: {out / PREVIEW_FOLDER}",
        f"  To look around:  mottle view {_quoted(out)}",
        f"  To share a page: mottle export {_quoted(out)} {_quoted(out / 'scene.html')}",
        f"  A small file:    mottle export {_quoted(out)} {_quoted(out / 'scene.sog')}",
        f"  The smallest:    mottle compress {_quoted(out)} {_quoted(out / 'scene.mottle')}",
    ]
    if moves:
        lines[4] = f"  A video:         mottle render {_quoted(out)} --out {_quoted(out / 'scene.mp4')}"
    if metrics["gaussians"] == 0:
        lines[2:] = [
            "No Gaussian is left: the photos match the bare background, or the poses do not match the photos."
        ]
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _quoted(path: Path) -> str:
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))
