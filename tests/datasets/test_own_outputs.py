"""What Mottle wrote is not taken for a part of a capture, and its writers leave a capture alone."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from mottle.datasets.demo import reading, write_demo_capture, write_moving_demo_capture
from mottle.datasets.finding import photos_under, videos_in
from mottle.datasets.reading import NoPosesError, read_capture
from mottle.datasets.tensors import read_photos, write_picture
from mottle.errors import InputError
from mottle.files import MARK, recorded_files
from tests.datasets.captures import frame, write_colmap, write_photo, write_transforms, write_xml

GREY = torch.full((48, 64, 3), 0.5)


def write_run(folder):
    (folder / "run.json").write_text(
        json.dumps({"version": 1, "capture": ".", "settings": {}, "held_out": []})
    )
    (folder / "scene.ply").touch()
    write_photo(folder / "previews/0.png")
    write_colmap(folder / "capture")


def test_renders_are_photos_only_where_there_is_nothing_else(tmp_path):
    renders = [tmp_path / "renders/a.png", tmp_path / "renders/b.jpg"]
    for path in renders:
        write_picture(GREY, path)
    assert list(photos_under(tmp_path)) == renders
    (tmp_path / "walk.mp4").touch()
    assert (list(photos_under(tmp_path)), videos_in(tmp_path)) == ([], [tmp_path / "walk.mp4"])
    write_photo(tmp_path / "a.jpg")
    skipped = []
    assert (list(photos_under(tmp_path, skipped)), skipped) == ([tmp_path / "a.jpg"], renders)


def test_the_textures_of_a_sog_scene_are_no_photos(tmp_path):
    for name in ("a.jpg", "b.jpg", "c.jpg", "means_l.webp"):
        write_photo(tmp_path / name)
    (tmp_path / "meta.json").write_text('{"version": 2, "means": {}}')
    assert [path.name for path in photos_under(tmp_path)] == ["a.jpg", "b.jpg", "c.jpg"]
    with pytest.raises(NoPosesError):
        read_capture(tmp_path)


def test_a_run_among_photos_leaves_them_photos(tmp_path):
    write_run(tmp_path)
    with pytest.raises(InputError, match="output of a training run"):
        read_capture(tmp_path)
    write_photo(tmp_path / "a.jpg")
    assert list(photos_under(tmp_path)) == [tmp_path / "a.jpg"]
    with pytest.raises(NoPosesError):
        read_capture(tmp_path)


def test_a_render_is_not_guessed_to_be_a_photo_or_its_mask(tmp_path):
    write_picture(GREY, tmp_path / "renders/a.png")
    write_picture(GREY, tmp_path / "flight/a.jpg.png")
    write_photo(tmp_path / "flight/a.jpg")
    (view,) = read_capture(write_xml(tmp_path, photos=())).views
    assert (view.path, view.mask) == (tmp_path / "flight/a.jpg", None)


def test_a_mesh_of_mottles_is_not_taken_for_the_points(tmp_path):
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    for comment, count in (("by hand", 1), (MARK, 0)):
        header = f"ply\nformat ascii 1.0\ncomment {comment}\nelement vertex 1\n{properties}end_header\n"
        (tmp_path / "mesh.ply").write_text(header + "1 9 3\n")
        assert len(read_capture(write_xml(tmp_path)).points) == count


def test_a_picture_replaces_a_picture_but_no_photo(tmp_path):
    photo = write_colmap(tmp_path / "capture") / "images/a.png"
    before = photo.read_bytes()
    with pytest.raises(InputError, match="never replaces"):
        write_picture(GREY, photo)
    assert photo.read_bytes() == before
    for level in (0.0, 1.0):
        write_picture(GREY * 2 * level, tmp_path / "out.png")
        assert np.array(Image.open(tmp_path / "out.png")).mean() == 255 * level


@pytest.mark.parametrize("write", [write_demo_capture, write_moving_demo_capture, reading.demo_capture])
def test_the_demo_replaces_nothing(tmp_path, write):
    (tmp_path / "points.ply").write_text("mine")
    with pytest.raises(InputError, match=r"other files|not the demo"):
        write(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_interrupted_demo_is_not_in_the_way_of_the_next(tmp_path, monkeypatch):
    def interrupted(folder):
        write_photo(folder / "images/000.png")
        raise KeyboardInterrupt

    monkeypatch.setattr(reading, "write_demo_capture", interrupted)
    with pytest.raises(KeyboardInterrupt):
        reading.demo_capture(tmp_path / "demo")
    assert not list(tmp_path.iterdir())
    tiny = {"views": 3, "width": 8, "height": 8, "points": 10}
    monkeypatch.setattr(reading, "write_demo_capture", lambda folder: write_demo_capture(folder, **tiny))
    assert len(reading.demo_capture(tmp_path / "demo").views) == 3
    assert len(recorded_files(tmp_path / "demo")) == 6


def test_the_caller_is_told_the_valid_pixels(tmp_path):
    write_transforms(tmp_path / "transforms.json", [frame("a", k1=0.4), frame("b"), frame("c")], fl_x=50)
    mask = Image.new("L", (64, 48), 255)
    mask.paste(0, (0, 0, 16, 48))
    mask.save(tmp_path / "b.mask.png")
    pincushion, masked, plain = read_photos(read_capture(tmp_path).views, valid=True)
    _, photo, valid = pincushion
    assert not valid[0, 0] and valid[24, 32] and torch.equal(valid, photo.any(dim=2))
    assert masked[2].all(dim=0).tolist() == [False] * 16 + [True] * 48 and torch.equal(masked[1], plain[1])
    assert plain[2].shape == (48, 64) and plain[2].all()
