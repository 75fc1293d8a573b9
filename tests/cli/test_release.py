"""What Mottle 0.1.0 wrote still opens, and what was written for it still runs.

Never regenerate the folder release-0.1.0: users have files like those.
"""

import json
import shutil
from pathlib import Path

import pytest

from mottle.datasets.reading import read_capture
from mottle.training.run.checkpoint import read_checkpoint
from mottle.training.run.folder import read_run
from tests.interface import interface

RELEASE = Path(__file__).with_name("release-0.1.0")
SCORES = json.loads((RELEASE / "files/psnr.json").read_text())  # as that release scored them


@pytest.mark.parametrize("name", ["still", "moving", "neural", "ranks"])  # with checkpoints 1, 2, 2 and 3
def test_a_run_has_its_score_and_resumes(shell, name):
    run = shutil.copytree(RELEASE / name, Path("run"))
    if not (run / "capture").exists():
        shutil.copytree(RELEASE / "still/capture", run / "capture")
    recorded, settings = json.loads((run / "metrics.json").read_text()), read_run(run / "run.json").settings
    assert json.loads(shell("eval run --json")[1])["psnr"] == pytest.approx(recorded["psnr"], abs=0.01)
    assert (
        shell("train --out run --resume --device cpu")[0] == 0
    )  # no step is left, so this is the checkpoint's scene
    assert json.loads((run / "metrics.json").read_text())["psnr"] == pytest.approx(recorded["psnr"], abs=0.01)
    assert shell("train --out run --resume --steps 60 --device cpu")[0] == 0
    assert read_checkpoint(run / "checkpoint.npz").state.step == 60
    assert (settings | {"steps": 60}).items() <= read_run(run / "run.json").settings.items()


@pytest.mark.parametrize("name", SCORES)
def test_a_scene_file_has_its_score(mottle, name):
    _, out, _ = mottle(
        "eval", RELEASE / "files" / name, RELEASE / "still/capture", "--background", "white", "--json"
    )
    assert json.loads(out)["psnr"] == pytest.approx(SCORES[name], abs=0.005)


def test_a_camera_path_is_followed(mottle, tmp_path):
    path = RELEASE / "files/camera-path.json"
    assert "3 pictures of 32x24" in mottle("render", RELEASE / "still", "--path", path, "--out", tmp_path)[1]


def test_solved_poses_are_read_and_reused(shell):
    shutil.copytree(RELEASE / "solved", "solved")
    capture = read_capture(Path("solved/poses"), dynamic=True)
    assert [view.camera.time for view in capture.views] == pytest.approx([0, 1 / 3, 2 / 3, 1])
    assert len(capture.points) == 501
    assert "4 of 4 pictures, as solved earlier" in shell("poses solved/walk.mp4 --out solved/poses")[1]
    assert "--overwrite" in shell("poses solved/walk.mp4 --out solved/poses --frames 3")[2]


def test_its_names_parameters_and_options_are_all_still_there():
    promised = (RELEASE / "interface.txt").read_text(encoding="utf-8").splitlines()
    assert len(promised) > 800 and not set(promised) - set(interface())
