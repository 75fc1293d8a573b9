import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import InputError
from mottle.formats.ply.vertices import (
    point_cloud_blocks,
    read_ply,
    read_point_cloud,
    write_ply,
    write_point_cloud,
)
from mottle.scene.harmonics import base_colors
from tests.scenes import random_gaussians

ONE = {
    **{"x": 1, "y": 2, "z": 3, "f_dc_0": 0.25, "f_dc_1": 0.5, "f_dc_2": 0.75, "opacity": 2},
    **{"scale_0": -1, "scale_1": -2, "scale_2": -3, "rot_0": 1, "rot_1": 0, "rot_2": 0.5, "rot_3": 0},
}
TYPES = {"float": "f4", "double": "f8", "uchar": "u1", "uint8": "u1", "ushort": "u2"}


def one_row(path, values, *, encoding="binary_little_endian", types=None, comment="", newline="\n"):
    """A PLY file of one vertex, put together without the code under test."""
    types = dict.fromkeys(values, "float") | (types or {})
    lines = ["ply", f"format {encoding} 1.0", f"comment {comment}", "element vertex 1"]
    lines += [f"property {types[name]} {name}" for name in values] + ["end_header", ""]
    if encoding == "ascii":
        body = (" ".join(map(str, values.values())) + newline).encode()
    else:
        order = ">" if "big" in encoding else "<"
        body = b"".join(
            np.array(value, order + TYPES[types[name]]).tobytes() for name, value in values.items()
        )
    path.write_bytes(newline.join(lines).encode() + body)
    return path


def without(*names):
    return {name: value for name, value in ONE.items() if not name.startswith(names)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.ply"


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("degree", range(4))
def test_a_scene_comes_back_exactly(path, count, degree):
    scene = replace(random_gaussians(count, degree=degree), origin=(609424.34, -5678598.160000001, 0.1))
    write_ply(path, scene)
    again = read_ply(path)
    assert again.origin == scene.origin
    for name, column in again.columns().items():
        assert torch.equal(column, getattr(scene, name))
        assert column.is_contiguous()


def test_the_layout_is_that_of_the_original_code(path):
    scene = random_gaussians(2, degree=1)
    write_ply(path, scene.map(torch.Tensor.requires_grad_))
    header, body = path.read_bytes().split(b"end_header\n")
    names = [
        "x",
        "y",
        "z",
        "nx",
        "ny",
        "nz",
        "f_dc_0",
        "f_dc_1",
        "f_dc_2",
        *(f"f_rest_{i}" for i in range(9)),
    ]
    names += ["opacity", "scale_0", "scale_1", "scale_2", "rot_0", "rot_1", "rot_2", "rot_3"]
    start = ["ply", "format binary_little_endian 1.0", "element vertex 2"]
    assert header.decode().splitlines() == start + [f"property float {name}" for name in names]
    row = dict(zip(names, np.frombuffer(body, "<f4")[len(names) :], strict=True))
    assert row["nx"] == 0
    assert row["f_rest_5"] == scene.sh[1, 3, 1]  # green's third coefficient


@pytest.mark.parametrize("encoding", ["ascii", "binary_big_endian", "binary_little_endian"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_encoding_order_and_comment(path, encoding, newline):
    values = {"extra": 7, **dict(reversed(ONE.items()))}
    types = {"extra": "uchar", "y": "double"}
    scene = read_ply(one_row(path, values, encoding=encoding, types=types, comment="café", newline=newline))
    assert scene.means.tolist() == [[1, 2, 3]]
    assert scene.log_scales.tolist() == [[-1, -2, -3]]
    assert scene.rotations.tolist() == [[1, 0, 0.5, 0]]
    assert scene.sh.tolist() == [[[0.25, 0.5, 0.75]]]


def test_2d_gaussians_are_flat(path):
    assert read_ply(one_row(path, without("scale_2"))).log_scales.tolist() == [[-1, -2, -20]]


@pytest.mark.parametrize(("stored", "opacity"), [(0.25, 0.25), (1.5, 1), (0, 0)])
def test_linear_opacity(path, stored, opacity):
    scene = read_ply(one_row(path, {**without("opacity"), "opacity_linear": stored}))
    assert scene.finite_rows().all()
    assert scene.opacities.item() == pytest.approx(opacity, abs=1e-6)


def test_infinities_that_have_a_meaning_become_finite(path):
    scene = read_ply(one_row(path, ONE | {"opacity": math.inf, "scale_1": -math.inf}))
    assert scene.opacities.item() == 1
    assert scene.log_scales.tolist() == [[-1, -20, -3]]
    assert not read_ply(one_row(path, ONE | {"opacity": math.inf, "scale_1": math.inf})).finite_rows().any()


def test_byte_colours_in_place_of_harmonics(path):
    colors = {"red": 255, "green": 51, "blue": 0}
    scene = read_ply(one_row(path, without("f_dc") | colors, types=dict.fromkeys(colors, "uchar")))
    assert base_colors(scene.sh)[0].tolist() == pytest.approx([1, 0.2, 0], abs=1e-6)


def test_degree_4_is_cut_channel_by_channel(path):
    scene = read_ply(one_row(path, ONE | {f"f_rest_{index}": index for index in range(72)}))
    assert scene.sh[0, 1:].tolist() == [[index, 24 + index, 48 + index] for index in range(15)]


def test_far_double_positions_keep_their_detail(path):
    scene = read_ply(one_row(path, ONE | {"x": 5_000_000.123}, types=dict.fromkeys("xyz", "double")))
    assert scene.origin[0] + scene.means[0, 0].item() == pytest.approx(5_000_000.123, abs=1e-6)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"x": 1, "y": 2, "z": 3}, "plain point cloud"),
        (without("rot_3"), "lacks the vertex property 'rot_3'"),
        (ONE | {"f_rest_0": 0}, "1 f_rest properties"),
    ],
)
def test_missing_properties_are_named(path, values, message):
    with pytest.raises(InputError, match=message):
        read_ply(one_row(path, values))


