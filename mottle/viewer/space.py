"""Viewer space, the frame in which the browser sees a scene: z up, y ahead, with the subject in the unit ball.

Viser's clipping planes, flying speed and float32 arithmetic then suit a scene of any size and place.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import viser
from torch.nn.functional import normalize

from mottle.export.editing.state import EditState
from mottle.scene.camera import Camera, Vector
from mottle.scene.clearance import clearance
from mottle.scene.edits import transform_camera
from mottle.scene.first_view import first_view
from mottle.scene.framing import Frame, cut_out
from mottle.scene.gaussians import Gaussians
from mottle.scene.paths import NEAR_IN_RADII, orbit, vertical_fov_degrees
from mottle.scene.rotations import matrix_from_quaternion, quaternion_from_matrix
from mottle.scene.similarity import Similarity, as_float64
from mottle.viewer.viewpoint import viewing_frame

UP = (0.0, 0.0, 1.0)
MAX_SIDE = 4096  # of any picture drawn for a client, whatever size it says that its window has
MAX_PIXELS = 3840 * 2160
FOV_RANGE = (math.radians(0.5), math.radians(170))
FARTHEST = 1e6
FRAMED_SAMPLE = 20_000


@dataclass(frozen=True)
class ClientCamera:
    """A client's camera, in viewer space."""

    wxyz: tuple[float, ...]  # viewer space from camera
    position: tuple[float, ...]
    fov: float  # vertical, in radians
    width: int
    height: int

    @staticmethod
    def of(handle: viser.CameraHandle) -> "ClientCamera | None":
        """What the client reports, within the limits; None if that is no camera, as of a hidden window."""
        try:
            numbers = [*handle.wxyz, *handle.position, handle.fov, handle.image_width, handle.image_height]
            w, x, y, z, *position, fov, width, height = map(float, numbers)
        except (TypeError, ValueError):
            return None
        usable = len(position) == 3 and all(abs(each) < FARTHEST for each in position) and math.isfinite(fov)
        if not (
            usable and 0.5 < math.hypot(w, x, y, z) < 2 and 1 <= width < math.inf and 1 <= height < math.inf
        ):
            return None
        camera = ClientCamera(
            (w, x, y, z), tuple(position), min(max(fov, FOV_RANGE[0]), FOV_RANGE[1]), int(width), int(height)
        )
        return camera.scaled(min(1, MAX_SIDE / max(width, height), math.sqrt(MAX_PIXELS / width / height)))

    def scaled(self, scale: float) -> "ClientCamera":
        return replace(self, width=max(1, int(self.width * scale)), height=max(1, int(self.height * scale)))

    @property
    def axes(self) -> np.ndarray:
        """[3, 3] whose rows point right, down and forward."""
        return matrix_from_quaternion(as_float64(self.wxyz)).T.numpy()

    def stands_at(self, other: "ClientCamera") -> bool:
        shift = math.dist(self.position, other.position)
        return shift < 1e-3 and bool(np.linalg.norm(self.axes[2] - other.axes[2]) < 1e-3)

    def look_at(self, center: Vector = (0.0, 0.0, 0.0), radius: float = 1.0) -> np.ndarray:
        """[3] a point to orbit around: on the optical axis, and as near to the subject as makes sense."""
        forward = self.axes[2]
        return self.position + forward * max(
            float(forward @ (np.asarray(center) - self.position)), radius / 4
        )


