"""Per-view corrections of pose, exposure and white balance, learned with the scene.

A view has nine values, all zero at first:

    turn (3)      radians about the camera's own axes
    orbit (2)     radians about the x and y axes through a pivot straight ahead, at the scene's depth
    dolly (1)     along the optical axis, in pivot depths
    log exposure (3)  multiplies the Gaussians' red, green and blue

A sideways move and a turn shift the image almost alike. An orbit is their difference, so with it no two
values nearly cancel, which Adam could not untangle. cuda/camera_parameters.cuh mirrors `corrected_view` and `learn`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.stages import GAIN, pack_view
from mottle.scene.camera import Camera
from mottle.training.data.frame import depths_in_frame
from mottle.training.optim.moments import PER_VIEW, moved_moments

POSE_VALUES, VALUES = 6, 9

CAMERA_ROW = np.dtype(
    [
        ("values", np.float32, VALUES),
        ("first_moments", np.float32, VALUES),
        ("second_moments", np.float32, VALUES),
        ("visits", np.float32),
        ("pivot_depth", np.float32),
    ]
)
_TURN_WEIGHT = 5  # a turn moves the image about this much more than an orbit of the same angle
_DISTINCT_SHARE = 0.5**0.5  # of a shared orbit, so half its square; cameras that face one way leave less
_PLAUSIBLE_DEVIATIONS = 3


def initial_camera_parameters(
    cameras: Sequence[Camera], points: Tensor, log_exposures: np.ndarray | None = None
) -> Tensor:
    """[V, 29] float32 rows of CAMERA_ROW, with each pivot at the median depth of the points in view."""
    sample = points[:: len(points) // 2000 + 1].cpu().double().numpy()
    rows = np.zeros(len(cameras), CAMERA_ROW)
    if log_exposures is not None:
        rows["values"][:, POSE_VALUES:] = log_exposures
    for row, camera in zip(rows, cameras, strict=True):
        z, inside = depths_in_frame(camera, sample)
        seen = z[inside]
        row["pivot_depth"] = np.median(seen) if len(seen) else max(abs(z).max(initial=0), 1)
    return torch.from_numpy(rows.view(np.float32).reshape(len(cameras), -1))


def rows_of(camera_parameters: Tensor) -> np.ndarray:
    """[V] of CAMERA_ROW; the tensor's own memory if it is on the CPU."""
    return camera_parameters.cpu().numpy().view(CAMERA_ROW)[:, 0]


def corrected_camera(camera: Camera, row: np.void) -> Camera:
    pose = camera.camera_from_world.double().numpy()
    return replace(camera, camera_from_world=torch.from_numpy(_motion(row) @ pose))


def learned(
    camera_parameters: Tensor, cameras: Mapping[str, Camera]
) -> tuple[dict[str, Camera], dict[str, list[float]]]:
    """By name, those of the training views' `cameras` that were corrected, and the exposures that are not 1."""
    refined, gains = {}, {}
    for (name, camera), row in zip(cameras.items(), rows_of(camera_parameters), strict=True):
        pose, log_exposures = np.split(row["values"], [POSE_VALUES])
        if pose.any():
            refined[name] = corrected_camera(camera, row)
        if log_exposures.any():
            gains[name] = np.exp(log_exposures).tolist()
    return refined, gains


def restore(
    camera_parameters: Tensor,
    cameras: Mapping[str, Camera],
    refined: Mapping[str, Camera],
    gains: Mapping[str, Sequence[float]],
) -> None:
    """The inverse of `learned`, into `camera_parameters` on the CPU. Their pivots need not be the earlier ones."""
    for (name, camera), row in zip(cameras.items(), rows_of(camera_parameters), strict=True):
        if name in gains:
            row["values"][POSE_VALUES:] = np.log(gains[name])
        if name in refined:
            before, after = camera.camera_from_world.numpy(), refined[name].camera_from_world.numpy()
            motion = after @ np.linalg.inv(before)
            orbit_y, orbit_x, dolly = motion[:3, 3] / row["pivot_depth"] * (-1, 1, 1)
            skew = (motion[:3, :3] - motion[:3, :3].T) / (1 + motion[:3, :3].trace())
            turn = 2 * skew[2, 1] - orbit_x, 2 * skew[0, 2] - orbit_y, 2 * skew[1, 0]
            row["values"][:POSE_VALUES] = *turn, orbit_x, orbit_y, dolly


def corrected_view(view: np.ndarray, row: np.void) -> np.ndarray:
    """The packed `view` with the correction applied."""
    motion, result = _motion(row), view.copy()
    rotation = motion[:3, :3] @ view[:9].reshape(3, 3)
    translation = motion[:3, :3] @ view[9:12] + motion[:3, 3]
    result[:15] = np.concatenate([rotation.ravel(), translation, -translation @ rotation])
    result[GAIN] = np.exp(row["values"][POSE_VALUES:])
    return result


