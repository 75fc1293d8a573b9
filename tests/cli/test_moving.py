"""`render`, `export` and `info` on a scene that moves."""

import json
from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch

from mottle.cli.main import main
from mottle.export.exporting import EXPORT_SUFFIXES, MOVING_SUFFIXES
from mottle.formats.ply.vertices import write_ply
from mottle.formats.reading import read_scene
from mottle.rasterizer import drawing
from mottle.scene.edits import crop
from mottle.scene.motion import CUBIC, Basis, Clip
from mottle.scene.paths import CameraPath
from mottle.training.run.folder import Run
from mottle.viewer import pictures
from mottle.viewer.pictures import Style, draw, psnr
from tests.viewer.subjects import alike, mover, ring, subject, write_capture, write_moving_capture

SCENE = mover()  # 11 frames in a second


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    """Works in a folder that holds a rig's `capture`, its `run`, and the bare `scene.ply` and `still.ply`."""
    monkeypatch.chdir(tmp_path)
    views = write_moving_capture(tmp_path / "capture", SCENE)
    for name, scene in (("run/scene.ply", SCENE), ("scene.ply", SCENE), ("still.ply", subject())):
        write_ply(tmp_path / name, scene)
    Run(tmp_path / "capture", {}, {view.name: view.camera for view in views}, []).write(tmp_path / "run")


def mottle(line):
    main([*line.split(), *["--device", "cpu"] * (not line.startswith("info"))])


@pytest.fixture
def film(monkeypatch):
    """Renders, and returns the camera and the number of Gaussians of each picture."""

    def film(options):
        shots = []
        monkeypatch.setattr(drawing, "render", lambda scene, camera, **_: shots.append((camera, len(scene))))
        monkeypatch.setattr(pictures, "picture_of", lambda *_: np.zeros((8, 8, 3), "u1"))
        mottle(f"render {options} --overwrite")
        return zip(*shots, strict=True)

    return film


def save_path(times, seconds=1.0):
    key_frames = [replace(camera, time=time) for camera, time in zip(ring(), times, strict=False)]
    Path("path.json").write_text(json.dumps(CameraPath(key_frames, seconds).to_json()))


def test_a_fixed_camera_shows_each_frame_as_the_whole_scene_would(capsys):
    mottle("render run --view 1/0 --fixed --fps 11 --out frames")
    assert capsys.readouterr().out == "Wrote 11 pictures of 64x48 to frames, over times 0 to 1\n"
    frames = [iio.imread(file) for file in sorted(Path("frames").iterdir())]
    for number, frame in enumerate(frames):
        assert alike(frame, draw(SCENE.at(number / 10), ring()[1], Style()), 50)
    assert psnr(frames[0], frames[5]) < 25


def test_a_captures_cameras_see_their_own_times():
    mottle("render scene.ply --data capture --cameras all --out pictures")
    for camera, frame in np.ndindex(3, 3):
        expected = draw(SCENE.at(frame / 2), ring()[camera], Style())
        assert alike(iio.imread(f"pictures/{camera}_{frame * 5}.png"), expected, 50)


@pytest.mark.parametrize(
    ("options", "times", "places"),
    [
        ("--fps 11", [number % 11 / 10 for number in range(66)], 66),
        ("--fps 1 --speed 0.25", [number % 4 * 0.275 for number in range(8)], 8),
        ("--frames 5", [0, 0.25, 0.5, 0.75, 1], 5),
        ("--frames 3 --span 0.2 0.6", [0.2, 0.4, 0.6], 3),
        ("--fps 1 --time 0.3", [0.3] * 6, 6),
        ("--fixed --fps 22", [min(1, number / 20) for number in range(22)], 1),
        ("--view 2/5 --fps 11 --span 0.5 0.8", [0.5, 0.6, 0.7, 0.8], 1),
        ("--view 2", [0, 0.5, 1], 1),
        ("--view 2/10 0/0", [1, 0], 2),
        ("--cameras all", [0, 0.5, 1] * 3, 3),  # by name, 10 would come before 5
        ("--cameras all --span 0.4 1", [0.5, 1] * 3, 3),
        ("--cameras all --time 0.2", [0.2] * 9, 3),
    ],
)
def test_the_times_of_a_video(film, options, times, places):
    # The run's three cameras would make an orbit sway, and so pass each place twice.
    scene = "run" if "--view" in options or "--cameras" in options else "scene.ply"
    cameras, _ = film(f"{scene} {options} --out a.mp4")
    assert [camera.time for camera in cameras] == pytest.approx(times)
    assert len({tuple(camera.position.round(decimals=6).tolist()) for camera in cameras}) == places


