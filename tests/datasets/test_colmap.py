import re
import shutil
import struct

import numpy as np
import pytest

from mottle.datasets.colmap import binary, text
from mottle.datasets.colmap.records import CAMERA_MODELS
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from mottle.formats.ply.vertices import write_point_cloud
from tests.datasets.captures import (
    NAMES,
    POINTS,
    intrinsics,
    load,
    names_of,
    notes_of,
    project,
    write_colmap,
    write_model,
    write_photo,
)

both_forms = pytest.mark.parametrize("suffix", [".bin", ".txt"])


@both_forms
def test_cameras_poses_and_points_have_the_written_values(tmp_path, suffix):
    capture = read_capture(write_colmap(tmp_path, suffix))
    assert names_of(capture) == ["a.png", "b.png", "c.png"]
    camera = capture.views[0].camera
    assert intrinsics(camera) == (50, 55, 30, 25, 64, 48)
    expected = [[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]]
    np.testing.assert_allclose(camera.camera_from_world, expected, atol=1e-15)
    assert capture.points.tolist() == [list(position) for position, _ in POINTS]
    assert capture.point_colors.tolist() == [list(color) for _, color in POINTS]
    assert (capture.point_colors.dtype, capture.notes, capture.test_names) == (np.uint8, [], frozenset())


def test_binary_wins_over_text(tmp_path):
    write_model(write_colmap(tmp_path) / "sparse/0", ".txt", parameters=(9, 9, 9, 9), points=POINTS[:1])
    capture = read_capture(tmp_path)
    assert (capture.layout, capture.views[0].camera.fx, len(capture.points)) == ("COLMAP (binary)", 50, 2)


@pytest.mark.parametrize(
    ("model", "photos"),
    [
        *[(model, "images") for model in ("sparse", "sparse/3", "colmap/sparse/0", ".")],
        ("dense/0/sparse", "dense/0/images"),
        ("sparse/0", "images_4"),
        (".", "."),
    ],
)
def test_the_model_and_its_photos_are_found(tmp_path, model, photos):
    write_model(tmp_path / model)
    for name in NAMES:
        write_photo(tmp_path / photos / name)
    for given in (tmp_path, tmp_path / model):
        assert read_capture(given).views[0].path == tmp_path / photos / "a.png"


def test_the_model_with_most_images_wins(tmp_path):
    write_colmap(tmp_path)
    write_model(tmp_path / "sparse/0", names=NAMES[:1])
    write_model(tmp_path / "sparse/1", ".txt")
    capture = read_capture(tmp_path)
    assert len(capture.views) == 3
    assert "sparse/1 (3 images), not sparse/0 (1 image)" in notes_of(capture)


def test_another_model_can_be_chosen_and_keeps_its_masks(tmp_path):
    write_model(write_colmap(tmp_path) / "sparse/1", names=NAMES[:1])
    write_photo(tmp_path / "masks/b.png")
    capture = read_capture(tmp_path / "sparse/1")
    assert (names_of(capture), capture.views[0].mask.path) == (["b.png"], tmp_path / "masks/b.png")
    assert "cameras for only 1 of the 3 photos" in notes_of(capture)


def test_a_damaged_extra_model_is_skipped_but_not_a_damaged_main_one(tmp_path):
    write_model(write_colmap(tmp_path) / "sparse/1", names=NAMES[:1])
    extra, main = tmp_path / "sparse/1/images.bin", tmp_path / "sparse/0/images.bin"
    whole = extra.read_bytes()
    extra.write_bytes(whole[:-1])
    capture = read_capture(tmp_path)
    assert len(capture.views) == 3
    assert f"Skipped a damaged model. {extra} is cut short" in notes_of(capture)
    extra.write_bytes(whole)
    main.write_bytes(main.read_bytes()[:-1])
    with pytest.raises(InputError, match="Or give the much smaller model"):
        read_capture(tmp_path)


