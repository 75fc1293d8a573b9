import struct
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from mottle import InputError
from mottle.cli.image import psnr_of
from mottle.imaging.decoding import ImageDecoder
from mottle.imaging.file import read_splat_image, write_splat_image
from tests.imaging.pictures import picture

STORED = Path(__file__).with_name("version-1.mimg")  # stands for what users have; never write it again


def resealed(data):
    return data[:-4] + struct.pack("<I", zlib.crc32(data[:-4]))


def changed(data, at, value):
    return data[:at] + bytes([value]) + data[at + 1 :]


def test_a_stored_file_still_shows_its_picture():
    assert psnr_of(ImageDecoder(read_splat_image(STORED)).decode().numpy(), picture()) > 36


@pytest.mark.parametrize("count", [0, 1, 100])
def test_codes_come_back_exactly(tmp_path, count):
    image = read_splat_image(STORED)
    codes = image.codes[:, :count].clone()
    codes[5, :1], codes[6, :1] = 2**31 - 1, -(2**31)
    write_splat_image(replace(image, codes=codes), tmp_path / "a.mimg")
    again = read_splat_image(tmp_path / "a.mimg")
    assert again.codes.equal(codes) and (again.base, again.steps) == (image.base, image.steps)


def test_damage_is_refused_and_a_newer_version_named(tmp_path):
    data, path = STORED.read_bytes(), tmp_path / "a.mimg"
    for at in range(0, len(data), 7):
        for damaged in (data[:at], changed(data, at, data[at] ^ 4)):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=r"a\.mimg is a damaged"):
                read_splat_image(path)
    path.write_bytes(resealed(changed(data, 8, 2)))
    with pytest.raises(InputError, match="version 2, from a newer Mottle"):
        read_splat_image(path)


def test_nonsense_under_a_good_checksum_is_refused_or_finite(tmp_path):
    data, path = STORED.read_bytes(), tmp_path / "a.mimg"
    for at in range(20, 100):
        for value in (0, 0x7F, 0xFF):
            path.write_bytes(resealed(changed(data, at, value)))
            with suppress(InputError):
                assert all(each.isfinite().all() for each in read_splat_image(path).gaussians())
