"""Runs a training for `train` and `demo`, from the folder's checks to the last report."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from mottle.cli import LAUNCHED, training_report
from mottle.cli.devices import choose_device
from mottle.cli.run_options import RunOptions
from mottle.cli.scenes import open_edits, open_scene
from mottle.cli.signals import deferred_stop
from mottle.cli.training_plan import Plan, plan_training
from mottle.datasets import decoded
from mottle.datasets.capture import Capture
from mottle.datasets.photos import OVERSAMPLING
from mottle.datasets.reading import read_capture
from mottle.datasets.recognising import unread_cameras
from mottle.datasets.solved import OtherPosesError, is_solved, read_record
from mottle.export.restoring import restore_location
from mottle.files import write_bytes
from mottle.formats.names import SCENE_FILE
from mottle.gpu import devices
from mottle.training.config.presets import PRESETS
from mottle.training.distributed import launching
from mottle.training.distributed.group import Group
from mottle.training.distributed.ranks import ALONE
from mottle.training.distributed.trainer import ShardedTrainer
from mottle.training.features.automatic import notes_on_disagreement
from mottle.training.progress import Progress
from mottle.training.run import saving
from mottle.training.run.checkpointing import Checkpointer, check_folder
from mottle.training.run.folder import CAPTURE_FOLDER, CHECKPOINT_FILE, LOCK_FILE, LOG_FOLDER
from mottle.training.run.logs import TensorBoardLog, read_losses
from mottle.training.run.resuming import last_checkpoint
from mottle.training.settings import TrainSettings, require_at_least
from mottle.training.startup.warm_up import warming_up
from mottle.training.trainer import Trainer

_LAUNCHER_FILE = ".launcher"


def train_and_report(data: Path | None, out: Path, chosen: Mapping[str, Any], options: RunOptions) -> None:
    """`chosen` has the fields of `TrainSettings` that the user gave, which a resumed run does not inherit."""
    require_at_least("gpus", options.gpus, 1)
    device = chosen.get("device", TrainSettings.device)
    with ExitStack() as stack:
        group = None
        if launching.launched_ranks() > 1:  # only the leader comes back from this
            group = stack.enter_context(launching.joined(device, options.gpus))
        elif options.gpus == 1:
            choose_device(device)  # an unusable GPU is the first thing to say
        options = _restarted(out, options)
        plan = plan_training(data, out, chosen, options)
        if group is None and options.gpus > 1:
            group = stack.enter_context(launching.joined(device, options.gpus))
        stack.enter_context(_claimed(out))
        check_folder(
            out, resume=options.resume, overwrite=options.overwrite
        )  # another may just have finished
        with nullcontext() if plan.capture else decoded.sharing(_decoded_side(plan.settings)):
            trainer, resumed = _begin(plan, out, options, group)
        del plan  # the trainer has its own copy of the scene
        print(training_report.describe(trainer), flush=True)
        _train(trainer, out, options, resumed, stack)


def _restarted(out: Path, options: RunOptions) -> RunOptions:
    """What torchrun starts again goes on with the run that it began."""
    with suppress(OSError):
        began_it = (out / _LAUNCHER_FILE).read_text(encoding="utf-8", errors="replace")
        if began_it == launching.launcher_identity():
            return replace(options, resume=True, overwrite=False, start_from=None)
    return options


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    """A run that fails before it has written anything leaves no new folder."""
    is_new, is_ours = not out.exists(), False
    try:
        with saving.claimed(out):
            is_ours = is_new
            yield
    finally:
        with suppress(OSError):
            if is_ours and all(path.name == LOCK_FILE for path in out.iterdir()):
                (out / LOCK_FILE).unlink(missing_ok=True)
                out.rmdir()


def _decoded_side(settings: TrainSettings) -> int:
    """The longer side at which training decodes photos that are larger."""
    effort = PRESETS[devices.choose_device(settings.device).type][settings.preset]
    return OVERSAMPLING * (settings.max_size or effort.max_size)


def _begin(plan: Plan, out: Path, options: RunOptions, group: Group | None) -> tuple[Trainer, bool]:
    """The trainer, and whether it goes on from a checkpoint."""
    settings = plan.settings
    capture = plan.capture or _solve(plan.data, out, settings, options)
    scene = restore_location(plan.scene, capture).in_capture_frame() if plan.scene else None
    if plan.capture and options.frames is not None and not plan.previous:
        print(f"{capture.path} has its poses already, so --frames changed nothing.", file=sys.stderr)
    for note in capture.notes:
        print(f"{capture.path}: {note}", file=sys.stderr)
    checkpoint = last_checkpoint(out, settings, group or ALONE) if options.resume else None
    if plan.previous and capture.path != plan.data:
        _remember_the_photos(plan.data, capture.path, out)
    earlier = None
    if plan.previous and checkpoint is None and (out / SCENE_FILE).exists():
        print(f"{out} has no checkpoint, so the schedule begins again from its scene.", file=sys.stderr)
        scene, earlier = open_scene(out)[0].gaussians, plan.previous
    begin = partial(ShardedTrainer, group, checkpoint_file=out / CHECKPOINT_FILE) if group else Trainer
    trainer = begin(capture, settings, start=checkpoint or scene, earlier=earlier, launched=LAUNCHED)
    return trainer, checkpoint is not None


def _remember_the_photos(photos: Path, solved: Path, out: Path) -> None:
    """Point solved poses at their photos' new place. Those outside the run change only if the old place is gone."""
    from mottle.poses.result import repoint

    record = read_record(solved) if is_solved(solved) else None
    if record and (solved.resolve().is_relative_to(out.resolve()) or not Path(record.source).exists()):
        repoint(solved, replace(record, source=str(photos.resolve())))


