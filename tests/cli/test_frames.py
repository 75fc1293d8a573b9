"""Commands line a scene file up with its capture, whatever frame the file is in and whoever wrote it."""

import json
import re
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import trimesh

from mottle import read_scene
from mottle.datasets.demo import write_demo_capture
from mottle.datasets.demo.writing import Flaws
from mottle.formats.ply.vertices import write_ply
from tests.datasets.projects import write_inria
from tests.extras import open3d_or_skip
from tests.scenes import random_gaussians

RELEASE = Path(__file__).with_name("release-0.1.0")
UTM = (500_123.0, 4_500_456.0, 78.0)


@pytest.fixture
def surveyed(shell):
    write_demo_capture(Path("data"), views=6, width=32, height=24, points=200, flaws=Flaws(shift=UTM))
    assert shell("train data --out run --steps 60 --max-gaussians 200 --sh-degree 0 --device cpu")[0] == 0


def distance_from_the_site(file):
    gaussians = read_scene(file).gaussians
    return np.linalg.norm(gaussians.means.mean(dim=0).numpy() + gaussians.origin - UTM)


@pytest.mark.parametrize("line", ["export run a.spz --no-upright", "compress run a.mottle --steps 0"])
def test_a_shared_file_has_no_location_unless_asked_and_still_meets_its_capture(shell, surveyed, line):
    file, score = line.split()[2], json.loads(Path("run/metrics.json").read_text())["psnr"]
    assert shell(f"{line} --keep-location")[0] == 0 and distance_from_the_site(file) < 2
    assert shell(f"{line} --overwrite")[0] == 0 and distance_from_the_site(file) > 1e6
    assert json.loads(shell(f"eval {file} data --json")[1])["psnr"] == pytest.approx(score, abs=0.5)
    assert shell(f"train data --out again --start-from {file} --steps 0 --device cpu")[0] == 0
    assert distance_from_the_site("again/scene.ply") < 2
    for scene, out in (("run", "run.png"), (f"{file} --data data", "file.png")):
        assert shell(f"render {scene} --view 001 --out {out}")[0] == 0
    ours, theirs = iio.imread("file.png").astype(float), iio.imread("run.png")
    assert np.abs(ours - theirs).mean() < 0.2 * theirs.mean()


def test_a_mesh_has_no_location_unless_asked_and_keeps_the_scale_of_its_file(shell, surveyed):
    open3d_or_skip()

    def mesh(options):
        assert shell(f"mesh {options} --out mesh.obj --resolution 24 --overwrite")[0] == 0
        return trimesh.load_mesh("mesh.obj")

    placed = mesh("run --keep-location")
    origin = re.search(r"^# Offset: (.*)", Path("mesh.obj").read_text(), re.MULTILINE)[1]
    assert np.abs(placed.centroid + np.array(origin.split(), float) - UTM).max() < 2
    assert np.abs(mesh("run").centroid).max() < 100 and "Offset" not in Path("mesh.obj").read_text()
    assert shell("export run large.ply --scale 2")[0] == 0
    assert mesh("large.ply --data data").extents == pytest.approx(2 * placed.extents, rel=0.01)


def test_an_output_folder_of_inrias_trainer_brings_its_scene_and_cameras(shell):
    file = write_inria(Path("output")) / "point_cloud/iteration_30000/point_cloud.ply"
    write_ply(file, random_gaussians(7))
    assert json.loads(shell("info output --json")[1])["gaussians"] == 7
    for scene in ("output", file):
        assert shell(f"render {scene} --cameras all --out views")[0] == 0
        assert sorted(path.name for path in Path("views").iterdir()) == ["a.png", "b.png"]
        shutil.rmtree("views")
    assert "would overwrite" in shell(f"export output {file} --overwrite")[2]


def test_train_says_which_cameras_it_does_not_read_before_it_solves(shell, monkeypatch):
    shutil.copytree(RELEASE / "still/capture/images", "photos")
    Path("photos/site.psx").touch()
    monkeypatch.setattr("mottle.cli.poses.solve_with_progress", lambda *_, **__: None)
    assert "a Metashape project, site.psx, which Mottle does not read" in shell("train photos --out run")[2]
