"""Files that other tools wrote."""

import shutil

import pytest
import torch

from mottle.formats.reading import read_scene
from tests.compression.comparing import assert_within
from tests.node_tools import splat_transform

# Gaussians and SH degree, from the index of the samples.
SAMPLES = {
    "ply/playbot.ply": (1873, 2),
    "ply/playbot-inria.ply": (1873, 2),
    "ply/wgpu3dgs-model.ply": (9, 3),
    "ply/jsplat-unitCube-ascii.ply": (20, 0),
    "compressed-ply/playbot.compressed.ply": (1873, 2),
    "compressed-ply/supersplat-2.2.3-test.compressed.ply": (64, 3),
    "splat/st-minimal.splat": (4, 0),
    **{f"spz/playbot-{kind}.spz": (1873, 2) for kind in ("v2-rub", "v3-rub", "v4-rub", "v4-rdf")},
    **{f"spz/st-minimal-{kind}.spz": (4, 0) for kind in ("raw", "v2", "v3", "v4")},
    "spz/wgpu3dgs-model.spz": (9, 3),
    "sog/playbot-unbundled": (1873, 2),
    "sog/playbot-unbundled/meta.json": (1873, 2),
    "sog/playbot-v2.sog": (1873, 2),
    "glb/playbot.glb": (1873, 2),
    "glb/bevy-khr-conformance-matrix.glb": (15, 3),
    "glb/cesium-spz-basic.glb": (1, 0),
}

# Half a step of each format, or a whole one where its writer truncates or the sample was converted twice.
EXACT = dict.fromkeys(("position", "shape", "opacity", "base", "rest"), 1e-5)
SPZ = {"position": 2**-12, "shape": 0.07, "opacity": 0.002, "base": 0.014, "rest": 0.07}
CONVERSIONS = {
    "ply/playbot-inria.ply": EXACT,
    "sog/playbot-unbundled": EXACT,
    "glb/playbot.glb": EXACT,
    "compressed-ply/playbot.compressed.ply": {**SPZ, "position": 1e-3, "base": 0.02, "rest": 0.016},
    "sog/playbot-v2.sog": {**SPZ, "opacity": 0.004, "base": 0.03, "rest": 0.5},  # a smaller palette
    "spz/playbot-v2-rub.spz": {**SPZ, "shape": 0.3},  # v2 omits w even where that is small
    "spz/playbot-v3-rub.spz": SPZ,
    "spz/playbot-v4-rub.spz": SPZ,
    "spz/playbot-v4-rdf.spz": SPZ,
}


@pytest.fixture
def samples(shared):
    return shared / "samples"


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_has_its_count_whatever_it_is_called(samples, tmp_path, name):
    path = samples / name if "unbundled" in name else shutil.copy(samples / name, tmp_path / "scene.bin")
    gaussians = read_scene(path).gaussians
    assert (len(gaussians), gaussians.sh_degree) == SAMPLES[name]


@pytest.mark.parametrize("name", CONVERSIONS)
def test_each_conversion_is_the_same_scene(samples, name):
    scene = read_scene(samples / name, spz_axes="rdf" if "rdf" in name else None)
    source = read_scene(samples / "ply/playbot.ply").gaussians
    if name.endswith(".spz"):  # which clips colours
        source.sh[:, 0].clamp_(-10 / 3, 10 / 3)
        source.sh[:, 1:].clamp_(-1, 1)
    assert_within(scene.gaussians, source, CONVERSIONS[name])
    assert any("Assumed" in note for note in scene.notes) == ("rub" in name)


def test_sog_version_3_is_read_as_splat_transform_reads_it(samples, tmp_path):
    splat_transform(samples / "sog/playbot-v3.sog", "--ply-inria", tmp_path / "a.ply")
    ours, theirs = (
        read_scene(path).gaussians for path in (samples / "sog/playbot-v3.sog", tmp_path / "a.ply")
    )
    for name in ("means", "log_scales", "rotations", "opacities", "sh"):
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name), atol=1e-4, rtol=1e-4)


def test_a_point_cloud_is_read_as_that(samples):
    scene = read_scene(samples / "transforms/brush-test/init.ply")
    assert (scene.format, len(scene.gaussians)) == ("PLY point cloud", 100)


def test_an_spz_inside_a_glb_is_where_its_accessor_and_node_say(samples):
    # The accessor's bounds are (1, 2, 3), the node takes that to (1, 3, -2), and a PLY has x and y negated.
    assert read_scene(samples / "glb/cesium-spz-basic.glb").gaussians.means.tolist() == [[-1, -3, -2]]
