"""Files for sharing do not say where a scene was captured, and still line up with its capture."""

import json
import math
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

import mottle
from mottle import CompressSettings, Edits, InputError, Similarity, export_scene, read_scene, render
from mottle.export.exporting import EXPORT_SUFFIXES, Export, format_of
from mottle.export.restoring import restore_location
from mottle.meshing.mesh import Mesh
from mottle.meshing.writing import write_mesh
from mottle.scene.clouds import splats_from_points
from mottle.scene.edits import transform, transform_camera
from tests.compression.comparing import psnr
from tests.scenes import moving_gaussians

SHARED_SUFFIXES = [suffix for suffix in EXPORT_SUFFIXES if suffix != ".ply"]


def on_the_earth(latitude, longitude):
    """Geocentric from east, north and up, on WGS 84."""
    north, east = math.radians(latitude), math.radians(longitude)
    up = np.array([math.cos(north) * math.cos(east), math.cos(north) * math.sin(east), math.sin(north)])
    position = 6378137 / math.sqrt(1 - 0.00669438 * up[2] ** 2) * up * [1, 1, 1 - 0.00669438]
    eastward = np.array([-math.sin(east), math.cos(east), 0])
    return Similarity(np.stack([eastward, np.cross(up, eastward), up], axis=1), position)


PLACES = {
    "utm": Similarity(translation=(609424.34, 5678598.16, 264.02)),
    "utm as far from zero as the Earth's radius": Similarity(translation=(512345.6, 6357654.3, 31.0)),
    "geocentric": on_the_earth(51.24, 7.57),
    "geocentric with -y up": on_the_earth(2.0, -89.0),
    "site grid": Similarity(translation=(5432.1, 8765.4, 102.3)),
    "degrees": Similarity(translation=(13.1954, 55.6987, 0.0), scale=1e-3),
}


@pytest.fixture(scope="module")
def capture(tiny_capture):
    return mottle.read_capture(tiny_capture)


@pytest.fixture(scope="module")
def scene(capture):
    return splats_from_points(capture.points, capture.point_colors)


def moved(scene, capture, place):
    views = [replace(view, camera=transform_camera(view.camera, place)) for view in capture.views]
    far = replace(capture, views=views, points=place(torch.from_numpy(capture.points)).numpy())
    return transform(scene, place), far, [view.camera for view in views]


def stated_numbers(path):
    """The size of every number of five digits or more in the file's text, and in that of its sidecar."""
    data = path.read_bytes()
    if path.suffix == ".sog":
        data = zipfile.ZipFile(path).read("meta.json")
    elif path.suffix == ".html":
        settings = re.search(rb'id="settings"[^>]*>([^<]*)', data)[1]
        data = settings + read_scene(path).coded.partition(b"GEOM")[0]
    elif path.suffix == ".splat":
        data = path.with_suffix(".splat.json").read_bytes()
    return np.array([abs(float(text)) for text in re.findall(rb"\d+\.\d{2,}(?:e-\d+)?|\d{6,}\.0", data)])


def assert_says_nothing(path, place):
    read = read_scene(path)
    assert read.gaussians.origin == (0, 0, 0) and read.gaussians.means.abs().max() < 40 * place.scale
    for coordinate in place.translation[:2].abs().tolist():
        assert not (np.abs(stated_numbers(path) - coordinate) < 50 * place.scale).any()
    return read


def assert_lines_up(read, scene, capture, least=30):
    camera = capture.views[3].camera
    restored = restore_location(read, capture).in_capture_frame()
    assert psnr(render(restored, camera).color, render(scene, camera).color) > least


@pytest.mark.parametrize("suffix", SHARED_SUFFIXES)
@pytest.mark.parametrize("upright", [None, False])
def test_no_format_for_sharing_gives_the_place_away(tmp_path, scene, capture, suffix, upright):
    scene, capture, cameras = moved(scene, capture, PLACES["utm"])
    report = export_scene(scene, tmp_path / f"a{suffix}", cameras=cameras, edits=Edits(upright=upright))
    assert "Left out the scene's location" in str(report)
    read = assert_says_nothing(report.path, PLACES["utm"])
    assert_lines_up(read, scene, capture)
    with pytest.raises(InputError, match="leaves out its location"):
        read.in_capture_frame()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("with_cameras", [True, False])