@pytest.mark.parametrize(
    ("saved", "options", "times"),
    [
        ([None, None], "--fps 2.2", [0, 0.5, 1, 0.4]),
        ([0.0, 0.4, 0.4], "--frames 5", [0, 0.275, 0.4, 0.4, 0.4]),
        ([0.8, 0.2], "--frames 3", [0.8, 0.5, 0.2]),
        ([0.8, 0.2], "--frames 2 --time 1", [1, 1]),
        ([0.8, 0.2], "--frames 2 --span 0.1 0.3", [0.1, 0.3]),
    ],
)
def test_a_path_plays_the_clip_or_follows_the_times_of_its_key_frames(film, saved, options, times):
    save_path(saved, seconds=2)
    cameras, _ = film(f"run --path path.json {options} --out a.mp4")
    assert [camera.time for camera in cameras] == pytest.approx(times)


def test_a_long_clip_is_drawn_from_its_active_segments(film):
    write_ply(Path("long.ply"), replace(mover(3000, lifetime=0.002), clip=Clip(500, 20.0)))
    _, counts = film("long.ply --frames 9 --out a.mp4")
    assert 600 < min(counts) <= max(counts) < 1000  # 600 are still


def test_a_capture_without_times_gets_them_if_it_has_a_photo_for_each_frame(film):
    write_capture(Path("plain"), subject())
    write_ply(Path("six.ply"), replace(SCENE, clip=Clip(6, 0.2)))
    for scene, times in (("six.ply", np.linspace(0, 1, 6)), ("scene.ply", [0] * 6)):
        cameras, _ = film(f"{scene} --data plain --cameras all --out a.mp4")
        assert [camera.time for camera in cameras] == pytest.approx(times)


@pytest.mark.parametrize("line", ["plain-run", "six.ply --data plain"])
def test_the_viewer_gets_the_times_of_a_capture_that_was_trained_as_dynamic(line, monkeypatch):
    views, times, served = write_capture(Path("plain"), subject()), np.linspace(0, 1, 6).tolist(), []
    for name in ("six.ply", "plain-run/scene.ply"):
        write_ply(Path(name), replace(SCENE, clip=Clip(6, 0.2)))
    cameras = {view.name: view.at(time).camera for view, time in zip(views, times, strict=True)}
    Run(Path("plain").resolve(), {"dynamic": True}, cameras, []).write(Path("plain-run"))
    monkeypatch.setattr(
        "mottle.viewer.server.Viewer._add_panels", lambda self, title, views, *_: served.extend(views)
    )
    monkeypatch.setattr("mottle.viewer.server.Viewer.wait", lambda _: None)
    mottle(f"view {line} --port 0")
    assert [view.camera.time for view in served] == pytest.approx(times)


def looks_as_at(file, time, decibels):
    scene, camera = read_scene(file).in_capture_frame(), replace(ring()[0], time=time)
    return alike(draw(scene, camera, Style(sh_degree=0)), draw(SCENE, camera, Style(sh_degree=0)), decibels)


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
def test_every_format_takes_a_time_and_a_sequence_and_says_if_it_lost_the_motion(suffix, capsys):
    mottle(f"export run one{suffix} --time 0.7")
    mottle(f"export run many/a{suffix} --frames 2")
    assert "no motion" not in capsys.readouterr().out
    files = {f"one{suffix}": 0.7, f"many/a_0000{suffix}": 0, f"many/a_0001{suffix}": 1}
    for file, time in files.items():
        assert read_scene(file).gaussians.motion is None
        assert looks_as_at(file, time, 30)
        assert not looks_as_at(file, 0.4, 25)

    mottle(f"export run whole{suffix}")
    kept = suffix in MOVING_SUFFIXES
    assert ("holds the first of 11 frames" in capsys.readouterr().out) != kept
    assert looks_as_at(f"whole{suffix}", 0, 30)
    assert looks_as_at(f"whole{suffix}", 0.6, 30) == kept


@pytest.mark.parametrize("basis", [CUBIC, Basis("fourier", 4, 2)])
@pytest.mark.parametrize("rows", [slice(None), slice(0, None, 5)], ids=["mixed", "still"])
def test_a_page_gives_back_its_motion(basis, rows):
    scene = replace(mover(basis=basis)[rows], origin=(1e7, 0.0, 0.0))
    write_ply(Path("a.ply"), scene)
    mottle("export a.ply a.html --keep-location")
    back = read_scene("a.html").in_capture_frame()
    assert (back.basis, back.clip, int(back.still_rows().sum())) == (basis, scene.clip, 60)
    for time in (0.1, 0.8):
        camera = replace(ring(center=scene.origin)[0], time=time)
        assert alike(draw(back, camera, Style()), draw(scene, camera, Style()), 38)


def test_a_page_keeps_its_motion_with_the_offline_flag():
    mottle("export run a.html --offline")
    assert read_scene("a.html").gaussians.clip == SCENE.clip


def test_an_orbit_and_a_path_see_past_the_wall_of_a_rig_as_its_cameras_do(film):
    cameras = {str(number): replace(camera, near=1.0) for number, camera in enumerate(ring())}
    Run(Path("capture").resolve(), {}, cameras, []).write(Path("run"))
    assert [camera.near for camera in next(film("run --frames 2 --out a.mp4"))] == pytest.approx([1, 1])
    key_frames = [cameras["0"], replace(cameras["1"], near=0.2)]
    Path("path.json").write_text(json.dumps(CameraPath(key_frames, 1).to_json()))
    along = next(film("run --path path.json --frames 3 --out a.mp4"))
    assert [camera.near for camera in along] == pytest.approx([1, 0.6, 0.2])


