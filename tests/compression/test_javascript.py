"""The JavaScript decoder, in Node, against Mottle's own."""

import json
import random
import struct
from pathlib import Path

import pytest

from mottle import InputError, read_scene
from mottle.formats import native
from mottle.formats.scene_file import SceneFile
from tests.compression.coding import FINEST, encode, filming, landscape, resealed
from tests.node_tools import node
from tests.scenes import BASES, moving_gaussians

HERE = Path(__file__).parent
STORED = [
    HERE / "version-1.mottle",
    HERE / "version-2.mottle",
    HERE.parent / "cli" / "release-0.1.0" / "files" / "a.mottle",
]
NAMES = {"log_scales": "logScales", "opacity_logits": "opacityLogits"}


@pytest.fixture
def decode(tmp_path):
    def decode(files):
        """For the bytes of each file: its path, and its `head` and `count` or else an `error`."""
        paths = [tmp_path / f"{index}.mottle" for index in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            path.write_bytes(data)
        node(HERE / "decode.mjs", tmp_path)
        return [(path, json.loads(Path(f"{path}.json").read_bytes())) for path in paths]

    return decode


def assert_same_bits(path, result):
    gaussians = read_scene(path).gaussians
    assert result.get("count") == len(gaussians), result
    assert Path(f"{path}.motion").exists() == (gaussians.motion is not None)
    for name, column in gaussians.drawn_columns().items():
        assert Path(f"{path}.{NAMES.get(name, name)}").read_bytes() == column.numpy().tobytes(), (path, name)


def test_the_stored_files_decode_to_the_same_bits(decode):
    results = decode([path.read_bytes() for path in STORED])
    for path, result in results:
        assert_same_bits(path, result)
    assert results[0][1]["head"]["origin"] == [4e6, -0.25, 0]
    assert results[1][1]["head"]["clip"] == {"frames": 50, "seconds": 2}


def test_new_files_decode_to_the_same_bits(decode):
    files = [native.pack(SceneFile(landscape(1)[:0]), None)]
    for count, degree, lambda_ in ((1, 3, 1e-6), (70, 0, FINEST), (300, 1, 1e-4), (1500, 3, 1e-12)):
        gaussians = landscape(count, degree=degree)
        gaussians.means[5:8] = gaussians.means[0]
        gaussians.means[9:10] = 1e5
        files.append(encode(gaussians, lambda_)[0])
    for basis in BASES.values():
        moving = moving_gaussians(90, basis=basis, degree=0, lifetime=0.06)
        files.append(encode(moving, 1e-9, view_set=filming(8))[0])
    files.append(encode(moving[~moving.still_rows()], 1e-5, view_set=filming(8))[0])
    for path, result in decode(files):
        assert_same_bits(path, result)


def test_it_says_why_it_refuses_a_file(decode):
    data = STORED[0].read_bytes()
    refused = {
        "not a .mottle file": b"ply\n" + data,
        "the length that it declares": data[:-9],
        "checksum": data[:900] + bytes([data[900] ^ 1]) + data[901:],
        "version 3": resealed(data[:8] + struct.pack("<I", 3) + data[12:]),
        'section "NEWS"': resealed(data[:-4] + struct.pack("<4sQ", b"NEWS", 0) + data[-4:]),
        "count of Gaussians": resealed(data.replace(b'"gaussians":330', b'"gaussians":9e7')),
        "Gaussians that it declares": resealed(data.replace(b'"gaussians":330', b'"gaussians":331')),
    }
    skipped = resealed(data[:-4] + struct.pack("<4sQ", b"news", 0) + data[-4:])
    *results, accepted = decode([*refused.values(), skipped])
    for reason, (_, result) in zip(refused, results, strict=True):
        assert reason in result["error"]
    assert_same_bits(*accepted)


def test_damage_behind_a_good_checksum_is_refused_or_read_alike(decode):
    generator, files = random.Random(0), []
    for path in STORED[:2] * 20:
        data = bytearray(path.read_bytes())
        data[generator.randrange(data.index(b"GEOM"), len(data) - 4)] ^= 1 << generator.randrange(8)
        files.append(resealed(bytes(data)))
    for path, result in decode(files):
        if "error" in result:
            assert result["error"].startswith("The .mottle file")
            with pytest.raises(InputError):
                read_scene(path)
        else:
            assert_same_bits(path, result)