@pytest.mark.parametrize("count", [0, 5])
def test_a_point_cloud_keeps_float64(path, count):
    generator = np.random.default_rng(0)
    points, colors = (
        generator.random((count, 3)) + 5e6,
        generator.integers(256, size=(count, 3), dtype=np.uint8),
    )
    write_point_cloud(path, points, colors)
    again = read_point_cloud(path)
    assert (again[0].dtype, again[1].dtype) == (np.float64, np.uint8)
    assert np.array_equal(again[0], points)
    assert np.array_equal(again[1], colors)


@pytest.mark.parametrize(
    ("kind", "stored", "expected"),
    [
        ("uint8", (1, 0, 1), [1, 0, 1]),
        ("float", (1, 0.2, 0), [255, 51, 0]),
        ("ushort", (65535, 514, 0), [255, 2, 0]),
    ],
)
def test_point_colours_of_any_type(path, kind, stored, expected):
    colors = dict(zip(("red", "green", "blue"), stored, strict=True))
    one_row(path, {"x": 1, "y": 2, "z": 3} | colors, encoding="ascii", types=dict.fromkeys(colors, kind))
    assert read_point_cloud(path)[1].tolist() == [expected]


@pytest.mark.parametrize("text", [False, True])
def test_blocks_add_up_to_the_cloud(path, text):
    points = np.arange(21.0).reshape(7, 3)
    write_point_cloud(path, points, points.astype(np.uint8))
    if text:
        header = path.read_bytes().split(b"end_header")[0].decode().replace("binary_little_endian", "ascii")
        rows = "".join("{0:g} {1:g} {2:g} {0:g} {1:g} {2:g}\n".format(*point) for point in points)
        path.write_text(f"{header}end_header\n{rows}")
    blocks = list(point_cloud_blocks(path, 3))
    assert [len(block) for block, _ in blocks] == [3, 3, 1]
    for parts in zip(*blocks, strict=True):
        assert np.array_equal(np.concatenate(parts), points)


def test_points_without_colour_are_grey_and_an_offset_applies(path):
    points, colors = read_point_cloud(one_row(path, {"x": 1, "y": 2, "z": 3}, comment="Offset: 10 20 30"))
    assert points.tolist() == [[11, 22, 33]]
    assert colors.tolist() == [[128, 128, 128]]


@pytest.mark.parametrize(
    "rest",
    [
        "element face 1\nproperty list uchar int vertex_indices\nend_header\n1 2 3\n3 0 0 0\n",
        "property list uchar int views\nend_header\n1 2 3 2 7 8\n",
    ],
)
def test_points_of_files_with_lists(path, rest):
    path.write_text("ply\nformat ascii 1.0\nelement vertex 1\n" + "property float {}\n" * 3 + rest)
    path.write_text(path.read_text().format(*"xyz"))
    assert read_point_cloud(path)[0].tolist() == [[1, 2, 3]]
