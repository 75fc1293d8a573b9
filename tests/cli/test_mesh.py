import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree

from mottle import read_capture
from mottle.cli.main import main
from mottle.datasets.demo.surface import visible_surface
from mottle.export.editing.edit_list import read_edits
from mottle.export.editing.operations import Crop, Level, Scale
from mottle.files import is_own_output
from mottle.formats.ply.vertices import write_ply, write_point_cloud
from mottle.scene.gaussians import concatenate
from mottle.scene.regions import Box
from mottle.scene.sky import SKY
from mottle.training.run.folder import Run
from tests.extras import open3d_or_skip, xatlas_or_skip
from tests.meshing.subjects import BLUE, RED, ball, cameras_all_round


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


TEXTURED = ["--resolution", "24", "--texture", "--texture-size", "128"]


@pytest.mark.parametrize("name", ["a.glb", "a.obj"])
def test_a_texture_keeps_colour_that_few_triangles_cannot(name):
    xatlas_or_skip()
    main(["mesh", "run", "--out", name, *TEXTURED, "--triangles", "60"])
    mesh = trimesh.load_mesh(name)
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], (len(mesh.faces), 20))
    heights = (shares @ mesh.triangles)[..., 1].ravel()  # the ball is red above, and +Y is up
    colors = mesh.visual.material.to_color((shares @ mesh.visual.uv[mesh.faces]).reshape(-1, 2))[:, :3]
    errors = np.abs(colors - np.where(heights[:, None] > 0, RED, BLUE)).max(axis=1)
    assert len(mesh.faces) <= 60 and mesh.volume > 3
    assert errors[np.abs(heights) > 0.2].max() < 25


def test_all_files_of_an_obj_are_guarded_and_its_name_stays_a_name(capsys, monkeypatch):
    xatlas_or_skip()
    command = ["mesh", "run", "--out", "out/-s 2 #é.obj", *TEXTURED]
    main(command)
    assert trimesh.load_mesh(command[3]).visual.material.image.size == (128, 128)
    [material], [picture] = Path("out").glob("_s_2__é_*.mtl"), Path("out").glob("*.jpg")
    assert is_own_output(picture) and material.name in capsys.readouterr().out

    Path(command[3]).unlink()
    material.unlink()
    picture.write_bytes(b"mine")
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert f"{picture} exists" in capsys.readouterr().err

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("mottle.meshing.writing._lines", full_disk)
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--overwrite"])
    assert list(Path("out").iterdir()) == [picture] and picture.read_bytes() == b"mine"


def test_a_missing_xatlas_is_named_before_any_work(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "xatlas", None)
    with pytest.raises(SystemExit):
        main(["mesh", "no such run", "--out", "a.glb", "--texture"])
    assert "pip install xatlas" in capsys.readouterr().err


def test_a_mesh_has_the_run_s_edits_and_no_sky_and_closes_on_request(capsys):
    parts = [ball(count=1000), ball(6, count=300)]
    marked = [
        replace(each, attributes={SKY: torch.full((len(each),), float(at))}) for at, each in enumerate(parts)
    ]
    Path("run/scene.ply").unlink()
    write_ply(Path("whole.ply"), concatenate(marked))
    Path("whole.ply").rename("run/scene.ply")
    main(["mesh", "run", "--out", "whole.stl", "--resolution", "24", "--no-edits"])
    assert trimesh.load_mesh("whole.stl").extents == pytest.approx([2, 2, 2], rel=0.1)

    read_edits("run").add(Crop(Box.around((0, 0, 1), (4, 4, 2))), Level(up=(0, 0, 1)), Scale(3))
    splats = read_edits("run").edited().gaussians.means.numpy()
    for name, signs, axes in (("b.glb", [-1, -1, 1], [0, 1, 2]), ("b.stl", [-1, -1, -1], [0, 2, 1])):
        main(["mesh", "run", "--out", name, "--resolution", "24", "--close-holes", "--triangles", "500"])
        mesh = trimesh.load_mesh(name)
        assert mesh.is_watertight and mesh.volume > 0 and len(mesh.faces) <= 500
        assert "watertight" in capsys.readouterr().out
        points = mesh.vertices[:, axes] * signs
        assert points.min(axis=0) == pytest.approx(splats.min(axis=0), abs=0.6)
        assert points.max(axis=0) == pytest.approx(splats.max(axis=0), abs=0.6)
        assert np.ptp(points, axis=0) == pytest.approx([6, 3, 6], abs=0.9)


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
        ("--out a.fbx", "End it in .ply, .obj, .glb or .stl"),
        ("--out a.ply --texture", "cannot hold a texture"),
        ("--out a.glb --texture-size 512", "Add --texture"),
        ("--out a.glb --texture --texture-size 128 --triangles 9000", "no room for 9,000"),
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
