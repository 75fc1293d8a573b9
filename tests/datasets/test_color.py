"""The stored values are worked out from the standards' matrices, with none of the code under test."""

import struct

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from mottle.datasets.reading import read_capture
from mottle.datasets.video.decoding import first_still
from tests.datasets.captures import decode_photo, layers, load, notes_of, write_model

CORAL = (220, 90, 80)


def stored_as(matrix, gamma=None):
    """CORAL in the space into which `matrix` takes linear sRGB."""
    light = np.array(matrix) @ ((np.array(CORAL) / 255 + 0.055) / 1.055) ** 2.4
    signal = light ** (1 / gamma) if gamma else 1.055 * light ** (1 / 2.4) - 0.055
    return tuple(np.rint(255 * signal).astype(int).tolist())


IN_P3 = stored_as([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
IN_2020 = stored_as([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
IN_ADOBE = stored_as([[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]], 2.2)
# Red, green and blue in XYZ under D50, as Apple's and Adobe's own profiles list them.
P3 = (0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)
ADOBE = (0.60974, 0.31111, 0.01947), (0.20528, 0.62567, 0.06087), (0.14919, 0.06322, 0.74457)


def profile(colorants=P3, gamma=None, *, grey=False):
    """LittleCMS's profile of sRGB, with other numbers written over its own."""
    data = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    tags = dict(struct.unpack_from(">4sI", data, 132 + 12 * index) for index in range(data[131]))
    for tag, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), colorants, strict=True):
        struct.pack_into(">3i", data, tags[tag] + 8, *(round(65536 * value) for value in xyz))
    if gamma:
        struct.pack_into(">H2xi", data, tags[b"rTRC"] + 8, 0, round(65536 * gamma))  # the three share it
    return bytes(data.replace(b"RGB XYZ ", b"GRAYXYZ ").replace(b"rTRC", b"kTRC") if grey else data)


def is_near(found, expected, levels=3):
    """Rounding to Y'CbCr and back takes up to 3 levels. Unconverted, CORAL is off by 15 or more."""
    return np.abs(np.subtract(found, expected, dtype=int)).max() <= levels


def loaded(folder, name, color, mode="RGB", **options):
    Image.new(mode, (64, 48), color).save(folder / name, **options)
    write_model(folder, names=[name], points=[])
    capture = read_capture(folder)
    return load(capture.views[0])[1][24, 32], notes_of(capture)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "a.avif", "a.heic"])
@pytest.mark.parametrize(
    ("stored", "icc"), [(IN_P3, profile()), (IN_ADOBE, profile(ADOBE, 2.2))], ids=["P3", "Adobe"]
)
def test_a_profile_is_applied(tmp_path, name, stored, icc):
    if name == "a.heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    color, notes = loaded(
        tmp_path,
        name,
        stored,
        icc_profile=icc,
        quality=100,
        **{"a.tif": {"compression": "jpeg"}}.get(name, {}),
    )
    assert is_near(color, CORAL, 1 if name == "a.png" else 3), color
    assert "1 photo are converted to sRGB" in notes


@pytest.mark.parametrize(
    ("stored", "icc"),
    [((94, 197, 82), profile()), ((115, 199, 76), profile(ADOBE, 2.2))],
    ids=["P3", "Adobe"],
)
def test_a_saturated_green_comes_back(tmp_path, stored, icc):
    # Its red is on the steep part of sRGB's curve, where half a stored level is three.
    assert is_near(loaded(tmp_path, "a.png", stored, icc_profile=icc)[0], (30, 200, 60))


@pytest.mark.parametrize(("primaries", "stored"), [(12, IN_P3), (9, IN_2020), (1, CORAL)])
@pytest.mark.parametrize("name", ["a.png", "a.heic", "a.avif"])
def test_code_points_are_applied(tmp_path, name, primaries, stored):
    options = {"quality": 100}
    if name == "a.png":
        options["pnginfo"] = PngInfo()
        options["pnginfo"].add(b"cICP", bytes([primaries, 13, 0, 1]))
    elif name == "a.heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
        options |= {"color_primaries": primaries, "transfer_characteristics": 13, "full_range_flag": 1}
    loaded(tmp_path, name, stored, **options)
    if name == "a.avif":
        data = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(data.replace(b"nclx\0\1", b"nclx\0" + bytes([primaries])))
    assert is_near(decode_photo(tmp_path / name)[24, 32], CORAL)


def test_an_hdr_photo_is_tone_mapped(tmp_path):
    chunks = PngInfo()
    chunks.add(b"cICP", bytes([9, 16, 0, 1]))
    # 97 / 255 of PQ is 26 nits, which is 0.128 of the white of paper.
    assert is_near(loaded(tmp_path, "a.png", (97, 97, 97), pnginfo=chunks)[0], (100, 100, 100), 1)


