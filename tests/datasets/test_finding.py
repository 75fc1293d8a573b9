import os
import unicodedata

import pytest
from PIL import ExifTags, Image

from mottle.datasets.finding import photos_under
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import (
    NAMES,
    intrinsics,
    load,
    names_of,
    notes_of,
    write_colmap,
    write_model,
    write_photo,
    write_xml,
)


def test_another_case_or_extension_is_accepted_and_noted(tmp_path):
    write_model(tmp_path / "sparse", names=["Left/a.JPG", "b.jpg"])
    for name in ("left/A.jpg", "b.webp", "._b.png"):
        write_photo(tmp_path / "images" / name)
    capture = read_capture(tmp_path)
    assert names_of(capture) == ["Left/a.JPG", "b.jpg"]
    assert capture.views[1].path.name == "b.webp"
    assert "another extension or case" in notes_of(capture)


@pytest.mark.parametrize(("in_model", "on_disk"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_however_they_are_composed(tmp_path, in_model, on_disk):
    write_model(tmp_path / "sparse", names=[unicodedata.normalize(in_model, "été/Ångström.png")])
    write_photo(tmp_path / "images" / unicodedata.normalize(on_disk, "été/Ångström.png"))
    assert read_capture(tmp_path).views[0].path.is_file()


def test_a_path_on_another_computer_matches_by_its_end(tmp_path):
    write_model(tmp_path / "sparse", names=["C:\\scan\\images\\left\\a.png", "/home/scan/right/a.png"])
    for side in ("left", "right"):
        write_photo(tmp_path / "images" / side / "a.png")
    assert [view.path.parent.name for view in read_capture(tmp_path).views] == ["right", "left"]


def test_a_folders_photos_are_listed_without_masks_and_hidden_files(tmp_path):
    photos = ["a.jpg", "gas_mask.jpg", "day/b.HEIC"]
    others = ["a.jpg.png", "a.mask.png", "a.jpg.mask.png", "a_mask.png", "dynamic_mask_a.png", "masks/a.png"]
    for name in [*photos, *others, "._a.jpg", "Thumbs.db", "database.db", ".cache/c.jpg", "__MACOSX/c.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(photos_under(tmp_path)) == [tmp_path / name for name in photos]


def test_each_photo_keeps_its_own_size_and_camera(tmp_path):
    write_colmap(tmp_path, ".txt")
    write_photo(tmp_path / "images/a.png", (30, 90))
    write_photo(tmp_path / "images/c.png", (32, 24))
    cameras, images = tmp_path / "sparse/0/cameras.txt", tmp_path / "sparse/0/images.txt"
    cameras.write_text(cameras.read_text() + "900 SIMPLE_PINHOLE 30 90 70 15 45")
    images.write_text(images.read_text().replace("7 a.png", "900 a.png"))
    loaded = [load(view) for view in read_capture(tmp_path).views]
    assert [(c.fx, photo.shape[:2]) for c, photo in loaded] == [
        (70, (90, 30)),
        (50, (48, 64)),
        (25, (24, 32)),
    ]


def test_a_raw_file_beside_a_photo_does_not_make_it_doubtful(tmp_path):
    (write_xml(tmp_path) / "images/a.DNG").touch()
    assert read_capture(tmp_path).views[0].path.name == "a.png"


def test_a_doubtful_match_is_not_guessed(tmp_path):
    write_model(tmp_path / "sparse", names=["two.jpg", "taken.jpg", "taken.png", "fine.png"])
    for name in ("two.png", "two.webp", "taken.png", "fine.png"):
        write_photo(tmp_path / "images" / name)
    assert names_of(read_capture(tmp_path)) == ["fine.png", "taken.png"]


@pytest.mark.parametrize(
    ("spoil", "note", "message"),
    [
        (lambda path: path.unlink(), "1 photo missing", "lacks 2 of them: b.png, a.png"),
        (lambda path: path.write_text("no"), "1 unreadable photo: b.png", "b.png is no image"),
    ],
)
def test_a_few_bad_photos_are_skipped_but_not_most(tmp_path, spoil, note, message):
    spoil(write_colmap(tmp_path) / "images/b.png")
    capture = read_capture(tmp_path)
    assert names_of(capture) == ["a.png", "c.png"]
    assert note in notes_of(capture)
    spoil(tmp_path / "images/a.png")
    with pytest.raises(InputError, match=message):
        read_capture(tmp_path)


def test_a_complete_photo_folder_wins_over_a_partial_one(tmp_path):
    (write_colmap(tmp_path) / "images/a.png").unlink()
    for name in NAMES:
        write_photo(tmp_path / "images_2" / name, (32, 24))
    assert [view.camera.width for view in read_capture(tmp_path).views] == [32] * 3


def test_a_views_name_stays_inside_its_folder(tmp_path):
    write_colmap(tmp_path, names=["a.png", "../other/b.png"])
    assert names_of(read_capture(tmp_path)) == ["a.png", "other/b.png"]


@pytest.mark.parametrize("size", [(129, 97), (128, 96), (129, 96), (128, 97)])
def test_each_axis_of_the_calibration_is_scaled_to_the_photo(tmp_path, size):
    capture = read_capture(write_colmap(tmp_path, size=(515, 387), photo_size=size))
    x, y = size[0] / 515, size[1] / 387
    assert intrinsics(capture.views[0].camera) == pytest.approx((50 * x, 55 * y, 30 * x, 25 * y, *size))
    assert "from 515x387" in notes_of(capture)


@pytest.mark.parametrize("size", [(64, 45), (48, 64), (32, 32)])
def test_a_photo_of_another_shape_is_refused(tmp_path, size):
    with pytest.raises(InputError, match=f"a.png is {size[0]}x{size[1]}, but .* 64x48"):
        read_capture(write_colmap(tmp_path, photo_size=size))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize(("calibrated", "white"), [((64, 48), (4, 4)), ((48, 64), (4, -4))])
def test_exif_rotation_is_applied_only_if_the_calibration_needs_it(tmp_path, name, calibrated, white):
    write_model(tmp_path, names=[name], size=calibrated)
    image, exif = Image.new("RGB", (64, 48)), Image.Exif()
    image.paste("white", (0, 0, 16, 16))
    exif[ExifTags.Base.Orientation] = 6  # shown a quarter turn clockwise: top left goes to top right
    image.save(tmp_path / name, exif=exif)
    _, photo = load(read_capture(tmp_path).views[0])
    assert photo.shape[1::-1] == calibrated
    assert photo[white].min() > 240
    assert photo.mean() == pytest.approx(255 / 12, abs=1)


@pytest.mark.skipif(os.name == "nt", reason="there a backslash parts folders")
@pytest.mark.parametrize("name", ["a\\b.png", "day\\\\1\\b.png", "\\b.png"])
def test_a_backslash_may_be_part_of_a_files_name(tmp_path, name):
    write_model(tmp_path / "sparse", names=[name])
    for folder in ("images", "masks"):
        write_photo(tmp_path / folder / name)
    capture = read_capture(tmp_path)
    assert [(view.path.name, view.mask.path.name) for view in capture.views] == [(name, name)]
    assert "another extension" not in notes_of(capture)


def test_masks_are_found_where_the_names_of_photos_elsewhere_start(tmp_path):
    write_model(tmp_path / "poses/sparse/0", names=["day1/a.png"])
    for name in ("day1/a.png", "masks/day1/a.png"):
        write_photo(tmp_path / "moved" / name)
    (tmp_path / "poses/photos_folder.txt").write_text(str(tmp_path / "gone"))
    (view,) = read_capture(tmp_path / "poses", photos=tmp_path / "moved").views
    assert view.mask.path == tmp_path / "moved/masks/day1/a.png"
