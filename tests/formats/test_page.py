"""What a page holds. test_page_browser.py has what it shows."""

import math
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from mottle import (
    Camera,
    CompressSettings,
    Edits,
    InputError,
    Similarity,
    compress_scene,
    concatenate,
    export_scene,
    read_scene,
    render,
)
from mottle.compression.whole_scene import code_whole_scene
from mottle.export.page_view import page_view
from mottle.export.pages import ROUNDED
from mottle.scene.edits import transform
from mottle.scene.motion import Basis
from tests.compression.coding import encode, fitted, landscape, ring
from tests.compression.comparing import psnr
from tests.scenes import moving_gaussians, random_gaussians, skewed_camera

STORED = Path(__file__).parent / "stored"  # never write these again
MOTTLE_FILES = Path(__file__).parents[1] / "compression"
IN_PLACE = Edits(upright=False)


def page_of(source, path, gaussians=None, **options):
    report = export_scene(
        source.gaussians if gaussians is None else gaussians, path, source=source, **options
    )
    return read_scene(path), report


@pytest.mark.parametrize("name", ["version-1.mottle", "version-2.mottle"])
def test_a_page_carries_a_mottle_file_as_it_is_and_reads_back_as_any_export(tmp_path, name):
    source = read_scene(MOTTLE_FILES / name)
    options = {"edits": Edits(up=(0, 1, 1), transform=Similarity(scale=3)), "keep_location": True}
    page, report = page_of(source, tmp_path / "a.html", **options)
    assert page.coded == (MOTTLE_FILES / name).read_bytes() and ROUNDED not in report.dropped
    ply, _ = page_of(source, tmp_path / "a.ply", **options)
    assert page.record() == ply.record() and page.file_from_capture.turns
    for ours, theirs in zip(*(each.gaussians.columns().values() for each in (page, ply)), strict=True):
        assert torch.allclose(ours, theirs, atol=1e-5)
    assert page_of(page, tmp_path / "b.html", keep_location=True)[0].coded == source.coded


def test_a_scene_that_has_changed_is_coded_anew(tmp_path):
    (tmp_path / "a.mottle").write_bytes(encode(landscape(60, degree=1), 1e-6)[0])
    source = read_scene(tmp_path / "a.mottle")
    gaussians, sh = source.gaussians, source.gaussians.sh.clone()
    sh[7, 0] += 0.1
    shifted = transform(gaussians, Similarity(translation=(0.1, 0, 0)))
    for changed in (gaussians[1:], replace(gaussians, sh=sh), shifted, replace(gaussians, antialiased=True)):
        page, report = page_of(source, tmp_path / "a.html", changed, edits=IN_PLACE)
        assert ROUNDED in report.dropped and fitted(page.gaussians, changed, ring(2)) > 60


@pytest.mark.parametrize("placed", [False, True], ids=["located", "moved there"])
def test_a_page_does_not_carry_a_file_that_has_a_location(tmp_path, placed):
    source, far = read_scene(MOTTLE_FILES / "version-1.mottle"), Similarity(translation=(4e6, 0, 0))
    if placed:  # only its coordinates tell, and its record leads back to zero
        scene = replace(source, gaussians=source.gaussians[:40], file_from_capture=far)
        (tmp_path / "a.mottle").write_bytes(code_whole_scene(scene, [], (0, 0, 0)))
        source = read_scene(tmp_path / "a.mottle")
    assert b"4000000" in source.coded
    page, _ = page_of(source, tmp_path / "a.html")
    assert b"4000000" not in page.coded + (tmp_path / "a.html").read_bytes()
    assert not any(page.gaussians.origin) and page.gaussians.means.abs().max() < 100


