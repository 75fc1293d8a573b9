import json
import math

import numpy as np
import pytest
import torch

from mottle.cli.info import command as info
from mottle.datasets.lens import Calibration, rays_at
from mottle.datasets.projections import Distortion, Fisheye
from mottle.datasets.reading import read_capture
from mottle.export.georeferencing import found_again, georeference_of
from mottle.formats.scene_file import SceneFile
from mottle.scene.clouds import splats_from_points
from mottle.scene.georeference import Georeference, to_geocentric, utm_zone
from mottle.scene.similarity import Similarity
from mottle.training.run.folder import Run, read_run
from tests.datasets.captures import notes_of
from tests.datasets.projects import write_opensfm
from tests.datasets.surveys import PLACE, TARGETS, UTM, Survey, geodetic_of, on_map, write_survey


def miss(georeference, positions, local=TARGETS) -> float:
    """Metres from where they are placed to where they lie."""
    placed = to_geocentric(georeference.geodetic(positions))
    return float(np.linalg.norm(placed - to_geocentric(geodetic_of(local)), axis=1).max())


def test_a_model_in_any_frame_is_placed_by_its_photos_gps(tmp_path):
    survey = write_survey(tmp_path)
    place = read_capture(tmp_path).georeference
    assert place.source == "GPS" and miss(place, survey.in_model(TARGETS)) < 0.01
    assert np.allclose(place.positions(geodetic_of(TARGETS)), survey.in_model(TARGETS), atol=1e-3)
    assert np.allclose(place.up(survey.shift), survey.turn[:, 2], atol=1e-3)


def test_without_gps_a_capture_has_no_place(tmp_path):
    write_survey(tmp_path, None)
    assert read_capture(tmp_path).georeference is None


def test_coordinates_on_a_map_are_trusted_above_the_gps(tmp_path):
    Survey(tmp_path, np.eye(3), 1.0, on_map(np.zeros((1, 3)))[0]).write((4, -3, 20))
    place = read_capture(tmp_path).georeference
    assert place.crs == UTM and miss(place, on_map(TARGETS)) < 1e-3
    earth = place.geocentric_from_frame(on_map(TARGETS)[0])(torch.from_numpy(on_map(TARGETS)))
    assert np.abs(earth.numpy() - to_geocentric(geodetic_of(TARGETS))).max() < 0.01


def test_opensfm_gives_its_reference_and_opendronemap_its_grid(tmp_path):
    file = write_opensfm(tmp_path, "opensfm/reconstruction.json") / "opensfm/reconstruction.json"
    assert read_capture(tmp_path).georeference is None
    reference = dict(zip(("longitude", "latitude", "altitude"), PLACE, strict=True))
    file.write_text(
        json.dumps([each | {"reference_lla": reference} for each in json.loads(file.read_text())])
    )
    assert miss(read_capture(tmp_path).georeference, TARGETS) < 1e-3

    file.with_name("reconstruction.topocentric.json").write_text(file.read_text())
    assert read_capture(tmp_path).georeference is None  # the reference no longer describes this file
    (tmp_path / "odm_georeferencing").mkdir()
    (tmp_path / "odm_georeferencing/coords.txt").write_text("WGS84 UTM 33N\n641000 5340000\n1 2 3\n")
    assert miss(read_capture(tmp_path).georeference, on_map(TARGETS) - (641000, 5340000, 0)) < 1e-3


@pytest.mark.parametrize(
    ("crs", "header"),
    [
        (UTM, "WGS84 UTM 33N"),
        ("EPSG:4326", "EPSG:4326"),
        ("EPSG:31256", "epsg:31256"),  # on another datum, and officially with the northing first
        (UTM, "+proj=utm +zone=33 +datum=WGS84 +units=m +no_defs"),
    ],
)
def test_control_points_outrank_the_gps(tmp_path, crs, header):
    survey = write_survey(tmp_path, (3, -2, 25))
    survey.write_control(survey.marks(crs), header)
    capture = read_capture(tmp_path)
    assert miss(capture.georeference, survey.in_model(TARGETS)) < 0.005
    assert [each.name for each in capture.georeference.residuals] == [f"P{index}" for index in range(6)]
    assert "Tied to 6 ground control points, within 0.000 m" in notes_of(capture)


def test_heights_are_in_the_unit_of_the_map(tmp_path):
    survey, feet = write_survey(tmp_path), "+proj=utm +zone=33 +datum=WGS84 +units=ft"
    survey.write_control([[x, y, z / 0.3048, *rest] for x, y, z, *rest in survey.marks(feet)], feet)
    assert miss(read_capture(tmp_path).georeference, survey.in_model(TARGETS)) < 0.005


def changed(rows, name, change):
    return [change(row) if row[-1] == name else row for row in rows]