def test_frames_line_up_with_each_other_and_with_the_whole(capsys):
    mottle("export scene.ply a.glb --sequence --max-gaussians 50")
    out = capsys.readouterr().out
    assert "Wrote 11 files, a_0000.glb to a_0010.glb: 50 Gaussians each" in out
    assert out.count("that show least") == 1
    mottle("export scene.ply b.glb --time 0.35")
    mottle("export scene.ply c.ply --upright")
    moves = [read_scene(file).file_from_capture.matrix for file in Path().glob("[abc][_.]*")]
    assert len(moves) == 13
    assert all(torch.allclose(move, moves[0]) for move in moves)
    mottle("export c.ply d.glb --time 0.5")
    assert torch.equal(
        read_scene("d.glb").file_from_capture.matrix, read_scene("c.ply").file_from_capture.matrix
    )
    assert looks_as_at("d.glb", 0.5, 50)


def test_a_frame_is_cropped_where_its_gaussians_are_then():
    mottle("export run a.ply --time 0.9 --crop -9 -9 -9 0 9 9")
    expected = crop(SCENE.at(0.9), (-9, -9, -9), (0, 9, 9))
    assert torch.equal(read_scene("a.ply").gaussians.means, expected.means)


def test_an_empty_frame_leaves_no_gap_and_older_frames_are_pointed_out(capsys):
    write_ply(Path("late.ply"), SCENE[~SCENE.still_rows() & (SCENE.moves.times > 0.95)][:1])
    mottle("export late.ply a.spz --frames 3")
    assert "First in a_0000.spz: Nothing shows" in capsys.readouterr().out
    assert read_scene("a_0000.spz").gaussians.opacities.max() < 1 / 255
    mottle("export late.ply a.spz --frames 2 --overwrite")
    assert "a_0002.spz is left from a longer sequence" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        mottle("export late.ply b.spz --time 0")
    assert "Nothing is left to export at time 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line", ["export still.ply a.ply --time 0.5", "render still.ply --out a.png --time 1"]
)
def test_a_static_scene_takes_a_time_and_says_that_it_has_no_use_for_it(line, capsys):
    mottle(line + " --width 32" * line.startswith("render"))
    assert "does not move, so --time changed nothing" in capsys.readouterr().err
    assert len(list(Path().glob("a.*"))) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("render run --out a.png --time 12", "not seconds or frame numbers"),
        ("render run --out a.png --time nan", "outside the clip"),
        ("render run --out a.mp4 --span 0.6 0.2", "not a part of the clip"),
        ("render run --out a.mp4 --span 0 1 --time 0", "only one of them"),
        ("render run --out a.mp4 --fixed --time 0", "--fixed lets it run"),
        ("render run --out a.mp4 --speed 0", "--speed 0"),
        ("render run --out a.mp4 --speed 2 --frames 4", "Leave out --speed"),
        ("render run --out a.mp4 --cameras all --speed 2", "Leave out --speed"),
        ("render run --out a.mp4 --cameras all --span 0.1 0.2", "None of these photos"),
        ("export run a.ply --time -1", "outside the clip"),
        ("export run a.ply --time 0 --sequence", "gives one file"),
        ("export run a.ply --frames 0", "--frames 0"),
        ("export run a.ply --sequence --crop 7 7 7 8 8 8", "at any of these times"),
        ("export run a.ply --sequence --max-gaussians 0", "1 or more"),
        ("export b_0003.ply b.ply --sequence", "would overwrite"),
    ],
)
def test_a_mistake_gets_one_message_and_no_file(line, cause, capsys):
    Path("scene.ply").rename("b_0003.ply")
    before = set(Path().iterdir())
    with pytest.raises(SystemExit, match="2"):
        mottle(line)
    assert cause in capsys.readouterr().err
    assert set(Path().iterdir()) == before


def test_info_tells_of_the_clip(capsys):
    def facts(line):
        mottle(f"info {line} --json")
        return json.loads(capsys.readouterr().out)

    scene = facts("run")
    assert [scene[key] for key in ("gaussians", "frames", "seconds", "still")] == [300, 11, 1.0, 60]
    assert scene["basis"] == {"kind": "polynomial", "terms": 1, "turns": 0}
    assert scene["most_at_once"] == max(len(SCENE.at(time)) for time in np.linspace(0, 1, 1001))
    assert [facts("capture")[key] for key in ("views", "frames", "cameras")] == [9, 3, 3]
    write_capture(Path("plain"), subject())
    assert [facts("plain --dynamic")[key] for key in ("frames", "seconds", "cameras")] == [6, 0.2, 1]
    assert "frames" not in facts("plain") | facts("still.ply")
    mottle("info run")
    assert "\nframes       11\nseconds      1\n" in capsys.readouterr().out
