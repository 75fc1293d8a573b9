"""The features' hooks in the step, against the step without them and against autograd through the reference."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from mottle import Feature, InputError, Parameter
from mottle.rasterizer import reference
from mottle.training.optim.moments import first_of, only_gradient, second_of
from mottle.training.problem import DivergedError
from tests.engines import engine_named
from tests.rasterizer.test_backends import assert_near
from tests.scenes import BASES, moving_gaussians, random_gaussians
from tests.training.replays import recorded
from tests.training.test_steps import (
    assert_same_movement,
    make_problem,
    make_state,
    make_step,
    plain_backward,
)

IDLE = {
    "after": Feature("idle", after=lambda step: None),
    "depth": Feature("idle", loss=lambda step: 0 * step.depth.sum(), depth=True),
    "before": Feature(
        "idle", before=lambda step: setattr(step, "gaussians", step.gaussians.map(lambda each: 1 * each))
    ),
}


def blank(state):
    """So that the moments show one step's gradient."""
    for words in state.moments.values():
        words.zero_()
    return state


def unpenalized(device, steps, degree=3):
    problem = make_problem(device, steps, degree)
    problem.schedule["opacity_penalty"] = problem.schedule["scale_penalty"] = 0
    return problem


def group_gradient(state, name, beta2=0.99):
    words = state.groups[name].moments.cpu()
    return first_of(words).sign() * (second_of(words) / (1 - beta2)).sqrt()


@pytest.mark.parametrize(
    ("hook", "batch", "moves"),
    [("after", 1, 0), ("depth", 1, 0), ("before", 1, 0), ("depth", 2, 1), ("before", 2, 1)],
)
def test_hooks_that_change_nothing_take_the_usual_steps(engine, hook, batch, moves):
    start = (
        moving_gaussians(60, basis=BASES["polynomial"], degree=1) if moves else random_gaussians(60, degree=1)
    )
    problem = make_problem(engine.device, 4, 1, layered=True, corrected=True)
    state, expected = (make_state(engine.device, gaussians=start) for _ in range(2))
    loss = make_step(engine, state, problem, [IDLE[hook]], batch=batch).advance(4)["photometric"]
    assert loss == pytest.approx(
        make_step(engine, expected, problem, batch=batch).advance(4)["photometric"], rel=1e-4
    )
    assert_same_movement(state, expected, start, 5e-3)
    assert_near(state.statistics, expected.statistics.cpu(), 1e-3, "statistics")
    assert_near(
        state.camera_parameters[:, :9], expected.camera_parameters[:, :9].cpu(), 1e-3, "poses and exposures"
    )


def measure(picture, height, gaussians, depth):
    images = [
        height,
        *([picture.depth, picture.median_depth, picture.normal, picture.distortion] if depth else []),
    ]
    return sum(0.02 * image.sin().mean() for image in images) + 0.1 * gaussians.scales.square().mean()


def lifted(gaussians, lift):
    return replace(
        gaussians,
        means=gaussians.means + lift * gaussians.attributes["spring"] * gaussians.opacities[:, None],
    )


def busy(depth=True, surfels=False, noise=False):
    """Uses every hook: it moves the Gaussians, drops every third, blends their heights and tints the picture."""

    def before(step):
        step.gaussians, step.surfels = lifted(step.gaussians, step.parameters["lift"]), surfels

    def channels(step):
        rows = torch.arange(len(step.gaussians), device=step.gaussians.device)
        step.opacity_factors = (rows % 3 > 0).float()
        if noise:
            step.opacity_factors *= 0.5 + torch.rand(len(rows), generator=step.generator, device=rows.device)
        return step.gaussians.means[:, 2:] + step.colors[:, :1]

    def after(step):
        step.color = step.parameters["tint"] * step.color

    def loss(step):
        return (
            {"images": step.value("weight") * measure(step, step.channels["busy"], step.gaussians, depth)}
            if step.is_on("weight")
            else {}
        )

    parameters = {
        "lift": Parameter(0.1, 1e-2),
        "tint": Parameter(torch.tensor([0.7, 0.8, 0.9]), 1e-2, "view"),
        "spring": Parameter(torch.tensor([0.5, -1.0, 0.2]), 1e-2, "gaussian"),
    }
    schedules = {"weight": lambda done: (1 + done) * (done < 0.6)}
    return Feature("busy", parameters, schedules, before, channels, after, loss, depth=depth)


