"""What is kept, reused and refused. The solver is a stand-in; test_reconstructing.py has the real one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mottle.errors import InputError
from mottle.poses import child, gathering, solving
from mottle.poses.job import Outcome
from mottle.poses.solving import solve_poses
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
        return Outcome([picture.name for picture in job.pictures])

    monkeypatch.setattr(solving, "solve_in_child", solve)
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
    (photos / "old run/metrics.json").write_text("{}")
    for name in ("000.DNG", "001.MOV", "._002.jpg"):
        (photos / name).write_bytes(b"?")
    solution = solve_poses(photos, photos / "run/capture")
    assert names(jobs[0]) == ["000.jpg", "001.jpg", "002.jpg"]
    assert "Skipped" not in str(solution)
    room.write_photos(photos / "run/previews", room.walk(1))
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
        ("two", {}, "2 pictures"),
        ("photos", {"frames": 0}, "--frames 0"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(jobs, tmp_path, photos, out, source, options, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.mp4").write_text("no video")
    room.write_photos(tmp_path / "two", room.walk(2))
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
