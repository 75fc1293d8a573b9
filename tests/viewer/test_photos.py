"""The Photos tab."""

import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from mottle import read_capture
from mottle.cli.main import main
from mottle.scene.edits import transform_camera
from mottle.scene.harmonics import base_colors, sh_from_colors
from mottle.scene.similarity import Similarity
from mottle.training.progress import Progress
from mottle.training.run.folder import Run
from mottle.viewer.panels.cameras import NO_VIEW
from mottle.viewer.pictures import Style, draw
from mottle.viewer.server import Viewer
from tests.viewer.subjects import PHOTO_BLUE, subject, until, write_run
from tests.viewer.wire import client_camera_of, has_text, notices, shows, state_of

GAINS = [0.6, 1.0, 0.8]


def score(client):
    """The PSNR that the page shows now; None if it shows none."""
    found = [re.search(r"PSNR ([\d.]+)", each["body"]) for each in notices(client)]
    return float(found[0][1]) if found and found[0] else None


@pytest.fixture
def misfit(views, tmp_path):
    """A scene, and a run of it whose photos were all taken from a little aside, with another exposure."""
    scene, aside = subject(degree=0), Similarity.from_euler((0, 0, 5), (0, 0, 0.1))
    refined = {view.name: transform_camera(view.camera, aside) for view in views}
    exposed = replace(
        scene, sh=sh_from_colors(base_colors(scene.sh).clamp_min(0) * scene.sh.new_tensor(GAINS))
    )
    for view in views:
        Image.fromarray(draw(exposed, refined[view.name], Style(background=(1, 1, 1)))).save(view.path)
    cameras = {view.name: view.camera for view in views}
    return scene, Run(
        tmp_path / "capture", {"background": "white"}, cameras, [], refined, dict.fromkeys(cameras, GAINS)
    )


def test_mottle_view_compares_at_the_runs_own_pose_and_exposure(
    misfit, views, connect, tmp_path, monkeypatch
):
    scene, run = misfit
    run.write(write_run(tmp_path / "run", scene, run.capture, views))
    seen = []

    def compare(viewer):
        client = connect(viewer)
        client.set("Photo", views[2].name)
        seen.append(until(lambda: score(client)))
        refined = viewer.state.space.client_camera_of(run.refined_cameras[views[2].name])
        seen.append(client_camera_of(viewer).stands_at(refined))

    monkeypatch.setattr(Viewer, "wait", compare)
    main(["view", str(tmp_path / "run"), "--port", "0", "--device", "cpu"])
    assert seen[0] > 55 and seen[1]


def test_the_comparison_and_the_plot_follow_what_training_learns(misfit, views, serve, connect):
    scene, run = misfit
    viewer = serve(scene, views=views, background=(1, 1, 1))
    client = connect(viewer)
    client.set("Photo", views[2].name)
    assert until(lambda: score(client)) < 25
    viewer.follow(Progress(1, 2, 0.1, scene), save=None, run=lambda: run)
    until(lambda: score(client) > 55 and has_text(client, "dB on 4 training views"))
    assert float(re.search(r"PSNR ([\d.]+) dB on 4", str(client.messages))[1]) > 55


def test_masked_pixels_are_not_scored(views, serve, connect, tmp_path):
    photo, keep = np.array(Image.open(views[2].path)), np.full((48, 64), 255, np.uint8)
    photo[:, :20], keep[:, :24] = 255, 0
    Image.fromarray(photo).save(views[2].path)
    (tmp_path / "capture" / "masks").mkdir()
    Image.fromarray(keep).save(tmp_path / "capture" / "masks" / "2.png")
    client = connect(serve(views=read_capture(tmp_path / "capture").views, background=PHOTO_BLUE))
    client.set("Photo", views[2].name)
    assert until(lambda: score(client)) > 55


def test_the_score_stays_and_follows_the_background_as_a_transparent_photo_does(views, serve, connect):
    scene = subject(degree=0)
    scene = replace(scene, sh=sh_from_colors(base_colors(scene.sh).clamp(0, 1)))
    Image.fromarray(draw(scene, views[2].camera, Style(background=None))).save(views[2].path)
    viewer = serve(scene, views=views)
    client = connect(viewer)
    client.set("Photo", views[2].name)
    over_black = until(lambda: score(client))
    assert over_black > 45 and not notices(client)[0]["auto_close_seconds"]
    client.set("Background", (255, 255, 255))
    until(lambda: 45 < score(client) != over_black)
    client.set("Splat scale", 0.3)
    until(lambda: score(client) < 25)


@pytest.mark.parametrize("action", ["move", "Reset view", "select", "Turn upside down", "leave"])
def test_a_comparison_ends_and_the_same_photo_can_be_chosen_again(views, serve, connect, action):
    viewer = serve(views=views)
    client = connect(viewer, 480, 360)
    client.set("Photo", views[0].name)  # where the first view stands
    until(lambda: score(client))
    if action == "leave":
        client.close()
        until(lambda: not viewer.server.get_clients())
        client = connect(viewer, 480, 360)
    elif action == "move":
        client.orbit_to(1, 480, 360)
    elif action == "select":
        client.set("Select", "All")
        until(lambda: score(client) is None)
        client.set("Select", "None")
    else:
        client.set(action)
    until(lambda: score(client) is None and state_of(client, "Photo")["value"] == NO_VIEW)
    until(lambda: shows(viewer, client, viewer.state.scene.shown))
    client.set("Photo", views[0].name)
    until(lambda: score(client))
