import math
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle.errors import DeviceError, InputError
from mottle.export.exporting import EXPORT_SUFFIXES
from mottle.formats.reading import read_scene
from mottle.formats.scene_file import SceneFile
from mottle.scene.edits import transform, transform_camera
from mottle.scene.paths import read_camera_path
from mottle.scene.similarity import Similarity
from mottle.viewer.frame_stream import FrameStream
from mottle.viewer.pictures import Style, draw
from tests.viewer.subjects import alike, decoded, subject, until
from tests.viewer.wire import client_camera_of, download, has_text, notice, shows


def test_a_move_brings_a_small_draft_and_then_the_full_picture(serve, connect, monkeypatch):
    sizes, send = [], FrameStream.send  # of frames as they are drawn: a draft that is overtaken never arrives
    monkeypatch.setattr(
        FrameStream,
        "send",
        lambda stream, picture, **how: sizes.append(picture.shape) or send(stream, picture, **how),
    )
    viewer = serve()
    client = connect(viewer, 1280, 720)
    until(lambda: shows(viewer, client, subject()))
    assert sizes == [(270, 480, 3), (720, 1280, 3)]


def test_resolution_can_be_held(serve, connect):
    viewer = serve()
    client = connect(viewer)
    client.set("Adapt resolution", False)
    until(lambda: not viewer.state.settings.adaptive)
    client.orbit_to(1, 1280, 720)
    until(lambda: decoded(client.frames[-1][1]).shape[1] == 1280)
    assert {decoded(jpeg).shape[1] for _, jpeg in client.frames} == {160, 1280}


@pytest.mark.parametrize(
    ("label", "value", "style", "scale"),
    [
        ("Show", "Depth", Style("depth"), 1),
        ("Show", "Alpha", Style("alpha"), 1),
        ("SH degree", 0, Style(sh_degree=0), 1),
        ("Background", (255, 128, 0), Style(background=(1, 0.5, 0)), 1),
        ("Splat scale", 0.5, Style(), 0.5),
    ],
)
def test_each_display_control_changes_the_frame(serve, connect, label, value, style, scale):
    gaussians = subject(degree=3)
    viewer = serve(gaussians)
    client = connect(viewer, 480, 360)
    until(lambda: shows(viewer, client, gaussians))
    scaled = replace(gaussians, log_scales=gaussians.log_scales + math.log(scale))
    assert not shows(viewer, client, scaled, style)
    client.set(label, value)
    until(lambda: shows(viewer, client, scaled, style))


def test_without_a_gpu_the_browser_draws_colour_and_the_server_depth(serve, connect):
    viewer = serve(mode="auto")
    client = connect(viewer, 480, 360)
    until(lambda: client.of_type("GaussianSplatsMessage"))
    assert not decoded(client.frames[-1][1]).any()
    client.set("Show", "Depth")
    until(lambda: shows(viewer, client, subject(), Style("depth")))


@pytest.mark.parametrize("mode", ["exact", "browser"])
def test_an_empty_scene_opens_and_its_export_is_refused(serve, connect, mode):
    client = connect(serve(subject()[:0], mode=mode))
    until(lambda: has_text(client, "0 Gaussians"))
    client.set("Download scene")
    assert "no Gaussians" in notice(client, "Download scene failed")
    assert len(client.of_type("NotificationShowMessage")) == 1


