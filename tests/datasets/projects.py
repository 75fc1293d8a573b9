"""Writes the camera files of Meshroom, OpenSfM and Inria's trainer for the cameras of films.py."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

from tests.datasets.captures import HEIGHT, WIDTH, write_photo
from tests.datasets.films import FOCAL, POINT, pose


def as_text(value):
    """Meshroom writes every value in quotes."""
    if isinstance(value, dict):
        return {key: as_text(each) for key, each in value.items()}
    return [as_text(each) for each in value] if isinstance(value, list | tuple | np.ndarray) else str(value)


def sfm_pose(rotation, position):
    return {"rotation": np.ravel(rotation, order="F"), "center": position}


def write_meshroom(root, version=(1, 2, 6), file="cameras.sfm", names=("a.png", "b.png"), more=None, **lens):
    views = [
        {"viewId": 90 + index, "poseId": 90 + index, "intrinsicId": 7, "path": f"C:/scan/images/{name}"}
        for index, name in enumerate(names)
    ]
    size = {"intrinsicId": 7, "width": WIDTH, "height": HEIGHT, "sensorWidth": 6.4, "sensorHeight": 4.8}
    usual = {"type": "pinhole", "focalLength": FOCAL / 10, "principalPoint": (0, 0), "distortionParams": ""}
    poses = [{"poseId": 90 + i, "pose": {"transform": sfm_pose(*pose(i))}} for i in range(len(names))]
    structure = [{"landmarkId": 0, "color": (10, 20, 30), "X": POINT, "observations": [{"x": (1, 2)}]}]
    document = {"version": version, "views": views, "intrinsics": [size | usual | lens], "poses": poses}
    for name in names:
        write_photo(root / "images" / name)
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    (root / file).write_text(
        json.dumps(as_text(document | {"structure": structure} | (more or {})), indent=1)
    )
    return root


def write_opensfm(root, file="reconstruction.json", names=("DJI_A.png", "DJI_B.png"), **lens):
    shots = {}
    for index, name in enumerate(names):
        rotation, position = pose(index)
        turn, shift = Rotation.from_matrix(rotation).as_rotvec(), -rotation @ position
        shots[name] = {"rotation": turn.tolist(), "translation": shift.tolist(), "camera": "v2 DJI FC330 "}
        write_photo(root / "images" / name)
    camera = {
        "projection_type": "perspective",
        "width": WIDTH,
        "height": HEIGHT,
        "focal": FOCAL / WIDTH,
    } | lens
    points = {"12": {"color": [10.0, 20.0, 30.0], "coordinates": POINT.tolist()}}
    whole = {"cameras": {"v2 DJI FC330 ": camera}, "shots": shots, "points": points}
    fragment = {"cameras": whole["cameras"], "shots": {"other.png": shots[names[0]]}}
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    (root / file).write_text(json.dumps([fragment, whole], indent=1))
    return root


def write_inria(root, names=("a", "b"), **settings):
    """Calibrated at twice the photos' size. It writes no photos."""
    cameras = [
        {
            "id": index,
            "img_name": name,
            "width": 2 * WIDTH,
            "height": 2 * HEIGHT,
            "fx": 2 * FOCAL,
            "fy": 2 * FOCAL,
        }
        | {"position": pose(index)[1].tolist(), "rotation": pose(index)[0].T.tolist()}
        for index, name in enumerate(names)
    ]
    for iteration in (7000, 30000):
        (root / f"point_cloud/iteration_{iteration}").mkdir(parents=True)
        (root / f"point_cloud/iteration_{iteration}/point_cloud.ply").touch()
    (root / "cameras.json").write_text(json.dumps(cameras))
    (root / "cfg_args").write_text(f"Namespace({', '.join(f'{k}={v!r}' for k, v in settings.items())})")
    return root
