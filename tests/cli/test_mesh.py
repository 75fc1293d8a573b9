import os
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from mottle import read_capture
from mottle.cli.main import main
from mottle.datasets.demo.surface import visible_surface
from mottle.formats.ply.vertices import write_ply, write_point_cloud
from mottle.training.run.folder import Run
from tests.extras import open3d_or_skip
from tests.meshing.subjects import ball, cameras_all_round


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    open3d_or_skip()
    monkeypatch.chdir(tmp_path)
    write_ply(Path("run/scene.ply"), ball(count=1000))
    cameras = {f"{index}.png": camera for index, camera in enumerate(cameras_all_round())}
    Run(tmp_path / "gone", {}, cameras, []).write(Path("run"))


def test_a_run_is_meshed_with_its_own_cameras(capsys):
    main(["mesh", "run", "--out", "a.glb", "--resolution", "32", "--triangles", "800"])
    mesh = trimesh.load_mesh("a.glb")
    assert mesh.is_watertight and mesh.volume == pytest.approx(4 / 3 * np.pi, rel=0.15)
    assert f"{len(mesh.faces)} triangles" in capsys.readouterr().out


def test_the_island_s_true_points_give_back_its_surface(tiny_capture):
    truth = visible_surface(
        [view.camera.resized(160, 120) for view in read_capture(tiny_capture).views], 0.015
    )
    write_point_cloud(Path("cloud.ply"), truth, np.zeros_like(truth, np.uint8))
    main(["mesh", "cloud.ply", "--data", str(tiny_capture), "--out", "a.obj", "--resolution", "64"])
    vertices = trimesh.load_mesh("a.obj").vertices
    voxel = 2.4 / 64
    assert KDTree(truth).query(vertices)[0].mean() < voxel
    assert KDTree(vertices).query(truth)[0].mean() < voxel


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out a.stl", "End it in .ply, .obj or .glb"),
        ("--out run/scene.ply", "would overwrite"),
        ("--out a.ply --time 3", "outside the clip"),
        ("--out a.ply --resolution 16 --crop 7 7 7 8 8 8", "Cannot mesh run. The cameras see no surface"),
    ],
)
def test_refusals(capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        main(["mesh", "run", *options.split()])
    assert message in capsys.readouterr().err and not Path("a.ply").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
def test_a_reader_that_leaves_early_ends_a_command_quietly(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        with pytest.raises(SystemExit, match="141"):
            main(["info", "run"])
