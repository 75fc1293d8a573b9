"""Materials and a light from photos, and what is refused."""

import math
from dataclasses import replace

import pytest
import torch

import mottle
from mottle.rasterizer import backends
from mottle.relighting import transport
from mottle.relighting.environment_files import read_radiance
from mottle.relighting.materials import Materials, rows_with_materials
from mottle.relighting.sphere import texel_directions
from mottle.scene.harmonics import at_degree
from mottle.training.features.materials import light
from tests.relighting.captures import SUN, write_capture
from tests.relighting.surfaces import ball, ball_on_sheet, camera, sheet


def test_the_fit_takes_the_light_out_of_the_colours(sunlit_run, fitted_run):
    before, after = (mottle.read_scene(each / "scene.ply").gaussians for each in (sunlit_run, fitted_run))
    assert all(torch.equal(column, after.columns()[name]) for name, column in before.columns().items())
    truth = ball_on_sheet()
    rows = torch.cdist(truth.means, after.means).argmin(dim=1)
    found, wanted = Materials.of(after[rows]), Materials.of(truth)
    floor = (truth.means[:, 2] == 0) & (truth.means.norm(dim=1) > 0.4) & (truth.means.abs().amax(dim=1) < 0.9)
    seen = floor | (truth.means[:, 2] > 0.45)
    assert (found.normals * wanted.normals).sum(dim=1).clamp(max=1).acos()[seen].mean() < math.radians(6)
    baked = (0.28209479 * before.sh[rows, 0, 0] + 0.5)[floor] ** 2.2
    assert found.albedo[floor, 0].log().std() < 0.4 * baked.log().std()

    texels = torch.from_numpy(read_radiance(fitted_run / "environment.hdr")).sum(dim=2)
    brightest = texel_directions(len(texels))[0].view(-1, 3)[texels.argmax()][[0, 2, 1]]
    assert brightest @ torch.tensor(SUN.direction) > math.cos(math.radians(20))


def test_it_relights_better_than_the_unchanged_scene(fitted_run):
    scene, view, new = (
        mottle.read_scene(fitted_run / "scene.ply").gaussians,
        camera((0.5, -2, 2.5), 48, fov=45),
        mottle.Sun((-1, 0, 0.8)),
    )
    wanted = mottle.Relighter(ball_on_sheet(), bounces=False).draw(new, view).color

    def best(picture):
        return mottle.psnr(
            picture * (picture * wanted).sum(dim=(0, 1)) / picture.square().sum(dim=(0, 1)), wanted
        )

    relit, unchanged = (
        best(mottle.Relighter(scene, bounces=False).draw(new, view).color),
        best(mottle.render(scene, view).color),
    )
    assert relit > 26 and relit > unchanged + 8


def test_the_cuda_step_fits_what_the_cpus_does(cuda_engine, sunlit_run, monkeypatch):
    monkeypatch.setattr(transport, "DIRECTIONS", 16)
    monkeypatch.setattr(transport, "shadow_size", lambda count: 32)
    monkeypatch.setattr(light, "_FINE_DIRECTIONS", 2)
    monkeypatch.setattr(light, "_STEPS", 3)
    scene, capture = (
        mottle.read_scene(sunlit_run / "scene.ply").gaussians,
        mottle.read_capture(sunlit_run.parent / "capture"),
    )
    capture = replace(capture, views=capture.views[::5])
    fits = [mottle.fit_materials(scene, capture, steps=12, metal=True, force=True)]
    monkeypatch.setattr(backends, "launcher_on", lambda device: cuda_engine.launcher)
    fits.append(mottle.fit_materials(scene.to(cuda_engine.device), capture, steps=12, metal=True, force=True))
    for name in ("albedo", "normal", "roughness", "specular", "metallic"):
        wanted, found = (each.gaussians.attributes[name].cpu() for each in fits)
        assert (found - wanted).abs().mean() < 0.02, name
    assert fits[1].gaussians.attributes["roughness"].std() > 0.01


def test_surroundings_get_no_material(sunlit_run):
    scene, capture = (
        mottle.read_scene(sunlit_run / "scene.ply").gaussians,
        mottle.read_capture(sunlit_run.parent / "capture"),
    )
    far = replace(ball(radius=30.0, count=150), attributes={})
    far = replace(far, opacity_logits=far.opacity_logits - 12)
    fit = mottle.fit_materials(mottle.concatenate([far, scene]), capture, steps=2)
    rows = rows_with_materials(fit.gaussians)
    assert not rows[:150].any() and rows[150:].float().mean() > 0.95


def test_a_room_is_refused(tmp_path):
    walls = replace(ball(radius=3.0, count=400), attributes={})
    capture = write_capture(
        tmp_path / "capture",
        lambda index, view: mottle.render(replace(walls, sh=walls.sh + index / 20), view),
        10,
    )
    outward = [
        replace(
            view,
            camera=mottle.Camera.look_at(view.camera.position / 8, view.camera.position, width=40, height=40),
        )
        for view in capture.views
    ]
    with pytest.raises(mottle.InputError, match="seems to be a room"):
        mottle.fit_materials(walls, replace(capture, views=outward))


def test_colours_that_change_with_the_view_as_a_mirrors_do_are_refused(tmp_path):
    scene = replace(ball(radius=0.9, count=300), attributes={})
    sh = at_degree(scene.sh, 2)
    sh[:, 1:] = 0.5 * torch.randn(1, 8, 3, generator=torch.Generator().manual_seed(0))
    capture = write_capture(
        tmp_path / "capture", lambda _, view: mottle.render(replace(scene, sh=sh), view), 10
    )
    with pytest.raises(mottle.InputError, match="mirror or glass"):
        mottle.fit_materials(replace(scene, sh=sh), capture, steps=5)


def test_a_moving_scene_is_refused(sunlit_run):
    scene = sheet()
    with pytest.raises(mottle.InputError, match="moving scene"):
        mottle.fit_materials(
            replace(scene, motion=scene.basis.still(scene.means)),
            mottle.read_capture(sunlit_run.parent / "capture"),
        )
