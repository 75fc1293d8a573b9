"""A scene together with what its file says about it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from mottle.errors import InputError
from mottle.scene.edits import transform
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity

UNSTATED_FILTER_VARIANCE = 0.3  # px^2; of an antialiased scene whose record gives none


@dataclass(frozen=True, eq=False)
class SceneFile:
    """What `read_scene` found: the `gaussians`, and what their file says about them."""

    gaussians: Gaussians  # where the file puts them, in PLY axes
    format: str = ""  # such as "SPZ v3"
    notes: list[str] = field(default_factory=list)  # what was assumed or left out in reading it
    file_from_capture: Similarity | None = None  # the transform that an export applied and recorded
    antialiased: bool = False  # as `gaussians.antialiased`; if either is set, both are

    def __post_init__(self) -> None:
        if self.antialiased and not self.gaussians.antialiased:
            object.__setattr__(self, "gaussians", replace(self.gaussians, antialiased=True))
        object.__setattr__(self, "antialiased", self.gaussians.antialiased)

    def in_capture_frame(self) -> Gaussians:
        """The Gaussians where the capture's cameras expect them: with any recorded transform undone."""
        if self.file_from_capture is None:
            return self.gaussians
        return transform(self.gaussians, self.file_from_capture.inverse())

    def record(self) -> dict[str, Any]:
        """What a format has no field for, to be kept in its metadata. Empty if there is nothing to say."""
        record: dict[str, Any] = {}
        if any(self.gaussians.origin):
            record["origin"] = list(self.gaussians.origin)
        if self.file_from_capture is not None:
            record["file_from_capture"] = self.file_from_capture.matrix.tolist()
        if self.antialiased:
            record |= {"antialiased": True, "filter_variance": float(self.gaussians.filter_variance)}
        return record

    def with_record(self, record: dict[str, Any]) -> "SceneFile":
        """The scene with what `record()` said of it when it was written."""
        x, y, z = map(float, record.get("origin", self.gaussians.origin))
        if not all(map(math.isfinite, (x, y, z))):
            raise ValueError("its recorded origin is not finite")
        matrix = record.get("file_from_capture")
        try:
            file_from_capture = None if matrix is None else Similarity.from_matrix(matrix)
        except InputError as error:
            raise ValueError("its recorded transform is not a similarity") from error
        gaussians = replace(self.gaussians, origin=(x, y, z))
        if record.get("antialiased"):
            variance = float(record.get("filter_variance", UNSTATED_FILTER_VARIANCE))
            if not 0 < variance < math.inf:
                raise ValueError("its recorded filter variance is not a positive number")
            gaussians = replace(gaussians, antialiased=True, filter_variance=variance)
        return replace(self, gaussians=gaussians, file_from_capture=file_from_capture)
