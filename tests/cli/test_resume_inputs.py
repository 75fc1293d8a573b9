"""A run goes on only with its own photos and cameras, wherever they lie, and is scored for what it is."""

import json
import shutil
import signal
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest

from mottle import Trainer, solve_poses
from mottle.cli import training_run
from mottle.cli.main import main
from mottle.errors import DeviceError
from mottle.export.editing.edit_list import read_edits
from mottle.training.run.checkpoint import read_checkpoint
from mottle.training.run.folder import read_run
from mottle.training.run.logs import read_losses, write_losses
from mottle.viewer import server
from tests.folders import changes, contents
from tests.poses import room
from tests.viewer.subjects import until

RELEASE = Path(__file__).with_name("release-0.1.0")
TRAIN = "--steps 2 --max-gaussians 60 --max-size 32 --sh-degree 0 --device cpu"
needs_pycolmap = pytest.mark.skipif(find_spec("pycolmap") is None, reason="needs pycolmap")


@pytest.fixture
def run(shell):
    return shutil.copytree(RELEASE / "still", Path("run"))


def edit_json(path, change):
    fields = json.loads(Path(path).read_text())
    change(fields)
    Path(path).write_text(json.dumps(fields))


def move_cameras(capture, matrix):
    def change(fields):
        for frame in fields["frames"]:
            frame["transform_matrix"] = (matrix @ np.array(frame["transform_matrix"])).tolist()

    for file in Path(capture).glob("transforms*.json"):
        edit_json(file, change)


def assert_refused(shell, line, words):
    before = contents()
    status, _, error = shell(line)
    assert status == 2 and words in error, error
    assert contents() == before


SHIFT, TURN = np.eye(4) + 0.01 * np.eye(4, k=3), np.eye(4)[[1, 2, 0, 3]]


@pytest.mark.parametrize("change", ["shift", "turn", "lens"])
@pytest.mark.parametrize("checkpoint", [True, False])
def test_other_cameras_for_the_same_photos_are_refused(shell, run, change, checkpoint):
    if change == "lens":
        edit_json("run/capture/transforms_train.json", lambda fields: fields.update(camera_angle_x=0.66))
    else:
        move_cameras("run/capture", SHIFT if change == "shift" else TURN)
    if not checkpoint:
        Path("run/checkpoint.npz").unlink()
    for line in ("train --out run --resume --steps 50", "eval run", "compress run a.mottle"):
        assert_refused(shell, line, "not those that")
    status, _, error = shell("eval run run/capture")
    assert status == 0 and "not those that the run was trained with" in error


def test_a_capture_that_moved_or_was_rounded_is_accepted_and_remembered(shell, run):
    Path("run/capture").rename("elsewhere")
    move_cameras("elsewhere", np.eye(4) + 1e-6 * np.eye(4, k=3))
    assert_refused(shell, "train --out run --resume", "no longer at")
    assert shell("train elsewhere --out run --resume --steps 50")[0] == 0
    assert read_run(run / "run.json").capture == Path("elsewhere").resolve()


def test_data_is_never_ignored(shell, run):
    assert_refused(shell, "train nowhere --out run --resume", "nowhere does not exist")
    shutil.copytree("run/capture/images", "bare")
    assert_refused(shell, "train bare --out run --resume", "has no camera poses")
    shutil.copytree("run/capture", "fewer")
    Path("fewer/images/001.png").unlink()
    Path("run/checkpoint.npz").unlink()
    assert_refused(shell, "train fewer --out run --resume", "differ in images/001.png")


def test_start_from_and_a_run_from_python_cannot_be_resumed(shell, run):
    shutil.copy("run/scene.ply", "other.ply")
    assert_refused(shell, "train --out run --resume --start-from other.ply", "Leave one of them out")
    edit_json("run/run.json", lambda fields: fields.update(features=["Sky"], strategy="Halving"))
    assert_refused(shell, "train --out run --resume", "from Python with its own Sky, Halving")
    fields = read_run(run / "run.json").to_json(run)
    assert (fields["features"], fields["strategy"]) == (["Sky"], "Halving")


def test_refined_poses_and_gains_outlive_the_checkpoint(shell, run):
    before = read_run(run / "run.json")
    Path("run/checkpoint.npz").unlink()
    assert shell("train --out run --resume --steps 0")[0] == 0
    after = read_run(run / "run.json")
    assert len(before.gains) == len(before.refined_cameras) == 5
    for name, camera in before.refined_cameras.items():
        assert after.gains[name] == pytest.approx(before.gains[name], abs=1e-6)
        assert after.refined_cameras[name].camera_from_world.allclose(camera.camera_from_world, atol=1e-6)


def test_a_run_is_saved_before_a_lack_of_memory_ends_it(shell, run, monkeypatch):
    whole_run = Trainer.run

    def short_of_memory(trainer):
        yield next(whole_run(trainer))
        raise DeviceError("The scene does not fit.")

    before = contents("run")
    monkeypatch.setattr(Trainer, "run", short_of_memory)
    status, _, error = shell("train --out run --resume --steps 100")
    step = read_checkpoint(run / "checkpoint.npz").state.step
    assert status == 2 and f"does not fit. The run is saved at step {step}" in error and 40 < step < 100
    assert "scene.ply" in changes(before, contents("run"))


