"""A scene after some edits: which of its rows are left, and the frame in which it stands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from mottle.export.cleaning.photos import TrainingPhotos
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.scene.edits import transform
from mottle.scene.framing import UP
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity, as_float64


@dataclass(frozen=True, eq=False)
class EditState:
    trained: SceneFile  # before any edit
    cameras: Sequence[Camera]  # that it was trained with, in its frame
    photos: Callable[[], TrainingPhotos | None]  # reads them, if they can be found
    kept: Tensor  # [N] bool, on the CPU
    # Into the frame in which every number is given and shown. It changes nothing until an edit scales or levels.
    edited_from_trained: Similarity = field(default_factory=Similarity)
    levelled: bool = False  # an edit has made -Y the up of that frame

    @property
    def moved(self) -> bool:
        return self.levelled or self.edited_from_trained.scale != 1

    def without(self, rows: Tensor) -> "EditState":
        """`rows` [N] is True for those to remove."""
        return replace(self, kept=self.kept & ~rows.cpu())

    def positions(self) -> Tensor:
        """[N, 3] float64: the centres of all rows in the edited frame, each at its own time."""
        gaussians = self.trained.gaussians
        origin = as_float64(gaussians.origin).to(gaussians.device)
        return self.edited_from_trained(gaussians.centres().detach().double() + origin)

    def whole(self) -> Gaussians:
        """All rows, in the trained frame, with the up that the edits have chosen."""
        up = tuple((as_float64(UP) @ self.edited_from_trained.rotation).tolist())
        return replace(self.trained.gaussians, up=up) if self.levelled else self.trained.gaussians

    def remaining(self) -> Gaussians:
        """The kept rows of `whole()`."""
        whole = self.whole()
        return whole if self.kept.all() else whole[self.kept.to(whole.device)]

    def scene(self) -> SceneFile:
        """The kept rows in the edited frame, which `file_from_capture` records as an export does."""
        if not self.moved:
            return replace(self.trained, gaussians=self.remaining())
        gaussians = transform(self.remaining(), self.edited_from_trained)
        return replace(
            self.trained,
            gaussians=replace(gaussians, up=UP) if self.levelled else gaussians,
            file_from_capture=self.edited_from_trained @ (self.trained.file_from_capture or Similarity()),
        )
