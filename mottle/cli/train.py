"""`mottle train`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mottle.cli.run_options import RunOptions
from mottle.cli.starting import first_imports
from mottle.training.settings import TrainSettings


def command(
    data: Path | None = None,
    /,
    *,
    out: Path,
    config: Path | None = None,
    run: RunOptions = RunOptions(),  # noqa: B008 (it is frozen)
    training: TrainSettings = TrainSettings(),
    typed: Mapping[str, Any],
) -> None:
    """Reconstruct a scene from photos or video.

    Args:
        data: Photos, video, or a capture with poses. A resumed run remembers its own.
        out: The run folder to write.
        config: Take settings from this TOML or JSON file, or from a run's run.json. Flags win over it.
    """
    # Of `training`, only the fields that were typed count: the others may come from a file or a resumed run.
    chosen = typed.get("training", {})
    is_device_known = run.gpus == 1 and "WORLD_SIZE" not in os.environ and ("device" in chosen or not config)
    with first_imports(training.device if is_device_known else None):
        from mottle.cli.training_run import train_and_report
        from mottle.training.run.settings_files import read_config

    train_and_report(data, out, read_config(config, chosen) if config else chosen, run)
