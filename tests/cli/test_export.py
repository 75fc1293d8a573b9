import pytest
import torch

from mottle.cli.main import main
from mottle.formats.ply.vertices import write_ply
from mottle.formats.reading import read_scene
from mottle.training.run.folder import Run
from tests.scenes import random_gaussians, skewed_camera

SCENE = random_gaussians(100)


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Runs `mottle export` in a folder that holds a run."""
    monkeypatch.chdir(tmp_path)
    write_ply(tmp_path / "run" / "scene.ply", SCENE)
    cameras = {str(x): skewed_camera(position=(x, -3, 1)) for x in (-3, 0, 3)}
    Run(tmp_path, {"background": "white"}, cameras, []).write(tmp_path / "run")
    return lambda line: main(["export", *line.split()])


def test_a_run_is_levelled_by_its_cameras(export, capsys):
    export("run a.spz")
    assert "Wrote a.spz: 100 Gaussians" in capsys.readouterr().out
    assert read_scene("a.spz").file_from_capture.rotation[:, 2].tolist() == pytest.approx(
        [0, -1, 0], abs=0.01
    )
    export("run b.spz --no-upright --spz-version 4")
    assert (read_scene("b.spz").file_from_capture, read_scene("b.spz").format) == (None, "SPZ v4")
    export("run c.ply --up -1 0 0")
    assert read_scene("c.ply").file_from_capture.rotation[:, 0].tolist() == pytest.approx([0, 1, 0])


def test_edits_apply_in_their_order(export):
    export("run a.glb --crop -1 -1 -1 0 1 1 --sh-degree 1 --scale 2 --rotate 0 0 90 --translate 0 -5 0")
    x, y, z = SCENE.means[SCENE.means[:, 0] <= 0].T
    edited = read_scene("a.glb").gaussians
    assert torch.allclose(edited.means, torch.stack([-2 * y, 2 * x - 5, 2 * z], dim=1), atol=1e-6)
    assert edited.sh_degree == 1


def test_input_axes_turn_an_spz_file_over(export):
    export("run a.spz --no-upright")
    export("a.spz b.ply --input-axes rdf")
    assert torch.allclose(
        read_scene("b.ply").gaussians.means, SCENE.means * torch.tensor([1, -1, -1]), atol=1e-3
    )


@pytest.mark.parametrize(
    ("option", "color"), [("", "[1.0, 1.0, 1.0]"), ("--background black", "[0.0, 0.0, 0.0]")]
)
def test_a_page_has_the_background_of_its_run(export, tmp_path, option, color):
    export(f"run a.html {option}")
    assert f'"background": {color}' in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_the_offline_page_needs_no_cdn(export, tmp_path, capsys):
    export("run a.html --offline --max-gaussians 40")
    assert "40 Gaussians" in capsys.readouterr().out
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "https://" not in page and read_scene(tmp_path / "a.html").gaussians.sh_degree > 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run a.stl", "names no format"),
        ("run a.obj", "mottle mesh run"),
        ("none.ply a.spz", "does not exist"),
        ("run a.spz --offline", "is for pages"),
        ("run a.spz --upright --no-upright", "contradicts"),
        ("run a.spz --scale 0", "positive"),
        ("run a.spz --rotate nan 0 0", "finite"),
        ("run a.spz --max-gaussians 0", "1 or more"),
        ("run a.spz --crop 5 5 5 6 6 6", "Nothing is left"),
        ("run run/scene.ply --sh-degree 0", "would overwrite"),
    ],
)
def test_a_mistake_gives_one_message_and_no_file(export, tmp_path, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        export(line)
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert read_scene("run/scene.ply").gaussians.sh_degree == 3
