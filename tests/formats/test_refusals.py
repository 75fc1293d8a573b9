"""Damaged and oversized files."""

import gzip
import io
import json
import random
import re
import struct
import subprocess
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import torch
import zstandard
from PIL import Image

from mottle import InputError
from mottle.export.exporting import export_scene
from mottle.formats.ply.vertices import write_ply, write_point_cloud
from mottle.formats.reading import read_scene
from tests.scenes import random_gaussians

NAMES = ("a.ply", "a.compressed.ply", "a.splat", "a.spz", "v4.spz", "a.sog", "a.glb", "a.html")
MEMORY_CAP = 2_000_000_000

READ_UNDER_CAP = f"""
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP}, {MEMORY_CAP}))
from mottle import InputError
from mottle.formats.reading import read_scene
for path in sys.argv[1:]:
    try:
        print(len(read_scene(path).gaussians), "Gaussians")
    except InputError as error:
        print(error)
"""


def end_of_scene(name, data):
    """A page goes on with its viewer, without which its scene can still be read."""
    return data.index(b'<script id="viewer"') - 10 if name == "a.html" else len(data)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    """The bytes of one scene in every format."""
    folder, scene = tmp_path_factory.mktemp("good"), random_gaussians(101, degree=1)
    reports = [export_scene(scene, folder / name, spz_version=4 if "v4" in name else 3) for name in NAMES]
    return {report.path.name: report.path.read_bytes() for report in reports}


def refusal(tmp_path, data, name="scene"):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError) as caught:
        read_scene(tmp_path / name)
    assert str(tmp_path / name) in str(caught.value)
    return str(caught.value)


def spz_header(count, version=3, streams=0):
    return struct.pack("<4sIIBBBB", b"NGSP", version, count, 0, 12, 0, streams)


def changed_sog(data, files=None, **fields):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as new:
        meta = json.dumps(json.loads(old.read("meta.json")) | fields)
        contents = {name: old.read(name) for name in old.namelist()} | {"meta.json": meta} | (files or {})
        for name, content in contents.items():
            new.writestr(name, content)
    return stream.getvalue()


def changed_glb(data, change):
    (size,) = struct.unpack_from("<I", data, 12)
    document = json.loads(data[20 : 20 + size])
    change(document)
    text = json.dumps(document).encode()
    return (
        struct.pack("<4sIII4s", b"glTF", 2, len(data) - size + len(text), len(text), b"JSON")
        + text
        + data[20 + size :]
    )


def huge_webp():
    """A one-colour image needs no bits per pixel, so its header can claim any size."""
    stream = io.BytesIO()
    Image.new("RGB", (4, 4)).save(stream, "WEBP", lossless=True)
    data = bytearray(stream.getvalue())
    struct.pack_into("<I", data, 21, 16382 | 16382 << 14)
    return bytes(data)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every allocation against the limit")
