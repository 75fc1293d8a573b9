"""The time that `mottle train` announces, beside the time that it takes.

    python -m benchmarks training expected_time CAPTURE... [any flag of `mottle train`]

With --cpu-clock the process's own seconds stand for the wall's, which suits one thread of a busy machine.
"""

import time
from pathlib import Path
from typing import Annotated

import tyro

from mottle import Trainer, TrainSettings, read_capture


def main(
    captures: tuple[Path, ...],
    /,
    training: Annotated[TrainSettings, tyro.conf.arg(name="")],
    cpu_clock: bool = False,
) -> None:
    if cpu_clock:
        time.perf_counter = time.process_time
    print(f"{'':14}{'steps':>8}{'guessed':>9}{'at step':>9}{'announced':>11}{'took':>8}{'ratio':>7}")
    for path in captures:
        trainer = Trainer(read_capture(path), training)
        guessed, announced, step = trainer.expected_seconds(), 0.0, 0
        for progress in trainer.run():
            if not step and trainer.knows_its_pace:
                step, announced = (
                    progress.step,
                    trainer.checkpoint().train_seconds + trainer.expected_seconds(),
                )
        took = trainer.checkpoint().train_seconds
        row = f"{trainer.limits.steps:8}{guessed:9.1f}{step:9}{announced:11.1f}{took:8.1f}{announced / took:7.2f}"
        print(f"{path.name:14}{row}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
