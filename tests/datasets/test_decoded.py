import pytest
from PIL import Image, ImageFile

from mottle.datasets import decoded, images
from tests.poses import room


@pytest.fixture
def decodings(monkeypatch):
    """One entry for each picture that is really decoded."""
    seen, prepare = [], ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", lambda image: seen.append(1) or prepare(image))
    return seen


def read(path, draft=None, **options):
    with images.opened(path) as image:
        image.draft(None, draft)
        result = images.decode(image, turned=True, **options)
        return result.size, result.mode, result.tobytes()


@pytest.mark.parametrize(
    ("name", "mode"), [("a.jpg", "RGB"), ("a.png", "P"), ("a.tif", "L"), ("a.png", "RGBA")]
)
def test_a_kept_photo_is_decoded_once_and_is_the_same(tmp_path, decodings, name, mode):
    options = {"transparency": 3} if mode == "P" else {}
    photo = room.photograph(room.pose(0, 0), 0.25).convert(mode)
    photo.save(tmp_path / name, exif=room.exif(orientation=6, film_mm=None), **options)
    expected = read(tmp_path / name)
    with decoded.sharing(100):
        assert read(tmp_path / name, keep=True) == expected
        decodings.clear()
        assert read((tmp_path / name).rename(tmp_path / f"moved-{name}")) == expected and not decodings


@pytest.mark.parametrize("cause", ["another draft", "changed", "no memory", "over"])
def test_otherwise_it_is_decoded_again(tmp_path, decodings, monkeypatch, cause):
    room.photograph(room.pose(0, 0), 0.25).save(path := tmp_path / "a.jpg")
    monkeypatch.setattr(decoded, "free_host_bytes", lambda: 1000 if cause == "no memory" else 10**9)
    with decoded.sharing(100):
        read(path, keep=True)
        if cause == "changed":
            Image.new("RGB", (64, 48)).save(path)
        if cause != "over":
            read(path, (16, 12) if cause == "another draft" else None)
    if cause == "over":
        read(path)
    assert len(decodings) == 2
