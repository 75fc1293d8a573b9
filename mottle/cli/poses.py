"""`mottle poses`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

_LINES_PER_STAGE = 4


def command(
    data: Path,
    /,
    *,
    out: Path,
    frames: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    dynamic: bool = False,
    masks: Literal["auto", "inverted", "none"] = "auto",
    lens: Literal["auto", "perspective", "fisheye", "360"] = "auto",
    device: str = "auto",
) -> None:
    """Solve the cameras of photos or video, as a COLMAP model. `train` does this itself when needed.

    Args:
        data: A folder of photos, a video, or a folder of clips and photos.
        out: The folder to write, which is then a capture.
        frames: How many frames to take from video; by default 3 a second, and between 60 and 300.
        seed: Seeds the solver's random choices.
        overwrite: Replace poses that were solved there from other files or with other options.
        dynamic: The scene moves, so take 10 frames a second by default, for `train --dynamic`.
        masks: Black parts of masks give no features; with `inverted` the white parts, with `none` all do.
        lens: The kind of lens; `auto` recognises it from the matches.
        device: auto, cpu, cuda or cuda:N.
    """
    solve_with_progress(
        data,
        out,
        frames=frames,
        seed=seed,
        overwrite=overwrite,
        dynamic=dynamic,
        masks=masks,
        lens=lens,
        device=device,
    )


def solve_with_progress(
    source: Path,
    out: Path,
    *,
    frames: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    dynamic: bool = False,
    masks: Literal["auto", "inverted", "none"] = "auto",
    lens: Literal["auto", "perspective", "fisheye", "360"] = "auto",
    device: str = "auto",
) -> None:
    from mottle.poses.solving import solve_poses

    with _progress() as report:
        solution = solve_poses(
            source,
            out,
            frames=frames,
            seed=seed,
            report=report,
            overwrite=overwrite,
            dynamic=dynamic,
            masks=masks,
            lens=lens,
            device=device,
        )
    print(solution, flush=True)


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each stage on a terminal, and a few lines for each in a log."""
    from rich import progress as bars

    from mottle.cli.streams import bar_console

    console = bar_console()
    if not console.is_terminal:
        printed: dict[str, int] = {}

        def log(stage: str, done: int, total: int) -> None:
            part = _LINES_PER_STAGE * done // max(total, 1)
            if part > printed.get(stage, -1):
                printed[stage] = part
                print(f"{stage}: {done:,}/{total:,}", file=sys.stderr, flush=True)

        yield log
        return

    columns = (bars.BarColumn(20), bars.MofNCompleteColumn(), "{task.description}", bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=console, refresh_per_second=4) as bar:
        tasks: dict[str, bars.TaskID] = {}

        def show(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                for earlier in tasks.values():
                    bar.stop_task(earlier)
                tasks[stage] = bar.add_task(stage, total=total)
            bar.update(tasks[stage], completed=done, total=total)

        yield show
