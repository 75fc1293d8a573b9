import math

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
