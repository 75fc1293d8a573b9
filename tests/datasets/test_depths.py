from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mottle import Camera, InputError
from mottle.datasets.capture import View
from mottle.datasets.depths import find_depth_maps, find_depths, load_depth_map
from mottle.datasets.lens import Calibration
from mottle.datasets.reading import read_capture
from tests.datasets.captures import write_csv

CAMERA = Camera(torch.eye(4, dtype=torch.float64), 8, 8, 4, 3, 8, 6)
VIEW = View("images/a.jpg", Path("a.jpg"), CAMERA)
RAMP = np.arange(12).reshape(3, 4)


def views(*names):
    return [replace(VIEW, name=name) for name in names]


def test_maps_are_matched_by_name(tmp_path):
    names = ["A.npy", "b.jpg.png", "left/c_depth.png", "right/c.png"]
    for path in (tmp_path / name for name in names):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    found = find_depth_maps(tmp_path, views("images/a.jpg", "b.jpg", "left/c.jpg", "right/c.jpg", "d.jpg"))
    assert found == [*(tmp_path / name for name in names), None]
    for folder, photos, words in (
        (tmp_path, views("left/a.jpg", "right/a.jpg"), "could belong to 2 photos"),
        (tmp_path, views("z.jpg"), "such as z.png"),
        (tmp_path, [replace(VIEW, cut_from="a.jpg")], "fisheye"),
    ):
        with pytest.raises(InputError, match=words):
            find_depth_maps(folder, photos)


def test_millimetres_are_enlarged_without_mixing(tmp_path):
    Image.fromarray((5000 * RAMP).astype(np.uint16)).save(tmp_path / "a.png")
    values = load_depth_map(tmp_path / "a.png", VIEW, CAMERA)
    np.testing.assert_allclose(values, 5 * RAMP.repeat(2, axis=0).repeat(2, axis=1), rtol=1e-6)


def test_a_map_goes_through_its_photo_s_lens(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(48.0).reshape(1, 6, 8))
    shifted = replace(VIEW, lens=Calibration(8, 8, 5, 3, 8, 6))
    assert load_depth_map(tmp_path / "a.npy", shifted, CAMERA)[0, :7].tolist() == list(range(1, 8))


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("a.npy", lambda path: np.save(path, RAMP.T), "another shape"),
        ("a.npy", lambda path: np.save(path, np.ones((3, 4, 3))), "one number for each pixel"),
        ("a.npy", lambda path: np.save(path, RAMP.astype(object)), "no whole NumPy array"),
        ("a.png", lambda path: Image.new("RGB", (4, 3), "red").save(path), "false colours"),
        ("a.png", lambda path: path.write_text("no picture"), "Cannot read"),
    ],
)
def test_bad_maps_are_named(tmp_path, name, write, words):
    write(tmp_path / name)
    with pytest.raises(InputError, match=words) as caught:
        load_depth_map(tmp_path / name, VIEW, CAMERA)
    assert name in str(caught.value)


@pytest.mark.parametrize("given", [".", "cameras.csv"])
def test_maps_are_found_from_the_capture_counted_and_their_kind_stated(tmp_path, monkeypatch, given):
    site = write_csv(tmp_path / "site", *(f"{name}.png,1,2,3,0,90,0,18,0,0,0,0,0,0,0,0" for name in "abc"))
    for folder, name in ((site, "a"), (site, "b"), (tmp_path, "of another capture")):
        (folder / "depths").mkdir(exist_ok=True)
        np.save(folder / f"depths/{name}.npy", RAMP)
    monkeypatch.chdir(tmp_path)
    capture = read_capture(site / given)
    found = find_depths(capture, capture.views, "depths")
    assert found.paths == [site / "depths/a.npy", site / "depths/b.npy", None]
    for words in ("2 of 3 training photos", "read as inverse depth", "--depth-kind auto", "none for c.png"):
        assert words in found.note("inverse", chosen=True)
    with pytest.raises(InputError, match="no folder absent, here or in"):
        find_depths(capture, capture.views, "absent")
