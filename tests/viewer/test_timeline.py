"""Moving scenes in the viewer, through a client without a browser."""

import itertools
import math
import threading
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle.formats.reading import read_scene
from mottle.scene.motion import CUBIC, Basis, Clip
from mottle.scene.paths import read_camera_path
from mottle.scene.playback import most_at_once
from mottle.training.progress import Progress
from mottle.viewer.frame_stream import IN_FLIGHT
from mottle.viewer.live import PsnrProbe
from mottle.viewer.pictures import Style, draw
from mottle.viewer.space import ViewerSpace
from mottle.viewer.splats import AnimationBuffer, BrowserSplats
from tests.viewer.subjects import PHOTO_BLUE, alike, decoded, mover, subject, until, write_moving_capture
from tests.viewer.wire import client_camera_of, download, has_text, notice, shows, state_of

SCENE = mover()  # 11 frames in a second


@pytest.fixture
def rig(tmp_path):
    return write_moving_capture(tmp_path / "rig", SCENE)


def scrub(viewer, client, frame):
    client.set("Frame", frame)
    until(lambda: viewer.state.settings.time == frame / 10)


def test_the_timeline_shows_only_while_the_scene_moves(serve, connect):
    viewer = serve()
    client = connect(viewer)

    def visible():
        return {state_of(client, label)["visible"] for label in ("Timeline", "Keep motion", "Time")}

    until(lambda: visible() == {False})
    viewer.show(SCENE)
    until(lambda: visible() == {True} and state_of(client, "Frame")["max"] == 10)
    client.set("Play clip")
    until(lambda: state_of(client, "Play clip")["label"] == "Pause clip")
    viewer.show(subject())
    until(lambda: visible() == {False} and state_of(client, "Play clip")["label"] == "Play clip")


def test_scrubbing_draws_that_frame_for_every_client(serve, connect):
    viewer = serve(SCENE)
    first, second = connect(viewer, 480, 360), connect(viewer, 480, 360)
    until(lambda: shows(viewer, first, SCENE.at(0)))
    first.set("Frame", 7)
    until(lambda: shows(viewer, first, SCENE.at(0.7)) and shows(viewer, second, SCENE.at(0.7)))
    assert not shows(viewer, second, SCENE.at(0))
    until(lambda: state_of(first, "Frame")["value"] == state_of(second, "Frame")["value"] == 7)
    until(lambda: has_text(second, "Time 0.7, at 0.64 of 1.00 s"))
    for value, time in ((99, 1), (-3, 0)):
        first.set("Frame", value)
        until(lambda: viewer.state.settings.time == time)  # noqa: B023


@pytest.mark.parametrize(("speed", "step"), [("1x", 4), ("0.25x", 1)])
def test_playing_keeps_the_pace_of_the_clock_loops_and_pauses_on_a_frame(
    serve, connect, monkeypatch, speed, step
):
    ticks = itertools.count()
    monkeypatch.setattr("mottle.viewer.panels.timeline.perf_counter", lambda: next(ticks) * 4 / 11)
    viewer, times = serve(SCENE), []
    client, wake = connect(viewer), viewer.state.on_change
    client.set("Speed", speed)
    scrub(viewer, client, 8)
    until(lambda: has_text(client, "Time 0.8"))
    viewer.state.on_change = lambda: times.append(viewer.state.settings.time) or wake()
    client.set("Play clip")
    until(lambda: len(times) >= 5)
    assert times[:5] == pytest.approx([(8 + step * tick) % 11 / 10 for tick in range(1, 6)], abs=1e-6)
    until(lambda: state_of(client, "Play clip")["label"] == "Pause clip")
    client.set("Play clip")
    until(lambda: state_of(client, "Play clip")["label"] == "Play clip")
    until(lambda: viewer.state.settings.time == state_of(client, "Frame")["value"] / 10)


def test_scrubbing_or_leaving_stops_the_playback_and_closing_during_one_is_silent(serve, connect, capsys):
    viewer = serve(replace(SCENE, clip=Clip(11, 1e6)))

    def playing():
        client, before = connect(viewer), viewer.state.settings.time
        until(lambda: state_of(client, "Play clip")["label"] == "Play clip")
        client.set("Play clip")
        until(
            lambda: (
                viewer.state.settings.time > before and state_of(client, "Play clip")["label"] == "Pause clip"
            )
        )
        return client

    client = playing()
    scrub(viewer, client, 5)
    until(lambda: state_of(client, "Play clip")["label"] == "Play clip")
    client.close()
    playing().close()
    until(lambda: viewer.state.settings.time == 0.5)
    playing()
    viewer.close()
    assert capsys.readouterr().err == ""


