"""The host's side of control.cuh."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.stages import VIEW_SIZE
from mottle.training.step import PLAN_ROW, Pixels

MOST_PHOTOS = 256  # lent to the GPU at once

_CONTROL = np.dtype(
    [
        ("view", np.float32, VIEW_SIZE),
        ("correction_sums", np.float32, 12),
        ("wanted", np.uint8, 40),
        ("rows", np.int32),
        ("size", np.int32, 2),
        ("plan", PLAN_ROW),
        ("background", np.float32, 3),
        ("loss", np.float32),
        ("first_step", np.int32),
        ("step", np.int32),
        ("fault", np.int32),
        ("loss_sum", np.float32),
        ("most_pairs", np.int64),
        ("photos", np.int64, (MOST_PHOTOS, 3)),  # not in the struct; here to travel in the same copy
    ],
    align=True,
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
        self.correction_sums = self._from("correction_sums")
        self.wanted = self._from("wanted")
        self.live = self._from("rows")
        self.sh_degree = self._from("plan")[_offset(PLAN_ROW, "sh_degree") :]
        self.background = self._from("background")
        self.loss = self._from("loss")
        self.photos = self._from("photos")

    def start(self, step: int, rows: int, photos: Sequence[Pixels]) -> None:
        """Set the step, the count and the coming steps' photos, and clear the fault and the sums."""
        fields = np.zeros(1, _CONTROL)
        fields["first_step"], fields["step"], fields["rows"] = step, step, rows
        fields["photos"][0, : len(photos)] = [addresses(photo) for photo in photos]
        self.memory.copy_(torch.from_numpy(fields.view(np.uint8)))

    def set_step(self, view: np.ndarray, planned: np.void, rows: int) -> None:
        """In place of the kernel that begins a step, for a caller that has drawn and scored it itself."""
        fields = np.zeros(1, _CONTROL)
        fields["view"], fields["plan"], fields["rows"] = view, planned, rows
        self.memory.copy_(torch.from_numpy(fields.view(np.uint8)), non_blocking=True)

    def read(self) -> np.void:
        """Wait for the queued steps, and return the struct."""
        return self.memory.cpu().numpy().copy().view(_CONTROL)[0]

    def _from(self, field: str) -> Tensor:
        return self.memory[_offset(_CONTROL, field) :]


def addresses(photo: Pixels) -> list[int]:
    return [0 if layer is None else layer.data_ptr() for layer in photo]


def _offset(struct: np.dtype, field: str) -> int:
    assert struct.fields is not None
    return struct.fields[field][1]