@pytest.mark.parametrize(("depth", "surfels"), [(False, False), (True, False), (True, True)])
def test_hooks_give_the_gradients_of_the_reference(engine, depth, surfels):
    state, feature = blank(make_state(engine.device, 60, 1)), busy(depth, surfels)
    losses = make_step(engine, state, unpenalized(engine.device, 3, 1), [feature]).advance(1)

    values = {
        name: torch.as_tensor(each.initial).clone().requires_grad_()
        for name, each in feature.parameters.items()
    }
    leaves = random_gaussians(60, degree=1).with_columns({"spring": values["spring"].detach().repeat(60, 1)})
    leaves, kept, on_host = (
        leaves.map(torch.Tensor.requires_grad_),
        torch.arange(60) % 3 > 0,
        unpenalized("cpu", 3, 1),
    )

    def draw(active, camera):
        moved, options = lifted(active, values["lift"]), {"surfels": surfels, "surface": depth}
        colors = reference.colors_toward(
            moved.sh[kept], normalize(moved.means[kept] - camera.position.float())
        )
        picture = reference.render(moved[kept], camera, **options)
        height = reference.render(
            moved[kept], camera, colors=moved.means[kept, 2:] + colors[:, :1], **options
        ).color
        loss = measure(picture, height, moved, depth)
        assert losses["images"] == pytest.approx(float(loss.detach()), rel=1e-4)
        loss.backward(retain_graph=True)
        return picture._replace(color=values["tint"] * picture.color)

    assert losses["photometric"] == pytest.approx(
        plain_backward(leaves, on_host.schedule[0], on_host, draw), rel=1e-4
    )
    assert_near(group_gradient(state, "lift"), values["lift"].grad, 2e-3, "lift")  # moments have 10 bits
    assert_near(group_gradient(state, "tint", 0.95)[0], values["tint"].grad, 2e-3, "tint")
    assert not state.groups["tint"].moments[1].any()
    for name, leaf in leaves.columns().items():
        assert_near(only_gradient(state.moments[name][:60])[kept], leaf.grad[kept], 2e-3, name)
        assert not state.moments[name][:60][~kept].any()


def test_a_regulariser_joins_the_fused_update(engine):
    state, expected = (make_state(engine.device, 60, 1) for _ in range(2))
    feature = Feature(
        "own",
        regularizer=lambda step: 0.02 * step.gaussians.opacities.mean() + 0.03 * step.gaussians.scales.mean(),
    )
    make_step(engine, state, unpenalized(engine.device, 4, 1), [feature]).advance(4)
    make_step(engine, expected, make_problem(engine.device, 4, 1)).advance(4)
    assert_same_movement(state, expected, random_gaussians(60, degree=1), 5e-3)


def test_a_pixel_of_no_weight_teaches_nothing(engine):
    def weigh(step):
        step.weight = torch.zeros_like(step.alpha) + step.view

    state = blank(make_state(engine.device, 60, 1))
    step = make_step(engine, state, unpenalized(engine.device, 2, 1), [Feature("weights", after=weigh)])
    step.advance(1)
    assert not state.moments["means"].any()
    step.advance(2)
    assert state.moments["means"].any()


def test_the_photo_and_the_rays_are_those_of_the_view(engine):
    problem, seen = make_problem(engine.device, 1, 1, layered=True), {}
    feature = Feature(
        "spy",
        after=lambda step: seen.update(
            photo=step.photo, rays=step.camera.rays(), data=step.data["spy"].clone()
        ),
        view_data=lambda view: torch.tensor([view + 7]),
    )
    make_step(engine, make_state(engine.device, 60, 1), problem, [feature]).advance(1)
    (color, alpha, _), camera = problem.photos[0], problem.cameras[0]
    change = torch.tensor(problem.schedule["backdrop"][0] - problem.background).float().to(engine.device)
    torch.testing.assert_close(seen["photo"], color / 255 + (1 - alpha[..., None] / 255) * change)
    x, y, z = camera.camera_from_world[:3, :3].float() @ seen["rays"][4, 9].cpu()
    assert [float(camera.fx * x / z + camera.cx), float(camera.fy * y / z + camera.cy)] == pytest.approx(
        [9.5, 4.5], abs=1e-3
    )
    assert seen["data"].tolist() == [7]


