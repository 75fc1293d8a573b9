import json
import shutil

import imageio.v3 as iio
import numpy as np
import pytest

from mottle.cli.main import main
from mottle.cli.render import _files
from mottle.scene.framing import estimate_frame
from mottle.scene.paths import CameraPath, orbit
from mottle.viewer.orbiting import orbit_of
from mottle.viewer.pictures import Style, draw
from tests.viewer.subjects import alike, ring, subject, write_capture, write_run

WHITE = Style(background=(1, 1, 1))


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    """Works in a folder that holds `capture`, its `run`, the bare `scene.ply` and a `path.json`."""
    monkeypatch.chdir(tmp_path)
    views = write_capture(tmp_path / "capture", subject())
    write_run(tmp_path / "run", subject(), tmp_path / "capture", views)
    shutil.copy("run/scene.ply", "scene.ply")
    (tmp_path / "path.json").write_text(json.dumps(CameraPath(ring()[1:4], 0.5).to_json()))


def render(line):
    main(["render", *line.split(), "--device", "cpu"])


def is_view(picture, number, style=WHITE, decibels=50):
    return alike(picture, draw(subject(), ring()[number], style), decibels)


def test_a_named_view_is_drawn_on_the_runs_background_even_without_its_capture(capsys):
    shutil.rmtree("capture")
    render("run --view 2 --out view.png")
    assert is_view(iio.imread("view.png"), 2)
    assert capsys.readouterr().out == "Wrote 1 picture of 64x48 to view.png\n"


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ("run --cameras all", range(6)),
        ("run --cameras held-out", [0, 3]),
        ("run --cameras train", [1, 2, 4, 5]),
        ("scene.ply --data capture --cameras held-out --holdout 2 --background white", [0, 2, 4]),
    ],
)
def test_cameras_fill_a_folder(tmp_path, options, numbers):
    render(f"{options} --out pictures")
    for file, number in zip(sorted((tmp_path / "pictures").iterdir()), numbers, strict=True):
        assert file.name.endswith(f"{number}.png")
        assert is_view(iio.imread(file), number)


def test_an_orbit_video_goes_round_the_captures_ring():
    render("run --out orbit.mp4 --frames 6 --width 64 --height 48")
    frames = iio.imread("orbit.mp4", plugin="pyav")
    # Colour is stored at half resolution, which costs much in so small a picture. A wrong view scores 13.
    assert [is_view(frame, number, decibels=22) for number, frame in enumerate(frames)] == [True] * 6


def test_a_bare_scene_orbits_on_black_and_a_video_gets_even_sides():
    render("scene.ply --out orbit.webm --fps 0.5 --width 99")
    frames = iio.imread("orbit.webm", plugin="pyav")
    assert frames.shape == (3, 56, 100, 3)
    assert frames[:, 0, 0].max() < 8 < frames[:, 20:36, 42:58].mean()


def test_up_turns_an_orbit():
    render("scene.ply --out upright.png --width 64 --up 0 0 1")
    render("scene.ply --out upside-down.png --width 64 --up 0 0 -1")
    upright, upside_down = iio.imread("upright.png"), iio.imread("upside-down.png")
    frame = estimate_frame(subject(), up=(0, 0, 1))
    assert alike(upright, draw(subject(), orbit(frame, count=1, width=64, height=36)[0], Style()), 50)
    assert not alike(upright, upside_down, 25)


def test_distance_and_elevation_move_an_orbit():
    render("run --out high.png --width 64 --height 48 --distance 2 --elevation 60")
    [camera] = orbit_of(subject(), ring(), None, 1, (64, 48), distance=2, elevation=60)
    assert alike(iio.imread("high.png"), draw(subject(), camera, WHITE), 50)
    assert not is_view(iio.imread("high.png"), 0, decibels=25)


def test_a_path_lasts_its_duration_and_fits_an_upright_export(tmp_path):
    main(["export", "run", "upright.glb", "--device", "cpu"])
    render("upright.glb --path path.json --fps 10 --out frames")
    files = sorted((tmp_path / "frames").iterdir())
    assert [file.name for file in files] == [f"000{number}.png" for number in range(5)]
    assert all(
        is_view(iio.imread(file), number, Style(), 45) for number, file in enumerate(files[::2], start=1)
    )