def test_the_device_holds_only_the_active_segments(serve, connect):
    long = replace(mover(3000, lifetime=0.002), clip=Clip(501, 20.0))
    viewer = serve(long)
    client = connect(viewer, 480, 360)
    client.set("Frame", 300)
    until(lambda: viewer.state.settings.time == 0.6 and shows(viewer, client, long.at(0.6)))
    assert len(viewer.state.scene.active(0.6)) < 1000  # 600 are still


def test_a_photo_sets_the_time_and_is_left_when_the_time_changes(serve, connect, rig):
    viewer, view = serve(SCENE, views=rig), next(view for view in rig if view.name == "1/5.png")
    client = connect(viewer, 64, 48)
    client.set("Play clip")
    until(lambda: viewer.state.settings.time > 0)
    client.set("Photo", view.name)
    assert "PSNR" in notice(client, view.name)
    assert viewer.state.settings.time == 0.5
    photo, scene = decoded(view.path.read_bytes()), draw(SCENE, view.camera, Style())

    def compared():
        frame = decoded(client.frames[-1][1])
        return alike(frame[:, :32], photo[:, :32], 25) and alike(frame[:, 33:], scene[:, 33:], 25)

    until(lambda: compared() and state_of(client, "Frame")["value"] == 5)
    client.set("Frame", 9)
    until(lambda: alike(decoded(client.frames[-1][1]), draw(SCENE.at(0.9), view.camera, Style()), 25))


def test_a_rigs_camera_is_drawn_once_and_gives_its_photo_of_about_now(serve, connect, rig):
    viewer = serve(SCENE, views=rig)
    client = connect(viewer)
    scrub(viewer, client, 8)
    client.set("Show cameras")
    until(lambda: has_text(client, "/helpers/cameras/2"))
    ray = {"ray_origin": [0, 0, 0], "ray_direction": [0, 0, 1], "screen_pos": [0.5, 0.5]}
    client.send("SceneNodeClickMessage", name="/helpers/cameras/2", instance_index=None, modifier=None, **ray)
    assert "PSNR" in notice(client, "2/10.png")
    assert len(client.of_type("CameraFrustumMessage")) == 3


def test_downloads_keep_the_motion_or_hold_the_frame_that_is_shown(serve, connect, tmp_path):
    viewer = serve(SCENE, mode="browser")

    def exported(suffix, keep):
        client = connect(viewer)
        client.set("Format", suffix)
        client.set("Keep motion", keep)
        client.set("Download scene")
        (file := tmp_path / f"copy{suffix}").write_bytes(download(client, f"subject{suffix}"))
        said = "the frame at time 0.3" in notice(client, "Exported")
        until(lambda: "viewer-download" not in [thread.name for thread in threading.enumerate()])
        return read_scene(file).in_capture_frame(), said

    client = connect(viewer)
    scrub(viewer, client, 3)
    client.set("Screenshot")
    expected = draw(SCENE.at(0.3), viewer.state.space.camera_of(client_camera_of(viewer)), Style())
    assert np.array_equal(decoded(download(client, "subject.png")), expected)
    whole, said = exported(".ply", True)
    assert torch.equal(whole.motion, SCENE.motion)
    assert not said
    for frame, said in (exported(".ply", False), exported(".glb", True)):
        assert torch.allclose(frame.means, SCENE.at(0.3).means, atol=1e-5)
        assert said


@pytest.mark.parametrize(
    ("timing", "saved", "end"), [("Plays", [None, None], 0.55), ("Keyed", [0.9, 0.2], 0.2)]
)
def test_a_path_plays_the_clip_or_takes_the_times_of_its_key_frames(
    serve, connect, tmp_path, timing, saved, end
):
    viewer = serve(SCENE)
    client = connect(viewer)
    for count, frame in enumerate((9, 2), start=1):
        scrub(viewer, client, frame)
        client.set("Add key frame")
        until(lambda: has_text(client, f"Key frames: {count}"))  # noqa: B023
    scrub(viewer, client, 1)
    client.set("Time", timing)
    client.set("Seconds", 0.5)
    client.set("Play or stop")
    until(lambda: math.isclose(viewer.state.settings.time, end))
    client.set("Save path")
    (tmp_path / "path.json").write_bytes(download(client, "camera-path.json"))
    assert [key.time for key in read_camera_path(tmp_path / "path.json").key_frames] == saved


def test_training_is_shown_at_the_chosen_time(serve, connect, train, rig):
    viewer = serve(mover(seed=3), views=rig, background=PHOTO_BLUE)
    train(viewer, scene=SCENE)
    client = connect(viewer, 480, 360)
    client.set("Frame", 6)
    until(lambda: shows(viewer, client, SCENE.at(0.6), Style(background=PHOTO_BLUE)))
    until(lambda: has_text(client, "dB on 4 training views"))
    probe = PsnrProbe(rig, 64, PHOTO_BLUE)
    assert probe.measure(SCENE) > 50 > 25 > probe.measure(SCENE.at(0.3))


