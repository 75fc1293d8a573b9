"""A scene together with what its file says about it."""

from dataclasses import dataclass, field

from mottle.scene.edits import transform
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity


@dataclass(frozen=True, eq=False)
class SceneFile:
    gaussians: Gaussians  # where the file puts them, in PLY axes
    format: str = ""  # such as "SPZ v3"
    notes: list[str] = field(default_factory=list)  # what was assumed or left out in reading it
    file_from_capture: Similarity | None = None  # the transform that an export applied and recorded
    antialiased: bool = False  # it was trained to be drawn with `antialiased=True`

    def in_capture_frame(self) -> Gaussians:
        """The Gaussians where the capture's cameras expect them: with any recorded transform undone."""
        if self.file_from_capture is None:
            return self.gaussians
        return transform(self.gaussians, self.file_from_capture.inverse())
