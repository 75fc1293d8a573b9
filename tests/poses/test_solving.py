"""What is kept, reused and refused. The solver is a stand-in; test_reconstructing.py has the real one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mottle.datasets.capture import Capture, View
from mottle.datasets.masks import with_masks
from mottle.errors import InputError
from mottle.poses import gathering, solving
from mottle.poses.colmap import child
from mottle.poses.job import SolveSummary
from mottle.poses.solving import solve_poses
from mottle.scene.camera import Camera
from tests.poses import room


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that reached the solver."""
    seen = []

    def solve(job, folder, report):
        seen.append(job)
        report("matching", 0, 1)
        (folder / "sparse/0").mkdir(parents=True)
        (folder / "sparse/0/images.bin").write_text(f"model {len(seen)}")
        return SolveSummary([picture.name for picture in job.pictures])

    monkeypatch.setattr(solving, "reconstruct", solve)
    monkeypatch.setattr(solving, "require_pycolmap", lambda: None)
    return seen


@pytest.fixture
def photos(tmp_path):
    return room.write_photos(tmp_path / "photos", room.walk(3))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def names(job):
    return [picture.name for picture in job.pictures]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def interrupt(*_):
    raise KeyboardInterrupt


def test_the_same_source_is_solved_once_even_if_pycolmap_is_gone(jobs, photos, out, monkeypatch):
    first = solve_poses(photos, out)
    monkeypatch.setattr(solving, "require_pycolmap", interrupt)
    again = solve_poses(photos, out)
    assert (len(jobs), again.reused, again.registered, again.notes) == (1, True, 3, first.notes)
    assert (out / "photos_folder.txt").read_text(encoding="utf-8").strip() == str(photos)


def test_moved_photos_are_followed(jobs, photos, out):
    solve_poses(photos, out)
    moved = photos.rename(photos.with_name("déplacé"))
    assert f"same files at {photos}" in str(solve_poses(moved, out))
    assert len(jobs) == 1
    assert (out / "photos_folder.txt").read_text(encoding="utf-8").strip() == str(moved)


@pytest.mark.parametrize("change", ["added", "edited", "seed"])
def test_other_input_neither_reuses_nor_destroys(jobs, photos, out, change):
    solve_poses(photos, out)
    before, seed = contents(out), int(change == "seed")
    if change != "seed":
        shutil.copy(photos / "000.jpg", photos / ("new.jpg" if change == "added" else "001.jpg"))
    with pytest.raises(InputError, match=r"holds poses .*(changed|--seed 0).*--overwrite"):
        solve_poses(photos, out, seed=seed)
    with pytest.raises(KeyboardInterrupt):
        solve_poses(photos, out, seed=seed, overwrite=True, report=interrupt)
    assert contents(out) == before
    solve_poses(photos, out, seed=seed, overwrite=True)
    assert (out / "sparse/0/images.bin").read_text() == "model 3"


def test_frames_are_part_of_what_was_solved(jobs, tmp_path, photos, out):
    clip = room.write_clip(tmp_path / "a.mp4", [room.photograph(pose, 0.25) for pose in room.walk(8)])
    solve_poses(clip, out, frames=4)
    assert sorted(path.name for path in (out / "images").iterdir()) == names(jobs[0])
    assert solve_poses(clip, out, frames=4).total == 4
    with pytest.raises(InputError, match="--frames 4"):
        solve_poses(clip, out, frames=5)
    solve_poses(photos, out, overwrite=True)
    assert not (out / "images").exists()


def test_a_folder_of_other_files_is_never_touched(jobs, photos, out):
    room.write_photos(out / "images", room.walk(1))
    before = contents(out)
    with pytest.raises(InputError, match="other files"):
        solve_poses(photos, out, overwrite=True)
    with pytest.raises(InputError, match="never written to"):
        solve_poses(photos, photos)
    assert contents(out) == before


def test_what_a_killed_process_left_is_solved_again(jobs, photos, out):
    solve_poses(photos, out)
    (out / ".solving/work").mkdir(parents=True)
    (out / "sparse").rename(out / ".solving/work/sparse")
    assert not solve_poses(photos, out).reused
    assert not (out / ".solving").exists()


def test_two_solves_do_not_share_a_folder(jobs, photos, out):
    def second(*_):
        with pytest.raises(InputError, match="Another process"):
            solve_poses(photos, out)

    assert solve_poses(photos, out, report=second).registered == 3


