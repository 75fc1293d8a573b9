"""A video or photos in order move only on request. The solver is a stand-in that loses every third picture."""

import pytest

from mottle.cli import poses
from mottle.datasets.reading import NoPosesError, read_capture
from mottle.errors import InputError
from mottle.poses import solving
from mottle.poses.job import SolveSummary
from mottle.poses.solving import solve_poses
from tests.datasets.captures import notes_of, write_colmap, write_model, write_photo
from tests.datasets.films import edit, picture, shown, times_of, write_video
from tests.poses import room


@pytest.fixture(autouse=True)
def solver(monkeypatch):
    def solve(job, folder, report):
        names = [each.name for index, each in enumerate(job.pictures) if index % 3 != 2][:30]
        write_model(folder / "sparse/0", names=names)
        return SolveSummary(names)

    monkeypatch.setattr(solving, "reconstruct", solve)
    monkeypatch.setattr(solving, "require_pycolmap", lambda: None)


def times_by_name(root, names):
    views = read_capture(write_colmap(root, names=names), dynamic=True).views
    times = {view.name: view.camera.time for view in views}
    return [times[name] for name in names]


def test_solved_frames_get_the_times_at_which_their_video_shows_them(tmp_path):
    stamps = [500 + 30 * frame + 2 * frame**2 for frame in range(30)]  # it slows down
    clip = room.write_clip(tmp_path / "vidéo 1.mp4", [picture(0, f) for f in range(30)], milliseconds=stamps)
    with pytest.raises(NoPosesError):
        read_capture(clip, dynamic=True)
    out = solve_poses(clip, tmp_path / "run/capture", frames=10, dynamic=True).folder

    assert read_capture(out).clip is None and set(times_of(read_capture(out).views)) == {None}
    for path in (out, out / "sparse/0"):
        capture = read_capture(path, dynamic=True)
        true = [stamps[frame] / 1000 for _, frame in shown(capture.views)]
        span = true[-1] - true[0]
        assert times_of(capture.views) == pytest.approx([(time - true[0]) / span for time in true])
        assert (capture.clip.frames, capture.clip.seconds) == (7, pytest.approx(span * 7 / 6))


def test_more_frames_are_taken_of_a_moving_scene(tmp_path):
    clip = write_video(tmp_path / "a.mp4", 0, 97, rate=12)  # 8 s
    assert solve_poses(clip, tmp_path / "still").total == 60
    poses.command(clip, out=tmp_path / "moving", dynamic=True)
    again = solve_poses(clip, tmp_path / "moving", dynamic=True)
    assert (again.total, again.reused) == (80, True)


@pytest.mark.parametrize("times", [None, {"VID_20240101_120000_000000.jpg": "soon"}])
def test_frames_whose_times_are_not_recorded_go_by_their_numbers(tmp_path, times):
    out = solve_poses(write_video(tmp_path / "VID_20240101_120000.mp4", 0, 5), tmp_path / "out").folder
    edit(out / "poses.json", lambda record: record.update(times=times) if times else record.pop("times"))
    capture = read_capture(out, dynamic=True)
    assert times_of(capture.views) == pytest.approx([0, 0.25, 0.75, 1])
    assert ("are damaged" in notes_of(capture)) == bool(times)


def test_photos_that_the_solver_lost_leave_their_gaps(tmp_path):
    for number in range(8, 13):
        write_photo(tmp_path / f"photos/IMG_{number:04}.jpg")
    capture = read_capture(solve_poses(tmp_path / "photos", tmp_path / "out").folder, dynamic=True)
    assert times_of(capture.views) == pytest.approx([0, 0.25, 0.75, 1])


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["f2.png", "f3.png", "f4.png", "f10.png"], [0, 1, 2, 8]),
        (["take2/0.png", "take2/10.png", "take2/20.png", "take2/40.png"], [0, 1, 2, 4]),
        (["1712345678000000000.png", "1712345678033000000.png", "1712345678100000000.png"], [0, 33, 100]),
        (["a.png", "B.png", "c.png"], [0, 1, 2]),
        (["1_1080p.png", "2_1080p.png", "10_1080p.png"], [0, 1, 2]),
        (["IMG_0001.png", "IMG_0002.png", "IMG_0003.png", "IMG_7000.png"], [0, 1, 2, 3]),
        ([f"IMG_20240101_12{clock}.png" for clock in ("0040", "0050", "0100", "0110")], [0, 1, 2, 3]),
        ([f"2024-01-01 12.{clock}.png" for clock in ("00.40", "00.50", "01.00", "01.10")], [0, 1, 2, 3]),
    ],
)
def test_photos_are_timed_by_their_numbers_or_else_their_order(tmp_path, names, steps):
    assert times_by_name(tmp_path, names) == pytest.approx([step / steps[-1] for step in steps])


@pytest.mark.parametrize(
    "pattern", ["cam{0}/{1}.png", "cam{0}_{1}.png", "{1}_cam{0}.png", "cam{0}_20240101_12000{1}.png"]
)
def test_photos_of_several_cameras_are_not_joined_end_to_end(tmp_path, pattern):
    names = [pattern.format(camera, frame) for camera in (1, 2) for frame in (0, 1)]
    with pytest.raises(InputError, match=r"2 clips or series of photos.*how they line up in time"):
        times_by_name(tmp_path, names)


def test_several_clips_are_refused_before_and_after_solving(tmp_path):
    for name in ("a", "b"):
        write_video(tmp_path / f"clips/{name}.mp4", 0, 3)
    with pytest.raises(InputError, match=r"2 clips or series of photos \(a\.mp4, b\.mp4\)"):
        read_capture(tmp_path / "clips", dynamic=True)
    with pytest.raises(InputError, match=r"2 clips or series of photos \(a\.mp4, b\.mp4\)"):
        poses.command(tmp_path / "clips", out=tmp_path / "out", dynamic=True)
    with pytest.raises(InputError, match=r"2 clips or series of photos \(a_000000\.jpg, b_000000\.jpg\)"):
        read_capture(solve_poses(tmp_path / "clips", tmp_path / "out").folder, dynamic=True)


def test_one_photo_is_no_sequence(tmp_path):
    with pytest.raises(InputError, match="shows a single instant"):
        times_by_name(tmp_path, ["a.png"])
