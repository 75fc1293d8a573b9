"""Runs a training for `train` and `demo`, from the folder's checks to the last report."""

import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mottle.cli import LAUNCHED, training_report
from mottle.cli.devices import choose_device
from mottle.cli.scenes import open_scene
from mottle.cli.signals import deferred_stop
from mottle.cli.train import RunOptions
from mottle.datasets.capture import Capture
from mottle.datasets.reading import NoPosesError, read_capture
from mottle.errors import InputError
from mottle.files import write_bytes
from mottle.formats.names import SCENE_FILE
from mottle.formats.scene_file import SceneFile
from mottle.training.config import combinations
from mottle.training.distributed import launching
from mottle.training.distributed.group import Group
from mottle.training.distributed.ranks import ALONE
from mottle.training.distributed.trainer import ShardedTrainer
from mottle.training.rig.layout import is_rig
from mottle.training.run import checkpointing
from mottle.training.run.folder import CAPTURE_FOLDER, CHECKPOINT_FILE, LOG_FOLDER, Run
from mottle.training.run.logs import TensorBoardLog
from mottle.training.settings import TrainSettings, require_at_least
from mottle.training.trainer import Trainer

_LAUNCHER_FILE = ".launcher"


class _Plan(NamedTuple):
    settings: TrainSettings
    previous: Run | None  # the run that is resumed
    scene: SceneFile | None  # to start from
    data: Path
    capture: Capture | None  # None if its poses are yet to be solved


def train_and_report(
    data: Path | None, out: Path, settings: TrainSettings, options: RunOptions, typed: Collection[str] = ()
) -> None:
    """`typed` names the settings that the user gave, which a resumed run does not inherit."""
    require_at_least("gpus", options.gpus, 1)
    with ExitStack() as stack:
        group = None
        if launching.launched_ranks() > 1:  # only the leader comes back from this
            group = stack.enter_context(launching.joined(settings.device, options.gpus))
        elif options.gpus == 1:
            choose_device(settings.device)  # an unusable GPU is the first thing to say
        options = _restarted(out, options)
        plan = _plan(data, out, settings, options, typed)
        if group is None and options.gpus > 1:
            group = stack.enter_context(launching.joined(settings.device, options.gpus))
        stack.enter_context(_claimed(out))
        trainer, resumed = _begin(plan, out, options, group)
        del plan  # the trainer has its own copy of the scene
        print(training_report.describe(trainer), flush=True)
        _train(trainer, out, options, resumed, stack)


def _restarted(out: Path, options: RunOptions) -> RunOptions:
    """What torchrun starts again goes on with the run that it began."""
    with suppress(OSError):
        began_it = (out / _LAUNCHER_FILE).read_text(encoding="utf-8", errors="replace")
        if began_it == launching.launcher_identity():
            return replace(options, resume=True, overwrite=False)
    return options


def _plan(
    data: Path | None, out: Path, settings: TrainSettings, options: RunOptions, typed: Collection[str]
) -> _Plan:
    """Raises for all that can be refused before slow work. Writes nothing."""
    if settings.depths is not None:  # the run may be resumed from another folder
        settings = replace(settings, depths=str(Path(settings.depths).resolve()))
    previous = checkpointing.inspect_folder(out, resume=options.resume, overwrite=options.overwrite)
    if previous:
        settings = checkpointing.resumed_settings(settings, previous, typed)
    settings.check()
    features = combinations.features_of(settings, max(options.gpus, launching.launched_ranks()))
    combinations.refuse_clashes(features)
    if settings.depths is not None and not Path(settings.depths).is_dir():
        raise InputError(
            f"There is no folder {settings.depths}. Give --depths a folder with a map for each photo."
        )
    if options.tensorboard:
        TensorBoardLog.require()
    data = _source(data, out, previous)
    try:
        capture = read_capture(data, masks=settings.masks, dynamic=settings.dynamic)
    except NoPosesError:
        capture = None
    if settings.motion != "none" and (capture.clip if capture else settings.dynamic):
        rig = capture and is_rig([view.camera for view in capture.split(settings.holdout)[0]])
        combinations.refuse_clashes({*features, combinations.RIG if rig else combinations.ONE_CAMERA})
    scene = open_scene(options.start_from)[0] if options.start_from else None
    return _Plan(settings, previous, scene, data, capture)


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    """A run that fails before it has written anything leaves no new folder."""
    is_new, is_ours = not out.exists(), False
    try:
        with checkpointing.claimed(out):
            is_ours = is_new
            yield
    finally:
        with suppress(OSError):
            if is_ours and all(path.name.startswith(".") for path in out.iterdir()):
                shutil.rmtree(out)