def test_runs_masks_copies_and_live_clips_in_the_source_are_no_pictures(jobs, photos):
    room.write_photos(photos / "masks", room.walk(1))
    room.write_photos(photos / "old run/previews", room.walk(1))
    run = json.dumps(dict.fromkeys(["version", "capture", "settings", "held_out"]))
    (photos / "old run/run.json").write_text(run)
    for name in ("000.DNG", "001.MOV", "._002.jpg"):
        (photos / name).write_bytes(b"?")
    solution = solve_poses(photos, photos / "run/capture")
    assert names(jobs[0]) == ["000.jpg", "001.jpg", "002.jpg"]
    assert "Skipped" not in str(solution)
    room.write_photos(photos / "run/previews", room.walk(1))
    (photos / "run/run.json").write_text(run)
    assert solve_poses(photos, photos / "run/capture").reused


@pytest.mark.parametrize("kind", ["upside down", "heic"])
def test_photos_are_converted_where_a_reader_could_not_take_them(jobs, photos, out, kind):
    upright = room.photograph(room.pose(0, 0))
    if kind == "heic":
        pytest.importorskip("pillow_heif").from_pillow(upright).save(photos / "x.heic", quality=95)
    else:
        upright.rotate(180).save(photos / "000.jpeg", quality=95, exif=room.exif(orientation=3))
    solve_poses(photos, out)
    assert len(set(names(jobs[0]))) == len(list((out / "images").iterdir())) == 4
    assert not (out / "photos_folder.txt").exists()
    with Image.open(out / "images" / ("x.jpg" if kind == "heic" else "000.jpg")) as converted:
        assert np.abs(np.asarray(converted, float) - np.asarray(upright)).mean() < 4
        assert not converted.getexif()


