import json
import os
import shutil

import pytest
from PIL import ImageFile

from mottle.datasets import finding, text_files
from mottle.datasets.colmap.reader import find_models
from mottle.datasets.reading import NoPosesError, read_capture
from mottle.errors import InputError
from tests.datasets.captures import (
    frame,
    load,
    names_of,
    notes_of,
    write_colmap,
    write_csv,
    write_llff,
    write_model,
    write_photo,
    write_transforms,
    write_xml,
)


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ([], "nowhere", "does not exist"),
        ([".DS_Store"], ".", "is empty"),
        (["notes.txt"], ".", "neither photos nor camera poses"),
        (["notes.txt"], "notes.txt", "is a file"),
        (["walk.MOV"], "walk.MOV", "is a video"),
        (["walk.zip"], "walk.zip", "Unpack"),
        (["cameras.bin"], "cameras.bin", "Give its folder"),
        (["transforms.json.txt", "a.png"], ".", "Rename it"),
        (["images/a.JPG"], ".", "photos but no camera poses"),
        (["scene.ply", "previews/a.png"], ".", "training run"),
        (["sparse/0/cameras.bin"], ".", "lacks images.bin"),
        (["sparse/images.txt"], ".", "lacks cameras.txt"),
        (["transforms_test.json"], ".", "no transforms_train.json"),
        (["inner/transforms.json"], ".", "holds inner"),
        (["images/a.png", "transforms.json"], "images", "folder above"),
        (["sparse/cameras.bin", "sparse/images.bin"], ".", "it is empty"),
    ],
)
def test_what_is_no_capture_is_told_why(tmp_path, files, given, message):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=message) as error:
        read_capture(tmp_path / given)
    assert str(tmp_path / given) in str(error.value)


def test_reading_decodes_no_pixels_and_writes_nothing(tmp_path, monkeypatch):
    write_colmap(tmp_path, names=["a.png", "b.jpg", "c.webp", "d.bmp"])
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: pytest.fail("decoded a photo"))
    assert len(read_capture(tmp_path).views) == 4
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_model_wins_over_transforms_unless_nerfstudio_left_it(tmp_path):
    write_transforms(tmp_path / "transforms.json", [frame("a")], fl_x=50)
    write_model(tmp_path / "colmap/sparse/0")
    assert read_capture(tmp_path).layout == "transforms.json"
    capture = read_capture(write_colmap(tmp_path))
    assert capture.layout == "COLMAP (binary)"
    assert "not transforms.json" in notes_of(capture)


@pytest.mark.parametrize(
    ("files", "given"),
    [(["a.jpg"], "."), (["day/b.HEIC", "log.csv", "notes.xml"], "."), (["a.MOV"], "a.MOV"), (["a.mp4"], ".")],
)
def test_photos_and_videos_alone_ask_for_poses(tmp_path, files, given):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("name,x,y,alt,yaw,pitch,roll")
    with pytest.raises(NoPosesError, match=r"mottle poses.*mottle train"):
        read_capture(tmp_path / given)


def test_a_model_may_point_to_photos_elsewhere(tmp_path):
    capture, photos = write_colmap(tmp_path / "run"), tmp_path / "Fotos für später"
    (capture / "images").rename(photos)
    write_photo(photos / "masks/a.png")
    (capture / "photos_folder.txt").write_text(f"{photos}\n", encoding="utf-8")
    view = read_capture(capture).views[0]
    assert (view.path, view.mask.path) == (photos / "a.png", photos / "masks/a.png")
    photos.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"photos_folder.txt says .*für später.* If they were moved"):
        read_capture(capture)


def test_of_several_camera_files_one_can_be_given(tmp_path):
    write_csv(write_xml(tmp_path))
    assert "Using cameras.xml, not cameras.csv" in notes_of(read_capture(tmp_path))
    chosen = read_capture(tmp_path / "cameras.csv")
    assert (chosen.layout, read_capture(chosen.path).layout) == ("RealityScan CSV",) * 2


def test_cameras_whose_photos_are_gone_give_way_to_others(tmp_path):
    write_llff(write_colmap(tmp_path), "images_8", ["image000.png", "image001.png"])
    assert read_capture(tmp_path).layout == "COLMAP (binary)"
    shutil.rmtree(tmp_path / "images")
    capture = read_capture(tmp_path)
    assert (capture.layout, "lacks 3 of them" in notes_of(capture)) == ("LLFF", True)


WRITERS = {
    "binary": write_colmap,
    "text": lambda root: write_colmap(root, ".txt"),
    "json": lambda root: write_transforms(root / "transforms.json", [frame("a")], fl_x=50),
    "llff": write_llff,
    "csv": write_csv,
    "xml": write_xml,
}


@pytest.mark.parametrize("layout", WRITERS)
def test_files_and_folders_may_be_in_capitals(tmp_path, layout):
    before = read_capture(WRITERS[layout](tmp_path))
    for path in sorted(tmp_path.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.upper()))
    after = read_capture(tmp_path)
    assert [name.lower() for name in names_of(after)] == names_of(before)
    assert (after.layout, len(after.points)) == (before.layout, len(before.points))


@pytest.mark.parametrize("layout", WRITERS)
def test_too_many_cameras_are_refused_before_any_photo_is_opened(tmp_path, monkeypatch, layout):
    WRITERS[layout](tmp_path)
    monkeypatch.setattr(finding, "MAX_PHOTOS", 0)
    monkeypatch.setattr(finding.images, "opened", None)
    with pytest.raises(InputError, match="over 0 cameras, which is the limit"):
        read_capture(tmp_path)


