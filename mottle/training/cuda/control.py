"""The host's side of control.cuh."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.stages import VIEW_SIZE
from mottle.training.optim.state import TrainingState
from mottle.training.problem import SCHEDULE_ROW, Pixels

MOST_STEPS = 256  # whose photos and rows of the schedule are lent to the GPU at once

_CONTROL = np.dtype(
    [
        ("view", np.float32, VIEW_SIZE),
        ("view_gradient", np.float32, 12),
        ("pixels", np.int64, 3),
        ("background_change", np.float32, 3),
        ("ssim_weight", np.float32),
        ("rows", np.int32),
        ("size", np.int32, 2),
        ("scheduled", SCHEDULE_ROW),
        ("background", np.float32, 3),
        ("loss", np.float32),
        ("begun", np.int32),
        ("step", np.int32),
        ("fault", np.int32),
        ("loss_sum", np.float32),
        ("most_pairs", np.int64),
        # These two are not in the struct, and are here to travel in the same copy.
        ("photos", np.int64, (MOST_STEPS, 3)),
        ("schedule", SCHEDULE_ROW, MOST_STEPS),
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
        self.view, self.view_gradient = self._field("view"), self._field("view_gradient")[:9]
        self.background, self.loss = self._field("background"), self._field("loss")
        self.step, self.fault = self._field("step", torch.int32), self._field("fault", torch.int32)
        self.live, self.wanted = self._field("rows", torch.int32), self._field("pixels", torch.int64)
        self.loss_settings = self.memory[_offset("background_change") : _offset("rows")].view(torch.int64)
        self.view_index, self.sh_degree = self._field("scheduled", torch.int32)[:2].split(1)
        self.photos, self.schedule = self._field("photos"), self._field("schedule")

    def start(
        self, state: TrainingState, ssim_weight: float, schedule: np.ndarray, photos: Sequence[Pixels]
    ) -> None:
        """Set the step, the count and the coming steps' inputs, and clear the fault and the sums."""
        fields = np.zeros(1, _CONTROL)
        fields["step"], fields["rows"] = state.step, state.count
        fields["ssim_weight"] = ssim_weight
        fields["photos"][0, : len(photos)] = [addresses(photo) for photo in photos]
        fields["schedule"][0, : len(schedule)] = schedule
        self.memory.copy_(torch.from_numpy(fields.view(np.uint8)))

    def read(self) -> np.void:
        """Wait for the queued steps, and return the struct."""
        return self.memory.cpu().numpy().copy().view(_CONTROL)[0]

    def _field(self, name: str, dtype: torch.dtype = torch.float32) -> Tensor:
        """Autograd does not take a write to one field for a change of another, since each counts its own."""
        return self.memory[_offset(name) :][: _CONTROL[name].itemsize].view(dtype).data


def addresses(photo: Pixels) -> list[int]:
    return [0 if layer is None else layer.data_ptr() for layer in photo]


def _offset(field: str) -> int:
    assert _CONTROL.fields is not None
    return _CONTROL.fields[field][1]