def _begin(plan: _Plan, out: Path, options: RunOptions, group: Group | None) -> tuple[Trainer, bool]:
    """The trainer, and whether it goes on from a checkpoint."""
    settings, scene = plan.settings, plan.scene.in_capture_frame() if plan.scene else None
    capture = plan.capture or _solve(plan.data, out, settings, options)
    if plan.capture and options.frames is not None and not plan.previous:
        print(f"{capture.path} has its poses already, so --frames changed nothing.", file=sys.stderr)
    for note in capture.notes:
        print(f"{capture.path}: {note}", file=sys.stderr)
    checkpoint = checkpointing.last_checkpoint(out, settings, group or ALONE) if options.resume else None
    if plan.previous and checkpoint is None and (out / SCENE_FILE).exists():
        print(f"{out} has no checkpoint, so the schedule begins again from its scene.", file=sys.stderr)
        scene = open_scene(out)[0].gaussians
    begin = partial(ShardedTrainer, group, checkpoint_file=out / CHECKPOINT_FILE) if group else Trainer
    return begin(capture, settings, start=checkpoint or scene, launched=LAUNCHED), checkpoint is not None


def _source(data: Path | None, out: Path, previous: Run | None) -> Path:
    if previous and (data is None or previous.capture == (out / CAPTURE_FOLDER).resolve()):
        if not previous.capture.exists() and data is None:
            raise InputError(
                f"The capture of {out} is no longer at {previous.capture}. Give it: mottle train DATA ..."
            )
        return previous.capture if previous.capture.exists() or data is None else data
    if data is None:
        raise InputError(
            f"Say what to train on: mottle train DATA --out {out}. Only a run to --resume knows its own."
        )
    return data


def _solve(data: Path, out: Path, settings: TrainSettings, options: RunOptions) -> Capture:
    from mottle.cli.poses import solve_with_progress

    solve_with_progress(
        data,
        out / CAPTURE_FOLDER,
        frames=options.frames,
        overwrite=options.overwrite,
        dynamic=settings.dynamic,
    )
    return read_capture(out / CAPTURE_FOLDER, masks=settings.masks, dynamic=settings.dynamic)


def _train(trainer: Trainer, out: Path, options: RunOptions, resumed: bool, stack: ExitStack) -> None:
    viewer = None
    if options.viewer:
        from mottle.viewer.server import Viewer

        viewer = stack.enter_context(
            Viewer(
                trainer.shown(),
                title=out.resolve().name,
                views=trainer.views,
                background=trainer.background,
                max_size=trainer.limits.max_size,
                device=trainer.device if trainer.settings.blocks == 1 else "cpu",  # which holds all blocks
                host=options.host,
                port=options.port,
            )
        )
        print(viewer.greeting(), flush=True)
    log = (
        stack.enter_context(TensorBoardLog(out / LOG_FOLDER, trainer.state.step))
        if options.tensorboard
        else None
    )

    with deferred_stop() as stop:
        keeper = checkpointing.Keeper(trainer, out, resumed=resumed)
        if identity := launching.launcher_identity():
            write_bytes(out / _LAUNCHER_FILE, identity.encode())
        for progress in training_report.with_bar(keeper.run(), trainer.state.step, trainer.limits.steps):
            if log:
                log.add(progress)
            if viewer and not stop.signal:
                with stop.at_once():  # it may be paused; the state is whole here
                    viewer.follow(progress, save=stop.uncut(keeper.save), scene=stop.uncut(trainer.shown))
            if stop.signal:
                break
        if stop.signal and trainer.state.step < trainer.limits.steps:
            keeper.save()
            print(training_report.stopped(trainer, out), flush=True)
            sys.exit(128 + stop.signal)
        metrics = keeper.finish()
    if log:
        log.add_scores(metrics)
    print(training_report.finished(metrics, out, moves=trainer.motion != "none"), flush=True)
    if viewer and not stop.signal:
        viewer.show(trainer.shown())
        print(f"The scene is at {viewer.url}. Press Ctrl-C to close the viewer.", flush=True)
        viewer.wait()
