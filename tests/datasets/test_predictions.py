"""Cameras and depths from an outside network, and one photo as a capture."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from mottle import InputError, read_capture
from mottle.datasets.depths import load_depth_map
from tests.traced import traced, write_traced


@pytest.fixture
def arrays(tmp_path):
    return write_traced(tmp_path, 3)


def maps_of(capture):
    return np.stack([load_depth_map(view.depth, view, view.camera) for view in capture.views])


def test_an_archive_gives_its_cameras_depths_and_points(tmp_path, arrays):
    capture, (cameras, _, depths) = read_capture(tmp_path), traced(3)
    for view, camera in zip(capture.views, cameras, strict=True):
        assert torch.allclose(view.camera.camera_from_world.float(), camera.camera_from_world, atol=1e-5)
        assert view.camera.fx == pytest.approx(camera.fx)
    assert np.array_equal(maps_of(capture), depths.numpy())
    assert len(capture.points) == 3 * 48**2
    assert np.linalg.norm(capture.points, axis=1).max() == pytest.approx(7, abs=1e-3)  # the dome


def test_vggts_spelling_with_names_confidence_and_squeezed_photos(tmp_path, arrays):
    for number in range(3):
        Image.open(tmp_path / f"{number:02}.png").resize((100, 96)).save(tmp_path / f"{number:02}.png")
    confidence = np.broadcast_to(np.arange(48.0), (3, 48, 48))
    np.savez(
        tmp_path / "cameras.npz",
        extrinsic=arrays["extrinsics"][None, ::-1],
        intrinsic=arrays["intrinsics"][None, ::-1],
        depth=arrays["depth"][None, ::-1, ..., None],
        depth_conf=confidence[None],
        names=["02.png", "01.png", "00.png"],
    )
    capture = read_capture(tmp_path / "cameras.npz")
    camera, focal = capture.views[0].camera, arrays["intrinsics"][0, 0, 0]
    assert (camera.fx, camera.fy, camera.cx) == pytest.approx((focal * 100 / 48, focal * 2, 50))
    assert np.allclose(camera.camera_from_world[:3], arrays["extrinsics"][0], atol=1e-5)
    maps = maps_of(capture)
    assert np.isnan(maps[..., :8]).all() and np.array_equal(maps[:, ::2, -1], arrays["depth"][..., -1])


def test_cameras_alone_are_for_a_picture_around_their_principal_point(tmp_path, arrays):
    halved = arrays["intrinsics"] * np.array([0.5, 0.5, 1])[:, None]
    np.savez(tmp_path / "cameras.npz", extrinsics=arrays["extrinsics"], intrinsics=halved)
    view = read_capture(tmp_path).views[0]
    assert view.camera.fx == pytest.approx(arrays["intrinsics"][0, 0, 0]) and view.depth is None


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("extrinsics", lambda poses: poses[:, :, :3], "one 3x4 matrix"),
        ("extrinsics", lambda poses: poses * np.nan, "not finite"),
        ("extrinsics", lambda poses: poses * [-1, 1, 1, 1], "mirrored"),
        ("intrinsics", lambda lenses: lenses[:2], "one 3x3 matrix"),
        ("intrinsics", lambda lenses: -lenses, "00.png"),
        ("depth", lambda depth: depth[:2], "3 cameras and 2 depth maps"),
        ("depth", lambda depth: depth[:, :30], "another shape"),
        ("depth", lambda depth: depth.astype(object), "no whole NumPy array"),
        ("conf", lambda _: np.ones((3, 4, 4)), "shape of depth"),
        ("names", lambda _: [1, 2, 3], "file name"),
    ],
)
def test_a_wrong_array_is_named(tmp_path, arrays, name, change, message):
    np.savez(tmp_path / "cameras.npz", **arrays | {name: change(arrays.get(name))})
    with pytest.raises(InputError, match=message):
        read_capture(tmp_path)


def test_an_archive_that_was_cut_short_is_named_and_not_passed_over(tmp_path, arrays):
    file = tmp_path / "cameras.npz"
    file.write_bytes(file.read_bytes()[:300])
    with pytest.raises(InputError, match=r"cameras\.npz is no archive of cameras"):
        read_capture(tmp_path)


def test_a_missing_photo_and_another_kind_of_archive_are_refused(tmp_path, arrays):
    (tmp_path / "01.png").unlink()
    with pytest.raises(InputError, match=r"cameras for 3 photos, but .* has 2"):
        read_capture(tmp_path)
    np.savez(tmp_path / "other.npz", depth=arrays["depth"])
    with pytest.raises(InputError, match="no archive of cameras"):
        read_capture(tmp_path / "other.npz")


@pytest.mark.parametrize(
    ("orientation", "size", "top"), [(1, (36, 24), 1), (6, (24, 36), 1), (3, (36, 24), -1)]
)
def test_one_photo_stands_upright_with_the_focal_length_of_its_exif(tmp_path, orientation, size, top):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 50
    Image.new("RGB", (36, 24)).save(tmp_path / "photo.jpg", exif=exif)
    camera = read_capture(tmp_path / "photo.jpg").views[0].camera
    assert (camera.width, camera.height) == size and camera.fx == pytest.approx(50)
    assert -camera.camera_from_world[1, 2] == top


def test_one_photo_without_exif_spans_sixty_degrees_and_says_so(tmp_path):
    Image.new("RGB", (40, 24)).save(tmp_path / "photo.png")
    capture = read_capture(tmp_path / "photo.png")
    assert capture.views[0].camera.fx == pytest.approx(20 * 3**0.5) and "60 degrees" in " ".join(
        capture.notes
    )