def test_text_that_ends_between_two_images_is_noticed(tmp_path):
    path = write_colmap(tmp_path, ".txt") / "sparse/0/images.txt"
    path.write_text("# Number of images: 5, mean observations per image: 1\n" + path.read_text())
    assert "announces 5 images but holds 3" in notes_of(read_capture(tmp_path))


def test_a_line_without_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 100)
    monkeypatch.setattr(text, "MAX_LINE", 500)
    (write_colmap(tmp_path, ".txt") / "sparse/0/images.txt").write_text("\n" + "7" * 900)
    with pytest.raises(InputError, match=r"Line 2 of .* has no end"):
        read_capture(tmp_path)


def test_an_undistorted_model_is_never_paired_with_the_original_photos(tmp_path):
    write_colmap(tmp_path, model="SIMPLE_RADIAL", parameters=(50, 32, 24, 0.1))
    write_model(tmp_path / "dense/0/sparse")
    assert read_capture(tmp_path).views[0].lens is not None
    shutil.copytree(tmp_path / "images", tmp_path / "dense/0/images")
    view = read_capture(tmp_path).views[0]
    assert (view.lens, view.path) == (None, tmp_path / "dense/0/images/a.png")
    shutil.rmtree(tmp_path / "dense/0/images")
    shutil.rmtree(tmp_path / "sparse")
    with pytest.raises(InputError, match="lacks 3"):
        read_capture(tmp_path)


@both_forms
def test_points_come_from_a_ply_or_are_absent(tmp_path, suffix):
    write_colmap(tmp_path, suffix, points=[])
    assert read_capture(tmp_path).points.shape == (0, 3)
    write_point_cloud(tmp_path / "sparse/0/points3D.ply", np.ones((4, 3)), np.full((4, 3), 9, np.uint8))
    assert read_capture(tmp_path).point_colors.tolist() == [[9, 9, 9]] * 4


@both_forms
def test_points_that_are_not_finite_are_dropped(tmp_path, suffix):
    points = [((np.nan, 0, 0), (1, 1, 1)), POINTS[0], ((0, np.inf, 0), (2, 2, 2))]
    capture = read_capture(write_colmap(tmp_path, suffix, points=points))
    assert (capture.points.tolist(), capture.point_colors.tolist()) == ([[1, 2, 3]], [[10, 20, 30]])
    assert "Dropped 2 points" in notes_of(capture)


@both_forms
def test_names_may_hold_spaces_commas_folders_and_accents(tmp_path, suffix):
    names = ["cam a/IMG (1), copy.png", "cam b\\IMG (1).png", "é 1 2.png"]
    capture = read_capture(write_colmap(tmp_path, suffix, names=names))
    assert names_of(capture) == ["cam a/IMG (1), copy.png", "cam b/IMG (1).png", "é 1 2.png"]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b" ", b", "),
        lambda data: data.replace(b" ", b"\t"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n\n", b"\n").rstrip(),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: data.lower(),
        lambda data: re.sub(rb"(?<!# )[\w.-]+", rb'"\g<0>"', data),
        lambda data: data.replace(b"64 48", b"64.0 48.0").replace(b" 255 ", b" 255.0 "),
        lambda data: data.replace(b"30 25", b"30 25 # by eye"),
    ],
    ids=[
        "crlf",
        "commas",
        "tabs",
        "bom",
        "no empty keypoint lines",
        "double spaced",
        "lower",
        "quoted",
        "floats",
        "remark",
    ],
)
def test_text_dialects_read_alike(tmp_path, change):
    for path in (write_colmap(tmp_path, ".txt") / "sparse/0").iterdir():
        path.write_bytes(change(path.read_bytes()))
    capture = read_capture(tmp_path)
    assert [view.camera.camera_from_world[0, 3] for view in capture.views] == [1, 0, 2]
    assert len(capture.points) == 2


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("SIMPLE_PINHOLE", (50, 30, 25)),
        ("SIMPLE_RADIAL", (50, 30, 25, 0)),
        ("FULL_OPENCV", (50, 50, 30, 25, *[0] * 8)),
        ("FOV", (50, 50, 30, 25, 0)),
        ("DIVISION", (50, 50, 30, 25, 0)),
    ],
)
def test_a_lens_without_distortion_is_a_pinhole(tmp_path, model, parameters):
    view = read_capture(write_colmap(tmp_path, model=model, parameters=parameters)).views[0]
    assert (view.lens, intrinsics(view.camera)) == (None, (50, 50, 30, 25, 64, 48))


