"""What Python's writers may replace, how Mottle knows its own files, and what it may delete."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import mottle
from mottle import files
from mottle.files.records import RECORD_FILE
from mottle.formats.ply.vertices import write_point_cloud
from mottle.viewer.video import write_video
from tests.datasets import captures
from tests.folders import contents
from tests.scenes import random_gaussians

RELEASE = Path(__file__).parents[1] / "cli" / "release-0.1.0"
PICTURE = torch.zeros(4, 4, 3)
needs_links = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")


def write_nerf(root):
    captures.write_transforms(root / "transforms_train.json", [captures.frame("./views/r_0")], fl_x=50)


@pytest.mark.parametrize(
    "write", [captures.write_colmap, captures.write_llff, captures.write_csv, captures.write_xml, write_nerf]
)
def test_no_file_of_a_capture_is_replaced_wherever_it_has_moved(write, tmp_path):
    (tmp_path / "old").mkdir()
    write(tmp_path / "old")
    root = (tmp_path / "old").rename(tmp_path / "new")
    photo = mottle.read_capture(root).views[0].path
    captures.write_photo(mask := root / "masks" / f"{photo.name}.png")
    write_point_cloud(root / "cloud.ply", np.eye(3), np.zeros((3, 3), np.uint8))
    before = contents(root)
    for path in (photo, mask):
        with pytest.raises(mottle.InputError, match="never replaces"):
            mottle.write_picture(PICTURE, path)
    with pytest.raises(mottle.InputError, match="point cloud of the capture"):
        mottle.export_scene(random_gaussians(3), root / "cloud.ply")
    assert contents(root) == before
    for _ in range(2):  # Mottle's own outputs may lie in a capture, and be made again
        mottle.write_picture(PICTURE, root / "renders" / "0.png")
        mottle.export_scene(random_gaussians(3), root / "export.ply")


def test_a_drawn_picture_becomes_a_photo_once_a_camera_file_names_it(tmp_path):
    mottle.write_picture(PICTURE, tmp_path / "views" / "r_0.png")
    (tmp_path / "transforms.json").write_text(json.dumps({"frames": [captures.frame("./views/r_0")]}))
    with pytest.raises(mottle.InputError, match="never replaces"):
        mottle.write_picture(PICTURE, tmp_path / "views" / "r_0.png")
    with pytest.raises(mottle.InputError, match="a camera file"):
        files.write_json(tmp_path / "transforms.json", {})


@pytest.mark.parametrize(
    ("names", "protected"),
    [
        (["IMG_1.jpg", "IMG_2.jpg", "IMG_10.jpg"], True),
        ([f"{letter}.png" for letter in "abcdefgh"], True),
        (["plot.png", "photo.png", "out.png"], False),
        (["1.png", "2.png"], False),
    ],
)
def test_a_series_of_photos_is_a_capture_without_poses(names, protected, tmp_path):
    for name in names:
        captures.write_photo(tmp_path / name)
    if protected:
        with pytest.raises(mottle.InputError, match="one of the photos"):
            mottle.write_picture(PICTURE, tmp_path / names[0])
    else:
        mottle.write_picture(PICTURE, tmp_path / names[0])
    assert files.is_own_output(tmp_path / names[0]) != protected


@needs_links
def test_a_link_leads_to_no_photo_and_a_linked_photo_is_one(tmp_path):
    captures.write_colmap(tmp_path / "capture", names=["a.png", "b.png"])
    (tmp_path / "shortcut").symlink_to(tmp_path / "capture" / "images")
    (tmp_path / "capture/images/b.png").rename(tmp_path / "original.png")
    (tmp_path / "capture/images/b.png").symlink_to(tmp_path / "original.png")
    for name in ("shortcut/a.png", "shortcut/b.png", "capture/images/b.png"):
        with pytest.raises(mottle.InputError, match="never replaces"):
            mottle.write_picture(PICTURE, tmp_path / name)


@pytest.mark.parametrize("lost", ["run.json", "checkpoint.npz"])
def test_only_training_writes_a_runs_files(lost, tmp_path):
    run = shutil.copytree(RELEASE / "still", tmp_path / "run")
    (run / lost).unlink()
    captures.write_photo(run / "previews" / "0.png")
    scene, capture, before = random_gaussians(3), mottle.read_capture(run / "capture"), contents(run)
    for write in (
        lambda: mottle.export_scene(scene, run / "scene.ply"),
        lambda: mottle.compress_scene(scene, run / "scene.ply"),
        lambda: mottle.evaluate(scene, capture, previews=run / "previews"),
    ):
        with pytest.raises(mottle.InputError, match="no output may replace it"):
            write()
    assert contents(run) == before


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.mp4", "a.mov", "a.mkv", "a.webm"])
def test_what_mottle_draws_is_marked(name, tmp_path):
    if name.endswith("g"):
        mottle.write_picture(PICTURE, tmp_path / name)
    else:
        write_video(tmp_path / name, [np.zeros((16, 16, 3), np.uint8)], 30)
    assert files.is_own_output((tmp_path / name).rename(tmp_path / f"moved-{name}"))
    (tmp_path / name).write_text("something else")
    assert not files.is_own_output(tmp_path / name)


def test_only_recorded_files_that_are_unchanged_are_deleted(tmp_path):
    folder, written = tmp_path / "made", ["a/b/1", "c/2", "c/3"]
    for name in [*written, "c/mine", "../outside"]:
        files.write_bytes(folder / name, b"same")
    files.write_record_of(folder, [folder / name for name in [*written, "../outside"]])
    (folder / "c/3").write_bytes(b"edit")
    files.remove_recorded(folder)
    assert set(contents(tmp_path)) == {"made/c/3", "made/c/mine", "outside"} and not (folder / "a").exists()
    (folder / RECORD_FILE).write_text("[damaged")
    assert files.recorded_files(folder) == []


def test_a_staged_result_arrives_whole_or_not_at_all(tmp_path):
    (tmp_path / "1").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), files.staged(tmp_path) as staging:
        (staging / "1").write_bytes(b"new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"1": b"old"} and len(list(tmp_path.iterdir())) == 1
    with files.staged(tmp_path) as staging:
        (staging / "1").write_bytes(b"new")
    assert contents(tmp_path) == {"1": b"new"} and len(list(tmp_path.iterdir())) == 1
