from dataclasses import replace

import pytest
import torch
from plyfile import PlyData

import mottle
from mottle import Edits, InputError, Similarity, export_scene, read_scene, render
from mottle.export.exporting import EXPORT_SUFFIXES
from mottle.scene.decoder import Decoder
from mottle.scene.gaussians import concatenate
from mottle.scene.hierarchy import Hierarchy
from tests.scenes import moving_gaussians, random_gaussians, skewed_camera

SHAPES = {"a": (2,), "a_0": (), "rot": (1,), "töne end_header\n": (2, 3), "none": (0,)}


def labelled(scene):
    """Attributes of every shape, and a `copy` that shows whether they stayed with their rows."""
    generator = torch.Generator().manual_seed(0)
    attributes = {
        name: torch.randn(len(scene), *shape, generator=generator) for name, shape in SHAPES.items()
    }
    return replace(scene, attributes={**attributes, "copy": scene.sh[:, 0].clone()}, antialiased=True)


CHANGES = {
    "rows": lambda scene: scene[torch.tensor([7, 3, 3])],
    "to": lambda scene: scene.to(torch.float64),
    "joined": lambda scene: concatenate([scene[50:], scene[:9]]),
    "at": lambda scene: scene.at(0.3),
    "segments": lambda scene: Hierarchy(scene, "cpu").active(0.9),
    "crop": lambda scene: mottle.crop(scene, (0, -1, -1), (1, 1, 1)),
    "transform": lambda scene: mottle.transform(scene, Similarity.from_euler((10, 20, 30), scale=2)),
    "degree": lambda scene: mottle.lower_sh_degree(scene, 0),
    "floaters": mottle.remove_floaters,
    "visible": lambda scene: mottle.keep_most_visible(scene, 20),
}


@pytest.mark.parametrize("change", CHANGES)
def test_attributes_and_the_antialiased_mark_follow_the_rows(change):
    changed = CHANGES[change](labelled(moving_gaussians(100)))
    assert len(changed) and changed.antialiased
    assert list(changed.columns())[-6:] == [*SHAPES, "copy"]
    torch.testing.assert_close(changed.attributes["copy"], changed.sh[:, 0])


@pytest.mark.parametrize("count", [1, 40])
def test_a_plain_ply_keeps_names_shapes_and_values(tmp_path, count):
    scene = labelled(moving_gaussians(count))
    scene.attributes["a"][0, 1] = torch.nan
    assert export_scene(scene, tmp_path / "a.ply").dropped == []
    read = read_scene(tmp_path / "a.ply")
    assert read.notes == [] and list(read.gaussians.attributes) == list(scene.attributes)
    torch.testing.assert_close(read.gaussians.columns(), scene.columns(), rtol=0, atol=0, equal_nan=True)
    names = PlyData.read(tmp_path / "a.ply")["vertex"].data.dtype.names
    assert sum(name.startswith("rot") for name in names) == 4
    assert (tmp_path / "a.ply").read_bytes().count(b"end_header") == 1


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
def test_every_format_keeps_the_mark_and_names_the_attributes_that_it_loses(tmp_path, suffix):
    report = export_scene(labelled(random_gaussians(20)), tmp_path / f"a{suffix}", edits=Edits(upright=False))
    read = read_scene(report.path)
    assert read.antialiased and read.gaussians.antialiased
    assert ("'copy'" in str(report)) == (suffix != ".ply") == (not read.gaussians.attributes)


def test_a_neural_scene_stays_one_from_file_to_file(tmp_path):
    decoder = Decoder.untrained(torch.eye(3), torch.Generator().manual_seed(0))
    export_scene(replace(random_gaussians(20), decoder=decoder), tmp_path / "a.ply")
    export_scene(read_scene(tmp_path / "a.ply").gaussians, tmp_path / "b.ply")
    assert torch.equal(read_scene(tmp_path / "b.ply").gaussians.decoder.weights, decoder.weights)


def test_a_scene_is_drawn_as_it_is_marked():
    plain, camera = random_gaussians(100, scale=0.03), skewed_camera()
    marked, wanted = labelled(plain), render(plain, camera, antialiased=True).color
    assert not torch.allclose(wanted, render(plain, camera).color, atol=0.01)
    assert torch.equal(render(marked, camera).color, wanted)
    assert torch.equal(mottle.Renderer(marked).draw(camera), wanted)
    torch.testing.assert_close(mottle.render_in_slabs(marked, camera, device="cpu").color, wanted)
    assert torch.equal(render(marked, camera, antialiased=False).color, render(plain, camera).color)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"sh": torch.zeros(5)}, "cannot be called 'sh'"),
        ({"a": torch.zeros(4, 2)}, r"a must have shape \[5, 2\]"),
        ({"a": torch.zeros(5, dtype=torch.long)}, r"call \.float"),
        ([torch.zeros(5)], "pass a dict"),
    ],
)
def test_unusable_attributes_are_refused(attributes, message):
    with pytest.raises(InputError, match=message):
        replace(random_gaussians(5), attributes=attributes)


def test_scenes_with_different_attributes_are_not_joined():
    with pytest.raises(InputError, match="cannot be joined"):
        concatenate([random_gaussians(5), labelled(random_gaussians(5))])
