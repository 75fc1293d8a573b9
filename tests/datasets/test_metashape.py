import math
import re

import numpy as np
import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import intrinsics, lens_pixel, names_of, notes_of, project, write_xml, xml_camera

PLACEMENT = """<transform><rotation>0 -1 0 1 0 0 0 0 1</rotation>
<translation>-2499366.25 -4256836.5 4029217.75</translation><scale>10</scale></transform>"""


@pytest.mark.parametrize(
    "calibration",
    ["<f>32</f><b1>4</b1><cx>1</cx><cy>-2</cy>", "<fx>36</fx><fy>32</fy><cx>33</cx><cy>22</cy>"],
)
def test_a_point_ahead_right_and_up_appears_right_and_up(tmp_path, calibration):
    (view,) = read_capture(write_xml(tmp_path, calibration=calibration)).views
    assert (view.name, view.lens, intrinsics(view.camera)) == ("a.png", None, (36, 32, 33, 22, 64, 48))
    np.testing.assert_allclose(project(view.camera, [1 + 2, 2 + 4, 3 + 1]), [33 + 18, 22 - 8])


@pytest.mark.parametrize(
    "more", [PLACEMENT, f'<components><component id="4">{PLACEMENT}</component></components>']
)
def test_the_chunk_or_component_is_placed_in_the_world(tmp_path, more):
    camera = read_capture(write_xml(tmp_path, xml_camera("a", 'component_id="4"'), more=more)).views[0].camera
    np.testing.assert_allclose(camera.position, [-2499386.25, -4256826.5, 4029247.75], rtol=0, atol=1e-8)
    np.testing.assert_allclose(camera.camera_from_world[2, :3], [-1, 0, 0], atol=1e-12)


@pytest.mark.parametrize(("kind", "r"), [("frame", 0.5), ("fisheye", math.atan(0.5))])
def test_the_lens_follows_the_manuals_formula(tmp_path, kind, r):
    values = {"f": 64, "b1": 1, "b2": 0.5, "k1": 0.1, "k2": 0.2, "k3": 0.3, "k4": 0.4, "p1": 0.01, "p2": 0.02}
    write_xml(tmp_path, kind=kind, calibration="".join(f"<{k}>{v}</{k}>" for k, v in values.items()))
    x, y, radial = 0.8 * r, 0.6 * r, 1 + 0.1 * r**2 + 0.2 * r**4 + 0.3 * r**6 + 0.4 * r**8
    u = x * radial + 0.01 * (r * r + 2 * x * x) + 2 * 0.02 * x * y
    v = y * radial + 0.02 * (r * r + 2 * y * y) + 2 * 0.01 * x * y
    found = lens_pixel(read_capture(tmp_path).views[0], (0.4, 0.3, 1))
    assert found == pytest.approx([32 + 65 * u + 0.5 * v, 24 + 64 * v])


def test_a_spherical_camera_is_cut(tmp_path):
    assert len(read_capture(write_xml(tmp_path, kind="spherical", calibration="")).views) == 6