def test_the_viewer_of_a_resumed_run_gets_the_earlier_losses(shell, run, monkeypatch):
    assert shell("train --out run --resume --steps 60")[0] == 0
    monkeypatch.setattr(server, "Viewer", viewer := MagicMock())
    assert shell("train --out run --resume --steps 80 --viewer")[0] == 0
    earlier, losses = viewer.call_args.kwargs["losses"], read_losses(run, 80)
    assert earlier == read_losses(run, 60) and (earlier[-1][0], losses[-1][0]) == (60, 80)
    write_losses(run, [(step, 0.5) for step in range(1, 5001)])
    assert len(read_losses(run, 5000)) == 2 * len(read_losses(run, 2500)) == 1000


def test_a_watched_run_names_the_viewer_when_it_is_stopped_and_can_be_edited_once_finished(
    shell, run, monkeypatch
):
    follow = server.Viewer.follow

    def interrupted(viewer, progress, **options):
        follow(viewer, progress, **options)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(server.Viewer, "follow", interrupted)
        _, out, _ = shell("train --out run --resume --steps 70 --viewer --port 0")
    assert "To go on: mottle train --out run --resume --viewer" in out

    def delete_a_sphere(viewer):
        viewer.editor.submit(lambda: (viewer.editor.act("Sphere"), viewer.editor.act("Delete")))
        until(lambda: viewer.state.scene.edits and not viewer.state.scene.kept.all())

    monkeypatch.setattr(server.Viewer, "wait", delete_a_sphere)
    assert shell("train --out run --resume --viewer --port 0")[0] == 0
    [line] = read_edits(run).history
    assert line.startswith("Cut out the sphere")


def test_views_that_were_trained_on_are_not_called_held_out(shell, run):
    assert json.loads(shell("eval run --json")[1])["scored_on"] == "holdout"
    assert json.loads(shell("eval run --json --holdout 2")[1])["scored_on"] == "train"
    assert "on 2 training and held-out views" in shell("eval run --holdout 3")[1]


def test_an_early_run_that_trained_on_copies_of_a_photo_still_resumes(shell, run):
    shutil.copy("run/capture/images/003.png", "run/capture/images/004.png")
    assert shell("train --out run --resume --steps 50")[0] == 0
    assert len(read_run(run / "run.json").cameras) == 6


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    """A folder with `photos`, and a `run` that solved their poses."""
    home = tmp_path_factory.mktemp("solved")
    room.write_photos(home / "photos", room.walk(4))
    main(["train", str(home / "photos"), "--out", str(home / "run"), *TRAIN.split()])
    return home


@pytest.fixture
def moved(shell, solved):
    """A copy of that run, whose photos have left their place for `moved`."""
    shutil.copytree(solved / "run", "run")
    shutil.copytree(solved / "photos", "photos")
    solve_poses("photos", "run/capture")
    Path("photos").rename("moved")


@needs_pycolmap
def test_solved_photos_that_moved_are_accepted_by_every_command(shell, moved):
    assert_refused(shell, "eval run", "no longer at")
    before = contents("run")
    assert json.loads(shell("eval run moved --json")[1])["psnr"] == json.loads(before["metrics.json"])["psnr"]
    assert "no longer at" in shell("compress run a.mottle --steps 0")[2]
    assert "against the photos" in shell("compress run b.mottle --steps 0 --data moved")[2]
    assert shell("render run --data moved --cameras all --out views")[0] == 0 and contents("run") == before
    assert shell("train moved --out run --resume --steps 4")[0] == 0
    assert shell("eval run")[0] == 0


@needs_pycolmap
def test_other_photos_are_refused_for_a_resume_and_leave_the_run_whole_until_they_replace_it(
    shell, moved, monkeypatch
):
    shutil.copytree("moved", "photos")
    names, score = set(contents("run")), shell("eval run --json")[1]
    photo = min(Path("moved").iterdir())
    photo.write_bytes(photo.read_bytes() + b"\0")
    assert_refused(shell, "train moved --out run --resume", "does not hold the same photos")
    with monkeypatch.context() as patch:
        patch.setattr(training_run, "_train", lambda *_: None)  # as if it were killed
        assert shell(f"train moved --out run --overwrite {TRAIN}")[0] == 0
    assert shell("eval run --json")[1] == score and Path("run/earlier-capture").is_dir()
    assert shell(f"train moved --out run --overwrite {TRAIN}")[0] == 0 and set(contents("run")) == names


@needs_pycolmap
def test_the_poses_of_a_run_are_not_replaced_from_outside(shell, moved):
    room.write_photos(Path("other"), room.walk(3))
    assert_refused(shell, "poses other --out run/capture --overwrite", "holds the poses of the run")


@needs_pycolmap
def test_a_run_and_renders_among_the_photos_are_never_taken_for_photos(shell, solved):
    shutil.copytree(solved / "photos", "photos")
    shutil.copytree(solved / "run/capture", "photos/capture")  # saves solving them again
    shutil.copy(solved / "run/run.json", "photos")
    assert shell(f"train photos --out photos {TRAIN}")[0] == 0
    for out in ("renders --cameras all", "orbit.mp4 --frames 3 --width 32", "still.jpg --width 32"):
        assert shell(f"render photos --out photos/{out}")[0] == 0
    status, out, error = shell(f"train photos --out photos --overwrite {TRAIN}")
    assert status == 0 and "4 of 4 pictures, as solved earlier" in out, error
