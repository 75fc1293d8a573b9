"""`mottle demo`."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from mottle.cli.train import RunOptions
from mottle.errors import InputError
from mottle.files import owning
from mottle.training.settings import TrainSettings

_SETTINGS = {
    "cpu": TrainSettings(steps=1_200, max_gaussians=20_000, background="white"),
    "cuda": TrainSettings(steps=5_000, max_gaussians=40_000, background="white"),
}
_MOVING_SETTINGS = {
    "cpu": TrainSettings(steps=5_000, max_gaussians=40_000, background="white"),
    "cuda": TrainSettings(steps=15_000, max_gaussians=60_000, background="white"),
}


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
    from mottle.training.run.checkpointing import claimed, inspect_folder
    from mottle.training.run.folder import CAPTURE_FOLDER

    chosen = choose_device(device)
    settings = replace((_MOVING_SETTINGS if dynamic else _SETTINGS)[chosen.type], device=str(chosen))
    if steps is not None:
        settings = replace(settings, steps=steps)
    settings.check()
    if out is None:
        folders = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in count(1))
        out = next(folder for folder in folders if not folder.exists())
    inspect_folder(out, resume=False, overwrite=overwrite)
    capture = out / CAPTURE_FOLDER
    if capture.exists() and not overwrite:
        raise InputError(f"{capture} exists already. Choose another --out, or pass --overwrite.")
    with claimed(out), owning(capture):
        print(f"Ray-tracing a capture into {capture}", flush=True)
        (write_moving_demo_capture if dynamic else write_demo_capture)(capture)
    train_and_report(capture, out, settings, RunOptions(overwrite=overwrite, viewer=viewer, port=port))
