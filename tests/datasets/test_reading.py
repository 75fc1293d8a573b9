import pytest
from PIL import ImageFile

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import frame, notes_of, write_colmap, write_model, write_transforms


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ([], "nowhere", "does not exist"),
        ([".DS_Store"], ".", "is empty"),
        (["notes.txt"], ".", "neither photos nor camera poses"),
        (["notes.txt"], "notes.txt", "is a file"),
        (["walk.MOV"], "walk.MOV", "is a video"),
        (["walk.zip"], "walk.zip", "Unpack"),
        (["transforms.json"], "transforms.json", "Give its folder"),
        (["images/a.JPG"], ".", "photos but no camera poses"),
        (["images/a.jpg", "poses_bounds.npy"], ".", "LLFF"),
        (["scene.ply", "previews/a.png"], ".", "training run"),
        (["sparse/0/cameras.bin"], ".", "lacks images.bin"),
        (["sparse/images.txt"], ".", "lacks cameras.txt"),
        (["transforms_test.json"], ".", "no transforms_train.json"),
        (["inner/transforms.json"], ".", "holds inner"),
        (["images/a.png", "transforms.json"], "images", "folder above"),
        (["sparse/cameras.bin", "sparse/images.bin"], ".", "it is empty"),
    ],
)
def test_what_is_no_capture_is_told_why(tmp_path, files, given, message):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=message) as error:
        read_capture(tmp_path / given)
    assert str(tmp_path / given) in str(error.value)


def test_reading_decodes_no_pixels_and_writes_nothing(tmp_path, monkeypatch):
    write_colmap(tmp_path, names=["a.png", "b.jpg", "c.webp", "d.bmp"])
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: pytest.fail("decoded a photo"))
    assert len(read_capture(tmp_path).views) == 4
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_model_wins_over_transforms_unless_nerfstudio_left_it(tmp_path):
    write_transforms(tmp_path / "transforms.json", [frame("a")], fl_x=50)
    write_model(tmp_path / "colmap/sparse/0")
    assert read_capture(tmp_path).layout == "transforms.json"
    capture = read_capture(write_colmap(tmp_path))
    assert capture.layout == "COLMAP (binary)"
    assert "not transforms.json" in notes_of(capture)


def test_masks_are_not_ignored_silently(tmp_path):
    (write_colmap(tmp_path) / "masks").mkdir()
    assert "masks" in notes_of(read_capture(tmp_path))


def test_holdout_takes_every_kth_view_from_the_first(tmp_path):
    capture = read_capture(write_colmap(tmp_path))
    assert [[view.name for view in part] for part in capture.split(2)] == [["b.png"], ["a.png", "c.png"]]
    with pytest.raises(InputError, match="nothing to train on"):
        capture.split(1)
