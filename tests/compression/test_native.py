"""The .mottle container: what it refuses, and what later releases must keep reading."""

import hashlib
import json
import random
import struct
import tracemalloc
from pathlib import Path

import pytest

from mottle import InputError
from mottle.compression.reading import read_scene
from tests.compression import specified
from tests.compression.coding import FINEST, encode, landscape, resealed


@pytest.fixture(scope="module")
def data():
    return encode(landscape(100, degree=1), 1e-7)[0]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "scene.mottle").write_bytes(data)
        return read_scene(tmp_path / "scene.mottle")

    return read


def with_section(data, name, content):
    return resealed(data[:-4] + struct.pack("<4sQ", name, len(content)) + content + bytes(4))


def with_head(data, **changes):
    (length,) = struct.unpack_from("<Q", data, 24)
    head = json.dumps(json.loads(data[32 : 32 + length]) | changes).encode()
    return resealed(data[:24] + struct.pack("<Q", len(head)) + head + data[32 + length :])


def test_any_flipped_byte_is_refused(data, read):
    choices = random.Random(0)
    for at in range(len(data)):
        with pytest.raises(InputError, match=r"scene\.mottle is a damaged"):
            read(data[:at] + bytes([data[at] ^ choices.randrange(1, 256)]) + data[at + 1 :])


def test_any_truncation_or_addition_is_refused(data, read):
    for damaged in (*(data[:length] for length in range(1, len(data))), data + b"\0"):
        with pytest.raises(InputError, match=r"scene\.mottle is a damaged"):
            read(damaged)


def test_damage_behind_a_valid_checksum_is_refused_or_harmless(data, read):
    choices, refused = random.Random(0), 0
    for _ in range(60):
        damaged = bytearray(data)
        damaged[choices.randrange(20, len(data) - 4)] ^= choices.randrange(1, 256)
        try:
            assert len(read(resealed(bytes(damaged))).gaussians) == 100
        except InputError:
            refused += 1
    assert refused > 45  # a changed digit of the cube is the kind that passes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gaussians": 99}, "more Gaussians than it declares"),
        ({"gaussians": 1_000_000}, "declares 1,000,000"),
        ({"gaussians": 50_000_000}, "decompression bomb"),
        ({"gaussians": -1}, "count of Gaussians"),
        ({"sh_degree": 40}, "SH degree"),
        ({"side": 0}, "not a cube"),
    ],
)
def test_a_false_header_is_refused_before_memory_is_spent_on_it(data, read, changes, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read(with_head(data, **changes))
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_later_additions_are_skipped_or_refused_as_their_name_says(data, read):
    scene = read(with_section(with_head(data, duration=2.5), b"move", b"anything"))
    assert len(scene.gaussians) == 100 and "'move'" in scene.notes[0]
    with pytest.raises(InputError, match=r"'MOVE'.*Upgrade"):
        read(with_section(data, b"MOVE", b"anything"))
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        read(resealed(data[:8] + struct.pack("<I", 2) + data[12:]))


@pytest.mark.parametrize(("count", "degree", "price"), [(1, 3, 1e-6), (70, 0, FINEST), (300, 2, 1e-8)])
def test_files_are_as_specified(read, count, degree, price):
    gaussians = landscape(count, degree=degree)
    gaussians.means[5:8] = gaussians.means[0]
    assert_as_specified(data := encode(gaussians, price)[0], read(data).gaussians)


def test_a_file_of_version_1_decodes_as_it_always_has():
    """Never replace this file or this digest: users have such files."""
    path = Path(__file__).with_name("version-1.mottle")
    gaussians = read_scene(path).gaussians
    values = b"".join((column + 0).numpy().tobytes() for column in gaussians.columns().values())  # no -0
    assert (
        hashlib.sha256(values).hexdigest()
        == "57d8a0984fce426f8abbf121038bb10546d3b76dc96e0a23aa606187d9c01dfc"
    )
    assert (len(gaussians), gaussians.origin) == (330, (4e6, -0.25, 0.0))
    assert_as_specified(path.read_bytes(), gaussians)


def assert_as_specified(data, gaussians):
    for name, column in specified.decode(data).items():
        assert column.dtype == "float32" and (getattr(gaussians, name).numpy() == column).all(), name
