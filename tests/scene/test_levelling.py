import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera, Edits, Similarity, estimate_frame, export_scene, read_capture, read_scene
from mottle.export.exporting import EXPORT_SUFFIXES
from mottle.scene.edits import transform, transform_camera
from tests.scenes import random_gaussians

ANY_FRAME = Similarity.from_euler((40, 110, 200), (3, 1, -2), 0.1)
BLOB = random_gaussians(400, degree=0)
GROUND = replace(BLOB, means=BLOB.means * torch.tensor([80, 80, 2]))
WALL = replace(BLOB, means=BLOB.means * torch.tensor([30, 0.3, 30]))


def degrees_between(one, other):
    cosine = torch.cosine_similarity(torch.as_tensor(one).double(), torch.as_tensor(other).double(), dim=0)
    return math.degrees(cosine.clamp(-1, 1).acos())


def shot(position, heading, pitch):
    """In degrees: from north toward the east, and below the horizon."""
    heading, pitch = math.radians(heading), math.radians(pitch)
    level, position = torch.tensor([math.sin(heading), math.cos(heading), 0]), torch.tensor(position)
    forward = math.cos(pitch) * level - math.sin(pitch) * torch.eye(3)[2]
    return Camera.look_at(position, position + forward, up=level + torch.eye(3)[2], width=40, height=30)


def flight(lines, pitch, turn, slope=0.0):
    return [
        shot((20.0 * line - 30, y, 40 + slope * y), turn * line, pitch)
        for line in range(lines)
        for y in range(-50, 51, 20)
    ]


FLIGHTS = {
    "one heading": flight(4, 90, 0),
    "there and back": flight(4, 90, 180),
    "there, back and there": flight(3, 90, 180),
    "one strip": flight(1, 90, 0),
    "following a slope": flight(4, 90, 180, slope=0.3),
    "oblique, there and back": flight(4, 65, 180),
    "oblique, one heading": flight(4, 55, 0),
    "shallow, one heading": flight(4, 30, 0),
}


@pytest.mark.parametrize("name", FLIGHTS)
def test_a_survey_flight_is_levelled(name):
    cameras = [transform_camera(camera, ANY_FRAME) for camera in FLIGHTS[name]]
    frame = estimate_frame(transform(GROUND, ANY_FRAME), cameras)
    assert degrees_between(frame.up, ANY_FRAME.rotation[:, 2]) < 1


def test_a_flight_in_east_north_up_is_exported_facing_north():
    cameras = [shot((x, -x, 40.0), 45, 89) for x in range(-50, 51, 20)]  # sideways
    frame = estimate_frame(GROUND, cameras)
    assert frame.upright_from_world.rotation.tolist() == [[1, 0, 0], [0, 0, -1], [0, 1, 0]]


@pytest.mark.parametrize(("height", "move"), [(1.0, ANY_FRAME), (20.0, Similarity())])
def test_photos_of_a_wall_are_not_taken_for_a_flight(height, move):
    """Taken by hand in any frame, or by a drone whose GPS gave the frame."""
    cameras = [shot((x, -10.0, z * height), 0, 0) for x in (-9.0, -3, 3, 9) for z in (-1, 0, 1)]
    frame = estimate_frame(transform(WALL, move), [transform_camera(camera, move) for camera in cameras])
    assert degrees_between(frame.up, move.rotation[:, 2]) < 1


# The GPS or modelled vertical, or else the normal of the ground's points, or else that of the photographer's path.
SHARED_UPS = {
    "garden": (-0.001, -0.871, -0.491),
    "lego": (0, 0, 1),
    "room": (0.381, -0.627, -0.680),
    "courthouse": (-0.047, -0.966, 0.255),
    "sceaux": (0.035, -0.967, 0.253),
    "caliterra": (0.055, 0.214, -0.975),
    "brighton": (0, 0, 1),
    "reichstag": (0.007, -0.999, 0.035),
}


@pytest.mark.parametrize("name", SHARED_UPS)
def test_real_captures_are_within_five_degrees_of_level(shared, name):
    capture = read_capture(shared / "data" / name)
    points = torch.from_numpy(capture.points[:: len(capture.points) // 400 + 1]).float()
    scene = replace(BLOB[: len(points)], means=points) if len(points) else BLOB
    frame = estimate_frame(scene, [view.camera for view in capture.views])
    assert degrees_between(frame.up, SHARED_UPS[name]) < 5


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
@pytest.mark.parametrize("upright", [None, False])
def test_a_file_records_which_way_is_up(tmp_path, suffix, upright):
    cameras = [transform_camera(camera, ANY_FRAME) for camera in FLIGHTS["there and back"]]
    scene = transform(GROUND[:40], ANY_FRAME)
    read = read_scene(
        export_scene(scene, tmp_path / f"a{suffix}", cameras=cameras, edits=Edits(upright=upright)).path
    )
    up = ANY_FRAME.rotation[:, 2] if upright is False or suffix == ".ply" else (0, -1, 0)
    assert degrees_between(estimate_frame(read.gaussians).up, up) < 0.1


def test_scaling_a_scene_does_not_stop_it_from_being_levelled(tmp_path):
    cameras, larger = FLIGHTS["there and back"], Edits(transform=Similarity(scale=3))
    at_once = export_scene(GROUND, tmp_path / "a.glb", cameras=cameras, edits=larger)
    scaled = read_scene(export_scene(GROUND, tmp_path / "b.ply", cameras=cameras, edits=larger).path)
    assert not scaled.file_from_capture.turns
    for report in (at_once, export_scene(scaled.gaussians, tmp_path / "c.glb", source=scaled)):
        assert report.file_from_capture.matrix[:3, 2].tolist() == pytest.approx([0, -3, 0], abs=1e-6)