@pytest.mark.parametrize(("gamma", "expected"), [(100_000, 188), (45_455, 128)])
def test_a_pngs_gamma_is_applied_unless_it_stands_for_srgb(tmp_path, gamma, expected):
    chunks = PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", gamma))
    assert loaded(tmp_path, "a.png", (128, 128, 128), pnginfo=chunks)[0].tolist() == [expected] * 3


@pytest.mark.parametrize(("index", "expected"), [("R03", CORAL), ("R98", IN_ADOBE)])
def test_a_camera_set_to_adobe_rgb_says_so_in_exif(tmp_path, index, expected):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: index}}
    assert is_near(loaded(tmp_path, "a.jpg", IN_ADOBE, exif=exif, quality=100)[0], expected)


def test_a_grey_profile_is_applied_to_grey_pixels_only(tmp_path):
    linear = profile(gamma=1.0, grey=True)
    assert loaded(tmp_path, "a.png", 128, "L", icc_profile=linear)[0].tolist() == [188] * 3
    assert loaded(tmp_path, "a.png", CORAL, icc_profile=linear)[0].tolist() == list(CORAL)


@pytest.mark.parametrize("icc", ["srgb", "damaged"])
def test_srgb_or_a_damaged_profile_changes_no_pixel(tmp_path, icc):
    data = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    color, notes = loaded(tmp_path, "a.png", CORAL, icc_profile=data if icc == "srgb" else data[:140])
    assert tuple(color) == CORAL
    assert ("converted" in notes, "cannot be read" in notes) == (False, icc == "damaged")


def test_alpha_and_masks_are_no_colours(tmp_path):
    linear = profile(gamma=1.0)
    mask = Image.new("RGB", (64, 48), "white")
    mask.paste((100, 100, 100), (0, 0, 8, 48))  # black as a number, and bright as light
    mask.save(tmp_path / "a.mask.png", icc_profile=linear)
    loaded(tmp_path, "a.png", (*IN_P3, 128), "RGBA", icc_profile=profile())
    photo = layers(read_capture(tmp_path).views[0])
    assert (photo.alpha == 128).all() and is_near(photo.color[0, 0], np.array(CORAL) // 2, 1)
    assert photo.keep[0].tolist() == [0] * 8 + [255] * 56


def write_clip(path, pixels, luma=(0.2126, 0.0722), matrix=None, **tags):
    """One lossless frame, turned into Y'CbCr with the weights `luma` of red and blue."""
    red, green, blue = np.moveaxis(np.asarray(pixels) / 255, -1, 0)
    y = luma[0] * red + (1 - sum(luma)) * green + luma[1] * blue
    planes = 16 + 219 * y, 128 + 112 * (blue - y) / (1 - luma[1]), 128 + 112 * (red - y) / (1 - luma[0])
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0", "preset": "ultrafast"})
        stream.height, stream.width, stream.pix_fmt = *y.shape, "yuv444p"
        frame = av.VideoFrame.from_ndarray(np.rint(planes).astype(np.uint8), "yuv444p")
        for key, value in tags.items():
            setattr(stream.codec_context, key, value)
            setattr(frame, key, value)
        if matrix:
            a, b, c, d = (65536 * value for value in matrix)
            stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)


@pytest.mark.parametrize(
    ("size", "stored", "luma", "tags"),
    [
        ((1280, 720), CORAL, BT709, {}),
        ((720, 1280), CORAL, BT709, {}),
        ((720, 576), CORAL, BT601, {}),
        ((1280, 720), CORAL, BT601, {"colorspace": 6}),
        ((64, 48), CORAL, BT709, {"colorspace": 1, "color_primaries": 1, "color_trc": 1}),
        ((64, 48), IN_P3, BT709, {"colorspace": 1, "color_primaries": 12, "color_trc": 1}),
        ((64, 48), IN_2020, BT2020, {"colorspace": 9, "color_primaries": 9, "color_trc": 14}),
        ((64, 48), IN_2020, BT2020, {"color_primaries": 9}),
    ],
)
def test_a_video_has_the_colours_that_a_player_shows(tmp_path, size, stored, luma, tags):
    path = write_clip(tmp_path / "a.mp4", np.full((*size[::-1], 3), stored), luma, **tags)
    color = first_still(path).picture().getpixel((9, 9))
    assert is_near(color, CORAL), color


@pytest.mark.parametrize(
    "matrix",
    [(x, 0, 0, y) for x in (1, -1) for y in (1, -1)] + [(0, x, y, 0) for x in (1, -1) for y in (1, -1)],
)
def test_a_clip_is_turned_and_mirrored_by_its_display_matrix(tmp_path, matrix):
    pixels = np.zeros((48, 64, 3))
    pixels[4:8, 10:14] = 255  # 20 left of the centre, and 18 above it
    still = first_still(write_clip(tmp_path / "a.mp4", pixels, matrix=matrix))
    shown = np.array(still.picture())[..., 0]
    found = np.argwhere(shown > 128).mean(axis=0)[::-1] + 0.5 - np.divide(still.size, 2)
    assert found.tolist() == (np.array([-20, -18]) @ np.reshape(matrix, (2, 2))).tolist()