def test_a_long_clip_is_shown_whole_while_a_window_of_it_trains(serve, connect):
    viewer = serve(mover(seed=3))
    client = connect(viewer, 480, 360)
    viewer.follow(Progress(1, 2, 0.1, SCENE[:10]), save=None, scene=lambda: SCENE)
    until(lambda: shows(viewer, client, SCENE.at(0)))


def test_a_client_that_falls_behind_is_sent_no_more_splats(serve, connect, monkeypatch):
    viewer, arrivals = serve(SCENE, mode="browser"), []
    client = connect(viewer)
    [session] = viewer._render_thread.sessions.values()
    until(lambda: session.stream._finished == 2)  # the backdrop and the first splats
    monkeypatch.setattr(session.stream, "_deliver", lambda _: arrivals.append(Future()) or arrivals[-1])
    for frame in range(1, IN_FLIGHT + 1):
        scrub(viewer, client, frame)
        until(lambda: len(arrivals) == frame)  # noqa: B023
    assert not session.stream.has_room
    scrub(viewer, client, 9)
    arrivals[0].set_result(0.0)
    until(lambda: len(arrivals) == IN_FLIGHT + 1)


def test_the_wall_of_a_rig_is_hidden_as_from_its_cameras_and_the_subject_can_be_neared(serve, connect, rig):
    walled = [replace(view, camera=replace(view.camera, near=1.0)) for view in rig]
    viewer = serve(SCENE, views=walled, mode="browser")
    space, client = viewer.state.space, connect(viewer)
    first = space.first_view
    assert space.camera_of(first).near == pytest.approx(1)
    assert ViewerSpace(SCENE, [view.camera for view in rig]).camera_of(first).near < 0.05
    client.orbit_to(0, 160, 120, position=[each / 10 for each in first.position])
    near = pytest.approx(space.near(first) / 10)
    until(lambda: any(message["near"] == near for message in client.of_type("SetCameraNearMessage")))


def rows_of(*parts):
    """A row for each splat that is not clear, in an order that does not depend on the slots."""
    rows = np.concatenate([np.hstack([each.reshape(len(each), -1) for each in part]) for part in parts])
    rows = rows[rows[:, -1] > 0]
    return rows[np.argsort(rows[:, -2] + 1e-3 * rows[:, 0])]


@pytest.mark.parametrize("basis", [CUBIC, Basis("fourier", 4, 2)])
def test_a_reel_is_the_scene_at_each_time_in_slots_that_do_not_change(basis):
    scene = mover(basis=basis, degree=0, lifetime=0.03)
    scene.sh[:, 0, 2] = torch.linspace(-1, 1, len(scene))  # blue names a Gaussian
    space, slots = ViewerSpace(scene), {}
    animation = AnimationBuffer(scene, space)
    assert len(animation.still.centers) == 60
    for time in np.linspace(0, 1, 41).tolist():
        moving = animation.at(time)
        assert len(moving.centers) == most_at_once(scene) - 60 < 120
        assert rows_of(animation.still, moving) == pytest.approx(
            rows_of(BrowserSplats.of(scene.at(time), space)), abs=1e-3
        )
        for slot in moving.opacities.nonzero()[0]:
            assert slots.setdefault(moving.colors[slot, 2], slot) == slot
    assert len(slots) == 240


def test_a_reel_is_pruned_by_what_shows_at_once(serve, monkeypatch):
    most = most_at_once(SCENE)
    monkeypatch.setattr("mottle.viewer.splats.BROWSER_LIMIT", most)
    assert "pruned" not in serve(SCENE, mode="browser").greeting()
    monkeypatch.setattr("mottle.viewer.splats.BROWSER_LIMIT", 100)
    assert f"100 most visible of {most}" in serve(SCENE, mode="browser").greeting()
    animation = AnimationBuffer(SCENE, ViewerSpace(SCENE))
    assert 80 < len(animation.still.centers) + len(animation.at(0.5).centers) <= 100


@pytest.mark.parametrize("mode", ["exact", "browser"])
@pytest.mark.parametrize("rows", [slice(0), slice(1), slice(1, 2)], ids=["empty", "still", "moving"])
def test_a_scene_with_nothing_still_or_nothing_moving_plays(serve, connect, mode, rows):
    viewer = serve(SCENE[rows], mode=mode)
    client = connect(viewer)
    scrub(viewer, client, 4)
    until(lambda: has_text(client, f"{len(SCENE[rows])} Gaussians"))
    assert not client.of_type("NotificationShowMessage")


def test_a_gpu_draws_a_scene_that_waits_in_host_memory(gpu, serve, connect):
    viewer = serve(SCENE.to("cuda"), mode="auto")
    client = connect(viewer, 480, 360)
    client.set("Frame", 7)
    until(lambda: shows(viewer, client, SCENE.at(0.7)))
    scene = viewer.state.scene
    assert (scene.whole.device.type, scene.active(0.7).device.type) == ("cpu", "cuda")
