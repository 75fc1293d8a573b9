"""The host's side of control.cuh."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.stages import VIEW_SIZE, pack_view
from mottle.training.step import PLAN_ROW, Target

_TARGET = np.dtype([("view", np.float32, VIEW_SIZE), ("photo", np.int64), ("size", np.int32, 2)])
_CONTROL = np.dtype(
    [
        ("view", np.float32, VIEW_SIZE),
        ("photo", np.int64),
        ("rows", np.int32),
        ("size", np.int32, 2),
        ("plan", PLAN_ROW),
        ("loss", np.float32),
        ("step", np.int32),
        ("fault", np.int32),
        ("loss_sum", np.float32),
        ("unused", np.int32),
        ("most_pairs", np.int64),
    ]
)


class Fault(IntEnum):
    NONE = 0
    TOO_MANY_PAIRS = 1
    LOSS_NOT_FINITE = 2


class Control:
    """The struct in device memory, with tensors that point at the fields which other kernels read."""

    def __init__(self, device: torch.device) -> None:
        self.memory = torch.zeros(_CONTROL.itemsize, dtype=torch.uint8, device=device)
        self.view = self._from("view").view(torch.float32)
        self.photo = self._from("photo")
        self.live = self._from("rows")
        self.sh_degree = self._from("plan")[_offset(PLAN_ROW, "sh_degree") :]
        self.loss = self._from("loss")

    def start(self, step: int, rows: int) -> None:
        """Set the step and the count, and clear the fault and the sums."""
        fields = np.zeros(1, _CONTROL)
        fields["step"], fields["rows"] = step, rows
        self.memory.copy_(upload(fields, torch.device("cpu")))

    def read(self) -> np.void:
        """Wait for the queued steps, and return the struct."""
        return self.memory.cpu().numpy().copy().view(_CONTROL)[0]

    def _from(self, field: str) -> Tensor:
        return self.memory[_offset(_CONTROL, field) :]


def upload(table: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(table).view(np.uint8)).to(device)


def target_table(targets: Sequence[Target]) -> np.ndarray:
    """It holds the photos' addresses, so the targets must outlive it."""
    rows = [
        (pack_view(camera).detach().cpu().numpy(), photo.data_ptr(), (camera.width, camera.height))
        for camera, photo in targets
    ]
    return np.array(rows, _TARGET)


def _offset(struct: np.dtype, field: str) -> int:
    assert struct.fields is not None
    return struct.fields[field][1]