def test_check_points_are_scored_and_move_nothing(tmp_path, capsys):
    survey = write_survey(tmp_path)
    rows = changed(survey.marks(), "P4", lambda row: [*row[:2], row[2] - 0.4, *row[3:6], "CHK-roof"])
    survey.write_control(changed(rows, "P5", lambda row: [*row[:2], "NaN", *row[3:]]))
    place = read_capture(tmp_path).georeference
    assert miss(place, survey.in_model(TARGETS)) < 0.005
    assert (place.residuals[4].role, place.residuals[5].up) == ("check", None)
    info(tmp_path)
    printed = capsys.readouterr().out
    assert "CHK-roof (check)" in printed and "+0.400 m up" in printed and "latitude: 48.2" in printed


def test_a_wrong_point_and_a_wrong_mark_are_named_and_left_out(tmp_path):
    survey = write_survey(tmp_path)
    rows = changed(survey.marks(), "P1", lambda row: [row[0] + 10, *row[1:]])
    rows[0][3] += 30
    survey.write_control([*rows, [*rows[0][:5], "lost.jpg"]])
    capture = read_capture(tmp_path)
    assert miss(capture.georeference, survey.in_model(TARGETS)) < 0.005
    for words in ("P1 by 10.00 m", "P0 in DJI 0.jpg", "no camera: lost.jpg"):
        assert words in notes_of(capture)


@pytest.mark.parametrize(
    ("change", "header", "words"),
    [
        (lambda rows: rows, "the office's grid", "not the coordinate system of a map"),
        (lambda rows: rows, "EPSG:4326", "no place on the Earth"),
        (lambda rows: [*rows, [1, 2, "x"]], UTM, "Write it as"),
        (lambda rows: [row for row in rows if row[-1] < "P2"], UTM, "2 usable points"),
        (lambda rows: [[*row[:3], 4000, *row[4:]] for row in rows], UTM, "0 usable points"),
        (lambda rows: [[row[1] - 47e5, row[0] + 47e5, *row[2:]] for row in rows], UTM, "do not lie as"),
        (lambda rows: [], "", "is empty"),
    ],
)
def test_an_unusable_file_is_explained_and_the_gps_serves(tmp_path, change, header, words):
    survey = write_survey(tmp_path)
    survey.write_control(change(survey.marks()), header)
    capture = read_capture(tmp_path)
    assert capture.georeference.source == "GPS" and words in notes_of(capture)


def test_points_on_a_line_are_refused(tmp_path):
    survey = write_survey(tmp_path)
    survey.write_control(survey.marks(targets=np.array([(-9.0, -9, 0), (0, 0.05, 0), (9, 9, 0)])))
    assert "lie on a line" in notes_of(read_capture(tmp_path))


@pytest.mark.parametrize(
    "lens",
    [
        Calibration(300, 310, 205, 148, 400, 300, Distortion(-0.2, 0.05, 0.002, -0.001)),
        Calibration(120, 120, 200, 200, 400, 400, Fisheye((0.02, 0, 0, 0, 0, 0))),
        Calibration.panorama(400, 200),
    ],
)
def test_a_pixels_ray_lands_on_it(lens):
    for ray in rays_at(np.array([0, 0.2, 0.4]), np.array([0, 2, 4])).T:
        assert np.allclose(lens.ray_through(*map(float, lens.project(ray))), ray, atol=1e-5)
    assert lens.ray_through(-1, 5) is None


def test_a_run_keeps_its_place_through_edits_and_takes_up_later_control_points(tmp_path):
    survey = write_survey(tmp_path / "site", (3, 0, 0))
    capture = read_capture(survey.folder)
    cameras = {view.name: view.camera for view in capture.views}
    Run(survey.folder, {}, cameras, [], georeference=capture.georeference).write(tmp_path)
    run, edit = read_run(tmp_path / "run.json"), Similarity.from_euler((10, 20, 30), (1, 2, 3), 4.0)
    points = edit(torch.from_numpy(survey.in_model(TARGETS)))
    scene = SceneFile(splats_from_points(points.float()), file_from_capture=edit)
    assert miss(georeference_of(scene, run), points) == pytest.approx(3, abs=0.01)
    assert georeference_of(scene, None) is None
    assert miss(found_again(scene, Run(survey.folder, {}, cameras, [])), points) == pytest.approx(3, abs=0.01)

    survey.write_control(survey.marks())
    tied = georeference_of(scene, run)
    assert miss(tied, points) < 0.005
    assert Georeference.from_json(json.loads(json.dumps(tied.to_json()))).residuals == tied.residuals
    survey.folder.rename(tmp_path / "gone")
    assert georeference_of(scene, run).source == "GPS"


def test_zones():
    places = [(3, 0), (-0.1, 50), (179.9, -10), (-180, 10), (180, 10), (10, 87), (math.pi, -85)]
    assert [int(utm_zone(*place)[5:]) for place in places] == [32631, 32630, 32760, 32601, 32601, 5041, 5042]
