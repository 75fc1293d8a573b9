"""What `train` is going to do, with all that can be refused before slow work."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mottle.cli.run_options import RunOptions
from mottle.cli.scenes import lost_capture, open_scene, read_run_capture
from mottle.datasets.capture import Capture
from mottle.datasets.depth_model import MODEL_MAPS
from mottle.datasets.depths import OWN_MAPS, find_depths
from mottle.datasets.reading import NoPosesError, read_capture
from mottle.errors import InputError
from mottle.files import user_path
from mottle.formats.scene_file import SceneFile
from mottle.training.config import combinations
from mottle.training.data.layout import is_rig
from mottle.training.distributed import launching
from mottle.training.run import checkpointing, resuming
from mottle.training.run.folder import RUN_FILE, Run, read_run
from mottle.training.run.logs import TensorBoardLog
from mottle.training.run.settings_files import settings_from
from mottle.training.settings import TrainSettings


class Plan(NamedTuple):
    settings: TrainSettings
    previous: Run | None  # the run that is resumed
    scene: SceneFile | None  # to start from
    data: Path
    capture: Capture | None  # None if its poses are yet to be solved


def plan_training(data: Path | None, out: Path, chosen: Mapping[str, Any], options: RunOptions) -> Plan:
    """`chosen` has the settings that the user gave, which a resumed run does not inherit. Writes nothing."""
    checkpointing.check_folder(out, resume=options.resume, overwrite=options.overwrite)
    goes_on = options.resume and checkpointing.holds_work(out)
    if goes_on and options.start_from:
        raise InputError(
            f"--resume goes on with the run in {out}, and --start-from begins a new one. Leave one of them out."
        )
    previous = read_run(out / RUN_FILE) if options.resume and (out / RUN_FILE).exists() else None
    settings = (
        resuming.resumed_settings(previous, chosen) if previous else settings_from(chosen, "The command")
    )
    settings.check()
    features = settings.features(max(options.gpus, launching.launched_ranks()))
    combinations.refuse_clashes(features)
    if options.tensorboard:
        TensorBoardLog.require()

    capture: Capture | None
    if previous and (goes_on or data is None):
        if data is None and (lost := lost_capture(previous)):
            raise InputError(f"The capture of {out} is no longer at {lost}. Give it: mottle train DATA ...")
        data = data or previous.capture
        capture = read_run_capture(previous, data, masks=settings.masks, dynamic=settings.dynamic)
        if goes_on:
            resuming.require_same_capture(previous, capture, settings)
    elif data is None:
        raise InputError(
            f"Say what to train on: mottle train DATA --out {out}. Only a run to --resume knows its own."
        )
    else:
        capture = _capture_if_posed(data, settings)

    if settings.depths not in (None, OWN_MAPS, MODEL_MAPS):  # the run may be resumed from another folder
        settings = replace(settings, depths=str(_depth_folder(str(settings.depths), data, capture).resolve()))
    if (model := user_path(settings.depth_model)).is_dir():
        settings = replace(settings, depth_model=str(model.resolve()))
    if settings.motion != "none" and (capture.clip if capture else settings.dynamic):
        rig = capture and is_rig([view.camera for view in capture.split(settings.holdout)[0]])
        combinations.refuse_clashes({*features, combinations.RIG if rig else combinations.ONE_CAMERA})
    scene = open_scene(options.start_from)[0] if options.start_from else None
    return Plan(settings, previous, scene, data, capture)


def _capture_if_posed(data: Path, settings: TrainSettings) -> Capture | None:
    try:
        return read_capture(data, masks=settings.masks, dynamic=settings.dynamic)
    except NoPosesError:
        return None


def _depth_folder(depths: str, data: Path, capture: Capture | None) -> Path:
    if capture:
        return find_depths(capture, capture.views, depths).folder
    folder = user_path(depths)
    for place in (folder, data / folder, data.parent / folder):
        if place.is_dir():
            return place
    raise InputError(f"There is no folder {folder}. Give --depths a folder with a map for each photo.")
