import shutil
import signal
import subprocess
import sys
import urllib.request

import pytest

from mottle import export_scene, read_edits, read_scene
from mottle.cli.main import main
from mottle.export.editing.operations import MinOpacity, Scale
from mottle.scene.edits import transform, transform_camera
from mottle.scene.similarity import Similarity
from mottle.viewer.pictures import Style, draw, psnr
from mottle.viewer.server import Viewer
from tests.viewer.subjects import alike, ring, subject, write_capture, write_photos, write_run


@pytest.fixture
def run(tmp_path):
    views = write_capture(tmp_path / "capture", subject())
    return write_run(tmp_path / "run", subject(), tmp_path / "capture", views)


def opens_at_the_first_photo(monkeypatch, *arguments, background):
    pictures = []

    def draw_first_view(viewer):
        scene, space = viewer.state.scene, viewer.state.space
        pictures.append(draw(scene.shown, space.camera_of(space.first_view), viewer.state.settings.style))

    monkeypatch.setattr(Viewer, "wait", draw_first_view)
    main(["view", *map(str, arguments), "--port", "0", "--device", "cpu"])
    return alike(pictures[0], draw(subject(), ring()[0], Style(background=background)), 45)


def test_a_run_opens_at_a_photo_on_its_background(run, monkeypatch, capsys):
    assert opens_at_the_first_photo(monkeypatch, run, background=(1, 1, 1))
    out, err = capsys.readouterr()
    assert out.startswith("Viewer: http://127.0.0.1:")
    assert err == ""


@pytest.mark.parametrize("flags", [[], ["--no-edits"]])
def test_a_run_opens_with_its_edits_and_saves_further_ones_unless_told_not_to(run, monkeypatch, flags):
    read_edits(run).add(MinOpacity(0.7))
    left, shown = int(read_edits(run).state.kept.sum()), []

    def scale(viewer):
        shown.append(len(viewer.state.scene.shown))
        viewer.state.edit_list.add(Scale(2))

    monkeypatch.setattr(Viewer, "wait", scale)
    main(["view", str(run), *flags, "--port", "0", "--device", "cpu"])
    assert left < 300 and (shown[0], len(read_edits(run).history)) == ((300, 1) if flags else (left, 2))


def test_a_file_keeps_its_own_frame_beside_its_capture(run, tmp_path, monkeypatch):
    main(["export", str(run), str(file := tmp_path / "large.ply"), "--scale", "3", "--device", "cpu"])
    shown = []
    monkeypatch.setattr(Viewer, "wait", lambda viewer: shown.append(viewer.state.scene.edits.positions()))
    main(["view", str(file), "--data", str(tmp_path / "capture"), "--port", "0", "--device", "cpu"])
    assert shown[0].float().equal(read_scene(file).gaussians.means)


def test_a_run_opens_without_its_capture(run, tmp_path, monkeypatch, capsys):
    shutil.rmtree(tmp_path / "capture")
    assert opens_at_the_first_photo(monkeypatch, run, background=(1, 1, 1))
    assert "give it with --data" in capsys.readouterr().err


def test_an_upright_export_lines_up_with_its_capture(run, tmp_path, monkeypatch):
    main(["export", str(run), str(file := tmp_path / "upright.glb"), "--device", "cpu"])
    assert opens_at_the_first_photo(monkeypatch, file, "--data", tmp_path / "capture", background=(0, 0, 0))


def test_a_shared_file_without_its_location_opens_alone_and_with_its_capture(tmp_path, monkeypatch):
    far = Similarity.from_euler((0, 0, 0), (500_000, 5_000_000, 100))
    scene, cameras = transform(subject(), far), [transform_camera(camera, far) for camera in ring()]
    shots = {f"images/{number}.png": camera for number, camera in enumerate(cameras)}
    write_photos(tmp_path / "capture", scene, shots, (0, 0, 0))
    export_scene(scene, file := tmp_path / "shared.glb", cameras=cameras)
    assert read_scene(file).withheld_location
    scores = []

    def score(viewer):
        space = viewer.state.space
        picture = draw(viewer.state.scene.shown, space.camera_of(space.first_view).resized(64, 48), Style())
        scores.append(max(psnr(picture, draw(scene, camera, Style())) for camera in cameras))

    monkeypatch.setattr(Viewer, "wait", score)
    for flags in ([], ["--data", str(tmp_path / "capture")]):
        main(["view", str(file), *flags, "--port", "0", "--device", "cpu"])
    assert scores[0] < 20 and scores[1] > 45


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_the_command_serves_its_page_until_ctrl_c(run):
    with subprocess.Popen(
        [sys.executable, "-m", "mottle", "view", run, "--port", "0", "--device", "cpu"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
                assert b"<html" in page.read()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[1] == ""
            assert process.returncode == 0
        finally:
            process.kill()