def test_only_the_aligned_cameras_of_the_largest_component_are_used(tmp_path):
    cameras = f"""<group label="day">{xml_camera("a.1")}{xml_camera("D:/scan/b.JPG")}</group>
        {xml_camera("c", 'enabled="false"')}{xml_camera("d", 'component_id="1"')}<camera label="e"/>"""
    photos = ["day/a.1.png", "b.JPG", "c.png", "d.png", "e.png"]
    capture = read_capture(write_xml(tmp_path, cameras, photos=photos))
    assert names_of(capture) == ["a.1.png", "scan/b.JPG"]
    assert "no transform: c, e" in notes_of(capture) and "not the 1 camera of the others" in notes_of(capture)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cameras": '<camera label="a"/>'}, "no aligned cameras"),
        ({"cameras": xml_camera("a", x="")}, "camera a should have 16 finite numbers"),
        ({"cameras": xml_camera("a").replace('"0"', '"5"')}, "the sensor 5"),
        ({"cameras": "<camera>"}, "not valid XML: mismatched tag"),
        ({"calibration": ""}, "sensor 0 has no calibration"),
        ({"calibration": "<f>32,5</f>"}, "<f>, but has '32,5'"),
        ({"calibration": "<f>32</f><p3>0.1</p3>"}, "p3 or p4"),
        ({"kind": "cylindrical"}, "type 'cylindrical'"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_capture(write_xml(tmp_path, **options))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("entity", ['"a"', 'SYSTEM "label.txt"'])
def test_entities_are_never_expanded(tmp_path, entity, encoding):
    path = write_xml(tmp_path, xml_camera("&name;")) / "cameras.xml"
    (tmp_path / "label.txt").write_text("a")
    declared = f"<!DOCTYPE document [<!ENTITY name {entity}>]><document"
    path.write_text(path.read_text().replace("<document", declared), encoding=encoding)
    with pytest.raises(InputError, match="declares a document type or entities"):
        read_capture(tmp_path)


def write_sensors(root, sensors, cameras=None, **options):
    """In place of the usual one."""
    path = write_xml(root, cameras, **options) / "cameras.xml"
    path.write_text(
        re.sub("<sensors>.*</sensors>", f"<sensors>{sensors}</sensors>", path.read_text(), flags=re.S)
    )
    return root


def sensor(number, content="<calibration><f>60</f></calibration>", **properties):
    stated = "".join(f'<property name="{name}" value="{value}"/>' for name, value in properties.items())
    return (
        f'<sensor id="{number}" type="frame"><resolution width="64" height="48"/>{stated}{content}</sensor>'
    )


def test_a_sensor_with_no_calibration_has_its_nominal_focal_length(tmp_path):
    write_sensors(tmp_path, sensor(0, "", pixel_width=0.2, pixel_height=0.25, focal_length=12, fixed="true"))
    capture = read_capture(tmp_path)
    assert intrinsics(capture.views[0].camera) == (60, 48, 32, 24, 64, 48)
    assert "1 sensor with no calibration" in notes_of(capture)


@pytest.mark.parametrize("stated", ["sensor", "camera", "off"])
def test_a_rolling_shutter_is_named(tmp_path, stated):
    motion = "<rolling_shutter><translation>0 0.1 0</translation></rolling_shutter>" * (stated == "camera")
    cameras = xml_camera("a").replace("</camera>", motion + "</camera>")
    write_sensors(tmp_path, sensor(0, rolling_shutter=str(stated == "sensor").lower()), cameras)
    assert ("rolling shutter" in notes_of(read_capture(tmp_path))) == (stated != "off")


def test_a_rigs_secondary_cameras_are_placed_by_their_sensors(tmp_path):
    lens = "<calibration><f>60</f></calibration>"
    to_the_right = "<rotation>0 0 1 0 1 0 -1 0 0</rotation><location>0.5 -0.25 0</location>"
    sensors = (
        sensor(0) + sensor(1, lens + to_the_right) + sensor(2, lens + '<bands><band label="NIR"/></bands>')
    )
    cameras = f"""<camera id="1" sensor_id="1" master_id="0" label="b"/>{xml_camera("a", 'id="0" component_id="0"')}
        <camera id="2" sensor_id="2" master_id="0" label="c"/>
        <camera id="3" sensor_id="0" label="d"/><camera id="4" sensor_id="1" master_id="3" label="e"/>"""
    more, photos = "<transform><scale>2</scale></transform>", [f"{name}.png" for name in "abcde"]
    capture = read_capture(write_sensors(tmp_path, sensors, cameras, more=more, photos=photos))
    assert names_of(capture) == ["a.png", "b.png"]
    np.testing.assert_allclose(capture.views[1].camera.position, [2 * 1.5, 2 * 2, 2 * 3.25])
    np.testing.assert_allclose(capture.views[1].camera.camera_from_world[2, :3], [1, 0, 0], atol=1e-12)
    for words in (
        "Placed 1 secondary camera",
        "other bands of light than the first: c",
        "no transform: d, e",
    ):
        assert words in notes_of(capture)
