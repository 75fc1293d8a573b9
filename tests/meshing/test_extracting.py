import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import Camera, Clip, InputError, MottleError
from mottle.datasets.demo.lighting import spiral
from mottle.meshing.extracting import extract_mesh
from mottle.meshing.holes import open_edges
from mottle.meshing.settings import MeshSettings
from mottle.scene.clouds import splats_from_points
from mottle.scene.gaussians import concatenate
from mottle.scene.motion import LINEAR
from tests.extras import open3d_or_skip
from tests.meshing.subjects import BLUE, RED, ball, cameras_all_round

COARSE = MeshSettings(resolution=32)
VOXEL = 2.2 / COARSE.resolution
CAMERAS = cameras_all_round()


@pytest.fixture(autouse=True)
def _open3d():
    open3d_or_skip()


def mesh_of(scene, cameras=CAMERAS, time=None, **settings):
    return extract_mesh(scene, cameras, replace(COARSE, **settings), time=time)


def radii(mesh, center=0):
    return np.linalg.norm(mesh.vertices - center, axis=1)


def assert_closed_ball(mesh, center=0):
    edges = {(a, b) for a, b in mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()}
    assert edges == {(b, a) for a, b in edges}
    assert len(mesh.vertices) - len(edges) // 2 + len(mesh.triangles) == 2
    assert np.abs(radii(mesh, center) - 1).max() < VOXEL
    assert (mesh.normals() * (mesh.vertices - center)).sum(axis=1).min() > 0.7


@pytest.mark.parametrize("triangles", [None, 500])
def test_a_ball_is_closed_round_and_coloured(triangles):
    mesh = mesh_of(ball(), triangles=triangles)
    assert_closed_ball(mesh)
    assert 490 <= len(mesh.triangles) <= 500 if triangles else len(mesh.triangles) > 5000
    assert np.abs(mesh.colors[mesh.vertices[:, 2] > 0.35] - np.array(RED)).max() <= 3
    assert np.abs(mesh.colors[mesh.vertices[:, 2] < -0.35] - np.array(BLUE)).max() <= 3


def test_on_a_gpu(gpu):
    assert_closed_ball(extract_mesh(ball(), CAMERAS, COARSE, device=gpu.device))


def test_the_origin_and_the_unit_change_nothing():
    origin, unit = (5e5, 4e6, 100.0), 64.0
    shift = torch.eye(4, dtype=torch.float64)
    shift[:3, 3] = -torch.tensor(origin, dtype=torch.float64)
    cameras = [
        replace(camera, camera_from_world=camera.camera_from_world @ shift)
        for camera in cameras_all_round(distance=3.5 * unit)
    ]
    mesh = mesh_of(replace(ball(unit), origin=origin), cameras, crop=(0, 0, 100, 1e7, 1e7, 1e7))
    assert mesh.origin == origin
    assert np.abs(radii(mesh) / unit - 1).max() < VOXEL
    assert 0 <= mesh.vertices[:, 2].min() < VOXEL * unit


def test_surroundings_are_meshed_more_coarsely_and_as_far_as_asked():
    scene, cameras = concatenate([ball(), ball(6.0, count=6000)]), cameras_all_round(30)
    far = radii(mesh := mesh_of(scene, cameras)) > 2
    assert far.sum() > 1000 and np.median(np.abs(radii(mesh)[far] - 6)) < 0.5  # half a voxel there
    assert np.median(np.abs(radii(mesh)[~far] - 1)) < VOXEL
    assert far.sum() / 6**2 < (~far).sum()
    assert radii(mesh_of(scene, crop=(-2, -2, -2, 2, 2, 2))).max() < 1.1


def test_reach_leaves_out_a_distant_floor():
    angles, distances = 2.4 * np.arange(8000), 0.05 * np.sqrt(np.arange(8000))
    floor = np.stack([distances * np.cos(angles), distances * np.sin(angles), 0 * angles - 0.5], axis=1)
    scene, cameras = splats_from_points(floor), cameras_all_round(8, 0.6, 0.8)
    near, whole = mesh_of(scene, cameras, reach=1), mesh_of(scene, cameras)
    assert radii(near).max() < 2 < 3 < radii(whole).max()
    assert np.abs(near.vertices[:, 2] + 0.5).max() < VOXEL


def test_small_pieces_are_dropped_on_request():
    scene = concatenate([ball(0.7), ball(0.2, (0, 1.1, 0), 300)])
    assert mesh_of(scene).vertices[:, 1].max() > 1.2
    assert mesh_of(scene, min_piece=1).vertices[:, 1].max() < 0.8


def test_a_moving_scene_is_meshed_at_its_time_from_each_camera_once():
    scene = ball()
    motion = LINEAR.still(scene.means).clone()
    LINEAR.split(motion).times[:], LINEAR.split(motion).travel[:, 0, 0] = 0, 0.3
    scene, seen = replace(scene, motion=motion, clip=Clip(5, 1.0)), []
    rig = [replace(camera, time=time) for camera in CAMERAS for time in (0, 0.5, 1)]
    mesh = extract_mesh(scene, rig, COARSE, time=0.5, track=lambda views: seen.extend(views) or views)
    assert_closed_ball(mesh, np.array([0.15, 0, 0]))
    assert len(seen) == len(CAMERAS)


def test_without_cameras_an_object_is_seen_from_outside():
    assert_closed_ball(mesh_of(ball(), (), max_views=24))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cameras": [Camera.look_at((3, 0, 0), (9, 0, 0), width=20, height=20)]}, "no solid surface"),
        ({"crop": (5, 5, 5, 6, 6, 6)}, "no surface within --crop"),
        ({"crop": (1, 1, 1, 0, 2, 2)}, "not a box"),
        ({"resolution": 2}, "--resolution 2 is out of range"),
        ({"reach": float("nan")}, "--reach nan is out of range"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        mesh_of(splats_from_points(spiral(200, -1, 1)), **arguments)


def test_a_missing_open3d_is_answered_by_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "open3d", None)
    with pytest.raises(MottleError, match=r'pip install "mottle\[mesh\]"'):
        mesh_of(ball(count=50))


def test_an_underside_that_no_camera_saw_is_closed_only_on_request():
    above = cameras_all_round(low=0.6)
    assert len(open_edges(mesh_of(ball(), above).triangles)) > 20
    for most in (None, 300):
        mesh = mesh_of(ball(), above, close_holes=True, triangles=most)
        assert len(open_edges(mesh.triangles)) == 0 and len(mesh.triangles) <= (most or np.inf)
        assert radii(mesh).max() < 1 + 2 * VOXEL