def _solve(data: Path, out: Path, settings: TrainSettings, options: RunOptions) -> Capture:
    from mottle.cli.poses import solve_with_progress

    if unread := unread_cameras(data):
        what, remedy = unread
        print(
            f"{data} has {what}, which Mottle does not read, so the poses are solved anew. {remedy} to use them.",
            file=sys.stderr,
        )
    solve = partial(
        solve_with_progress,
        data,
        out / CAPTURE_FOLDER,
        frames=options.frames,
        dynamic=settings.dynamic,
        masks=settings.masks,
        device=settings.device,
    )
    try:
        with warming_up(devices.choose_device(settings.device)):
            solve()
    except OtherPosesError:
        if not options.overwrite:
            raise
        with saving.capture_set_aside(out):
            solve()
    return read_capture(out / CAPTURE_FOLDER, masks=settings.masks, dynamic=settings.dynamic)


def _train(trainer: Trainer, out: Path, options: RunOptions, resumed: bool, stack: ExitStack) -> None:
    viewer = None
    drawing = torch.device("cpu") if trainer.resident else trainer.device  # which holds the whole scene
    if options.viewer:
        from mottle.viewer.server import Viewer

        viewer = stack.enter_context(
            Viewer(
                trainer.shown(),
                title=out.resolve().name,
                views=trainer.views,
                background=trainer.background,
                max_size=trainer.limits.max_size,
                device=drawing,
                host=options.host,
                allowed_hosts=options.allow_host,
                port=options.port,
                run=trainer.record(),
                losses=read_losses(out, trainer.state.step) if resumed else [],
            )
        )
        print(viewer.greeting(), flush=True)
    log = (
        stack.enter_context(TensorBoardLog(out / LOG_FOLDER, trainer.state.step))
        if options.tensorboard
        else None
    )

    with deferred_stop() as stop:
        saver = Checkpointer(trainer, out, resumed=resumed, launched=LAUNCHED)
        steps = training_report.announcing(_noting_the_launcher(saver, out), trainer)
        for progress in training_report.with_bar(steps, trainer.state.step, trainer.limits.steps):
            if log:
                log.add(progress)
            if viewer and not stop.signal:
                with stop.at_once():  # it may be paused; the state is whole here
                    viewer.follow(
                        progress,
                        save=stop.uncut(saver.save),
                        scene=stop.uncut(trainer.shown),
                        run=trainer.record,
                    )
            if stop.signal:
                break
        if stop.signal and trainer.state.step < trainer.limits.steps:
            saver.save()
            print(training_report.stopped(trainer, out, viewer=options.viewer), flush=True)
            sys.exit(128 + stop.signal)
        metrics = saver.finish()
    if log:
        log.add_scores(metrics)
    for note in notes_on_disagreement(trainer.method.features, trainer.state):
        print(note)
    print(training_report.finished(metrics, out, moves=trainer.motion != "none"), flush=True)
    if viewer and not stop.signal:
        viewer.show(open_edits(out, device=drawing)[0], run=trainer.record())
        print(f"The scene is at {viewer.url}. Press Ctrl-C to close the viewer.", flush=True)
        viewer.wait()


def _noting_the_launcher(saver: Checkpointer, out: Path) -> Iterator[Progress]:
    """The run's progress. Once the folder is this run's, a restart by the same torchrun may resume it."""
    identity = launching.launcher_identity()
    for progress in chain([None], saver.run()):  # a rank may fail before the first report
        if identity and saver.owns_folder:
            write_bytes(out / _LAUNCHER_FILE, identity.encode())
            identity = None
        if progress:
            yield progress