def test_a_turned_box_crops_the_frame_and_the_export(serve, connect, tmp_path):
    gaussians = subject()
    viewer = serve(gaussians)
    client = connect(viewer, 480, 360)
    client.gesture("action", name="Box")
    client.set("Size", (0.5, 9.0, 9.0))
    client.set("Turn", (0.0, 0.0, 90.0))  # which stands the thin side upright
    client.set("Centre", (0.0, 0.25, 0.0))
    client.gesture("action", name="Keep only")
    heights = gaussians.means[:, 1]
    kept = gaussians[(heights >= 0) & (heights <= 0.5)]
    assert 50 < len(kept) < 150
    until(lambda: has_text(client, f"{len(kept)} of 300") and shows(viewer, client, kept))

    client.set("SH degree", 0)
    until(lambda: viewer.state.settings.style.sh_degree == 0)
    client.set("Format", ".ply")
    client.set("Download scene")
    (tmp_path / "kept.ply").write_bytes(download(client, "subject.ply"))
    exported = read_scene(tmp_path / "kept.ply").gaussians
    assert torch.equal(exported.means, kept.means)
    assert exported.sh_degree == 0


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
def test_every_format_downloads(serve, connect, tmp_path, suffix):
    client = connect(serve())
    client.set("Format", suffix)
    client.set("Download scene")
    assert notice(client, "Exported").startswith(f"Wrote subject{suffix}: 300 Gaussians")
    content = download(client, f"subject{suffix}")
    if suffix == ".html":
        assert content.lower().startswith(b"<!doctype html>")
    else:
        (file := tmp_path / f"copy{suffix}").write_bytes(content)
        assert len(read_scene(file).gaussians) == 300


def test_a_page_has_the_viewers_background(serve, connect):
    client = connect(serve(background=(1, 1, 1)))
    client.set("Format", ".html")
    client.set("Download scene")
    assert b'"background": [1.0, 1.0, 1.0]' in download(client, "subject.html")


def test_a_plain_ply_stays_in_its_frame_and_opens_the_right_way_up(serve, connect, views, tmp_path):
    client = connect(serve(views=views))
    client.set("Format", ".ply")
    client.set("Download scene")
    (tmp_path / "copy.ply").write_bytes(download(client, "subject.ply"))
    copy = read_scene(tmp_path / "copy.ply").gaussians
    assert torch.equal(copy.means, subject().means)
    assert serve(copy).state.space.up.tolist() == pytest.approx([0, 0, 1], abs=1e-4)


def test_a_web_format_stands_as_the_viewer_shows_it(serve, connect, tmp_path):
    client = connect(serve(up=(1, 0, 0)))
    client.set("Format", ".glb")
    client.set("Download scene")
    (tmp_path / "upright.glb").write_bytes(download(client, "subject.glb"))
    turn = read_scene(tmp_path / "upright.glb").file_from_capture.rotation
    assert turn[:, 0].tolist() == pytest.approx([0, -1, 0], abs=1e-6)


def test_a_scene_is_flipped_with_its_crop_and_its_path_and_exported_so(serve, connect, tmp_path):
    viewer = serve()
    client = connect(viewer, 480, 360)
    for action in ("Box", "Keep only"):
        client.gesture("action", name=action)
    until(lambda: has_text(client, "1. Crop to"))
    places = []
    for count in (1, 2):
        client.orbit_to(count, 480, 360)
        client.set("Add key frame")
        until(lambda: has_text(client, f"Key frames: {count}"))  # noqa: B023
        places.append(viewer.state.space.camera_of(client_camera_of(viewer)).position)
    kept = viewer.state.scene.shown
    assert 20 < len(kept) < 250

    client.set("Turn upside down")
    until(lambda: viewer.state.space.up[1] > 0.9999 and shows(viewer, client, kept))
    until(lambda: client_camera_of(viewer).stands_at(viewer.state.space.first_view))
    assert viewer.state.space.camera_of(client_camera_of(viewer)).camera_from_world[1, 1] < -0.9
    client.set("Save path")
    (tmp_path / "path.json").write_bytes(download(client, "camera-path.json"))
    for key, place in zip(read_camera_path(tmp_path / "path.json").key_frames, places, strict=True):
        assert torch.allclose(key.position, place)
    client.set("Format", ".glb")
    client.set("Download scene")
    (tmp_path / "upright.glb").write_bytes(download(client, "subject.glb"))
    file = read_scene(tmp_path / "upright.glb")
    assert len(file.gaussians) == len(kept)
    assert file.file_from_capture.rotation[:, 1].tolist() == pytest.approx([0, -1, 0], abs=1e-6)


