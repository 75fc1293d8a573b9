"""Projects whose folders reuse the names of photos. A camera's x tells which flight it belongs to."""

import numpy as np
import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import (
    earth_frame,
    notes_of,
    write_csv,
    write_located_photo,
    write_photo,
    write_xml,
    xml_camera,
)

HEADER = "#name,x,y,alt,heading,pitch,roll,f"


def write_flights(root, **flights):
    for folder, numbers in flights.items():
        for number in numbers:
            write_photo(root / folder / f"DJI_{number}.JPG")


def write_rows(root, rows):
    text = "".join(f"DJI_{number}.JPG,{x},{y},100,0,0,0,18\n" for number, x, y in rows)
    (root / "cameras.csv").write_text(f"{HEADER}\n{text}")
    return root


def places(capture):
    assert all(view.path.as_posix().endswith(view.name) for view in capture.views)
    return {view.name: round(float(view.camera.position[0])) for view in capture.views}


def test_metashapes_groups_name_the_folders(tmp_path):
    write_flights(tmp_path, **{"east/100MEDIA": (1, 2), "west/100MEDIA": (1, 2)})
    groups = "".join(
        f'<group label="{label}">{xml_camera("DJI_1", x=x)}{xml_camera("DJI_2", x=x + 1)}</group>'
        for label, x in (("West", -9), ("East", 8))
    )
    capture = read_capture(write_xml(tmp_path, groups, photos=()))
    assert list(places(capture).values()) == [8, 9, -9, -8] and "by their groups" in notes_of(capture)


@pytest.mark.parametrize("by_name", [False, True], ids=["by flight", "by name"])
@pytest.mark.parametrize("unit", [1, 0.3048])
def test_gps_tells_two_flights_apart(tmp_path, by_name, unit):
    """The flights are 30 m apart, the map's north is off by 3 degrees, and one photo was not aligned."""
    rows, turn = [], np.exp(1j * np.radians(3)) / unit
    for folder, east in (("b", 30), ("a", 0)):
        for number in range(1, 7):
            write_located_photo(
                tmp_path / folder / f"DJI_{number}.JPG", 10 + east / 78_847, 45 + 200 * number / 111_132
            )
            place = (east + 200j * number) * turn + 500_000 + 4_000_000j
            rows += [(number, place.real, place.imag)] * ((folder, number) != ("b", 2))
    expected = {f"{'ba'[index >= 5]}/DJI_{row[0]}.JPG": round(row[1]) for index, row in enumerate(rows)}
    capture = read_capture(write_rows(tmp_path, sorted(rows) if by_name else rows))
    assert places(capture) == expected and "GPS" in notes_of(capture) and "order" not in notes_of(capture)


@pytest.mark.parametrize("placed", [True, False], ids=["geocentric", "references"])
def test_gps_pairs_a_metashape_project_without_groups(tmp_path, placed):
    cameras, (origin, axes) = "", earth_frame(10, 45, 100)
    for folder, east in (("b", 40), ("a", 0)):
        for number in (1, 2):
            longitude = 10 + (east + number) / 78_847
            write_located_photo(tmp_path / folder / f"DJI_{number}.JPG", longitude, 45)
            reference = "" if placed else f'<reference x="{longitude}" y="45" z="100"/>'
            camera = xml_camera(f"DJI_{number}", x=east + number if placed else -east - number)
            cameras += camera.replace("</camera>", reference + "</camera>")
    rotation, translation = (" ".join(map(str, each.ravel())) for each in (axes, origin))
    more = f"<transform><rotation>{rotation}</rotation><translation>{translation}</translation></transform>"
    views = read_capture(write_xml(tmp_path, cameras, more=more * placed, photos=())).views
    east = [
        (view.camera.position.numpy() - origin) @ axes[:, 0] if placed else -view.camera.position[0]
        for view in views
    ]
    assert east == pytest.approx([1, 2, 41, 42])


def test_a_longer_flight_tells_its_folder_by_the_names_that_only_it_has(tmp_path):
    write_flights(tmp_path, a=(1, 2), b=(1, 2, 3))
    capture = read_capture(write_rows(tmp_path, [(1, 21, 0), (2, 22, 0), (3, 23, 0), (1, 11, 0), (2, 12, 0)]))
    assert list(places(capture).values()) == [11, 12, 21, 22, 23] and "order" not in notes_of(capture)


@pytest.mark.parametrize("by_name", [False, True], ids=["by flight", "by name"])
def test_with_nothing_else_the_order_is_used_and_named(tmp_path, by_name):
    write_flights(tmp_path / "images", day2=(1, 2, 3), day10=(1, 2, 3))
    rows = [(number, 10 * day + number, 0) for day in (2, 10) for number in (1, 2, 3)]
    capture = read_capture(write_rows(tmp_path, sorted(rows) if by_name else rows))
    assert list(places(capture).values()) == [101, 102, 103, 21, 22, 23] and "order alone" in notes_of(
        capture
    )


def test_a_photo_of_another_shape_is_no_rival(tmp_path):
    write_photo(tmp_path / "images/crops/a.png", (20, 20))
    capture = read_capture(write_xml(tmp_path, photos=["whole/a.png"]))
    assert capture.views[0].path.parent.name == "whole"


def test_one_flight_is_not_guessed_among_two_folders(tmp_path):
    write_flights(tmp_path, a=(1, 2), b=(1, 2))
    with pytest.raises(
        InputError, match=r"reuse the names .* a.DJI_1.JPG, b.DJI_1.JPG. Put the folder before"
    ):
        read_capture(write_rows(tmp_path, [(1, 0, 0), (2, 1, 0)]))


def test_two_cameras_for_one_photo_are_still_refused(tmp_path):
    with pytest.raises(InputError, match=r"several cameras for a\.png"):
        read_capture(write_csv(tmp_path, "a.png,1,2,3,0,90,0,18", "a.png,4,2,3,0,90,0,18", header=HEADER))