def test_transparency_layers_and_jpeg():
    render("run --view 1 --out clear.png --background transparent")
    render("run --view 1 --out alpha.png --layer alpha")
    assert np.array_equal(iio.imread("clear.png")[..., 3], iio.imread("alpha.png")[..., 0])
    render("run --out first.jpg --height 90")
    assert iio.imread("first.jpg").shape == (90, 160, 3)


def test_view_names_stay_inside_the_folder_and_apart(tmp_path):
    files = _files(tmp_path, ["../a.jpg", "/b/a.jpg", "C:\\a.jpg", "a.jpg", "A.png", "a_.jpg"])
    assert {file.parent for file in files} == {tmp_path}
    assert len({file.name.lower() for file in files}) == 6


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run --out a.avi", ".avi is not one of"),
        ("run --out a.png --cameras all", "one picture, not 6"),
        ("run --out a --view nine", "No view is named nine"),
        ("run --out a --view 1 --path path.json", "only one of them"),
        ("run --out a --cameras all --frames 3", "Leave out --frames"),
        ("run --out a --frames 0", "--frames 0"),
        ("run --out a.mp4 --fps 0", "--fps 0"),
        ("run --out a.png --width 0", "0 pixels"),
        ("run --out a.png --height 16000", "28444 pixels"),
        ("run --out a.mp4 --background transparent", "cannot be transparent"),
        ("run --out a --cameras all --holdout 0", "--holdout 0"),
        ("run --out a.mp4 --path scene.ply", "not a usable camera path"),
        ("run --out capture/images/1.png", "a photo, mask or video of the capture"),
        ("scene.ply --out a --cameras all", "--data"),
        ("scene.ply --out a --data capture --cameras held-out", "no held-out views"),
        ("run --out a.png --up 0 0 0", "no direction"),
        ("run --out a --cameras all --distance 2", "shape an orbit"),
        ("run --out a.png --elevation 90", "--elevation 90"),
        ("nothing --out a.png", "does not exist"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(tmp_path, capsys, line, cause):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = files()
    with pytest.raises(SystemExit, match="2"):
        render(line)
    assert cause in capsys.readouterr().err
    assert files() == before


def test_wide_projections_have_their_own_shapes_and_a_panorama_is_level():
    render("run --view 2 --out all.png --projection equirectangular --width 96 --layer alpha")
    alpha = iio.imread("all.png")[..., 0].astype(float)
    row, column = (np.indices(alpha.shape) * alpha).sum(axis=(1, 2)) / alpha.sum() + 0.5
    camera, frame = ring()[2], estimate_frame(subject(), ring())
    dip = np.arcsin(-float(camera.camera_from_world[2, :3] @ frame.up))
    assert alpha.shape == (48, 96) and dip > 0.2
    assert (row, column) == pytest.approx((24 + 48 * dip / np.pi, 48), abs=1.5)

    render("run --view 2 --out wide.png --projection fisheye --fov 90 --width 64 --layer alpha")
    render("run --view 2 --out wider.png --projection fisheye --width 64 --layer alpha")
    wide, wider = (iio.imread(name).astype(float) for name in ("wide.png", "wider.png"))
    assert wide.shape == (64, 64, 3) and 2.5 < wide.sum() / wider.sum() < 4


def test_an_orthographic_picture_shows_the_subject_as_large():
    render("run --view 2 --out near.png --layer alpha")
    render("run --view 2 --out parallel.png --layer alpha --projection orthographic")
    near, parallel = (iio.imread(name).astype(float) for name in ("near.png", "parallel.png"))
    assert parallel.sum() == pytest.approx(near.sum(), rel=0.2) and abs(near - parallel).max() > 30


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--fov 90", "that of a fisheye"),
        ("--projection fisheye --fov 400", "out of range"),
        ("--projection equirectangular --layer normal", "does not draw"),
    ],
)
def test_projections_refuse_what_they_lack(options, words, capsys):
    with pytest.raises(SystemExit):
        render(f"run --out a.png {options}")
    assert words in capsys.readouterr().err