def test_a_screenshot_is_exact_even_in_browser_mode(serve, connect):
    viewer = serve(mode="browser")
    client = connect(viewer)
    client.set("Screenshot")
    expected = draw(subject(), viewer.state.space.camera_of(client_camera_of(viewer)), Style())
    assert np.array_equal(decoded(download(client, "subject.png")), expected)


def test_a_photo_is_compared_with_its_own_view_until_the_camera_leaves(serve, connect, views):
    viewer = serve(views=views)
    client = connect(viewer, 64, 48)
    client.set("Photo", views[2].name)
    assert "PSNR" in notice(client, views[2].name)
    photo, scene = decoded(views[2].path.read_bytes()), draw(subject(), views[2].camera, Style())

    def split_at(line):
        frame = decoded(client.frames[-1][1])
        return alike(frame[:, :line], photo[:, :line], 25) and alike(
            frame[:, line + 1 :], scene[:, line + 1 :], 25
        )

    until(lambda: split_at(32))
    client.set("Photo share", 0.125)
    until(lambda: split_at(8))
    client.orbit_to(0.3, 480, 360)
    until(lambda: shows(viewer, client, subject()))


def test_steps_go_round_the_photos_and_a_missing_one_is_named(serve, connect, views):
    views[-1].path.unlink()
    viewer = serve(views=views)
    client = connect(viewer)
    client.set("Step", "Previous")
    assert views[-1].path.name in notice(client, "No photo to compare with")
    assert client_camera_of(viewer).stands_at(viewer.state.space.client_camera_of(views[-1].camera))
    client.set("Step", "Next")
    assert "PSNR" in notice(client, views[0].name)


def test_a_path_plays_and_is_saved_in_the_captures_frame(serve, connect, tmp_path):
    move = Similarity.from_euler((10, 20, 30), (1, 2, 3), 2.0)
    moved = transform(subject(), move)
    viewer = serve(moved, source=SceneFile(moved, file_from_capture=move))
    client, client_cameras = connect(viewer), []
    for count, angle in enumerate((0.0, 1.0, 2.0), start=1):
        client.orbit_to(angle, 160, 120)
        client.set("Add key frame")
        until(lambda: has_text(client, f"Key frames: {count}"))  # noqa: B023
        client_cameras.append(client_camera_of(viewer))
    client.set("Remove", "Last")
    client.set("Seconds", 0.5)
    client.set("Play or stop")
    until(lambda: client_camera_of(viewer).stands_at(client_cameras[1]))
    client.set("Save path")
    (tmp_path / "path.json").write_bytes(download(client, "camera-path.json"))
    path = read_camera_path(tmp_path / "path.json")
    assert (path.seconds, path.loop) == (0.5, False)
    for key, client_camera in zip(path.key_frames, client_cameras[:2], strict=True):
        assert viewer.state.space.client_camera_of(transform_camera(key, move)).stands_at(client_camera)


def test_a_failed_frame_is_reported_once_and_the_next_is_drawn(serve, connect, monkeypatch):
    viewer = serve()
    client = connect(viewer, 480, 360)
    until(lambda: shows(viewer, client, subject()))
    with monkeypatch.context() as patch:
        patch.setattr(
            "mottle.viewer.session.draw", lambda *_: (_ for _ in ()).throw(DeviceError("No memory."))
        )
        client.orbit_to(1, 480, 360)
        assert notice(client, "Cannot draw") == "No memory."
    client.orbit_to(2, 400, 300)
    until(lambda: client_camera_of(viewer).width == 400 and shows(viewer, client, subject()))
    assert len(client.of_type("NotificationShowMessage")) == 1


def test_closing_is_silent_ends_the_wait_and_leaves_no_thread(serve, connect, capsys):
    before = set(threading.enumerate())
    viewer = serve()
    connect(viewer)
    waiter = threading.Thread(target=viewer.wait)
    waiter.start()
    viewer.close()
    until(lambda: set(threading.enumerate()) <= before)
    assert capsys.readouterr() == ("", "")


def test_an_unknown_mode_is_refused(serve):
    with pytest.raises(InputError, match="auto, exact, browser"):
        serve(mode="fast")
