import tracemalloc

import numpy as np
import pytest

from mottle.datasets import points
from mottle.datasets.colmap import binary, text
from mottle.datasets.reading import read_capture
from mottle.formats.ply.tables import as_table, write_tables
from mottle.formats.ply.vertices import write_point_cloud
from tests.datasets.captures import (
    frame,
    notes_of,
    write_colmap,
    write_csv,
    write_llff,
    write_transforms,
    write_xml,
)

CLOUD = np.random.default_rng(0).uniform((0, 9, 2), (2, 11, 4), (200, 3))  # before the test cameras
GREY = np.full((200, 3), 99, np.uint8)


def write_json(root, positions=((1, 2, 3),), **fields):
    frames = [frame(str(index)) for index in range(len(positions))]
    for each, position in zip(frames, positions, strict=True):
        for row, value in zip(each["transform_matrix"], position, strict=False):
            row[3] = float(value)
    return write_transforms(root / "transforms.json", frames, fl_x=50, **fields)


@pytest.mark.parametrize(("suffix", "compiled"), [(".bin", False), (".bin", True), (".txt", False)])
def test_points_come_whole_across_the_ends_of_blocks(tmp_path, monkeypatch, suffix, compiled):
    monkeypatch.setattr(binary, "BLOCK", 300)  # the later tracks are longer than this
    monkeypatch.setattr(text, "BLOCK", 300)
    monkeypatch.setattr(binary, "_WORTH_COMPILING", 0 if compiled else 10**9)
    written = [((i, -i, i / 7), (i % 256, 1, 2)) for i in range(300)]
    capture = read_capture(write_colmap(tmp_path, suffix, points=written))
    np.testing.assert_array_equal(np.stack([capture.points, capture.point_colors], axis=1), written)


def test_a_large_cloud_is_sampled_evenly_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(points, "MAX_POINTS", 5_000)
    monkeypatch.setattr(binary, "BLOCK", 1 << 15)
    records = np.zeros(60_000, [("id", "<u8"), ("at", "<f8", 3), ("color", "u1", 3), ("rest", "<u8", 2)])
    records["at"][:, 0], records["color"][:, 0] = np.arange(60_000), np.arange(60_000) % 256
    path = write_colmap(tmp_path) / "sparse/0/points3D.bin"
    path.write_bytes(len(records).to_bytes(8, "little") + records.tobytes())
    first = read_capture(tmp_path)
    tracemalloc.start()
    second, peak = read_capture(tmp_path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    np.testing.assert_array_equal(first.points, second.points)
    chosen = first.points[:, 0]
    assert len(set(chosen)) == 5_000 and (first.point_colors[:, 0] == chosen % 256).all()
    assert np.abs(np.histogram(chosen, 10)[0] - 500).max() < 90  # four standard deviations
    assert "Kept a random 5,000 of the 60,000 points" in notes_of(first)


@pytest.mark.parametrize("write", [write_json, write_llff, write_csv, write_xml])
def test_a_cloud_beside_the_cameras_is_used(tmp_path, write):
    write_point_cloud(write(tmp_path) / "Tie Points.PLY", CLOUD, GREY)
    np.testing.assert_array_equal(read_capture(tmp_path).points, CLOUD)


def test_a_cloud_beside_a_model_without_points_is_used(tmp_path):
    write_point_cloud(write_colmap(tmp_path, points=[]) / "fused.ply", CLOUD[:, [0, 2, 1]], GREY)
    assert len(read_capture(tmp_path).points) == 200


def test_a_doubtful_cloud_is_left_out_with_a_note(tmp_path):
    def outcome():
        capture = read_capture(tmp_path)
        return notes_of(capture) if not len(capture.points) else "used"

    write_tables(
        write_json(tmp_path) / "trained.ply",
        {"vertex": as_table(np.c_[CLOUD, CLOUD[:, 0]], [*"xyz", "scale_0"])},
    )
    assert outcome() == ""
    (tmp_path / "a.ply").write_text("ply")
    assert "Going on without points" in outcome()
    (tmp_path / "a.ply").unlink()
    write_point_cloud(tmp_path / "a.ply", -CLOUD, GREY)
    assert "same coordinate system" in outcome()
    write_point_cloud(tmp_path / "b.ply", CLOUD, GREY)
    assert "Cannot tell which of a.ply, b.ply" in outcome()
    (tmp_path / "b.ply").rename(tmp_path / "points3D.ply")
    assert outcome() == "used"


ROW = np.linspace((0, 2, 3), (2, 2, 3), 8)


@pytest.mark.parametrize(
    ("cameras", "cloud", "note"),
    [
        (ROW, CLOUD, ""),
        ([*ROW, (1e4, 0, 0)], CLOUD, "1 stray camera, up to 1,2"),
        (ROW, [*CLOUD[2:], (0, 1e5, 0), (0, 0, -1e5)], "2 stray points"),
    ],
)
def test_strays_are_warned_of_and_kept(tmp_path, cameras, cloud, note):
    write_point_cloud(write_json(tmp_path, cameras, ply_file_path="p.ply") / "p.ply", np.array(cloud), GREY)
    capture = read_capture(tmp_path)
    assert (len(capture.views), len(capture.points), len(capture.notes)) == (len(cameras), 200, bool(note))
    assert note in notes_of(capture)


def test_geo_referenced_positions_keep_their_millimetres(tmp_path):
    shift = np.array([500_000.001, 4_500_000.002, 100])
    write_point_cloud(write_json(tmp_path, ROW + shift) / "p.ply", CLOUD + shift, GREY)
    capture = read_capture(tmp_path)
    np.testing.assert_allclose(
        [view.camera.position.numpy() - shift for view in capture.views], ROW, atol=1e-8
    )
    np.testing.assert_allclose(capture.points - shift, CLOUD, atol=1e-8)
    assert "around (500001, 4500002, 103)" in notes_of(capture)