def test_photos_and_clips_go_together_and_a_broken_clip_is_named(jobs, photos, out):
    for name in ("a.mp4", "A.mov"):
        room.write_clip(photos / name, [room.photograph(pose, 0.25) for pose in room.walk(2)])
    (photos / "b.mp4").write_bytes(b"no video")
    assert "Skipped 1 unreadable file: b.mp4" in str(solve_poses(photos, out))
    assert [picture.clip for picture in jobs[0].pictures] == [None] * 3 + [0, 0, 1, 1]
    assert len({name.lower() for name in names(jobs[0])}) == 7


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent", {}, "does not exist"),
        ("empty", {}, "neither photos nor video"),
        ("photos/000.jpg", {}, "one photo"),
        ("notes.mp4", {}, r"Cannot read the video .*notes\.mp4"),
        ("one", {}, "1 picture,"),
        ("photos", {"lens": "360"}, "twice as wide"),
        ("photos", {"lens": "wide"}, "--lens wide is not known"),
        ("photos", {"frames": 0}, "--frames 0"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(jobs, tmp_path, photos, out, source, options, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.mp4").write_text("no video")
    room.write_photos(tmp_path / "one", room.walk(1))
    with pytest.raises(InputError, match=message):
        solve_poses(tmp_path / source, out, **options)
    assert not out.exists()


def test_too_many_photos_are_refused(jobs, photos, out, monkeypatch):
    monkeypatch.setattr(gathering, "MAX_PICTURES", 2)
    with pytest.raises(InputError, match="at most 2"):
        solve_poses(photos, out)


def test_a_full_disk_is_one_message(jobs, photos, out, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(InputError, match="No space left"):
        solve_poses(photos, out)
    assert not out.exists()


def test_without_pycolmap_the_remedy_is_given(photos, out, monkeypatch):
    monkeypatch.setattr(child, "find_spec", lambda name: None)
    with pytest.raises(child.SolverError, match="pip install pycolmap"):
        solve_poses(photos, out)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("early", [False, True], ids=["recorded", "early result"])
def test_photos_that_were_moved_into_a_result_are_never_deleted(
    jobs, tmp_path, photos, out, overwrite, early
):
    solve_poses(photos, out)
    if early:
        (out / ".mottle-files.json").unlink()
    photos.rename(out / "images")
    shutil.rmtree(out / "sparse")
    before = contents(out)
    with pytest.raises(InputError, match=r"images/000\.jpg.* no record of writing"):
        solve_poses(room.write_photos(tmp_path / "other", room.walk(4)), out, overwrite=overwrite)
    assert (contents(out), len(jobs)) == (before, 1)


@pytest.mark.parametrize(
    "name", ["images/mine.jpg", "images/a_000000.jpg", "masks/m.png", "sparse/1/cameras.bin"]
)
@pytest.mark.parametrize("when", ["before", "during"])
def test_a_file_that_the_user_added_or_changed_is_never_replaced(jobs, tmp_path, photos, out, name, when):
    def add(*_):
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("mine")

    solve_poses(room.write_clip(tmp_path / "a.mp4", [room.photograph(p, 0.25) for p in room.walk(3)]), out)
    before = contents(out)
    if when == "before":
        add()
    with pytest.raises(InputError, match="no record of writing"):
        solve_poses(photos, out, overwrite=True, report=add)
    assert contents(out) == before | {out / name: b"mine"}


def test_frames_without_their_model_are_replaced_only_on_request(jobs, tmp_path, photos, out):
    solve_poses(room.write_clip(tmp_path / "a.mp4", [room.photograph(p, 0.25) for p in room.walk(3)]), out)
    shutil.rmtree(out / "sparse")
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        solve_poses(photos, out)
    solve_poses(photos, out, overwrite=True)
    assert (out / "notes.txt").read_text() == "mine" and not (out / "images").exists()


def test_a_result_of_the_first_release_is_reused_and_can_be_replaced(jobs, tmp_path, photos, out):
    clip = room.write_clip(tmp_path / "a.mp4", [room.photograph(pose, 0.25) for pose in room.walk(3)])
    solve_poses(clip, out)
    (out / ".mottle-files.json").unlink()
    fields = json.loads((out / "poses.json").read_bytes())
    del fields["masks"], fields["options"]
    (out / "poses.json").write_text(json.dumps(fields))
    assert solve_poses(clip, out).reused
    assert not solve_poses(photos, out, overwrite=True).reused
    assert not (out / "images").exists()


def left_half_masked(path, size=(room.WIDTH, room.HEIGHT), *, upside_down=False):
    mask = Image.new("L", size, 255)
    mask.paste(0, (0, 0, size[0] // 2, size[1]))
    path.parent.mkdir(parents=True, exist_ok=True)
    mask.rotate(180 * upside_down).save(path)


def kept_columns(out, job):
    """For each picture that has a mask when `out` is read, which of its upright columns are kept."""
    views = [
        View(p.name, Path(p.path), Camera(torch.eye(4), 1, 1, 0, 0, p.width, p.height)) for p in job.pictures
    ]
    views = [replace(view, path=out / "images" / view.name) for view in views]
    capture = with_masks(Capture(out, "", views, np.empty((0, 3)), np.empty((0, 3))), "auto")
    masked = [view for view in capture.views if view.mask]
    return {view.name: np.asarray(Image.open(view.mask.path)).all(axis=0) for view in masked}


@pytest.mark.parametrize("name", ["masks/001.png", "masks/001.jpg.png", "001.mask.png", "001_mask.png"])
def test_masks_follow_photos_that_are_copied_turned_and_renamed(jobs, photos, out, name):
    (photos / "001.jpg").rename(photos / "one.jpg")
    room.photograph(room.pose(0, 0)).rotate(180).save(photos / "x.jpeg", exif=room.exif(orientation=3))
    left_half_masked(photos / name.replace("001", "one"))
    left_half_masked(photos / name.replace("001", "x").replace(".jpg", ".jpeg"), upside_down=True)
    assert "masked parts of 2 pictures" in str(solve_poses(photos, out))
    kept = kept_columns(out, jobs[0])
    assert sorted(kept) == ["one.jpg", "x.jpg"]
    assert all((columns == (np.arange(room.WIDTH) >= room.WIDTH // 2)).all() for columns in kept.values())


@pytest.mark.parametrize(("name", "count"), [("masks/a.png", 3), ("a.mp4.png", 3), ("masks/a_000001.png", 1)])
def test_masks_follow_the_frames_of_a_clip(jobs, tmp_path, out, name, count):
    clip = room.write_clip(tmp_path / "a.mp4", [room.photograph(pose, 0.25) for pose in room.walk(3)])
    left_half_masked(tmp_path / name, (64, 48))
    solve_poses(clip, out)
    assert [columns.sum() for columns in kept_columns(out, jobs[0]).values()] == [32] * count


@pytest.mark.parametrize(("use", "inverted"), [("auto", False), ("inverted", True), ("none", None)])
def test_the_solver_reads_masks_as_training_will(jobs, photos, out, use, inverted):
    left_half_masked(photos / "masks/000.png")
    solve_poses(photos, out, masks=use)
    assert getattr(jobs[0].pictures[0].mask, "inverted", None) is inverted
    with pytest.raises(InputError, match=f"--masks {use}"):
        solve_poses(photos, out, masks="none" if use == "auto" else "auto")


def test_copies_without_masks_that_came_later_are_not_reused(jobs, photos, out):
    room.write_clip(photos / "a.mp4", [room.photograph(pose, 0.25) for pose in room.walk(2)])
    solve_poses(photos, out)
    left_half_masked(photos / "masks/000.png")
    with pytest.raises(InputError, match=r"without the masks.*--overwrite"):
        solve_poses(photos, out)
    solve_poses(photos, out, overwrite=True)
    assert list(kept_columns(out, jobs[1])) == ["000.jpg"]