class ViewerSpace:
    """`up`, `center` and `radius` describe the subject, in the world. Edits move and size it within the space."""

    first_view: ClientCamera

    def __init__(
        self, gaussians: Gaussians, cameras: Sequence[Camera] = (), up: Vector | None = None
    ) -> None:
        self._cameras, self._first_frame = cameras, viewing_frame(gaussians, cameras, up)
        self._overruled: torch.Tensor | None = None  # an up of the edits, in whose place the first was given
        self._fit(self._first_frame)

    def overruling(self, edits: EditState) -> "ViewerSpace":
        """It keeps its up for as long as the edits keep theirs."""
        space = copy.copy(self)
        space._overruled = _up_of(edits)
        return space

    def edited(self, edits: EditState | None) -> "ViewerSpace":
        """With the up that the edits give, and a first view of what they have left."""
        space, frame, up = copy.copy(self), self._first_frame, _up_of(edits)
        if up is not None and not (self._overruled is not None and up.allclose(self._overruled)):
            ahead = frame.forward if abs(frame.forward @ up) < 0.9 else frame.up
            frame = replace(frame, up=up, north=None, forward=normalize(ahead - (ahead @ up) * up, dim=0))
        space._fit(frame)
        if edits is not None and not edits.kept.all():
            rows, whole = edits.kept.nonzero()[:, 0], edits.trained.gaussians
            space._face(whole[rows[:: len(rows) // FRAMED_SAMPLE + 1].to(whole.device)], frame)
        return space

    def _face(self, gaussians: Gaussians, frame: Frame) -> None:
        """If they have been cut out of their surroundings, take them for the subject."""
        if (ball := cut_out(gaussians)) is None or ball[1] == 0:
            return
        self.center, self.radius = ball
        view = first_view(gaussians, [self.camera_of(self.first_view)], replace(frame, center=self.center))
        camera = Camera.look_at(
            view.position, view.target, up=self.up, width=1920, height=1080, fov_degrees=view.fov_degrees
        )
        self.first_view = self.client_camera_of(camera)

    def _fit(self, frame: Frame) -> None:
        cameras, self.up, self.center, self.radius = self._cameras, frame.up, frame.center, frame.radius
        self._clearance = clearance(frame, cameras)
        rotation = torch.stack([torch.linalg.cross(frame.forward, frame.up), frame.forward, frame.up])
        self.viewer_from_world = Similarity(
            rotation, -rotation @ frame.center / frame.radius, 1 / frame.radius
        )
        self._world_from_viewer = self.viewer_from_world.inverse()
        # A scene looks best from where a photo was taken.
        start = orbit(frame, cameras, count=1, width=1920, height=1080)[0]
        nearest = min(
            cameras, key=lambda each: math.dist(each.position.tolist(), start.position), default=start
        )
        self.first_view = self.client_camera_of(nearest)

    def client_camera_of(self, camera: Camera) -> ClientCamera:
        moved = transform_camera(camera, self.viewer_from_world)
        wxyz = quaternion_from_matrix(moved.camera_from_world[:3, :3].T)
        fov = math.radians(vertical_fov_degrees(camera))
        return ClientCamera(
            tuple(wxyz.tolist()), tuple(moved.position.tolist()), fov, camera.width, camera.height
        )

    def camera_of(self, camera: ClientCamera, time: float | None = None) -> Camera:
        """The camera in the scene's world that sees what `camera` sees."""
        pose, axes = np.eye(4), camera.axes
        pose[:3, :3], pose[:3, 3] = axes, -axes @ camera.position
        width, height = camera.width, camera.height
        focal = height / 2 / math.tan(camera.fov / 2)
        lens = (focal, focal, width / 2, height / 2, width, height, self.near(camera), time)
        return transform_camera(Camera(torch.from_numpy(pose), *lens), self._world_from_viewer)

    def look_at(self, camera: ClientCamera) -> np.ndarray:
        """[3] the point that `camera` should orbit around."""
        return camera.look_at(self.viewer_from_world(self.center), self.radius * self.viewer_from_world.scale)

    def near(self, camera: ClientCamera) -> float:
        """The near plane, in viewer space."""
        return max(NEAR_IN_RADII, self._clearance * math.hypot(*camera.position))

    def place(self, gaussians: Gaussians) -> torch.Tensor:
        """[N, 3] the centres in viewer space, as float32; each at its own time."""
        linear = self.viewer_from_world.matrix[:3, :3].to(gaussians.means)
        center = (self._world_from_viewer.translation - as_float64(gaussians.origin)).to(gaussians.means)
        return (gaussians.centres() - center) @ linear.T

    def set_first_view(self, server: viser.ViserServer) -> None:
        camera = server.initial_camera
        camera.position, camera.look_at = np.array(self.first_view.position), self.look_at(self.first_view)
        camera.up, camera.fov = np.array(UP), self.first_view.fov
        camera.near = self.near(self.first_view)


def _up_of(edits: EditState | None) -> torch.Tensor | None:
    """[3] in the world, if they have levelled the scene."""
    return -edits.edited_from_trained.rotation[1] if edits and edits.levelled else None
