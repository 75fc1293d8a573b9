import pytest

from mottle.datasets.reading import read_capture
from mottle.datasets.text_files import decode_name
from tests.datasets.captures import (
    frame,
    intrinsics,
    write_colmap,
    write_csv,
    write_transforms,
    write_xml,
    xml_camera,
)

NAME = "café größe.png"
WRITERS = {
    "colmap": lambda root: write_colmap(root, ".txt", names=[NAME]),
    "json": lambda root: write_transforms(root / "transforms.json", [frame(NAME)], fl_x=50),
    "csv": lambda root: write_csv(root, f"{NAME},1,2,3,0,90,0,18,0,0,0,0,0,0,0,0"),
    "xml": lambda root: write_xml(root, xml_camera(NAME), photos=[NAME]),
}


def summary(root):
    capture = read_capture(root)
    (view,) = capture.views
    pose = view.camera.camera_from_world.tolist()
    return view.name, view.path, intrinsics(view.camera), pose, capture.points.tolist(), capture.notes


@pytest.mark.parametrize("layout", WRITERS)
@pytest.mark.parametrize(
    ("encoding", "mark", "newline"),
    [
        ("utf-8", "\ufeff", "\r\n"),
        ("utf-8", "", "\r"),
        ("utf-8", "\n \t\n", "\t\n\n"),
        ("utf-16-le", "\ufeff", "\r\n"),
        ("utf-16-be", "\ufeff", "\n"),
        ("utf-16-le", "", "\n"),
        ("utf-16-be", "", "\n"),
        ("utf-32-le", "\ufeff", "\n"),
        ("cp1252", "", "\r\n"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, layout, encoding, mark, newline):
    clean = summary(WRITERS[layout](tmp_path))
    for path in tmp_path.rglob("*.*"):
        if path.suffix != ".png":
            text = path.read_text(encoding="utf-8").replace(r"caf\u00e9", "café")
            path.write_bytes((mark + text.replace("\n", newline)).encode(encoding))
    assert summary(tmp_path) == clean


@pytest.mark.parametrize("layout", ["colmap", "csv"])
def test_a_file_joined_from_two_encodings_keeps_both_names(tmp_path, layout):
    names = ["été.png", "größe.png"]
    if layout == "csv":
        path = (
            write_csv(tmp_path, *(f"{name},1,2,3,0,90,0,18,0,0,0,0,0,0,0,0" for name in names))
            / "cameras.csv"
        )
    else:
        path = write_colmap(tmp_path, ".txt", names=names) / "sparse/0/images.txt"
    path.write_bytes(path.read_bytes().replace(names[1].encode(), names[1].encode("cp1252")))
    assert [view.name for view in read_capture(tmp_path).views] == sorted(names)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["é", "café", "€.png", "½ °", "São João/œuvre.jpg"])
def test_a_short_name_is_decoded(name, encoding):
    assert decode_name(name.encode(encoding)) == name
