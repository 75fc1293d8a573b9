import shutil

import numpy as np
import pytest
from PIL import Image

from mottle.datasets.duplicates import identical_files
from mottle.datasets.reading import read_capture
from tests.datasets.captures import frame, names_of, notes_of, write_colmap, write_transforms


def write_noise(path, seed):
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(48, 64, 3), dtype=np.uint8)).save(path)


def test_a_copy_of_a_training_photo_is_not_held_out(tmp_path):
    seeds = {"a copy.bmp": 0, "a.bmp": 0, "b.bmp": 1, "c.bmp": 2, "d.bmp": 3}  # all of one size in bytes
    write_colmap(tmp_path, names=list(seeds))
    for name, seed in seeds.items():
        write_noise(tmp_path / "images" / name, seed)
    capture = read_capture(tmp_path)
    assert names_of(capture) == ["a.bmp", "b.bmp", "c.bmp", "d.bmp"]
    assert "1 byte-identical duplicate: a copy.bmp (of a.bmp)" in notes_of(capture)
    assert len(read_capture(tmp_path, keep_copies=True).views) == 5


def test_the_training_photo_is_kept_whatever_its_name(tmp_path):
    write_transforms(tmp_path / "transforms.json", [frame("long"), frame("t")], fl_x=50, test_filenames=["t"])
    for name in ("long", "t"):
        write_noise(tmp_path / f"{name}.png", 0)
    capture = read_capture(tmp_path)
    assert (names_of(capture), capture.test_names) == (["long.png"], frozenset())


def test_the_same_picture_at_another_instant_is_no_copy(tmp_path):
    write_transforms(tmp_path / "transforms.json", [frame("a", time=0), frame("b", time=1)], fl_x=50)
    for name in "ab":
        write_noise(tmp_path / f"{name}.png", 0)
    assert names_of(read_capture(tmp_path)) == ["a.png", "b.png"]


@pytest.mark.parametrize("noisy", ["cde", "abcde"], ids=["blank", "placeholder"])
def test_a_picture_that_shows_nothing_may_be_seen_from_several_places(tmp_path, noisy):
    write_colmap(tmp_path, names=[f"{name}.png" for name in "abcde"])
    for seed, name in enumerate(noisy):
        write_noise(tmp_path / f"images/{name}.png", seed if noisy == "cde" else 0)
    assert len(read_capture(tmp_path).views) == 5


def test_files_that_differ_in_one_late_byte_are_no_copies(tmp_path):
    (tmp_path / "a").write_bytes(bytes(20_000))
    (tmp_path / "b").write_bytes(bytes(19_999) + b"1")
    shutil.copyfile(tmp_path / "a", tmp_path / "a (1)")
    assert identical_files(sorted(tmp_path.iterdir())) == {tmp_path / "a (1)": tmp_path / "a"}
