"""Cameras and points in different coordinate systems, and positions in degrees."""

import numpy as np
import pyproj
import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from mottle.formats.ply.vertices import write_point_cloud
from tests.datasets.captures import (
    earth_frame,
    frame,
    notes_of,
    write_colmap,
    write_csv,
    write_located_photo,
    write_transforms,
    write_xml,
)

SITE = (-122.3, 37.6, 40.0)
ORIGIN, AXES = earth_frame(*SITE)
GROUND = np.random.default_rng(0).uniform((-30, -20, 0), (30, 20, 5), (200, 3))  # east, north and up
ON_EARTH = ORIGIN + GROUND @ AXES.T
FLIGHT = np.array([(x, y, 80.0) for x in (-15, 0, 15) for y in (-10, 10)])
GREY = np.full((200, 3), 128, np.uint8)
SHORT = "#name,x,y,alt,heading,pitch,roll,f"


def in_system(code, geocentric=ON_EARTH):
    """On the system's own datum, as Metashape's geocentric coordinates are."""
    crs = pyproj.CRS(code)
    shape = f"+proj=cart +a={crs.ellipsoid.semi_major_metre} +b={crs.ellipsoid.semi_minor_metre}"
    *place, height = pyproj.Transformer.from_pipeline(shape).transform(*geocentric.T, direction="INVERSE")
    return np.column_stack([*(pyproj.Proj(crs)(*place) if crs.is_projected else place), height])


def write_project(root, cloud, crs='GEOGCS["WGS 84"]', references=None):
    def words(array):
        return " ".join(map(repr, np.ravel(array).tolist()))

    cameras = ""
    for index, (x, y, z) in enumerate(FLIGHT):
        reference = (
            "" if references is None else '<reference x="{}" y="{}" z="{}"/>'.format(*references[index])
        )
        transform = f"<transform>1 0 0 {x} 0 -1 0 {y} 0 0 -1 {z} 0 0 0 1</transform>"
        cameras += f'<camera sensor_id="0" label="{index}">{transform}{reference}</camera>'
    placement = f"<rotation>{words(AXES)}</rotation><translation>{words(ORIGIN)}</translation>"
    more = f"<transform>{placement}</transform><reference>{crs}</reference>"
    write_point_cloud(root / "points.ply", cloud, GREY)
    return write_xml(root, cameras, more=more, photos=[f"{index}.png" for index in range(6)])


def wkt(code):
    return pyproj.CRS(code).to_wkt("WKT1_GDAL")


@pytest.mark.parametrize(
    ("cloud", "crs", "system"),
    [
        (lambda: ON_EARTH, 4326, None),
        (lambda: in_system(4326), 4326, "WGS 84"),
        (lambda: in_system(4326), None, "longitude and latitude"),
        (lambda: in_system(4326)[:, [1, 0, 2]], 4326, "latitude and longitude"),
        (lambda: in_system(4326), 32610, "longitude and latitude"),
        (lambda: in_system(32610), 32610, "UTM zone 10N"),
        (lambda: in_system(32610), 4326, "UTM zone 10N"),
        (lambda: in_system(32611), None, "UTM zone 11N"),
        (lambda: in_system(26710), 26710, "NAD27"),
        (lambda: in_system(2227) / (1, 1, 1200 / 3937), 2227, "ftUS"),
    ],
)
def test_a_geocentric_projects_cloud_is_converted(tmp_path, cloud, crs, system):
    capture = read_capture(write_project(tmp_path, cloud(), *([wkt(crs)] if crs else [])))
    np.testing.assert_allclose(capture.points, ON_EARTH, rtol=0, atol=0.02)
    assert system in notes_of(capture) if system else "Converted" not in notes_of(capture)


def test_heights_above_a_geoid_need_the_cameras_references(tmp_path):
    geoid, crs = (0, 0, -32.5), wkt("EPSG:32610+5773")
    references = in_system(32610, ORIGIN + FLIGHT @ AXES.T) - geoid
    known = read_capture(write_project(tmp_path / "a", in_system(32610) - geoid, crs, references))
    np.testing.assert_allclose(known.points, ON_EARTH, rtol=0, atol=0.02)
    unknown = read_capture(write_project(tmp_path / "b", in_system(32610) - geoid, crs))
    assert not len(unknown.points) and "above a geoid" in notes_of(unknown)


@pytest.mark.parametrize(
    "cloud", [lambda: GROUND, lambda: in_system(2227), lambda: in_system(32610) - (5e5, 4e6, 0)]
)
def test_a_cloud_in_an_unknown_system_is_left_out_though_it_is_in_view(tmp_path, cloud):
    capture = read_capture(write_project(tmp_path, cloud()))
    assert not len(capture.points) and "Left out points.ply, since" in notes_of(capture)


def write_flight(root, positions, angles="0,0,0", header=SHORT, suffix="png"):
    rows = (
        f"{index}.{suffix},{x!r},{y!r},{z!r},{angles},18"
        for index, (x, y, z) in enumerate(positions.tolist())
    )
    return write_csv(root, *rows, header=header)


