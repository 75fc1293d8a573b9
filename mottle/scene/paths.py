"""Camera motion: an orbit around a scene, and a smooth path through key frames."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.spatial.transform import Rotation, RotationSpline

from mottle.errors import InputError, whole_number
from mottle.scene.camera import Camera
from mottle.scene.framing import Frame
from mottle.scene.similarity import Similarity, as_float64

FORMAT_VERSION = 1
MAX_PATH_BYTES = 10_000_000
MAX_SECONDS = 3600.0

NEAR_IN_RADII = 0.01
ORBIT_FOV_DEGREES = 50.0
WIDEST_FOV_DEGREES = 140.0
ORBIT_ELEVATION = math.radians(20)
MAX_ELEVATION = math.radians(80)  # straight down, a camera has no level axis
WIDEST_GAP = math.radians(120)  # an orbit does not cross a wider stretch from which no photo was taken


def orbit(
    frame: Frame, cameras: Sequence[Camera] = (), *, count: int, width: int, height: int
) -> list[Camera]:
    """`count` upright views of the frame's centre, evenly spaced along a closed loop.

    With a capture's `cameras`, the loop keeps their usual distance, height and field of view. If they saw
    only one side of the subject, it sways among them instead of going behind it.
    """
    if not isinstance(frame, Frame):
        raise InputError(
            f"orbit takes what estimate_frame(gaussians) returns, and got {type(frame).__name__}."
        )
    count, width, height = (
        whole_number(value, f"An orbit's {name}", 1)
        for name, value in (("count", count), ("width", width), ("height", height))
    )
    cameras = list(cameras)
    if not all(isinstance(camera, Camera) for camera in cameras):
        raise InputError(
            "An orbit's cameras must be Camera objects, such as [view.camera for view in capture.views]."
        )
    level_axes = torch.stack([-frame.forward, torch.linalg.cross(frame.forward, frame.up)])
    phases = np.arange(count) * (2 * math.pi / count)
    if len(cameras) < 3:
        fov = ORBIT_FOV_DEGREES
        slope = math.tan(math.radians(fov) / 2) * min(1.0, width / height)
        distance = frame.radius / math.sin(math.atan(slope))  # the subject's ball just fits
        azimuths, elevations = phases, np.full(count, ORBIT_ELEVATION)
    else:
        tall, wide = np.median([(each.height / each.fy, each.width / each.fx) for each in cameras], axis=0)
        # A narrow picture would cut off what the photos held, so it is at least as wide as their shorter side.
        fov = min(
            math.degrees(2 * math.atan(max(tall, min(tall, wide) * height / width) / 2)), WIDEST_FOV_DEGREES
        )
        offsets = torch.stack([as_float64(camera.position) for camera in cameras]) - frame.center
        distance = float(offsets.norm(dim=1).median()) or frame.radius
        x, y, z = (torch.cat([level_axes, frame.up[None]]) @ offsets.T).numpy()
        azimuths, elevations = _loop_among(np.arctan2(y, x), np.arctan2(z, np.hypot(x, y)), phases)

    views = []
    for azimuth, elevation in zip(azimuths, elevations.clip(-MAX_ELEVATION, MAX_ELEVATION), strict=True):
        outward = as_float64([math.cos(azimuth), math.sin(azimuth)]) @ level_axes
        position = frame.center + distance * (math.cos(elevation) * outward + math.sin(elevation) * frame.up)
        view = Camera.look_at(
            position, frame.center, up=frame.up, width=width, height=height, fov_degrees=fov
        )
        views.append(replace(view, near=NEAR_IN_RADII * frame.radius))
    return views


def _loop_among(
    azimuths: np.ndarray, elevations: np.ndarray, phases: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The azimuth and elevation at each of `phases`, on a loop that stays near the given directions."""
    ordered = np.sort(azimuths)
    gaps = np.diff(ordered, append=ordered[0] + 2 * math.pi)
    if gaps.max() <= WIDEST_GAP:
        return phases, np.full(len(phases), np.median(elevations))
    first = ordered[(gaps.argmax() + 1) % len(ordered)]
    left, right = first + np.quantile((azimuths - first) % (2 * math.pi), [0.1, 0.9])
    low, high = np.quantile(elevations, [0.25, 0.75])
    return (
        (left + right) / 2 + (right - left) / 2 * np.sin(phases),
        (low + high) / 2 + (high - low) / 2 * np.cos(phases),
    )


def vertical_fov_degrees(camera: Camera) -> float:
    return math.degrees(2 * math.atan(camera.height / 2 / camera.fy))


