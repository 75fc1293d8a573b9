import numpy as np
import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import CSV_HEADER, intrinsics, lens_pixel, notes_of, write_csv

SHORT = "#name,x,y,alt,heading,pitch,roll,f"


@pytest.mark.parametrize(
    ("angles", "right", "forward"),
    [
        ("0,0,0", (1, 0, 0), (0, 0, -1)),  # a drone that looks down, with north at the top
        ("0,90,0", (1, 0, 0), (0, 1, 0)),
        ("90,90,0", (0, -1, 0), (1, 0, 0)),  # a compass heading
        ("0,90,90", (0, 1, 0), (-1, 0, 0)),
    ],
)
def test_angles_turn_the_camera(tmp_path, angles, right, forward):
    write_csv(tmp_path, f"a.png,500000.125,4500000.25,3,{angles},18", header=SHORT)
    camera = read_capture(tmp_path).views[0].camera
    np.testing.assert_allclose(camera.camera_from_world[[0, 2], :3], [right, forward], atol=1e-12)
    np.testing.assert_allclose(camera.position, [500000.125, 4500000.25, 3], rtol=0, atol=1e-8)
    assert intrinsics(camera) == (32, 32, 32, 24, 64, 48)


@pytest.mark.parametrize(
    "header", [CSV_HEADER, "#name,x,y,alt,yaw,pitch,roll,f_35mm,px_norm,py_norm,k1,k2,k3,k4,t1,t2"]
)
def test_the_lens_is_in_units_of_the_longer_side(tmp_path, header):
    write_csv(tmp_path, "a.png,1,2,3,0,90,0,36,0.03125,-0.0625,0.1,0.2,0.3,0.4,0.01,0.02", header=header)
    radial = 1 + 0.1 / 4 + 0.2 / 16 + 0.3 / 64 + 0.4 / 256
    expected = [34 + 64 * (0.5 * radial + 0.01 * 0.75), 20 + 64 * 0.02 * 0.25]
    assert lens_pixel(read_capture(tmp_path).views[0], (0.5, 0, 1)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";").replace("18.5", "18,5"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace("t2\n", "t2\n,m,m,m,deg,deg,deg,mm\n"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: "Cameras of the north site, 3 May\n,,,\n\n" + text + "\nExported by RealityScan,,\n",
        lambda text: "#cameras 1\n" + text + text.splitlines()[0],
        lambda text: text.replace(",", ", ").replace("\n", ",\n\n"),
        lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.upper().splitlines()),
        lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()),
    ],
    ids=["semicolons", "tabs", "units", "sep", "titles", "joined", "spaced", "quoted", "reordered"],
)
def test_the_file_may_have_been_through_a_spreadsheet(tmp_path, change):
    path = write_csv(tmp_path) / "cameras.csv"
    path.write_text(change(path.read_text()))
    camera = read_capture(tmp_path).views[0].camera
    assert [camera.fx, *camera.position.tolist()] == pytest.approx([18.5 * 64 / 36, 1, 2, 3])


@pytest.mark.parametrize("x", ["1,500,001.25", "1.500.001,25", "1\u00a0500\u00a0001,25", "1'500'001.25"])
def test_digits_may_be_grouped_and_a_space_in_a_name_may_be_unbreakable(tmp_path, x):
    write_csv(tmp_path, "a 1.png,0")
    (tmp_path / "cameras.csv").write_text(
        f"{SHORT.replace(',', ';')}\na\u00a01.png;{x};2;3;0;90;0;18", encoding="utf-8"
    )
    assert float(read_capture(tmp_path).views[0].camera.position[0]) == pytest.approx(1_500_001.25, abs=1e-6)


def test_photos_are_found_in_any_folder_and_a_doubtful_lens_is_noted(tmp_path):
    write_csv(tmp_path, "a.png,1,2,3,0,90,0,30,-0.1", header=SHORT + ",k1")
    (tmp_path / "images").rename(tmp_path / "flight 1")
    capture = read_capture(tmp_path)
    assert (capture.views[0].path.parent.name, "Division" in notes_of(capture)) == ("flight 1", True)


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (SHORT, ["a.png,1,2,3,0,90"], "Line 2 of .* has 6 values, but the header names 8"),
        (SHORT, ["a.png,1,2,high,0,90,0,18"], "Line 2 of .* alt = 'high'"),
        (SHORT, ["a.png,1,2,3,0,90,0,0"], "camera of a.png .* positive"),
        ("#name,x,y,alt,pitch,f", ["a.png,1,2,3,0,18"], "lacks the columns heading, roll"),
        (SHORT, ['a.png,"1,234",2.5,3,0,90,0,18'], "x = '1,234', but .* y = '2.5'"),
        (SHORT[6:], ["a.png,2,3,0,90,0,18"], "lacks the columns name"),
        (SHORT + ",x", ["a.png,1,2,3,0,90,0,18,4"], "column x twice"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, header, rows, message):
    with pytest.raises(InputError, match=message):
        read_capture(write_csv(tmp_path, *rows, header=header))
