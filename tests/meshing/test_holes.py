import numpy as np
import pytest
import trimesh

from mottle.meshing.holes import closed, open_edges


def assert_solid(vertices, triangles):
    mesh = trimesh.Trimesh(vertices, triangles, process=False)
    assert mesh.is_watertight and mesh.is_winding_consistent and len(open_edges(triangles)) == 0
    return mesh


@pytest.mark.parametrize("count", [20, 400])
def test_a_concave_rim_gets_a_flat_patch_that_does_not_fold(count):
    """The wall of a prism whose section is a C, so that a fan from the middle would lie outside it."""
    angles = np.linspace(0.5, 2 * np.pi - 0.5, count // 2)
    arc = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    rim = np.concatenate([arc, 0.7 * arc[::-1]])
    vertices = np.concatenate([np.pad(rim, ((0, 0), (0, 1)), constant_values=height) for height in (0, 1)])
    here, after = np.arange(count), np.roll(np.arange(count), -1)
    wall = np.concatenate(
        [np.stack(each, 1) for each in ((here, after, here + count), (after, after + count, here + count))]
    )
    section = (rim[here, 0] * rim[after, 1] - rim[here, 1] * rim[after, 0]).sum() / 2
    mesh = assert_solid(*closed(vertices, wall, 3.0))
    assert mesh.volume == pytest.approx(section)
    assert mesh.area_faces[len(wall) :].sum() == pytest.approx(2 * section, rel=0.02)
    assert np.array_equal(closed(vertices, wall, 1.5)[1], wall)


@pytest.mark.parametrize("share", [0.05, 0.3, 0.6])
def test_any_torn_surface_is_closed(share):
    """With holes that touch each other, and with triangles that repeat an edge."""
    ball, random = trimesh.creation.icosphere(3), np.random.default_rng(0)
    kept = ball.faces[random.random(len(ball.faces)) > share]
    mesh = assert_solid(*closed(ball.vertices, np.concatenate([kept, kept[:5], kept[9:12, ::-1]]), 3.0))
    if share < 0.1:
        assert mesh.volume == pytest.approx(ball.volume, rel=0.01)
