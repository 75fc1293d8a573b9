import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from mottle.datasets import images
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import decode_photo, load, write_model

DEEP = np.random.default_rng(0).integers(65536, size=(8, 16, 4), dtype=np.uint16)


def png(width, height, color_type, rows):
    """A 16-bit PNG, which Pillow cannot write in colour."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, color_type, 0, 0, 0)]
    chunks += [
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows)),
        b"IEND",
    ]
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff(pixels):
    """An uncompressed 16-bit RGB TIFF."""
    data, (height, width, _) = pixels.astype("<u2").tobytes(), pixels.shape
    tags = {256: width, 257: height, 258: 16, 259: 1, 262: 2, 273: 8, 277: 3, 278: height, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return (
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("rgb.png", png(16, 8, 2, DEEP[..., :3]), DEEP[..., :3]),
        ("rgba.png", png(16, 8, 6, DEEP), DEEP[..., :3] * (DEEP[..., 3:] / 65535)),
        ("grey.png", png(16, 8, 0, DEEP[..., 0]), DEEP[..., :1]),
        ("grey-alpha.png", png(16, 8, 4, DEEP[..., :2]), DEEP[..., :1] * (DEEP[..., 1:2] / 65535)),
        ("rgb.tif", tiff(DEEP[..., :3]), DEEP[..., :3]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sixteen_bits_span_the_same_range_as_eight(tmp_path, name, data, expected):
    (tmp_path / name).write_bytes(data)
    errors = decode_photo(tmp_path / name) - expected / 257
    # Colour and alpha each come out within one level.
    assert np.abs(errors).max() < (2.5 if "a.png" in name else 1) and abs(errors.mean()) < 0.15


def test_a_photo_is_decoded_as_stored_or_upright(tmp_path):
    pixels, exif = (DEEP[..., :3] >> 8).astype(np.uint8), Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(decode_photo(tmp_path / "a.png"), pixels)
    np.testing.assert_array_equal(decode_photo(tmp_path / "a.png", upright=True), np.rot90(pixels))


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg"])
def test_heic_is_read_whatever_its_name(tmp_path, name):
    pixels = np.full((48, 64, 3), (200, 100, 50), np.uint8)
    pixels[:16] = 0
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(pixels)).save(tmp_path / name, quality=95)
    write_model(tmp_path, names=[name])
    assert np.abs(load(read_capture(tmp_path).views[0])[1] - pixels.astype(int)).mean() < 3


@pytest.mark.parametrize(
    ("name", "hint"), [("a.heic", r"mottle\[heic\]"), ("a.NEF", "RAW photo. Develop"), ("a.exr", "oiiotool")]
)
def test_a_format_without_a_decoder_gets_a_hint(tmp_path, monkeypatch, name, hint):
    monkeypatch.setattr(images, "_can_read_heic", lambda: False)
    write_model(tmp_path, names=[name])
    # A RAW file starts with a thumbnail that could be taken for the photo.
    (tmp_path / name).write_bytes(tiff(DEEP[..., :3]) if "RAW" in hint else b"no decoder knows this")
    with pytest.raises(InputError, match=hint):
        read_capture(tmp_path)


@pytest.mark.parametrize("side", [15_900, 2**30])
def test_a_huge_photo_is_refused_by_its_header(tmp_path, side):
    (tmp_path / "a.png").write_bytes(png(side, side, 2, []))
    with pytest.raises(InputError, match="over 250 megapixels"):
        decode_photo(tmp_path / "a.png")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(12_000, 9_000), (16_320, 12_240)], ids=["108", "200"])
def test_a_phones_largest_photos_are_read_without_a_warning(tmp_path, size):
    Image.new("L", size, 90).save(tmp_path / "a.jpg")
    write_model(tmp_path, names=["a.jpg"])
    limit = Image.MAX_IMAGE_PIXELS
    photo = load(read_capture(tmp_path).views[0], 64)[1]
    assert photo.shape == (48, 64, 3) and (photo == 90).all()
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_turned_jpeg_that_is_decoded_small_stays_in_place(tmp_path, orientation):
    """Its sides are no multiples of 8, so the decoder pads them."""
    pixels, exif = np.zeros((201, 329), np.uint8), Image.Exif()
    pixels[40:120, 80:200], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif, quality=100)
    write_model(tmp_path, names=["a.jpg"], size=(201, 329))
    photo = load(read_capture(tmp_path).views[0], 20)[1][..., 0]
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))
    assert np.abs(photo - np.array(upright.resize(photo.shape[::-1]), int)).max() < 20