@both_forms
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "FISHEYE", "parameters": (50, 50, 9000, 25)}, "cannot be undistorted"),
        ({"model": "SIMPLE_RADIAL", "parameters": (50, 30, 25, -900)}, "cannot be undistorted"),
        ({"parameters": (0, 50, 30, 25)}, "Camera 7 of .*cameras.* positive"),
        ({"parameters": (50, 50, np.nan, 25)}, "finite"),
        ({"size": (0, 48)}, "size 0x48"),
        ({"quaternion": (0, 0, 0, 0)}, "b.png the pose"),
        ({"names": ["a.png", "./a.png"]}, "several cameras for a.png"),
        ({"names": []}, "no images"),
    ],
)
def test_unusable_models_are_refused(tmp_path, suffix, options, message):
    with pytest.raises(InputError, match=message):
        read_capture(write_colmap(tmp_path, suffix, **options))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("cameras.txt", " 30 25", " 30", "Line 2 .* gives 3 parameters, but PINHOLE takes 4"),
        ("cameras.txt", "PINHOLE", "PERISCOPE", "unknown camera model PERISCOPE"),
        ("cameras.txt", "7 PINHOLE", "8 PINHOLE", "camera 7, which cameras.txt lacks"),
        ("images.txt", "0.7", "0,7", "Line 1 of .* decimal commas"),
        ("points3D.txt", "1.0", "1,0", "Line 1 of .* decimal commas"),
        ("images.txt", " 7 a.png", "", "Line 3 of .*images.txt"),
        ("points3D.txt", " 255 ", " 256 ", "Line 2 of .*points3D.txt"),
    ],
)
def test_a_bad_line_is_named(tmp_path, name, old, new, message):
    path = write_colmap(tmp_path, ".txt") / "sparse/0" / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_capture(tmp_path)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_every_truncation_and_wrong_count_is_refused(tmp_path, name):
    path = write_colmap(tmp_path) / "sparse/0" / name
    data = path.read_bytes()
    counts = [struct.pack("<Q", count) + data[8:] for count in (0, 2**40, 2**64 - 1)]
    for damaged in [data[:size] for size in range(1, len(data))] + counts:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"{name} is cut short or damaged"):
            read_capture(tmp_path)


def test_all_camera_models_that_colmap_writes_are_parsed(shared):
    from_binary = binary.read_cameras(shared / "samples/colmap/all-models-bin/cameras.bin")
    assert [from_binary[i + 1].model for i in range(18)] == list(CAMERA_MODELS)
    assert from_binary == text.read_cameras(shared / "samples/colmap/all-models-text/cameras.txt")


def test_colmaps_own_binary_and_text_agree(shared):
    first, second = shared / "samples/colmap/rig-bin", shared / "samples/colmap/rig-text"
    images = binary.read_images(first / "images.bin")
    assert len(images) == 12
    assert set(images) == set(text.read_images(second / "images.txt"))
    points = *binary.point_blocks(first / "points3D.bin"), *text.point_blocks(second / "points3D.txt")
    assert sorted(np.hstack(points[0]).tolist()) == sorted(np.hstack(points[1]).tolist())


def test_real_points_land_on_their_own_colours(shared):
    capture = read_capture(shared / "data/garden")
    assert (len(capture.views), len(capture.points)) == (185, 138_766)
    camera, photo = load(capture.views[0], 400)

    def error(shift):
        x, y = (project(camera, capture.points) + shift).T.astype(int)
        seen = (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
        return np.median(np.abs(photo[y[seen], x[seen]] - capture.point_colors[seen].astype(float)).sum(1))

    assert error(0) < min(map(error, [(1, 0), (-1, 0), (0, 1), (0, -1)]))
