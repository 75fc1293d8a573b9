"""Closed forms, and the laws that any light obeys."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import mottle
from mottle import Environment, Lamp, Relighter, Sun
from mottle.rasterizer import reference
from mottle.rasterizer.shadows import reference as shadow_reference
from mottle.rasterizer.shadows.casting import ShadowCaster
from mottle.relighting.sphere import texel_directions
from mottle.relighting.transport import neighbourhood
from tests.relighting.surfaces import ball, ball_on_sheet, camera, sheet

UNIFORM = Environment(1.0)


def middle(scene, lights, **options):
    """The radiance of the Gaussian that faces a camera straight above it."""
    shaded = Relighter(scene, **options).seen_from(lights, camera((0, 0, 50.0)), linear=True)
    row = (scene.means - torch.tensor([0, 0, scene.means[:, 2].max()])).norm(dim=1).argmin()
    return float(shaded.sh[row, 0, 0] * 0.28209479 + 0.5)


def sky_with_a_sun():
    directions, _ = texel_directions(32)
    texels = (0.3 + directions.relu()) * torch.tensor([0.5, 0.7, 1.0])
    texels[9, 44] = 200
    return texels


@pytest.fixture(scope="module")
def glossy():
    return Relighter(ball_on_sheet(roughness=0.5, specular=1.0))


def test_a_matte_ball_under_uniform_light_shows_its_albedo():
    drawn = Relighter(ball(count=3000)).draw(UNIFORM, camera(), linear=True)
    assert (drawn.color / drawn.alpha[..., None])[drawn.alpha > 0.9].mean() == pytest.approx(0.5, rel=0.01)


def test_a_matte_sheet_under_a_lamp():
    lamp = Lamp((2 * math.sin(math.pi / 3), 0, 1), 1.0)
    assert middle(sheet(), lamp, bounces=False) == pytest.approx(1 / (16 * math.pi), rel=0.005)


def test_white_metal_under_a_sun_from_the_camera():
    scene = sheet(albedo=1.0, metallic=1.0, roughness=0.5)
    assert middle(scene, Sun((0, 0, 1), 1.0), bounces=False) == pytest.approx(
        1 / (4 * math.pi * 0.5**4), rel=1e-3
    )


def test_rough_white_metal_under_uniform_light():
    scene = sheet(side=11, albedo=1.0, metallic=1.0, roughness=1.0)
    assert middle(scene, UNIFORM) == pytest.approx(1 - math.log(2), rel=0.01)


def test_a_ball_blocks_its_share_of_the_sky():
    scene = mottle.concatenate([sheet(side=11, albedo=1.0), ball((0, 0, 1), 0.5, 3000, albedo=0.0)])
    below = (
        Relighter(scene, bounces=False).seen_from(UNIFORM, camera(), linear=True).sh[60, 0, 0] * 0.28209479
        + 0.5
    )
    assert 1 - below == pytest.approx((0.5 / 1) ** 2, abs=0.04)


def test_bounces_keep_a_white_scene_white_under_uniform_light():
    white = ball_on_sheet().with_columns({"albedo": torch.ones(925, 3)})
    pictures = [
        Relighter(white, bounces=each).draw(UNIFORM, camera((3.0, 0, 1.5)), linear=True)
        for each in (True, False)
    ]
    with_bounces, without = ((each.color.sum() / each.alpha.sum() / 3) for each in pictures)
    assert with_bounces == pytest.approx(1, abs=0.02) and without < 0.93


def test_both_ways_of_mixing_agree(cuda_engine, monkeypatch):
    points = ball().means
    expected = neighbourhood(points, points)(points)
    monkeypatch.setattr("mottle.rasterizer.backends.launcher_on", lambda _: cuda_engine.launcher)
    points = points.to(cuda_engine.device)
    torch.testing.assert_close(neighbourhood(points, points)(points).cpu(), expected)


def test_lights_scale_and_add(glossy):
    lights, view = (
        [Sun((1, 0, 0.6)), Lamp((0, -2, 2), (9, 5, 2)), Environment(sky_with_a_sun())],
        camera((2.0, 2, 2)),
    )
    assert len(lights[2].suns()) == 1
    apart = [glossy.draw(each, view, linear=True).color for each in lights]
    for light, picture in zip(lights, apart, strict=True):
        assert picture.max() > 0.1
        torch.testing.assert_close(
            glossy.draw(light.scaled(2), view, linear=True).color, 2 * picture, atol=1e-5, rtol=1e-4
        )
    torch.testing.assert_close(glossy.draw(lights, view, linear=True).color, sum(apart), atol=1e-5, rtol=1e-4)


def test_an_environment_keeps_its_power_at_any_size():
    texels = sky_with_a_sun()
    wanted = (texels * texel_directions(32)[1][..., None]).sum(dim=(0, 1))
    for factor in (1, 7):
        light = Environment(texels.repeat_interleave(factor, 0).repeat_interleave(factor, 1))
        torch.testing.assert_close(
            light.powers()[1].sum(dim=0) + light.suns()[0].irradiance, wanted, rtol=0.01, atol=0
        )


def test_the_right_half_of_a_map_lies_to_the_right_and_turns_clockwise():
    texels = torch.zeros(32, 64, 3)
    texels[15:17, 47:49] = 1
    light = Environment(texels)
    assert light.suns()[0].direction == pytest.approx((1, 0, 0), abs=0.02)
    assert light.turned(90).suns()[0].direction == pytest.approx((0, -1, 0), abs=0.02)


def test_moving_scene_and_light_together_changes_nothing(glossy):
    move, view = mottle.Similarity.from_euler((40, -70, 110), (3, 1, -2), 2.5), camera((2.03, 1.71, 2))
    moved, turn = Relighter(mottle.transform(glossy.gaussians, move), bounces=False), move.rotation
    still = Relighter(glossy.gaussians, bounces=False)
    place, direction = torch.tensor([0.0, -2, 2]).double(), torch.tensor([1, 0, 0.6]).double()
    pairs = [
        (Sun(direction), Sun(turn @ direction), 60),
        (Lamp(place, 20), Lamp(move(place), 20 * 2.5**2), 60),
        # The sky is sampled along directions that do not turn.
        (Environment(sky_with_a_sun()), Environment(sky_with_a_sun(), up=turn[:, 2], ahead=turn[:, 1]), 45),
    ]
    for before, after, least in pairs:
        assert (
            mottle.psnr(
                moved.draw(after, mottle.transform_camera(view, move)).color, still.draw(before, view).color
            )
            > least
        )


def test_a_lamp_among_the_gaussians_casts_shadows_all_round():
    scene = mottle.concatenate(
        [sheet(2.0, 41), ball((0.5, 0, 0.3), 0.2, 200), ball((0, -0.5, 0.3), 0.2, 200)]
    )
    lamp, view = Lamp((0, 0, 0.6)), camera()
    lit, plain = (
        Relighter(scene, shadows=each, bounces=False).seen_from(lamp, view, linear=True)
        for each in (True, False)
    )
    shares = ((lit.sh * 0.28209479 + 0.5) / (plain.sh * 0.28209479 + 0.5))[:1681, 0, 0].view(41, 41)[::2, ::2]
    assert (
        max(shares[15, 10], shares[10, 5]) < 0.05
        and min(shares[5, 10], shares[10, 15], shares[10, 10]) > 0.95
    )


@pytest.mark.parametrize(("materials", "least"), [({}, 60), ({"roughness": 0.6, "specular": 1.0}, 33)])
def test_a_baked_file_shows_the_live_picture(tmp_path, materials, least):
    relighter, lights = Relighter(ball_on_sheet(**materials), bounces=False), Sun((1, 0, 0.6))
    mottle.export_scene(relighter.bake(lights), tmp_path / "relit.ply")
    baked = mottle.read_scene(tmp_path / "relit.ply").gaussians
    assert not baked.attributes
    for view in (camera(), camera((-2.0, 2, 2))):
        assert mottle.psnr(mottle.render(baked, view).color, relighter.draw(lights, view).color) > least


def test_gradients_agree_with_the_reference_and_with_differences(engine, monkeypatch):
    parts = [
        sheet(side=5, roughness=0.5, specular=0.8, metallic=0.2),
        ball((0, 0, 0.5), 0.3, 30, roughness=0.4, specular=0.8, metallic=0.2),
    ]
    scene, view, random = (
        mottle.concatenate(parts),
        camera((1.0, -2, 3), size=14),
        torch.Generator().manual_seed(0),
    )
    probe = torch.rand(14, 14, 3, generator=random)

    def loss(values, draw, **options):
        *columns, intensity = values
        given = (
            scene.to(intensity.dtype)
            .to(intensity.device)
            .with_columns(dict(zip(scene.attributes, columns, strict=True)))
        )
        shaded = Relighter(given, bounces=False, **options).seen_from(
            [Lamp((2, 1, 3), intensity), Sun((-1, 0, 1), 1.0)], view
        )
        return (draw(shaded, view).color * probe.to(intensity.device)).sum()

    values = [*scene.attributes.values(), torch.tensor([9.0, 8, 7])]
    leaves = [each.to(engine.device, copy=True).requires_grad_() for each in values]
    found = torch.autograd.grad(loss(leaves, engine.render, backend=engine.backend), leaves)

    known = {}  # shadows have no gradient, so the differences must not move them

    def cast(caster, light, points):
        if (key := light.fx) not in known:
            known[key] = shadow_reference.shadow(scene, light, points)
        return known[key]

    monkeypatch.setattr(ShadowCaster, "cast", cast)
    exact = [each.double().requires_grad_() for each in values]
    wanted = torch.autograd.grad(loss(exact, reference.render), exact)
    assert min(each.transmittance.min() for each in known.values()) < 0.1
    for index, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        assert (ours.cpu() - theirs).norm() < 2e-3 * theirs.norm()
        step = 1e-6 * torch.randn(theirs.shape, generator=random, dtype=torch.float64)
        with torch.no_grad():
            ahead, behind = (
                loss([*exact[:index], exact[index] + sign * step, *exact[index + 1 :]], reference.render)
                for sign in (1, -1)
            )
        assert float(ahead - behind) / 2 == pytest.approx(float((theirs * step).sum()), rel=1e-4)


def test_the_surroundings_are_left_out():
    scene = sheet()
    scene.attributes["normal"][:21], scene.attributes["albedo"][-1] = 0, torch.nan
    assert len(Relighter(scene, shadows=False).bake(Sun((0, 0, 1)), sh_degree=0)) == 441 - 22


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Relighter(replace(sheet(), attributes={})), "no materials"),
        (lambda: Relighter(sheet().with_columns({"normal": torch.zeros(441, 3)})), "None of"),
        (lambda: Relighter(sheet()).draw(["sun"], camera()), "must be a mottle.Sun"),
        (lambda: Sun((0, 0, 0)), "no direction"),
        (lambda: Sun((0, 0, 1), -1), "from 0 up"),
        (lambda: Lamp((0, math.inf, 0)), "finite"),
        (lambda: Environment(np.ones((4, 8))), r"\[H, W, 3\]"),
        (lambda: Environment(1, ahead=(0, 0, 1)), "level direction"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(mottle.InputError, match=words):
        make()