@pytest.mark.parametrize(
    ("layout", "name"), [("json", "transforms.json"), ("csv", "cameras.csv"), ("xml", "cameras.xml")]
)
def test_a_huge_camera_file_is_refused_by_its_size(tmp_path, layout, name):
    os.truncate(WRITERS[layout](tmp_path) / name, text_files.MAX_DOCUMENT_BYTES + (1 << 20))
    with pytest.raises(InputError, match=f"{name} has 257 MiB"):
        read_capture(tmp_path)


def test_folders_are_listed_no_more_often_for_more_photos(tmp_path, monkeypatch):
    def listings(count):
        root, calls = tmp_path / str(count), []
        write_model(root / "sparse/0", names=[f"{i}.JPG" for i in range(count)])
        for i in range(count):
            write_photo(root / f"images/{i}.png")
            write_photo(root / f"masks/{i}.png")
        with monkeypatch.context() as patch:
            for real in (os.listdir, os.scandir):
                patch.setattr(os, real.__name__, lambda path, real=real: calls.append(path) or real(path))
            assert sum(view.mask is not None for view in read_capture(root).views) == count
        return len(calls)

    assert listings(30) == listings(4) > 0


def test_every_sample_with_photos_loads(shared):
    expected = {
        "data/truck-11": (11, 8143),
        "samples/colmap/maupertuis-text": (4, 1039),
        "samples/transforms/blender-lego": (2, 0),
        "samples/transforms/brush-test": (1, 100),
    }
    for folder, counts in expected.items():
        capture = read_capture(shared / folder)
        assert (len(capture.views), len(capture.points)) == counts
        assert max(load(capture.views[-1], 40)[1].shape) == 40


@pytest.mark.parametrize(
    ("sample", "size", "photos", "views", "points"),
    [
        ("colmap/maupertuis-bin", (192, 108), 4, 4, 1039),
        ("colmap/t265-fisheye-text", (106, 100), 6, 30, 0),
        ("colmap/rig-bin", (128, 96), 12, 12, 50),
        ("colmap/rig-text", (128, 96), 12, 12, 50),
        ("colmap/real-with-frames-bin", None, 7, 7, 495),
        ("transforms/nerfstudio-processed", None, 111, 111, 0),
        ("llff/pose-viewer", (176, 47), 84, 84, 0),
    ],
)
def test_every_sample_without_photos_says_so_and_loads_with_blank_ones(
    shared, tmp_path, sample, size, photos, views, points
):
    source = shared / "samples" / sample
    with pytest.raises(finding.MissingPhotosError, match=f"{photos} photos"):
        read_capture(source)
    for path in source.iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    if models := find_models(source):
        names, camera = [image.name for image in models[0].images], next(iter(models[0].cameras.values()))
        size = size or (camera.width // 16, camera.height // 16)
    elif size is None:
        document = json.loads((source / "transforms.json").read_text())
        names = [each["file_path"].removeprefix("images/") for each in document["frames"]]
        size = document["w"] // 16, document["h"] // 16
    else:
        names = [f"{index:03}.png" for index in range(photos)]
    for name in names:
        write_photo(tmp_path / "images" / name, size)
    capture = read_capture(tmp_path)
    assert (len(capture.views), len(capture.points)) == (views, points)
    assert load(capture.views[0])[1].any()


def test_holdout_takes_every_kth_view_from_the_first(tmp_path):
    capture = read_capture(write_colmap(tmp_path))
    assert [[view.name for view in part] for part in capture.split(2)] == [["b.png"], ["a.png", "c.png"]]
    with pytest.raises(InputError, match="nothing to train on"):
        capture.split(1)


@pytest.mark.parametrize(
    ("file", "given", "kind"),
    [
        ("lod-meta.json", ".", "finished splat scene"),
        ("lod-meta.json", "lod-meta.json", "finished splat scene"),
        ("meta.json", ".", "finished splat scene"),
        ("point_cloud/iteration_30000/point_cloud.ply", ".", "finished splat scene"),
        ("ckpts/ckpt_6999.pt", ".", "PyTorch checkpoint"),
        ("a.ksplat", "a.ksplat", "ksplat scene"),
        ("site.psx", "site.psx", "Metashape project.*Export Cameras"),
        ("sfm_data.json", "sfm_data.json", "openMVG"),
    ],
)
def test_a_scene_or_a_project_is_not_called_photos(tmp_path, file, given, kind):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    starts = {".pt": b"PK\3\4 archive/data.pkl", ".ksplat": b"\0\1"}
    (tmp_path / file).write_bytes(starts.get((tmp_path / file).suffix, b'{"means": {}}'))
    for number in range(3):
        write_photo(tmp_path / (f"renders/{number}.png" if "/" in file else f"{number}/means_l.webp"))
        if "/" not in file:
            (tmp_path / f"{number}/meta.json").write_text('{"means": {}}')
    with pytest.raises(InputError, match=kind) as caught:
        read_capture(tmp_path / given)
    assert not isinstance(caught.value, NoPosesError)


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        ("site.psx", "Metashape"),
        ("site.rsproj", "RealityScan"),
        ("a.xmp", "XMP"),
        ("site.mg", "Meshroom"),
        ("model.nvm", "VisualSFM"),
        ("keyframes/cameras/1.json", "Polycam"),
    ],
)
def test_cameras_that_are_not_read_are_named_and_the_photos_can_still_be_solved(tmp_path, file, kind):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("<xcr:Rotation>")
    write_photo(tmp_path / "a.jpg")
    with pytest.raises(NoPosesError, match=f"{kind}.*does not read.*mottle poses") as caught:
        read_capture(tmp_path)
    assert "no camera poses" not in str(caught.value)