def test_what_the_cameras_do_not_see_is_kept(tmp_path):
    seen = landscape(700, degree=1)
    scene = replace(
        seen[torch.arange(1400) % 700], means=torch.cat([seen.means, seen.means + torch.tensor([0, 0, 9])])
    )
    page = read_scene(export_scene(scene, tmp_path / "a.html", cameras=ring(4).cameras, edits=IN_PLACE).path)
    above = ring(3)._replace(cameras=[camera.relative_to((0, 0, -9)) for camera in ring(3).cameras])
    assert len(page.gaussians) == 1400 and len(page.coded) < 1400 * 16
    assert fitted(page.gaussians, scene, ring(3)) > 42 and fitted(page.gaussians, scene, above) > 35


def test_compress_makes_a_page_of_the_size_that_is_asked_for(tmp_path):
    scene, settings = landscape(1200, degree=1), CompressSettings(target_mb=0.035, steps=0, max_size=32)
    report = compress_scene(scene, tmp_path / "a.html", settings)
    assert 33_250 <= report.bytes == (tmp_path / "a.html").stat().st_size <= 35_000
    assert ROUNDED not in report.notes and report.scores["psnr"] > 35
    with pytest.raises(InputError, match=r"smallest b.html .* has \d\d,\d{3} bytes"):
        compress_scene(scene[:20], tmp_path / "b.html", replace(settings, target_mb=0.01))
    assert not (tmp_path / "b.html").exists()


def test_the_pages_of_the_first_release_open():
    moving = moving_gaussians(20, degree=0, basis=Basis("fourier", 2, 1))
    for name, scene in (("static", random_gaussians(20, degree=1)), ("moving", moving)):
        page = read_scene(STORED / f"{name}-0.1.0.html")
        pictures = (render(each, skewed_camera(), time=0.3).color for each in (page.gaussians, scene))
        assert page.format == "HTML" and len(page.gaussians) == 20 and psnr(*pictures) > 45


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"rows": 16', '"rows": 15'),
        ('"rows": 16', '"rows": 999'),
        ('"terms"', '"t"'),
        ('"terms": 2', '"terms": 0'),
        ('stream">eJ', 'stream">AA'),
        ('id="motion"', ""),
    ],
)
def test_one_of_them_with_damaged_motion_is_refused(tmp_path, old, new):
    page = (STORED / "moving-0.1.0.html").read_text(encoding="utf-8")
    (tmp_path / "a.html").write_text(page.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=r"a\.html is a damaged HTML"):
        read_scene(tmp_path / "a.html")


def test_a_narrow_window_shows_all_of_an_object_but_only_the_middle_of_a_place():
    island = landscape(400, degree=0)
    far = replace(island, means=30 * island.means)
    camera = Camera.look_at((0, -2.6, 1), (0, 0, 0), width=160, height=80, fov_degrees=45)
    assert page_view(concatenate([island, far]), [camera], Similarity())["aspect"] == 1
    view = page_view(island, [camera], Similarity())
    x, _, z = (island.means @ camera.camera_from_world[:3, :3].T.float() + camera.camera_from_world[:3, 3]).T
    assert view["position"] == pytest.approx([0, -2.6, 1], abs=1e-5)
    assert 1 < (x / z).abs().max() / math.tan(math.radians(view["fov"] / 2)) < view["aspect"] <= 2


@pytest.mark.parametrize("column", ["means", "log_scales", "opacity_logits", "sh"])
def test_a_scene_of_absurd_values_still_gives_a_whole_page(tmp_path, column):
    scene = landscape(1100, degree=1)
    if column == "means":
        scene.means.zero_()
    else:
        getattr(scene, column)[::2], getattr(scene, column)[1::2] = (
            -200,
            60 if column != "opacity_logits" else -90,
        )
    report = export_scene(scene, tmp_path / "a.html", cameras=ring(2, 24).cameras)
    page = read_scene(report.path)
    assert len(page.gaussians) == 1100 and page.notes == []
    assert not re.search(rb'id="settings"[^<]*(NaN|Infinity)', report.path.read_bytes())