def test_any_coordinates_are_withheld_and_found_again(tmp_path, scene, capture, place, with_cameras):
    scene, capture, cameras = moved(scene, capture, PLACES[place])
    export_scene(scene, tmp_path / "a.glb", cameras=cameras * with_cameras)
    assert_lines_up(assert_says_nothing(tmp_path / "a.glb", PLACES[place]), scene, capture, 45)


@pytest.mark.parametrize(
    "edits",
    [
        Edits(),
        Edits(upright=False),
        Edits(transform=Similarity(scale=2)),
        Edits(transform=Similarity(translation=(-3.9e6, -5e5, -4.9e6))),
    ],
)
@pytest.mark.parametrize("place", ["geocentric", "geocentric with -y up"])
def test_no_direction_in_a_file_tells_latitude_or_longitude(tmp_path, scene, capture, place, edits):
    """They are those of the same scene with east, north and up for axes, turned by right angles at most."""
    far, capture, cameras = moved(scene, capture, PLACES[place])
    read = read_scene(export_scene(far, tmp_path / "a.glb", cameras=cameras, edits=edits).path)
    rotation = (read.file_from_capture or Similarity()).rotation
    torch.testing.assert_close(rotation, rotation.round(), rtol=0, atol=1e-12)
    assert sorted(map(abs, read.gaussians.up)) == [0, 0, 1]
    offsets = (read.gaussians.means - read.gaussians.means[0]) / (edits.transform or Similarity()).scale
    torch.testing.assert_close(offsets @ rotation.float(), scene.means - scene.means[0], rtol=0, atol=1e-3)
    assert_lines_up(read, far, capture, 45)


def test_large_coordinates_without_an_origin_are_withheld(tmp_path, scene, capture):
    scene, capture, _ = moved(scene, capture, place := Similarity(translation=(15432.1, 18765.4, 102.3)))
    foreign = replace(scene, means=scene.means + torch.tensor(scene.origin), origin=(0.0, 0.0, 0.0))
    export_scene(foreign, tmp_path / "a.glb")
    assert_lines_up(assert_says_nothing(tmp_path / "a.glb", place), foreign, capture)


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
def test_a_file_that_keeps_the_location_says_so_and_the_next_one_loses_it(tmp_path, scene, capture, suffix):
    scene, capture, cameras = moved(scene, capture, PLACES["utm"])
    report = export_scene(scene, tmp_path / f"a{suffix}", cameras=cameras, keep_location=suffix != ".ply")
    assert "keeps the scene's location" in str(report)
    kept = read_scene(report.path)
    assert kept.in_capture_frame().origin == pytest.approx(scene.origin, abs=5)
    for _ in range(2):
        export_scene(kept.gaussians, tmp_path / "b.glb", source=kept)
        kept = assert_says_nothing(tmp_path / "b.glb", PLACES["utm"])
    assert_lines_up(kept, scene, capture)


def test_a_place_that_an_edit_gives_is_withheld_too(tmp_path, scene, capture):
    export_scene(scene, tmp_path / "a.glb", edits=Edits(transform=PLACES["geocentric"]))
    read = assert_says_nothing(tmp_path / "a.glb", PLACES["geocentric"])
    torch.testing.assert_close(read.gaussians.means, scene.means, rtol=0, atol=1e-4)


@pytest.mark.parametrize("upright", [None, False])
def test_a_point_and_a_camera_that_were_left_at_zero_do_not_point_to_it(tmp_path, scene, capture, upright):
    far, _, cameras = moved(scene, capture, PLACES["utm"])
    means = far.means.clone()
    means[0] = -torch.tensor(far.origin)
    cameras[0] = capture.views[0].camera
    report = export_scene(
        replace(far, means=means), tmp_path / "a.html", cameras=cameras, edits=Edits(upright=upright)
    )
    assert len(assert_says_nothing(report.path, PLACES["utm"]).gaussians) == len(scene) - 1
    assert stated_numbers(report.path).max() < 1000 and "1 stray Gaussians" in str(report)


