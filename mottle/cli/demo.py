"""`mottle demo`."""

from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import Any

from mottle.cli.run_options import RunOptions
from mottle.errors import InputError
from mottle.files import recorded_files, staged
from mottle.training.settings import TrainSettings

# Steps, and the most Gaussians.
_LIMITS = {"cpu": (1_200, 20_000), "cuda": (5_000, 40_000)}
_MOVING_LIMITS = {"cpu": (5_000, 40_000), "cuda": (15_000, 60_000)}


def command(
    *,
    out: Path | None = None,
    dynamic: bool = False,
    viewer: bool = True,
    device: str = "auto",
    steps: int | None = None,
    overwrite: bool = False,
    port: int = 8080,
) -> None:
    """Ray-trace a small capture, train on it and open the viewer. Downloads nothing.

    Args:
        out: The run folder to write; by default runs/demo, numbered if that is taken.
        dynamic: Film a moving scene with a rig of cameras.
        viewer: Only train and save.
        device: auto, cpu, cuda or cuda:N.
        steps: Optimisation steps; by default as many as suit the device.
        overwrite: Replace a run that is already there.
        port: The viewer's port.
    """
    from mottle.cli.devices import choose_device
    from mottle.cli.training_run import train_and_report
    from mottle.datasets.demo import write_demo_capture, write_moving_demo_capture
    from mottle.training.run.checkpointing import check_folder
    from mottle.training.run.folder import CAPTURE_FOLDER
    from mottle.training.run.saving import capture_set_aside, claimed

    chosen = choose_device(device)
    usual_steps, most = (_MOVING_LIMITS if dynamic else _LIMITS)[chosen.type]
    settings: dict[str, Any] = {"max_gaussians": most, "background": "white", "device": str(chosen)}
    settings["steps"] = usual_steps if steps is None else steps
    TrainSettings(**settings).check()
    if out is None:
        folders = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in count(1))
        out = next(folder for folder in folders if not folder.exists())
    check_folder(out, resume=False, overwrite=overwrite)
    capture = out / CAPTURE_FOLDER
    _check_capture_folder(capture, overwrite)
    with claimed(out), capture_set_aside(out) if capture.exists() else nullcontext(), staged(out) as staging:
        print(f"Ray-tracing a capture into {capture}", flush=True)
        (write_moving_demo_capture if dynamic else write_demo_capture)(staging / CAPTURE_FOLDER)
    train_and_report(capture, out, settings, RunOptions(overwrite=overwrite, viewer=viewer, port=port))


def _check_capture_folder(capture: Path, overwrite: bool) -> None:
    if not capture.exists():
        return
    foreign = sorted({*_files_under(capture)} - {*recorded_files(capture)}) if capture.is_dir() else [capture]
    if foreign:
        raise InputError(
            f"{capture} exists already, and Mottle has no record of writing {foreign[0]}, so not even --overwrite "
            "replaces it. Choose another --out."
        )
    if not overwrite:
        raise InputError(f"{capture} exists already. Choose another --out, or pass --overwrite.")


def _files_under(folder: Path) -> list[Path]:
    """Hidden ones aside, such as the record itself and what a file manager leaves."""
    return [path for path in folder.rglob("[!.]*") if not path.is_dir()]
