"""The .mottle container: what it refuses, and what later releases must keep reading."""

import hashlib
import json
import random
import struct
import tracemalloc
from pathlib import Path

import pytest

from mottle import InputError
from mottle.formats import native
from mottle.formats.reading import read_scene
from mottle.scene.motion import Basis, Clip
from tests.compression import specified
from tests.compression.coding import FINEST, encode, filming, landscape, resealed
from tests.scenes import BASES, moving_gaussians


@pytest.fixture(scope="module")
def data():
    return encode(landscape(100, degree=1), 1e-7)[0]


@pytest.fixture(scope="module")
def moving_data():
    return encode(moving_gaussians(30, basis=Basis("fourier", 2, 1), degree=0), 1e-6, view_set=filming(8))[0]


@pytest.fixture(params=[10**9, 1], ids=["torch", "compiled"])
def either_decoder(request, monkeypatch):
    monkeypatch.setattr(native, "FEWEST_COMPILED", request.param)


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


@pytest.mark.usefixtures("either_decoder")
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


@pytest.mark.usefixtures("either_decoder")
def test_a_damaged_moving_file_is_refused(moving_data, read):
    choices, refused = random.Random(0), 0
    for _ in range(40):
        damaged, at = (
            bytearray(moving_data),
            choices.randrange(moving_data.index(b"MOVE"), len(moving_data) - 4),
        )
        damaged[at] ^= choices.randrange(1, 256)
        for each in (bytes(damaged), moving_data[:at]):
            with pytest.raises(InputError, match=r"scene\.mottle is a damaged"):
                read(each)
        try:
            assert len(read(resealed(bytes(damaged))).gaussians) == 30
        except InputError:
            refused += 1
    assert refused > 35


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"moving": {"gaussians": 0}}, "more Gaussians than it declares"),
        ({"gaussians": 0}, "more Gaussians than it declares"),
        ({"moving": {"gaussians": 50_000_000}}, "decompression bomb"),
        ({"moving": {"gaussians": 24}}, "'corner' is missing"),
        ({"moving": None}, "is a damaged"),
        ({"basis": {"kind": "splines", "terms": 2, "turns": 1}}, "basis of motion"),
        ({"basis": {"kind": "fourier", "terms": 10**9, "turns": 1}}, "basis of motion"),
        ({"basis": {"kind": "fourier", "terms": 2.0, "turns": 1}}, "whole numbers"),
        ({"basis": {"kind": "fourier", "terms": 3, "turns": 1}}, "is a damaged"),
        ({"basis": {"kind": "fourier", "terms": 2, "turns": 0}}, "is a damaged"),
        ({"clip": {"frames": 5, "seconds": float("nan")}}, "its clip"),
    ],
)
def test_a_false_header_of_motion_is_refused(moving_data, read, changes, message):
    with pytest.raises(InputError, match=message):
        read(with_head(moving_data, **changes))


def test_later_additions_are_skipped_or_refused_as_their_name_says(data, read):
    scene = read(with_section(with_head(data, duration=2.5), b"move", b"anything"))
    assert len(scene.gaussians) == 100 and "'move'" in scene.notes[0]
    with pytest.raises(InputError, match=r"'MOVE'.*Upgrade"):
        read(with_section(data, b"MOVE", b"anything"))
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        read(resealed(data[:8] + struct.pack("<I", 3) + data[12:]))


@pytest.mark.parametrize(("count", "degree", "lambda_"), [(1, 3, 1e-6), (70, 0, FINEST), (300, 2, 1e-8)])
@pytest.mark.usefixtures("either_decoder")
def test_files_are_as_specified(read, count, degree, lambda_):
    gaussians = landscape(count, degree=degree)
    gaussians.means[5:8] = gaussians.means[0]
    assert_as_specified(data := encode(gaussians, lambda_)[0], read(data).gaussians)


@pytest.mark.parametrize("basis", BASES.values(), ids=BASES)
@pytest.mark.usefixtures("either_decoder")
def test_moving_files_are_as_specified(read, basis):
    gaussians = moving_gaussians(45, basis=basis, degree=0, lifetime=0.06)
    assert_as_specified(data := encode(gaussians, 1e-9, view_set=filming(16))[0], read(data).gaussians)


@pytest.mark.parametrize("lambda_", [FINEST, 1e-8])
def test_both_decoders_agree_on_a_file_of_many_blocks(read, monkeypatch, lambda_):
    data = encode(landscape(3001), lambda_)[0]
    plain = read(data).gaussians
    monkeypatch.setattr(native, "FEWEST_COMPILED", 1)
    assert digest(read(data).gaussians) == digest(plain)


def digest(gaussians):
    values = b"".join((column + 0).numpy().tobytes() for column in gaussians.columns().values())  # no -0
    return hashlib.sha256(values).hexdigest()


@pytest.mark.usefixtures("either_decoder")
def test_a_file_of_version_1_decodes_as_it_always_has():
    """Never replace this file or this digest: users have such files."""
    path = Path(__file__).with_name("version-1.mottle")
    gaussians = read_scene(path).gaussians
    assert digest(gaussians) == "57d8a0984fce426f8abbf121038bb10546d3b76dc96e0a23aa606187d9c01dfc"
    assert (len(gaussians), gaussians.origin) == (330, (4e6, -0.25, 0.0))
    assert_as_specified(path.read_bytes(), gaussians)


@pytest.mark.usefixtures("either_decoder")
def test_a_file_of_version_2_decodes_as_it_always_has():
    """Never replace this file or this digest: users have such files."""
    path = Path(__file__).with_name("version-2.mottle")
    gaussians = read_scene(path).gaussians
    assert digest(gaussians) == "4cb1ef3ac63999c7d4cac676d3f49e8c83a3fb2568f85cef8693d5b21d190669"
    assert (len(gaussians), int(gaussians.still_rows().sum())) == (200, 40)
    assert (gaussians.basis, gaussians.clip) == (Basis("fourier", 3, 2), Clip(50, 2.0))
    assert_as_specified(path.read_bytes(), gaussians)


def assert_as_specified(data, gaussians):
    for name, column in specified.decode(data).items():
        assert column.dtype == "float32" and (getattr(gaussians, name).numpy() == column).all(), name