def test_refusals_need_less_than_2_gb(good, tmp_path):
    zeros = gzip.compress(bytes(1 << 24)) * 256  # 4 GiB
    zstd_zeros = zstandard.compress(bytes(1 << 24)) * 256
    sizes = [90_000_000 * size for size in (9, 1, 3, 3, 4)]
    v4_table = struct.pack("<I12x", 32) + b"".join(
        struct.pack("<QQ", len(zstd_zeros), size) for size in sizes
    )
    trillion = b"element vertex 1000000000000"
    ascii_ply = b"ply\nformat ascii 1.0\n" + trillion + b"\nproperty float x\nend_header\n1\n"
    write_point_cloud(tmp_path / "cloud", np.zeros((9, 3)), np.zeros((9, 3), np.uint8))
    cases = {
        "whole": (good["a.sog"], "101 Gaussians"),
        "cloud": ((tmp_path / "cloud").read_bytes(), "point cloud with too few points"),
        **{
            f"half-{name}": (data[: end_of_scene(name, data) // 2], "ends|truncated|whole")
            for name, data in good.items()
        },
        "ply-count": (good["a.ply"].replace(b"element vertex 101", trillion), "claims 1,000,000,000,000"),
        "packed-count": (
            good["a.compressed.ply"].replace(b"element vertex 101", trillion),
            "claims 1,000,000,",
        ),
        "ascii-count": (ascii_ply, "claims 1,000,000,000,000"),
        "spz-count": (gzip.compress(spz_header(2**32 - 1)), "claims 4,294,967,295"),
        "sog-count": (changed_sog(good["a.sog"], count=10**12), "claims 1,000,000,000,000"),
        "glb-count": (
            changed_glb(good["a.glb"], lambda document: document["accessors"][0].update(count=10**12)),
            "claims 1,000,000,000,000",
        ),
        "gzip-bomb": (zeros, "not an SPZ scene"),
        "spz-bomb": (gzip.compress(spz_header(90_000_000)) + zeros, "decompression bomb"),
        "spz-tail-bomb": (gzip.compress(spz_header(10)) + zeros, "decompression bomb"),
        "v4-bomb": (spz_header(90_000_000, 4, 5) + v4_table + zstd_zeros * 5, "decompression bomb"),
        "v4-table-bomb": (spz_header(10, 4, 5) + v4_table + zstd_zeros * 5, "decompression bomb"),
        "zip-bomb": (changed_sog(good["a.sog"], {"quats.webp": bytes(1 << 25)}), "decompression bomb"),
        "webp-bomb": (changed_sog(good["a.sog"], {"quats.webp": huge_webp()}), "decompression bomb"),
        "palette-bomb": (
            changed_sog(good["a.sog"], {"shN_centroids.webp": huge_webp()}),
            "16383 pixels wide",
        ),
    }
    for name, (data, _) in cases.items():
        (tmp_path / name).write_bytes(data)
    result = subprocess.run(
        [sys.executable, "-c", READ_UNDER_CAP, *cases], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    for (name, (_, pattern)), line in zip(cases.items(), result.stdout.splitlines(), strict=True):
        assert re.search(pattern, line), f"{name}: {line}"


@pytest.mark.parametrize("name", NAMES)
def test_a_file_cut_anywhere_is_refused(good, tmp_path, name):
    data = good[name]
    end = end_of_scene(name, data)
    for size in [*range(40), *range(40, end, 97), end - 1]:
        if name != "a.splat" or size % 32:  # which has no count to check against
            refusal(tmp_path, data[:size])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_changed_bytes_give_a_scene_or_a_message(good, tmp_path, name):
    generator = random.Random(0)
    for _ in range(100):
        data = bytearray(good[name])
        for _ in range(2):  # mostly in the header, and often a digit
            data[int(len(data) * generator.random() ** 4)] = generator.choice(
                [*b"09-", generator.randrange(256)]
            )
        (tmp_path / name).write_bytes(data)
        with suppress(InputError):
            assert read_scene(tmp_path / name).gaussians.finite_rows().all()


@pytest.mark.parametrize("version", [1, 5])
def test_an_unknown_version_is_refused_by_name(good, tmp_path, version):
    assert f"SPZ version {version}" in refusal(tmp_path, gzip.compress(spz_header(0, version)))
    assert f"SOG version {version}" in refusal(tmp_path, changed_sog(good["a.sog"], version=version))
    assert f"glTF version {version}" in refusal(tmp_path, b"glTF" + bytes([version]) + good["a.glb"][5:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document["nodes"][0].update(children=[0]), "node 0 is in the scene twice"),
        (lambda document: document["nodes"][0].update(scale=[1, 2, 1]), "mirrors or stretches"),
        (lambda document: document["meshes"][0]["primitives"][0].pop("extensions"), "without Gaussians"),
        (lambda document: document["accessors"][2].update(count=5), "differ in length"),
        (lambda document: document["accessors"][2].update(sparse={}), "sparse"),
        (lambda document: document["buffers"][0].update(uri="../outside.bin"), "in its own folder"),
        (
            lambda document: document["asset"]["extras"]["mottle"].update(file_from_capture=[1]),
            "recorded transform",
        ),
    ],
)
def test_gltf_that_cannot_be_followed(good, tmp_path, change, message):
    (tmp_path / "outside.bin").write_bytes(good["a.glb"])
    (tmp_path / "inner").mkdir()
    assert message in refusal(tmp_path / "inner", changed_glb(good["a.glb"], change))


def test_an_unbundled_sog_names_its_missing_image(good, tmp_path):
    zipfile.ZipFile(io.BytesIO(good["a.sog"])).extractall(tmp_path)
    assert len(read_scene(tmp_path).gaussians) == 101
    (tmp_path / "quats.webp").unlink()
    with pytest.raises(InputError, match=r"needs the file 'quats\.webp'"):
        read_scene(tmp_path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (bytes(3200), "not a scene file"),
        (random.Random(0).randbytes(3200), "not a scene file"),
        (b"some text, 32 bytes on each line" * 10, "not a scene file"),
        (b'{"frames": []}', "neither SOG nor glTF"),
        (b'{"a":' * 100_000, "damaged JSON"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=range(7),
)
def test_other_files_are_not_taken_for_scenes(tmp_path, data, message):
    assert message in refusal(tmp_path, data, "a.splat")


def test_non_finite_gaussians_are_dropped_with_a_count(tmp_path):
    scene = random_gaussians(10)
    scene.means[1, 0], scene.log_scales[4, 2], scene.sh[7, 9, 1] = torch.nan, torch.inf, -torch.inf
    write_ply(tmp_path / "a.ply", scene)
    again = read_scene(tmp_path / "a.ply")
    assert torch.equal(again.gaussians.sh, scene.sh[[0, 2, 3, 5, 6, 8, 9]])
    assert again.notes == ["Dropped 3 of 10 Gaussians for non-finite values."]