def test_a_loss_that_is_not_finite_changes_nothing(engine):
    state = make_state(engine.device, 60, 1)
    features = [busy(), Feature("wild", regularizer=lambda step: step.parameters["lift"] * math.nan)]
    with pytest.raises(DivergedError):
        make_step(engine, state, make_problem(engine.device, 1, 1), features).advance(1)
    assert state.step == 0 and not any(group.moments.any() for group in state.groups.values())
    assert state.gaussians.means.cpu().equal(random_gaussians(60, degree=1).means)


@pytest.mark.parametrize("batch", [1, 2])
def test_recorded_hooks_follow_the_count_the_views_the_schedule_and_an_overflow(cuda_engine, batch):
    runs = []
    for replayed in (True, False):
        state, problem = (
            make_state(cuda_engine.device, 60, 1),
            make_problem(cuda_engine.device, 32, 1, layered=True, corrected=True),
        )
        step = make_step(
            cuda_engine,
            state,
            problem,
            [busy(noise=True)],
            batch=batch,
            pair_capacity=60 if replayed else 5_000,
        )
        with recorded(step):
            step.recorder.enabled, losses = replayed, []
            for until, state.count in ((10, 15), (14, 12), (32, 60)):
                losses += step.advance(until).values()
            assert step.recorder.enabled == replayed and step.stages.pair_capacity > 60
        runs.append((state, losses))
    (state, losses), (expected, its_losses) = runs
    assert losses == pytest.approx(its_losses, rel=1e-4)
    assert_same_movement(state, expected, random_gaussians(60, degree=1), 5e-3)
    for name, group in expected.groups.items():
        torch.testing.assert_close(state.groups[name].values, group.values, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("regularizer", "operation"),
    [
        (lambda step: step.gaussians.scales.mean() * float(step.progress), "item"),
        (lambda step: step.gaussians.scales[step.visible].mean(), "index"),
    ],
)
def test_a_hook_that_cannot_be_recorded_runs_eagerly_and_is_named(cuda_engine, regularizer, operation):
    state = make_state(cuda_engine.device, 60, 1)
    with recorded(
        make_step(
            cuda_engine,
            state,
            make_problem(cuda_engine.device, 5, 1),
            [Feature("own", regularizer=regularizer)],
        )
    ) as step:
        assert step.advance(5)["own"] > 0
    (note,) = step.recorder.notes
    assert f"waits for the GPU in {operation}" in note and not step.recorder.enabled


def test_the_stages_have_profiler_ranges(engine):
    step = make_step(engine, make_state(engine.device, 60, 1), make_problem(engine.device, 4, 1))
    step.advance(3)
    with torch.autograd.profiler.profile() as profile:
        step.advance(4)
    assert {"project", "blend", "photometric", "blend_grad", "project_grad"} <= {
        each.name for each in profile.function_events
    }


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"before": lambda step: setattr(step, "gaussians", step.gaussians[:5])}, "same rows"),
        ({"before": lambda step: step.colors}, "ahead of projection"),
        (
            {"channels": lambda step: step.gaussians.sh.flatten(1), "after": lambda step: None},
            "at most 13 channels",
        ),
        ({"loss": lambda step: step.depth.mean()}, "depth=True"),
        ({"loss": lambda step: step.alpha}, "Take its mean"),
        ({"regularizer": lambda step: step.photo.mean()}, "can read the photo"),
        ({"after": lambda step: setattr(step, "color", step.alpha)}, "must leave step.color"),
        ({"loss": lambda step: {}, "schedules": {"odd": lambda done: done[1:]}}, "one for each of 3 steps"),
        ({"parameters": {"means": Parameter(0.0, domain="gaussian")}}, "every scene has"),
    ],
)
def test_a_hook_that_is_wrong_is_told_why(hooks, message):
    with pytest.raises(InputError, match=message):
        make_step(
            engine_named("cpu"), make_state("cpu", 60), make_problem("cpu", 3), [Feature("own", **hooks)]
        ).advance(1)