def learn(row: np.void, view: np.ndarray, sums: np.ndarray, scheduled: np.void) -> None:
    """One Adam step on `row`, in place.

    `sums` holds the loss's gradient by a turn of the scene about the camera, by a shift of the scene,
    both in world axes, and by the log exposures.
    """
    if not np.isfinite(sums).all():
        return
    rotation = view[:9].reshape(3, 3)
    torque, force = rotation @ sums[:3], rotation @ sums[3:6] * row["pivot_depth"]
    gradient = np.array([*torque, torque[0] + force[1], torque[1] - force[0], force[2], *sums[6:VALUES]])
    row["visits"] += 1
    learning_rates = np.repeat(
        [scheduled["pose_lr"], scheduled["exposure_lr"]], [POSE_VALUES, VALUES - POSE_VALUES]
    )
    beta1, beta2, epsilon = PER_VIEW
    first, second = moved_moments(
        row["first_moments"], row["second_moments"], gradient, gradient**2, beta1, beta2
    )
    row["first_moments"], row["second_moments"] = first, second
    row["values"] -= (
        learning_rates * PER_VIEW.bias_correction(row["visits"]) * first / (np.sqrt(second) + epsilon)
    )


def _motion(row: np.void) -> np.ndarray:
    """[4, 4] the corrected camera's frame from the original's."""
    turn_x, turn_y, roll, orbit_x, orbit_y, dolly = row["values"][:POSE_VALUES].tolist()
    x, y, z = (turn_x + orbit_x) / 2, (turn_y + orbit_y) / 2, roll / 2  # of the quaternion (1, x, y, z)
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    motion = np.eye(4)
    motion[:3, :3] += 2 * (skew + skew @ skew) / (1 + x * x + y * y + z * z)
    motion[:3, 3] = np.array([-orbit_y, orbit_x, dolly]) * row["pivot_depth"]
    return motion


class GaugeFixing:
    """Removes what all corrections share, so that the scene keeps the capture's frame and the photos' mean exposure.

    It also hands each view the values of its leader in the `plan`.
    """

    def __init__(
        self, cameras: Sequence[Camera], camera_parameters: Tensor, schedule: np.ndarray | None = None
    ) -> None:
        self._camera_parameters, self._leaders = camera_parameters, np.arange(len(cameras))
        if schedule is not None:
            self._leaders[schedule["view"]] = schedule["view"] + schedule["to_leader"]
        views = np.stack([pack_view(camera).double().numpy() for camera in cameras])
        rotations, arms = views[:, :9].reshape(-1, 3, 3), views[:, 12:15] - views[:, 12:15].mean(axis=0)
        depths = rows_of(camera_parameters)["pivot_depth"].astype(np.float64)[:, None]

        # How each view's six values answer a small turn (3), shift (3) and scaling (1) of the whole scene.
        unit, length = np.eye(3), np.median(depths)
        shifts = [
            *(np.cross(axis, arms) for axis in unit),
            *(length * (axis + 0 * arms) for axis in unit),
            arms,
        ]
        answers = []
        for turn, shift in zip([*unit, *np.zeros((4, 3))], shifts, strict=True):
            x, y, z = (np.einsum("vij,vj->vi", rotations, shift) / depths).T
            orbit = np.stack([y, -x, 0 * z], axis=1)
            answers.append(np.column_stack([rotations @ turn - orbit, orbit[:, :2], z]).ravel())
        self._answers = np.stack(answers, axis=1)
        weights = np.tile([_TURN_WEIGHT] * 3 + [1] * 3, len(cameras))
        self._fit = np.linalg.pinv(weights[:, None] * self._answers, rcond=1e-6) * weights

        # The orbits that every view makes alike, where they are clearly no such motion. Each has unit length.
        orbits = np.tile(np.eye(POSE_VALUES)[:, 3:5], (len(cameras), 1))
        unexplained = weights[:, None] * (orbits - self._answers @ (self._fit @ orbits))
        directions, lengths, _ = np.linalg.svd(unexplained, full_matrices=False)
        directions = directions[:, lengths > _DISTINCT_SHARE * len(cameras) ** 0.5].T
        self._orbits, self._orbit_fit = directions / weights, directions * weights

    def apply(self) -> None:
        values = self._camera_parameters[:, :VALUES].cpu().numpy().astype(np.float64)[self._leaders]
        shared = np.einsum("kv,v->k", self._fit, values[:, :POSE_VALUES].ravel())
        values[:, :POSE_VALUES] -= np.einsum("vk,k->v", self._answers, shared).reshape(-1, POSE_VALUES)
        values[:, :POSE_VALUES] -= self._drift(values[:, :POSE_VALUES])
        values[:, POSE_VALUES:] -= values[:, POSE_VALUES:].mean(axis=0)
        self._camera_parameters[:, :VALUES] = torch.from_numpy(values.astype(np.float32))

    def _drift(self, poses: np.ndarray) -> np.ndarray:
        """[V, 6] the shared orbit, less what the mean of the views' own errors could account for.

        Cameras around a subject can all rise together while the scene stretches to match. The photos hardly
        object, so refinement drifts that way.
        """
        shared = np.einsum("kv,v->k", self._orbit_fit, poses.ravel())
        plausible = _PLAUSIBLE_DEVIATIONS * np.sqrt((poses[:, :2] + poses[:, 3:5]).var(axis=0).mean())
        excess = shared - shared.clip(-plausible, plausible)
        return np.einsum("kv,k->v", self._orbits, excess).reshape(-1, POSE_VALUES)