@pytest.mark.parametrize("cloud", [lambda: in_system(4326), lambda: ON_EARTH])
def test_a_cloud_is_converted_to_the_utm_zone_of_the_cameras(tmp_path, cloud):
    write_point_cloud(tmp_path / "points.ply", cloud(), GREY)
    capture = read_capture(write_flight(tmp_path, in_system(32610, ORIGIN + FLIGHT @ AXES.T)))
    np.testing.assert_allclose(capture.points, in_system(32610), rtol=0, atol=0.02)


@pytest.mark.parametrize("layout", ["json", "colmap"])
@pytest.mark.parametrize("cloud", [lambda: in_system(4326) * (0.01, 1, 1), lambda: in_system(32610)])
def test_a_named_cloud_in_another_system_is_left_out(tmp_path, layout, cloud):
    if layout == "json":
        write_point_cloud(tmp_path / "p.ply", cloud(), GREY)
        write_transforms(tmp_path / "transforms.json", [frame("a")], fl_x=20, ply_file_path="p.ply")
    else:
        write_colmap(tmp_path, points=[(point, (0, 0, 0)) for point in cloud().tolist()])
    capture = read_capture(tmp_path)
    assert not len(capture.points) and "same coordinate system as the cameras" in notes_of(capture)


def test_points_behind_the_cameras_are_left_out_unless_their_solver_wrote_them(tmp_path):
    write_point_cloud(tmp_path / "a/p.ply", GROUND - (0, 50, 0), GREY)
    named = read_capture(
        write_transforms(tmp_path / "a/transforms.json", [frame("a")], fl_x=20, ply_file_path="p.ply")
    )
    own = read_capture(
        write_colmap(tmp_path / "b", points=[(p, (0, 0, 0)) for p in (GROUND - (0, 0, 50)).tolist()])
    )
    assert [(len(each.points), "hardly any" in notes_of(each)) for each in (named, own)] == [
        (0, True),
        (200, True),
    ]


def flight_in_degrees(width, climb):
    flight = FLIGHT * (width / 30, width / 30, 1) + np.linspace(0, climb, 6)[:, None] * (0, 0, 1)
    degrees = in_system(4326, ORIGIN + flight @ AXES.T)
    degrees[:, 2] = SITE[2] + flight[:, 2]  # it keeps its height above the curved Earth
    return degrees


@pytest.mark.parametrize(("width", "climb"), [(30, 2), (300, 0), (2000, 0.3), (15_000, 3)])
def test_cameras_in_degrees_become_metres(tmp_path, width, climb):
    degrees = flight_in_degrees(width, climb)
    write_point_cloud(
        tmp_path / "points.ply",
        in_system(4326, earth_frame(*degrees[0])[0] + (GROUND - (0, 0, 80)) @ AXES.T),
        GREY,
    )
    capture = read_capture(write_flight(tmp_path, degrees, "90,30,0"))
    first, axes = earth_frame(*degrees[0])
    for view, place in zip(capture.views, degrees, strict=True):
        position, own = earth_frame(*place)
        np.testing.assert_allclose(view.camera.position, (position - first) @ axes, atol=1e-3)
        looks = own @ (0.5, 0, -(0.75**0.5)) @ axes  # east, and 30 degrees up from straight down
        np.testing.assert_allclose(view.camera.camera_from_world[2, :3], looks, atol=1e-9)
    np.testing.assert_allclose(capture.points, (GROUND - (0, 0, 80)) @ AXES.T @ axes, atol=0.02)


@pytest.mark.parametrize("evidence", ["gps", "gps, swapped", "header", None])
def test_doubtful_degrees_need_evidence(tmp_path, evidence):
    degrees = flight_in_degrees(2000, 0.02)
    header = SHORT.replace("x,y", "lon,lat") if evidence == "header" else SHORT
    write_flight(
        tmp_path,
        degrees[:, [1, 0, 2]] if evidence == "gps, swapped" else degrees,
        header=header,
        suffix="jpg",
    )
    if evidence is None:
        with pytest.raises(InputError, match="could be longitude and latitude or lengths"):
            read_capture(tmp_path)
        return
    for index, place in enumerate(degrees.tolist() if "gps" in evidence else ()):
        write_located_photo(tmp_path / f"images/{index}.jpg", *place)
    assert read_capture(tmp_path).views[4].camera.position[0] == pytest.approx(2000, abs=1)


def test_a_small_object_in_metres_is_not_taken_for_degrees(tmp_path):
    ring = np.array([(1 + 0.04 * np.cos(a), 0.6 + 0.04 * np.sin(a), 0.9) for a in range(6)])
    views = read_capture(write_flight(tmp_path, ring)).views
    np.testing.assert_allclose([view.camera.position.numpy() for view in views], ring)


def test_degrees_are_refused_where_the_cameras_directions_are_unknown(tmp_path):
    degrees = flight_in_degrees(300, 2)
    with pytest.raises(InputError, match="pitch of 0 and a roll of 90"):
        read_capture(write_flight(tmp_path / "a", degrees, "160.2,1.6e-004,89.9993"))
    matrices = [np.c_[np.eye(3), place].tolist() for place in degrees]
    frames = [frame(str(index), transform_matrix=matrix) for index, matrix in enumerate(matrices)]
    with pytest.raises(InputError, match="placed by longitude and latitude"):
        read_capture(write_transforms(tmp_path / "b/transforms.json", frames, fl_x=50))
