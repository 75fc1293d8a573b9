"""What the training loop tells those who watch it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mottle.scene.gaussians import Gaussians


@dataclass(frozen=True, eq=False)
class Progress:
    """Yielded between steps, on the loop's thread. Training waits until the consumer asks for the next."""

    step: int  # steps completed
    steps: int
    loss: float  # mean photometric loss since the last report
    gaussians: Gaussians  # the live scene: valid until the loop goes on, so clone what must last
    notes: tuple[str, ...] = ()  # what went wrong since the last report and was recovered from, for the user
    count: int | None = None  # of all Gaussians, if `gaussians` has only those on this device
    # The mean of each term of the loss since the last report, by name. "photometric" is always there.
    losses: Mapping[str, float] = field(default_factory=dict)

    @property
    def total(self) -> int:
        return len(self.gaussians) if self.count is None else self.count
