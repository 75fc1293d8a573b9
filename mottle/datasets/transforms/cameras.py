"""The pose and the lens of a frame."""

import math
from dataclasses import replace

import numpy as np

from mottle.datasets.assembly import pose_from_axes
from mottle.datasets.colmap.records import CAMERA_MODELS, projection
from mottle.datasets.finding import PhotoHeader
from mottle.datasets.json_files import Entry
from mottle.datasets.lens import MAX_PARAMETER, Calibration
from mottle.datasets.projections import Distortion, Fisheye, FTheta, Projection
from mottle.datasets.text_files import shown

_ALIASES = {"PERSPECTIVE": "OPENCV", "FISHEYE624": "RAD_TAN_THIN_PRISM_FISHEYE"}
_BROWN = ["k1", "k2", "k3", "k4", "p1", "p2"]  # also the order of nerfstudio's distortion_params


def pose_of(frame: Entry) -> np.ndarray:
    """Camera from world with OpenCV axes. The file has world from camera, with y up and z backward."""
    key = "transform_matrix"
    if key in frame.fields or f"{key}_start" not in frame.fields:
        matrix = frame.transform(key)
    else:  # instant-ngp's moving camera is taken halfway
        ends = [frame.transform(each) for each in (f"{key}_start", f"{key}_end") if each in frame.fields]
        matrix = ends[0] / 2 + ends[-1] / 2
    return pose_from_axes(matrix[:, :3] * [1, -1, -1], matrix[:, 3], f"{frame.where} has a {key}")


def model_of(frame: Entry) -> str:
    """The name that COLMAP has for the frame's kind of camera."""
    model = str(frame.fields.get("camera_model", "OPENCV")).strip().upper()
    model = "ORTHOGRAPHIC" if frame.flag("orthographic") else _ALIASES.get(model, model)
    if model not in CAMERA_MODELS:
        raise frame.error(
            f"has the camera model {shown(model)}, which Mottle does not read",
            "Use photos with one centre of projection: perspective, fisheye or equirectangular.",
        )
    return "OPENCV_FISHEYE" if frame.flag("is_fisheye") and not model.endswith("FISHEYE") else model


def calibration_of(frame: Entry, photo: PhotoHeader) -> Calibration:
    width, height = round(frame.number("w", photo.width)), round(frame.number("h", photo.height))
    model = model_of(frame)
    # NRHints prefers it to an angle. Other programs use that key for other orders.
    if "camera_intrinsics" in frame.fields and "pl_pos" in frame.fields:
        given = dict(
            zip(("cx", "cy", "fl_x", "fl_y"), frame.array("camera_intrinsics", (4,)).tolist(), strict=True)
        )
        frame = replace(frame, fields={**given, **frame.fields})
    if model == "EQUIRECTANGULAR" or frame.flag("latlong") or frame.flag("equirectangular"):
        # What instant-ngp calls equirectangular has rows of equal area; its latlong is the usual kind.
        equal_area = frame.flag("equirectangular") and model != "EQUIRECTANGULAR"
        return Calibration.panorama(width, height, equal_area=equal_area).checked(frame.where)
    if "ftheta_p0" in frame.fields:
        fx, lens = _f_theta(frame)
        fy = fx
    else:
        (fx, fy), lens = _focal_lengths(frame, width, height), _projection(frame, model)
    cx, cy = frame.number("cx", width / 2), frame.number("cy", height / 2)
    calibration = Calibration(fx, fy, cx, cy, width, height, lens).checked(frame.where)
    radius = frame.number("fisheye_crop_radius")
    return replace(calibration, circle=radius / width) if radius > 0 else calibration


def _focal_lengths(frame: Entry, width: int, height: int) -> tuple[float, float]:
    given = [
        f for f in (_focal_length(frame, "x", width), _focal_length(frame, "y", height)) if f is not None
    ]
    if not given:
        raise frame.error("has no focal length", "Give fl_x in pixels or camera_angle_x in radians.")
    return given[0], given[-1]


def _focal_length(frame: Entry, axis: str, size: int) -> float | None:
    if f"{axis}_fov" in frame.fields:
        angle = math.radians(frame.number(key := f"{axis}_fov"))
    elif f"fl_{axis}" in frame.fields:
        return frame.number(f"fl_{axis}")
    elif f"camera_angle_{axis}" in frame.fields:
        angle = frame.number(key := f"camera_angle_{axis}")
    else:
        return None
    if not 1e-9 < angle < math.pi:
        raise frame.error(
            f"has {key} = {frame.fields[key]}, which is no field of view",
            f"Give camera_angle_{axis} in radians, between 0 and pi.",
        )
    return size / 2 / math.tan(angle / 2)


def _projection(frame: Entry, model: str) -> Projection:
    own = [name for name in CAMERA_MODELS[model] if name not in ("f", "fx", "fy", "cx", "cy")]
    keys = own if model == "RAD_TAN_THIN_PRISM_FISHEYE" else _BROWN
    if "distortion_params" in frame.fields:
        listed = frame.fields["distortion_params"]
        if not isinstance(listed, list) or len(listed) != len(keys):
            raise frame.error(f"has distortion_params that are not the {len(keys)} numbers {' '.join(keys)}")
        frame = replace(frame, fields={**frame.fields, **dict(zip(keys, listed, strict=True))})
    values = {key: frame.number(key) for key in (*own, *keys, "k5", "k6")}
    lens = projection(model, values)
    if isinstance(lens, Fisheye) and model == "OPENCV_FISHEYE":
        return Fisheye(lens.radial)  # it has no tangential terms, whatever a converter left in the file
    if not isinstance(lens, Distortion) or model == "FULL_OPENCV":
        return lens
    if lens.k5 or lens.k6:
        raise frame.error(
            "has distortion coefficients beyond k4, whose meaning differs between tools",
            'If they are OpenCV\'s, add "camera_model": "FULL_OPENCV"; otherwise undistort the photos first.',
        )
    return replace(lens, k4=0.0, r8=lens.k4)


def _f_theta(frame: Entry) -> tuple[float, Projection]:
    """The focal length and lens of instant-ngp's polynomial from pixels to angles."""
    coefficients = [frame.number(f"ftheta_p{power}") for power in range(5)]
    if not 1 / MAX_PARAMETER < coefficients[1] < 1:
        raise frame.error(f"has ftheta_p1 = {coefficients[1]:g}, which is no angle for one pixel")
    focal = 1 / coefficients[1]
    return focal, FTheta(tuple(value * focal**power for power, value in enumerate(coefficients)))