def test_a_scene_near_zero_is_left_alone(tmp_path, scene):
    report = export_scene(scene, tmp_path / "a.glb", edits=Edits(upright=False))
    assert report.dropped == [] and read_scene(report.path).record() == {}


def test_a_crop_is_found_from_some_of_the_cameras(tmp_path, scene, capture):
    scene, capture, cameras = moved(scene, capture, PLACES["site grid"])
    box = [(PLACES["site grid"].translation + side).tolist() for side in (-0.6, 9)]
    read = read_scene(export_scene(scene, tmp_path / "a.glb", cameras=cameras, edits=Edits(crop=box)).path)
    assert_lines_up(read, mottle.crop(scene, *box), replace(capture, views=capture.views[:7]), 45)


def test_photos_of_something_else_do_not_place_a_scene(tmp_path, scene, capture):
    noise = torch.randn(scene.sh.shape, generator=torch.Generator().manual_seed(0))
    other, capture, _ = moved(replace(scene, sh=noise), capture, PLACES["utm"])
    with pytest.raises(InputError, match="do not show where it belongs"):
        restore_location(read_scene(export_scene(other, tmp_path / "a.glb").path), capture)


def test_the_frames_of_a_sequence_share_one_local_frame(tmp_path):
    source = mottle.SceneFile(transform(moving_gaussians(80), PLACES["utm"]))
    paths = [tmp_path / f"{number}.spz" for number in range(3)]
    export = Export(
        source, format_of(paths[0], (0, 0, 0), "normal", 3, "rub"), [], Edits(), torch.device("cpu")
    )
    list(export.write_frames(paths, [0, 0.5, 1]))
    assert len({json.dumps(assert_says_nothing(path, PLACES["utm"]).record()) for path in paths}) == 1


def test_a_sidecar_with_a_location_does_not_outlive_its_file(tmp_path, scene):
    export_scene(transform(scene, PLACES["utm"]), tmp_path / "a.splat", keep_location=True)
    export_scene(scene, tmp_path / "a.splat", edits=Edits(upright=False))
    assert [path.name for path in tmp_path.iterdir()] == ["a.splat"]


@pytest.mark.parametrize("name", ["a.mottle", "a.spz"])
@pytest.mark.parametrize("keep", [False, True])
def test_a_compressed_file_is_scored_with_or_without_its_location(tmp_path, tiny_scene, capture, name, keep):
    scene, capture, _ = moved(tiny_scene, capture, PLACES["geocentric"])
    settings = CompressSettings(steps=0, quality="high", background="white")
    report = mottle.compress_scene(scene, tmp_path / name, settings, capture=capture, keep_location=keep)
    assert report.scores["scored_on"] != "renders"
    assert report.scores["psnr"] > report.scores["psnr_before"] - 0.5
    assert [note.startswith("The file keeps") for note in report.notes if "location" in note] == [keep]
    read = read_scene(report.path) if keep else assert_says_nothing(report.path, PLACES["geocentric"])
    assert (read.withheld_location is None) == keep
    scores = mottle.evaluate(restore_location(read, capture).in_capture_frame(), capture, background="white")
    assert scores["psnr"] == pytest.approx(report.scores["psnr"], abs=0.01)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
@pytest.mark.parametrize("place", ["utm", "geocentric", "site grid"])
def test_a_mesh_is_moved_to_zero_with_its_axes_level(tmp_path, suffix, place):
    corners, place = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3.0]]), PLACES[place]
    triangles = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]], np.int32)
    vertices = (corners @ place.rotation.numpy().T).astype(np.float32)
    mesh = Mesh(vertices, triangles, np.zeros((4, 3), np.uint8), tuple(place.translation.tolist()))
    upright = Similarity.from_euler((90, 0, 0)) @ place.inverse()
    path = tmp_path / f"a{suffix}"
    assert "Left out" in write_mesh(mesh, path, upright=upright)[0]
    assert b"Offset:" not in path.read_bytes() and stated_numbers(path).max(initial=0) < 10
    found = trimesh.load_mesh(path, process=False).vertices
    wanted = corners[:, [0, 2, 1]] * [-1, 1, 1] if suffix == ".glb" else corners
    assert np.abs(found).max() < 5 and found - found[0] == pytest.approx(wanted, abs=1e-4)
