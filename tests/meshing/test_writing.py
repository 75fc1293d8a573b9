"""Other projects' readers check the files."""

import json
import struct

import numpy as np
import pytest
import trimesh

from mottle import Similarity
from mottle.formats.ply.vertices import read_point_cloud
from mottle.meshing.mesh import Mesh
from mottle.meshing.writing import write_mesh

MESH = Mesh(
    np.array([[0, 0, 0], [1.1, 0, 0], [0, 2, 0], [0, 0, 3]], np.float32),
    np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]], np.int32),
    np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [188, 188, 188]], np.uint8),
    (500000.25, 4e6, -3.0),
)


@pytest.mark.parametrize("suffix", [".ply", ".obj"])
def test_ply_and_obj(tmp_path, suffix):
    write_mesh(MESH, path := tmp_path / f"mesh{suffix}", keep_location=True)
    found = trimesh.load_mesh(path, process=False)
    assert np.array_equal(found.vertices.astype(np.float32), MESH.vertices)
    assert np.array_equal(found.faces, MESH.triangles) and found.volume == pytest.approx(1.1)
    assert np.array_equal(found.visual.vertex_colors[:, :3], MESH.colors)
    assert b"Offset: 500000.25 4000000.0 -3.0\n" in path.read_bytes()


def test_a_ply_comes_back_in_world_coordinates(tmp_path):
    write_mesh(MESH, tmp_path / "mesh.ply", keep_location=True)
    assert np.array_equal(read_point_cloud(tmp_path / "mesh.ply")[0], MESH.vertices + np.array(MESH.origin))


def test_a_glb_is_upright_with_linear_colours(tmp_path):
    z_up = Similarity.from_euler((90, 0, 0)) @ Similarity(translation=-np.array(MESH.origin))
    write_mesh(MESH, path := tmp_path / "mesh.glb", upright=z_up, keep_location=True)
    found = trimesh.load_mesh(path, process=False)
    assert found.vertices[3] == pytest.approx([0, 3, 0], abs=1e-6) and found.volume == pytest.approx(1.1)
    data = path.read_bytes()
    (length,) = struct.unpack_from("<I", data, 12)
    document = json.loads(data[20 : 20 + length])
    assert document["asset"]["extras"]["mottle"]["origin"] == list(MESH.origin)
    colors = np.frombuffer(data, "<u2", 16, 28 + length + document["bufferViews"][2]["byteOffset"]) / 65535
    assert colors[12:] == pytest.approx([0.5, 0.5, 0.5, 1], abs=0.004)


def test_an_stl_stands_with_z_up_and_has_a_location_only_if_asked(tmp_path):
    z_up, path = (
        Similarity.from_euler((90, 0, 0)) @ Similarity(translation=-np.array(MESH.origin)),
        tmp_path / "a.stl",
    )
    assert "Left out" in write_mesh(MESH, path, upright=z_up)[0] and b"Offset" not in path.read_bytes()
    found = trimesh.load_mesh(path)
    assert found.bounds == pytest.approx(np.array([[-1.1, -2, 0], [0, 0, 3]]), abs=1e-5)
    assert found.volume == pytest.approx(1.1) and found.is_watertight
    write_mesh(MESH, path, upright=z_up, keep_location=True)
    assert path.read_bytes().startswith(b"Offset: 500000.25 4000000 -3\0")
    assert trimesh.load_mesh(path).bounds == pytest.approx(np.array([[0, 0, 0], [1.1, 2, 3]]))
