"""The shadow pass, on every engine, against its reference and against what geometry says."""

import numpy as np
import pytest
import torch

import mottle
from mottle.rasterizer.shadows import reference
from mottle.rasterizer.shadows.casting import Ball, ShadowCaster
from mottle.rasterizer.stages import pack_view
from tests.relighting.surfaces import ball, sheet


def cloud(count=300, seed=0):
    random = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=random)

    columns = (
        0.4 * normal(count, 3),
        normal(count, 3) * 0.7 - 3,
        normal(count, 4),
        normal(count),
        normal(count, 1, 3),
    )
    return mottle.Gaussians(*columns), 0.5 * normal(400, 3)


def cast(engine, scene, light, points):
    shadow = ShadowCaster(scene.to(engine.device), engine.backend).cast(light, points.to(engine.device))
    return reference.Shadow._make(each.cpu() for each in shadow)


@pytest.mark.parametrize(
    "position", [(300.0, 100, 200), (2.5, -1, 1), (0.1, 0.2, 0)], ids=["sun", "lamp", "inside"]
)
def test_it_agrees_with_the_reference(engine, position):
    scene, points = cloud()
    points[7], scene.means[3] = torch.nan, torch.nan
    light = Ball(np.zeros(3), 1.2).seen_from(np.array(position), 70)[0]
    found, wanted = cast(engine, scene, light, points), reference.shadow(scene, light, points)
    assert (wanted.transmittance < 0.5).sum() > 10 and (wanted.transmittance == 1).sum() > 10
    assert ((found.transmittance - wanted.transmittance).abs() < 2e-3).float().mean() > 0.99
    assert (found.occluder == wanted.occluder).float().mean() > 0.99
    assert (found.transmittance[7], found.occluder[7]) == (1, -1)


@pytest.mark.parametrize("degrees", [90, 45, 10])
def test_a_sheet_of_large_gaussians_does_not_shadow_itself(engine, degrees):
    scene, angle = sheet(side=7), np.radians(degrees)
    light = Ball.around(scene).seen_along(np.array([np.cos(angle), 0, np.sin(angle)]), 128)
    above, below = (
        cast(engine, scene, light, 0.3 * scene.means + torch.tensor([0, 0, z])) for z in (0.04, -0.04)
    )
    assert above.transmittance.min() > 0.95 and below.transmittance.max() < 0.05


def test_a_ball_casts_a_round_shadow_and_is_hit_from_below(engine):
    scene, points = ball((0, 0, 1), 0.5, 800), sheet(side=31).means
    shadow = cast(engine, scene, Ball(np.zeros(3), 2.0).seen_along(np.array([0.0, 0, 1]), 256), points)
    distances = points.norm(dim=1)
    assert (
        shadow.transmittance[distances < 0.48].max() < 0.01
        and shadow.transmittance[distances > 0.58].min() > 0.99
    )
    assert (scene.means[shadow.occluder[distances < 0.4], 2] < 0.9).all()


def test_a_fixed_capacity_gives_the_same_and_says_what_it_needs(engine):
    scene, points = (each.to(engine.device) for each in cloud())
    light, caster = (
        Ball.around(scene).seen_along(np.array([0.0, 0.6, 0.8]), 64),
        ShadowCaster(scene, engine.backend),
    )
    shadow, pairs = caster.cast_packed(pack_view(light).to(engine.device), 64, 64, points, capacity=10_000)
    assert len(scene) / 2 < int(pairs) < 10_000
    assert torch.equal(shadow.transmittance, caster.cast(light, points).transmittance)
