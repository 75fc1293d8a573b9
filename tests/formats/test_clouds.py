import sys

import numpy as np
import pytest
import torch

from mottle import Camera, InputError, MottleError, read_scene, render
from mottle.formats.ply.vertices import write_point_cloud
from mottle.scene.clouds import splats_from_points
from mottle.scene.harmonics import base_colors
from tests.extras import open3d_or_skip

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.random((60, 3)) + np.array([5e5, 4e6, 0])
COLORS = RANDOM.integers(256, size=(60, 3), dtype=np.uint8)


def grid(across, down):
    return np.stack(np.meshgrid(np.linspace(-1, 1, across), np.linspace(-1, 1, down)), axis=-1).reshape(-1, 2)


PLANES = {
    "grid": grid(30, 30),
    "sparse": RANDOM.uniform(-1, 1, (500, 2)),
    "dense": RANDOM.uniform(-1, 1, (8000, 2)),
    "thinning": 2 * RANDOM.random((4000, 2)) ** [2, 1] - 1,
    "scan lines": grid(400, 20),
}


def alpha_from_above(scene, fov_degrees):
    camera = Camera.look_at(
        (0, 0, 2), (0, 0, 0), up=(0, 1, 0), width=300, height=300, fov_degrees=fov_degrees
    )
    return render(scene, camera).alpha


@pytest.mark.parametrize("name", PLANES)
def test_a_plane_has_no_holes_and_ends_where_its_points_do(name):
    scene = splats_from_points(np.pad(PLANES[name], ((0, 0), (0, 1))))
    assert alpha_from_above(scene, 44).min() > 0.95
    assert alpha_from_above(scene, 80)[0].max() < 0.05  # 1.7 from the middle
    assert (scene.scales[:, 2] < 0.11 * scene.scales[:, 0]).all()


def test_strays_repeats_and_gaps_do_no_harm():
    plane = np.pad(grid(20, 20), ((0, 0), (0, 1)))
    scene = splats_from_points(torch.tensor([*plane.tolist() * 2, [0, 0, 50], [np.nan, 0, 0]]))
    assert len(scene) == 401 and scene.finite_rows().all() and scene.scales.max() < 0.3
    assert splats_from_points(np.outer(np.arange(200), [1, 2, 0])).scales.max() < 5


def assert_is_the_cloud(scene, *, colors=True, tolerance=1e-6):
    gaussians = scene.gaussians
    assert np.abs(gaussians.means.double().numpy() + gaussians.origin - POINTS).max() <= tolerance
    assert any("no colours" in note for note in scene.notes) != colors
    if colors:
        assert np.array_equal((255 * base_colors(gaussians.sh)).round().numpy(), COLORS)


def test_a_ply_needs_no_open3d_and_other_formats_say_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "open3d", None)
    write_point_cloud(tmp_path / "a.ply", POINTS, COLORS)
    assert_is_the_cloud(read_scene(tmp_path / "a.ply"))
    np.savetxt(tmp_path / "a.xyz", POINTS)
    with pytest.raises(MottleError, match=r'a\.xyz needs Open3D.*pip install "mottle\[mesh\]"'):
        read_scene(tmp_path / "a.xyz")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("a.pcd", options) for options in ({}, {"write_ascii": True}, {"compressed": True})),
        *((name, {}) for name in ("a.pts", "a.xyzrgb", "a.xyz")),
    ],
)
def test_what_open3d_writes(tmp_path, capfd, name, options):
    open3d, path = open3d_or_skip(), tmp_path / name
    cloud = open3d.t.geometry.PointCloud(POINTS)
    cloud.point.colors = COLORS
    if name == "a.pcd":
        open3d.t.io.write_point_cloud(path, cloud, **options)
    else:
        open3d.io.write_point_cloud(path, cloud.to_legacy())
    # Its text has ten digits.
    assert_is_the_cloud(read_scene(path), colors=name != "a.xyz", tolerance=1e-3 if options else 1e-6)
    if "xyz" not in name:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with pytest.raises(InputError, match="damaged"):
            read_scene(path)
    assert capfd.readouterr().out == ""


def test_an_xyz_file_may_have_colours(tmp_path):
    open3d_or_skip()
    np.savetxt(tmp_path / "a.xyz", np.hstack([POINTS, COLORS]), "%.7f %.7f %.7f %d %d %d")
    assert_is_the_cloud(read_scene(tmp_path / "a.xyz"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pcd", "VERSION 0.7\nWIDTH 9000000\nHEIGHT 9000000\nDATA binary\n", "claims 81,000,000,000,000"),
        ("a.pts", "many\n1 2 3\n", "damaged PTS"),
        ("a.xyz", "1,2,3\n4,5,6\n", "numbers between spaces"),
        ("a.xyz", "1 2 3\n1 2 3\n", "too few points"),
        ("a.las", "LASF", "Convert it to PLY"),
    ],
)
def test_refusals(tmp_path, name, content, message):
    open3d_or_skip()
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_scene(tmp_path / name)