def reframed(camera: Camera, width: int, height: int) -> Camera:
    """The camera on another pixel grid, without stretching: it keeps its top and bottom edges."""
    scale = height / camera.height
    cx = width / 2 + (camera.cx - camera.width / 2) * scale
    return replace(
        camera,
        fx=camera.fx * scale,
        fy=camera.fy * scale,
        cx=cx,
        cy=camera.cy * scale,
        width=width,
        height=height,
    )


@dataclass(frozen=True, eq=False)
class CameraPath:
    """Passes through its key frames at equal intervals, with no jump in speed or in the rate of turning."""

    key_frames: Sequence[Camera]
    seconds: float
    loop: bool = False  # whether it returns from the last key frame to the first

    def __post_init__(self) -> None:
        if len(self.key_frames) < 2:
            raise InputError(f"A camera path needs two key frames or more, and has {len(self.key_frames)}.")
        if not 0 < self.seconds <= MAX_SECONDS:
            raise InputError(f"A camera path cannot last {self.seconds} seconds; give up to {MAX_SECONDS:g}.")
        for camera in self.key_frames:
            pose = camera.camera_from_world
            Similarity(pose[:3, :3], pose[:3, 3])  # refuses a pose that is not rigid

    def cameras(self, count: int) -> list[Camera]:
        """`count` cameras at equal intervals. A loop stops one short of its start, to repeat evenly."""
        return self.at(np.linspace(0, 1, count, endpoint=not self.loop))

    def at(self, shares: Sequence[float] | np.ndarray) -> list[Camera]:
        """The cameras at `shares` of the way, from 0 to 1, with the first key frame's image size."""
        count, first = len(self.key_frames), self.key_frames[0]
        times = np.asarray(shares, dtype=float) * (count if self.loop else count - 1)
        # A loop is cut from the middle of a longer run of itself, where the splines' ends have no effect.
        knots = np.arange(-8, count + 9) if self.loop else np.arange(count)
        keys = [reframed(self.key_frames[int(knot) % count], first.width, first.height) for knot in knots]

        positions = CubicSpline(knots, [as_float64(key.position).numpy() for key in keys], bc_type="natural")
        turns = Rotation.from_matrix([as_float64(key.camera_from_world[:3, :3]).T.numpy() for key in keys])
        # This interpolator never overshoots, so a focal length stays positive.
        lenses = PchipInterpolator(knots, [(key.fx, key.fy, key.cx, key.cy) for key in keys])

        poses = np.tile(np.eye(4), (len(times), 1, 1))
        poses[:, :3, :3] = RotationSpline(knots, turns)(times).inv().as_matrix()
        poses[:, :3, 3:] = -poses[:, :3, :3] @ positions(times)[..., None]
        return [
            Camera(torch.from_numpy(pose), fx, fy, cx, cy, first.width, first.height, first.near)
            for pose, (fx, fy, cx, cy) in zip(poses, lenses(times), strict=True)
        ]

    def to_json(self) -> dict[str, Any]:
        key_frames = [camera.to_json() for camera in self.key_frames]
        return {
            "version": FORMAT_VERSION,
            "seconds": self.seconds,
            "loop": self.loop,
            "key_frames": key_frames,
        }


def read_camera_path(path: Path) -> CameraPath:
    remedy = "Save one from the viewer's Path tab."
    try:
        if path.stat().st_size > MAX_PATH_BYTES:
            raise ValueError(f"it is over {MAX_PATH_BYTES:,} bytes long")
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict):
            raise ValueError("it is not a set of named fields")
        version = whole_number(fields["version"], "its version")
        if version <= FORMAT_VERSION:
            return _path_from_json(fields)
    except OSError as error:
        raise InputError(f"Cannot read the camera path {path}: {error.strerror}. {remedy}") from error
    except (json.JSONDecodeError, UnicodeError) as error:
        place = f", at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"{path} is not a usable camera path: it is not valid JSON{place}. {remedy}"
        ) from error
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is not a usable camera path: {cause}. {remedy}") from error
    raise InputError(f"{path} has format version {version}, from a newer Mottle. Upgrade Mottle to open it.")


def _path_from_json(fields: dict[str, Any]) -> CameraPath:
    if not isinstance(fields["key_frames"], list):
        raise ValueError("its key_frames are not a list of cameras")
    if not isinstance(fields["seconds"], int | float):
        raise ValueError(f"its seconds are {fields['seconds']!r}, and not a number")
    if fields["loop"] not in (True, False):
        raise ValueError(f"its loop is {fields['loop']!r}, and not true or false")
    key_frames = []
    for number, camera in enumerate(fields["key_frames"], 1):
        try:
            key_frames.append(Camera.from_json(camera))
        except KeyError as error:
            raise ValueError(f"key frame {number} has no {error}") from error
        except InputError as error:
            raise ValueError(f"key frame {number} is faulty. {error}") from error
    return CameraPath(key_frames, float(fields["seconds"]), bool(fields["loop"]))
