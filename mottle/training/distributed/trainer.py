"""A `Trainer` on each rank. The leader's is used like any other, and has the others repeat its collective calls."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mottle.datasets.capture import Capture, View
from mottle.datasets.photos import Photo, load_layers
from mottle.datasets.reading import read_capture
from mottle.errors import InputError, MottleError
from mottle.gpu import memory
from mottle.scene.gaussians import Gaussians
from mottle.training.data.photo_files import Filed
from mottle.training.densify.strategy import Strategy
from mottle.training.distributed.group import Group
from mottle.training.distributed.photos import filed_together
from mottle.training.distributed.sharding import collected, scattered
from mottle.training.feature import Feature, Initial
from mottle.training.progress import Progress
from mottle.training.run.checkpoint import (
    Beginning,
    Checkpoint,
    read_checkpoint,
    shard_path,
    write_checkpoint,
)
from mottle.training.run.folder import Run
from mottle.training.run.layout import empty_scene, layout_of
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer

_MOST_SHOWN = 4_000_000  # Gaussians in the live viewer


class ShardedTrainer(Trainer):
    def __init__(
        self,
        group: Group,
        capture: Capture,
        settings: TrainSettings,
        *,
        features: Sequence[Feature] = (),
        strategy: Strategy | None = None,
        start: Gaussians | Checkpoint | None = None,
        checkpoint_file: Path | None = None,
        earlier: Run | None = None,
        launched: float | None = None,
    ) -> None:
        """A checkpoint is this rank's part of `checkpoint_file`. Only the leader needs a scene to start from."""
        self.ranks = self._group = group
        self._steps = super().run()
        file = str(checkpoint_file.resolve()) if checkpoint_file and isinstance(start, Checkpoint) else None
        with self._together(
            "train", capture=str(capture.path.resolve()), settings=asdict(settings), checkpoint=file
        ):
            super().__init__(
                capture,
                replace(settings, device=str(group.device)),
                features=features,
                strategy=strategy,
                start=start,
                earlier=earlier,
                launched=launched,
            )
        self.settings = settings

    @contextmanager
    def _together(self, order: str, **arguments: Any) -> Iterator[None]:
        """A failure in here leaves the ranks out of step, and the job must end."""
        if self._group.rank == 0:
            self._group.tell([order, arguments])
        yield
        self._group.release()

    def _free_bytes(self) -> int:
        return min(self.ranks.counts(memory.free_bytes(self.device) // self._group.sharers))

    def _load(self, views: Sequence[View], max_size: int) -> Iterable[Filed]:
        def decoded(share: Sequence[View]) -> Iterator[Photo]:
            return (photo for _, photo in load_layers(share, max_size=max_size, background=self.background))

        return filed_together(self.ranks, views, decoded)

    def _initialize(self, scene: Gaussians | None, motion: str) -> tuple[Initial, Tensor, Beginning]:
        """The leader initialises alone, and shards the Gaussians."""
        group = self._group
        if group.rank == 0:
            group.release()
            initial, rows, beginning = super()._initialize(scene, motion)
            values = {name: value.tolist() for name, value in initial.values.items()}
            told = {"rows": rows.tolist(), "beginning": asdict(beginning), "values": values}
            group.tell(["initialized", told | {"layout": layout_of(initial.gaussians)}])
        else:
            order, told = group.listen()
            if order == "end":
                raise SystemExit(told["status"])
            rows, beginning = torch.tensor(told["rows"]), Beginning(**told["beginning"])
            tensors = {name: torch.tensor(value) for name, value in told["values"].items()}
            initial = Initial(empty_scene(told["layout"]), torch.empty(0, 3), None, tensors)
        return initial._replace(gaussians=scattered(group, initial.gaussians)), rows, beginning

    def run(self) -> Iterator[Progress]:
        while progress := self.advance():
            yield progress

    def advance(self) -> Progress | None:
        with self._together("advance"):
            return next(self._steps, None)

    @property
    def gaussians(self) -> Gaussians:
        """In the leader's host memory."""
        return self.gather()

    def shown(self) -> Gaussians:
        return self.gather(_MOST_SHOWN)

    def gather(self, most: int | None = None) -> Gaussians:
        with self._together("gather", most=most):
            own = super().gaussians
            if most and len(own) > most // self.ranks.size:
                own = own[(own.opacities * own.scales.amax(dim=1)).topk(most // self.ranks.size).indices]
            return collected(self.ranks, own)

    def _write_checkpoint(self, path: Path) -> None:
        """The leader's file goes last, and names the others. Until then, the earlier checkpoint is whole."""
        name = uuid.uuid4().hex[:8]
        failures = self.write_shard(str(path.resolve()), name)
        for rank in range(1, self.ranks.size):
            if failures[rank] or not shard_path(path, name, rank).exists():
                raise InputError(
                    f"Rank {rank} cannot write {shard_path(path, name, rank)}. "
                    "Every rank must see the run's folder, and it needs free space."
                )
        write_checkpoint(path, self.checkpoint(), shards=(name, self.ranks.size))

    def write_shard(self, path: str, name: str) -> list[int]:
        """Returns 1 for each rank that could not, and 0 for the others."""
        with self._together("write_shard", path=path, name=name):
            failed, file = False, shard_path(Path(path), name, self.ranks.rank)
            if self.ranks.rank:
                try:
                    write_checkpoint(file, self.checkpoint())
                except MottleError:
                    failed = True
            return self.ranks.counts(failed)


def follow(group: Group, features: Sequence[Feature] = (), strategy: Strategy | None = None) -> int:
    """Do as the leader says, with the same `features` and `strategy`. Returns the exit status that it ends with."""
    order, arguments = group.listen()
    if order == "train":
        settings, file = TrainSettings(**arguments["settings"]), arguments["checkpoint"]
        capture = read_capture(Path(arguments["capture"]), masks=settings.masks, dynamic=settings.dynamic)
        trainer = ShardedTrainer(
            group,
            capture,
            settings,
            features=features,
            strategy=strategy,
            start=file and read_checkpoint(Path(file), group),
        )
        actions: dict[str, Any] = {
            "advance": trainer.advance,
            "gather": trainer.gather,
            "write_shard": trainer.write_shard,
        }
        order, arguments = group.listen()
        while order != "end":
            actions[order](**arguments)
            order, arguments = group.listen()
    return arguments["status"]
