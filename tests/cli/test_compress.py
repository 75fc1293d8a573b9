import json
import shutil
from pathlib import Path

import pytest

from mottle.cli.main import main
from mottle.datasets.reading import read_capture
from mottle.formats.reading import read_scene
from mottle.viewer.server import Viewer
from tests.training.captures import trained


@pytest.fixture(scope="module")
def run(tiny_capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compress") / "run"
    trained(read_capture(tiny_capture), holdout=4).save(folder)
    return folder


@pytest.fixture
def mottle(run, tiny_capture, tmp_path, monkeypatch, capsys):
    """Runs a command beside a run and its capture, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "run")
    shutil.copytree(tiny_capture, "data")
    shutil.copy(run / "scene.ply", "bare.ply")

    def mottle(line):
        main(line.split())
        return capsys.readouterr()

    return mottle


def test_every_command_opens_what_it_writes(mottle):
    report = json.loads(mottle("compress run a.mottle --steps 20 --json").out)
    assert report["bytes"] == Path("a.mottle").stat().st_size
    assert report["ratio"] == pytest.approx(Path("bare.ply").stat().st_size / report["bytes"], rel=0.06)

    facts = json.loads(mottle("info a.mottle --json").out)
    assert (facts["format"], facts["gaussians"]) == ("Mottle v1", report["gaussians"])
    scores = json.loads(mottle("eval a.mottle data --holdout 4 --background white --json").out)
    assert (scores["psnr"], scores["scored_on"]) == (report["psnr"], report["scored_on"])
    mottle("export a.mottle a.ply")
    assert len(read_scene("a.ply").gaussians) == report["gaussians"]
    mottle("render a.mottle --out frames --frames 2 --width 32 --height 24")
    assert len(list(Path("frames").iterdir())) == 2
    mottle("train data --out again --start-from a.mottle --steps 0")
    assert len(read_scene("again/scene.ply").gaussians) > 0.9 * report["gaussians"]


def test_a_moving_run_stays_moving(mottle, tiny_rig):
    trained(read_capture(tiny_rig), steps=20, sh_degree=0).save(Path("rig"))
    shutil.copytree(tiny_rig, "frames")
    report = json.loads(mottle("compress rig a.mottle --steps 0 --scorer variation --json").out)
    assert report["parts"]["moving"]["gaussians"] > 0
    assert json.loads(mottle("info a.mottle --json").out)["format"] == "Mottle v2"
    assert json.loads(mottle("eval a.mottle frames --background white --json").out)["psnr"] == report["psnr"]


def test_a_bare_file_takes_its_capture_from_the_flags(mottle):
    printed = mottle(
        "compress bare.ply a.spz --data data --holdout 4 --background white --steps 0 --max-gaussians 200"
    )
    assert "200 of" in printed.out and "on 4 held-out views, from" in printed.out


def test_a_run_whose_capture_is_gone_uses_its_cameras(mottle):
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"capture": "gone"}))
    printed = mottle("compress run a.mottle --steps 0")
    assert "no longer at" in printed.err and "on 4 renders of the original" in printed.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compress run a.zip", "one of .mottle, .ply"),
        ("compress run run/scene.ply", "would overwrite"),
        ("compress run bare.ply/a.mottle", "Cannot write"),
        ("compress run a.mottle --target-mb 0", "is no size"),
        ("compress run a.mottle --target-mb nan", "is no size"),
        ("compress run a.mottle --target-mb 1 --quality low", "only one of them"),
        ("compress run a.mottle --steps -1", "too small"),
        ("compress run a.mottle --data nowhere", "nowhere"),
        ("compress missing.ply a.mottle", "does not exist"),
        ("export run a.mottle", "mottle compress"),
    ],
)
def test_a_mistake_gets_one_message(mottle, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        mottle(line)
    assert message in capsys.readouterr().err and not Path("a.mottle").exists()


def test_the_viewer_opens_it(mottle, monkeypatch):
    shown = []
    monkeypatch.setattr(Viewer, "wait", lambda viewer: shown.append(len(viewer.state.scene.whole)))
    mottle("compress run a.mottle --steps 0 --max-gaussians 200")
    mottle("view a.mottle --port 0 --device cpu")
    assert shown == [200]
