"""The antialiased mark means a filter of 0.1 px², as in other programs, unless Mottle's record says otherwise."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from mottle import Camera, Gaussians, export_scene, read_scene, render
from mottle.export.exporting import EXPORT_SUFFIXES
from mottle.formats.ply.vertices import write_ply
from tests.node_tools import splat_transform
from tests.scenes import random_gaussians

STORED = Path(__file__).parent / "stored"  # written when the mark meant 0.3 px²; never write them again
SCENE = random_gaussians(4, degree=0, scale=0.03)


@pytest.mark.parametrize(("options", "dimming"), [({}, 0.5), ({"filter_variance": 0.3}, 0.25)])
def test_a_splat_of_a_tenth_of_a_square_pixel_is_dimmed_by_the_filter(options, dimming):
    camera = Camera(torch.eye(4), 10, 10, 2.5, 2.5, 5, 5)
    splat = Gaussians(
        means=torch.tensor([[0.0, 0.0, 10.0]]),
        log_scales=torch.full((1, 3), math.log(0.1) / 2),
        rotations=torch.eye(4)[:1],
        opacity_logits=torch.zeros(1),
        sh=torch.zeros(1, 1, 3),
        antialiased=True,
        **options,
    )
    assert float(render(splat, camera).alpha[2, 2]) == pytest.approx(0.5 * dimming, rel=1e-3)


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
@pytest.mark.parametrize("variance", [0.1, 0.3])
def test_every_format_keeps_the_filter(tmp_path, suffix, variance):
    report = export_scene(replace(SCENE, antialiased=True, filter_variance=variance), tmp_path / f"a{suffix}")
    read = read_scene(report.path)
    assert (read.antialiased, read.gaussians.filter_variance, read.notes) == (True, variance, [])
    assert ("other programs will draw it with 0.1" in str(report)) == (variance == 0.3 and suffix != ".html")


@pytest.mark.parametrize("suffix", [".ply", ".compressed.ply", ".splat", ".spz", ".sog", ".glb"])
def test_stored_files_keep_the_filter_that_they_were_written_for(suffix):
    scene = read_scene(STORED / f"antialiased{suffix}").gaussians
    assert (scene.antialiased, scene.filter_variance) == (True, 0.3)


@pytest.mark.parametrize(
    "comments", [["Exported from Brush", "SplatRenderMode: mip"], ["postshot.anti_aliasing=1"]]
)
def test_another_programs_mark_means_a_tenth(tmp_path, comments):
    write_ply(tmp_path / "a.ply", SCENE, comments=comments)
    scene = read_scene(tmp_path / "a.ply").gaussians
    assert (scene.antialiased, scene.filter_variance) == (True, 0.1)


def test_a_mark_that_a_script_added_to_the_end_of_a_header_means_a_tenth(tmp_path):
    write_ply(path := tmp_path / "a.ply", SCENE)
    path.write_bytes(path.read_bytes().replace(b"end_header", b"comment SplatRenderMode: mip\nend_header"))
    scene = read_scene(path).gaussians
    assert (scene.antialiased, scene.filter_variance) == (True, 0.1)


@pytest.mark.parametrize("name", ["b.ply", "b.compressed.ply"])
def test_splat_transform_carries_the_mark_over(tmp_path, name):
    export_scene(replace(SCENE, antialiased=True), tmp_path / "a.spz")
    splat_transform(tmp_path / "a.spz", tmp_path / name)
    scene = read_scene(tmp_path / name).gaussians
    assert (scene.antialiased, scene.filter_variance) == (True, 0.1)
