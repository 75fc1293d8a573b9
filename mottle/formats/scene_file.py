"""A scene together with what its file says about it."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.scene.edits import transform, transform_camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity

UNSTATED_FILTER_VARIANCE = 0.3  # px^2; of an antialiased scene whose record gives none


@dataclass(frozen=True)
class WithheldLocation:
    """What a file says of a location that it leaves out: enough to find it from the capture, and no more."""

    grid: float  # the local frame's zero is a point of the capture's frame whose coordinates are multiples of this
    geocentric: bool  # the local axes are east, north and up there, and not those of the capture
    cameras: tuple[float, ...] | None  # their mean position in the local frame, if the export had them


@dataclass(frozen=True, eq=False)
class SceneFile:
    """What `read_scene` found: the `gaussians`, and what their file says about them."""

    gaussians: Gaussians  # where the file puts them, in PLY axes
    format: str = ""  # such as "SPZ v3"
    notes: list[str] = field(default_factory=list)  # what was assumed or left out in reading it
    file_from_capture: Similarity | None = None  # the transform that an export applied and recorded
    antialiased: bool = False  # as `gaussians.antialiased`; if either is set, both are
    # If it is set, `file_from_capture` starts from a local frame, until `restore_location` has completed it.
    withheld_location: WithheldLocation | None = None
    coded: bytes | None = field(
        default=None, repr=False
    )  # the .mottle file that was read, which a page can reuse

    def __post_init__(self) -> None:
        if self.antialiased and not self.gaussians.antialiased:
            object.__setattr__(self, "gaussians", replace(self.gaussians, antialiased=True))
        object.__setattr__(self, "antialiased", self.gaussians.antialiased)

    def in_capture_frame(self) -> Gaussians:
        """The Gaussians where the capture's cameras expect them: with any recorded transform undone."""
        self._require_location()
        if self.file_from_capture is None:
            return self.gaussians
        return transform(self.gaussians, self.file_from_capture.inverse())

    def cameras_in_file_frame(self, cameras: Iterable[Camera]) -> list[Camera]:
        """A capture's cameras where they see `gaussians` as those are: with any recorded transform applied."""
        self._require_location()
        move = self.file_from_capture
        return [camera if move is None else transform_camera(camera, move) for camera in cameras]

    def located(self, local_from_capture: Similarity) -> "SceneFile":
        """With the part of its transform that the file has withheld."""
        whole = (self.file_from_capture or Similarity()) @ local_from_capture
        return replace(self, file_from_capture=whole, withheld_location=None)

    def _require_location(self) -> None:
        if self.withheld_location is not None:
            raise InputError(
                "The scene's file leaves out its location, so only its capture can line it up with cameras. Give "
                "the capture (--data, or mottle.restore_location), or export it again with --keep-location."
            )

    def record(self) -> dict[str, Any]:
        """What a format has no field for, to be kept in its metadata. Empty if there is nothing to say."""
        record: dict[str, Any] = {}
        if any(self.gaussians.origin):
            record["origin"] = list(self.gaussians.origin)
        if self.file_from_capture is not None:
            record["file_from_capture"] = self.file_from_capture.matrix.tolist()
        if self.withheld_location is not None:
            record["withheld_location"] = asdict(self.withheld_location)
        if self.gaussians.up is not None:
            record["up"] = [value + 0.0 for value in self.gaussians.up]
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
        try:
            gaussians = replace(gaussians, up=record.get("up", gaussians.up))
        except InputError as error:
            raise ValueError("its recorded up is no direction") from error
        withheld = _withheld_location(record["withheld_location"]) if "withheld_location" in record else None
        return replace(
            self, gaussians=gaussians, file_from_capture=file_from_capture, withheld_location=withheld
        )


def _withheld_location(fields: dict[str, Any]) -> WithheldLocation:
    grid, cameras = float(fields["grid"]), fields["cameras"]
    x, y, z = map(float, cameras or (0, 0, 0))
    if not (grid > 0 and math.isfinite(grid + x + y + z)):
        raise ValueError("its record of a withheld location is impossible")
    return WithheldLocation(grid, bool(fields["geocentric"]), (x, y, z) if cameras else None)
