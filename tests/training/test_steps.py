"""The training step against its definition: autograd through the reference, then a plain Adam."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle.metrics.images import comparable, photometric_loss, ssim
from mottle.rasterizer import reference
from mottle.training.optim.camera_optimization import (
    corrected_camera,
    initial_camera_parameters,
    rows_of,
)
from mottle.training.optim.moments import BETA1, BETA2, EPSILON, PER_VIEW, only_gradient, pack, unpack
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.optimizer import declare_parameters
from mottle.training.problem import SCHEDULE_ROW, DivergedError, PhotoList, Pixels, Problem
from mottle.training.step import Step
from tests.scenes import BASES, moving_gaussians, random_gaussians, skewed_camera

BACKGROUND = (1.0, 0.5, 0.0)
CAMERAS = [
    replace(skewed_camera(45, 35), time=0.3),
    replace(skewed_camera(30, 41, position=(0.3, 1.6, 0.8)), time=0.6),
]
RATES = {
    "means": 1e-3,
    "scales": 5e-3,
    "rotations": 2e-3,
    "opacities": 3e-2,
    "base_color": 1e-2,
    "harmonics": 4e-3,
    "times": 2e-2,
    "lifetimes": 1e-2,
    "translation": 2e-3,
    "rotation_terms": 3e-3,
}


def make_problem(device, steps, degree=3, *, layered=False, corrected=False):
    generator = torch.Generator().manual_seed(0)

    def noise(camera, *channels):
        return (
            torch.randint(256, (camera.height, camera.width, *channels), generator=generator)
            .byte()
            .to(device)
        )

    photos = PhotoList(Pixels(noise(camera, 3)) for camera in CAMERAS)
    photos[0].color[:, :20, 1] = 255  # clipped highlights
    if layered:
        photos[0] = photos[0]._replace(alpha=noise(CAMERAS[0]))
        photos[1] = photos[1]._replace(keep=255 * (noise(CAMERAS[1]) > 80).byte())
    schedule = np.zeros(steps, SCHEDULE_ROW)
    schedule["view"], schedule["sh_degree"] = np.arange(steps) % 2, np.minimum(np.arange(steps) + 1, degree)
    schedule["opacity_penalty"], schedule["scale_penalty"] = 0.02, 0.03
    schedule["backdrop"] = np.random.default_rng(0).random((steps, 3))
    schedule["pose_lr"], schedule["exposure_lr"] = 1e-3 * corrected, 2e-2 * corrected
    for name, rate in RATES.items():
        schedule[f"{name}_lr"] = rate * 0.9 ** np.arange(steps)
    return Problem(CAMERAS, photos, BACKGROUND, schedule)


def make_state(device, count=150, degree=3, gaussians=None):
    gaussians = gaussians or random_gaussians(count, degree=degree)
    state = TrainingState.starting_from(
        gaussians.to(device), count + 50, initial_camera_parameters(CAMERAS, gaussians.means)
    )
    # From zero moments Adam steps by the gradient's sign alone, which would hide errors in its size.
    for words in state.moments.values():
        words.fill_(pack(torch.tensor(0.0), torch.tensor(1e-9)))
    return state


def make_step(engine, state, problem, features=(), *, batch=1, pair_capacity=None):
    declare_parameters(state, features, {})
    step = Step(state, problem, features, batch=batch, launcher=engine.launcher)
    step.stages.pair_capacity = pair_capacity or step.stages.pair_capacity
    return step


def plain_step(engine, state, problem, draw, batch=1):
    leaves = state.gaussians.map(lambda column: column.clone().requires_grad_())
    losses, sums, drawn = [], dict.fromkeys(leaves.columns(), 0), False
    for row in problem.schedule[state.step : state.step + batch]:
        losses.append(plain_backward(leaves, row, problem, draw))
        radii = engine.render(state.gaussians.to(engine.device), problem.cameras[row["view"]]).radii
        shown = (radii > 0).to(leaves.device)
        for name, leaf in leaves.columns().items():
            leaf.grad[~shown] = 0
            sums[name], leaf.grad = sums[name] + leaf.grad, None
        drawn = shown | drawn

    drawn = drawn.nonzero()[:, 0]
    sh_rates = torch.full((leaves.sh.shape[1], 1), float(row["harmonics_lr"]), device=leaves.device)
    sh_rates[0] = float(row["base_color_lr"])
    rates = [float(row[f"{name}_lr"]) for name in ("means", "scales", "rotations", "opacities")] + [sh_rates]
    if leaves.motion is not None:
        rates.append(motion_rates(state.gaussians[drawn], row))
    beta1, beta2, root = BETA1**batch, BETA2**batch, math.sqrt(batch)
    for name, words, rate in zip(sums, state.moments.values(), rates, strict=False):
        (m, v), mean = unpack(words[drawn]), sums[name][drawn] / batch
        m, v = beta1 * m + (1 - beta1) * mean, beta2 * v + (1 - beta2) * mean**2
        getattr(state.parameters, name)[drawn] -= root * rate * m / (v.sqrt() + EPSILON / root)
        words[drawn] = pack(m, v)
    state.step += batch
    return sum(losses) / batch


def plain_backward(leaves, row, problem, draw):
    camera, photo = problem.cameras[row["view"]], problem.photos[row["view"]]
    active = leaves.map(
        lambda column: column[:, : (row["sh_degree"] + 1) ** 2] if column.ndim == 3 else column
    )
    picture = draw(active, camera)
    behind = picture.color.new_tensor(BACKGROUND if photo.alpha is None else row["backdrop"])
    image = picture.color + (1 - picture.alpha[..., None]) * behind
    wanted = photo.color.to(image) / 255
    if photo.alpha is not None:
        wanted += (1 - photo.alpha[..., None] / 255) * (behind - behind.new_tensor(BACKGROUND))
    loss = photometric_loss(image, wanted, photo.keep)
    (
        loss + row["opacity_penalty"] * leaves.opacities.mean() + row["scale_penalty"] * leaves.scales.mean()
    ).backward()
    return float(loss.detach())


def motion_rates(gaussians, row):
    """A term moves at its rate a lifetime away, or half a clip. Higher powers move slower."""
    basis, rates = gaussians.basis, torch.empty_like(gaussians.motion)
    lifetimes, parts = gaussians.moves.log_lifetimes.exp().clamp_max(0.5), basis.split(rates)
    sizes = basis.functions(0.0, -lifetimes)[..., None]
    if basis.kind == "fourier":
        sizes[:, 1:] = 1
    else:
        sizes *= 5.0 ** torch.arange(basis.terms, device=sizes.device)[:, None]
    parts.times.copy_(float(row["times_lr"]) * lifetimes)
    parts.log_lifetimes.fill_(float(row["lifetimes_lr"]))
    parts.travel.copy_(float(row["translation_lr"]) / sizes)
    parts.turning.copy_(float(row["rotation_terms_lr"]) / sizes[:, : basis.turns])
    return rates * ~gaussians.still_rows()[:, None]


def assert_same_movement(actual, expected, start, tolerance):
    for name, column in start.columns().items():
        moved = getattr(expected.gaussians, name).cpu() - column
        error = getattr(actual.gaussians, name).cpu() - getattr(expected.gaussians, name).cpu()
        assert error.norm() <= tolerance * moved.norm(), name


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_steps_follow_the_reference(engine, degree):
    state, expected = make_state(engine.device, degree=degree), make_state("cpu", degree=degree)
    loss = make_step(engine, state, make_problem(engine.device, 4, degree)).advance(4)
    losses = [
        plain_step(engine, expected, make_problem("cpu", 4, degree), reference.render) for _ in range(4)
    ]
    assert loss["photometric"] == pytest.approx(sum(losses) / 4, rel=1e-4)
    assert_same_movement(state, expected, random_gaussians(150, degree=degree), 5e-3)
    assert not state.parameters.means[150:].any()


@pytest.mark.parametrize("basis", BASES)
def test_steps_with_motion_follow_the_reference(engine, basis):
    start = moving_gaussians(150, basis=BASES[basis], degree=1)
    state, expected = make_state(engine.device, gaussians=start), make_state("cpu", gaussians=start)
    make_step(engine, state, make_problem(engine.device, 4, 1)).advance(4)
    for _ in range(4):
        plain_step(engine, expected, make_problem("cpu", 4, 1), reference.render)
    assert_same_movement(state, expected, start, 5e-3)
    for got, wanted, was in zip(state.gaussians.moves, expected.gaussians.moves, start.moves, strict=True):
        assert (got.cpu() - wanted).norm() <= 5e-3 * (wanted - was).norm()
    assert torch.equal(state.gaussians.still_rows().cpu(), start.still_rows())


@pytest.mark.parametrize("basis", [None, "polynomial", "fourier"])
@pytest.mark.parametrize("batch", [3])
def test_a_batch_follows_the_reference(engine, basis, batch):
    start = moving_gaussians(150, basis=BASES[basis], degree=1) if basis else random_gaussians(150)
    state, expected = make_state(engine.device, gaussians=start), make_state("cpu", gaussians=start)
    loss = make_step(
        engine, state, make_problem(engine.device, 5, start.sh_degree, layered=True), batch=batch
    ).advance(5)
    problem, total = make_problem("cpu", 5, start.sh_degree, layered=True), 0
    while size := min(batch, 5 - expected.step):
        total += size * plain_step(engine, expected, problem, reference.render, size)
    assert loss["photometric"] == pytest.approx(total / 5, rel=1e-4)
    assert_same_movement(state, expected, start, 5e-3)


@pytest.mark.parametrize("batch", [2])
def test_a_batch_gathers_what_the_fused_one_does(engine, batch):
    fused, staged = make_state(engine.device), make_state(engine.device)
    problem = make_problem(engine.device, 1, corrected=True)
    for state in (fused, staged):
        state.gather_split_sums()
        state.camera_parameters[0, :9] = torch.linspace(-0.02, 0.05, 9)
    make_step(engine, fused, problem).advance(1)
    make_step(engine, staged, problem, batch=batch).advance(1)
    for name in ("statistics", "split_sums", "camera_parameters"):
        torch.testing.assert_close(getattr(staged, name), getattr(fused, name), rtol=2e-3, atol=1e-6)


def test_a_batch_with_a_loss_that_is_not_finite_changes_no_row(engine):
    state, problem = make_state(engine.device), make_problem(engine.device, 4, layered=True)
    problem.schedule["backdrop"][2] = np.nan
    step = make_step(engine, state, problem, batch=4)
    with pytest.raises(DivergedError, match="step 3"):
        step.advance(4)
    assert torch.equal(state.gaussians.means.cpu(), random_gaussians(150).means)


def test_fused_update_equals_accumulated_gradients_and_separate_adam(engine):
    state, expected = make_state(engine.device), make_state(engine.device)
    problem = make_problem(engine.device, 4)
    make_step(engine, state, problem).advance(4)
    for _ in range(4):
        plain_step(engine, expected, problem, engine.render)
    assert_same_movement(state, expected, random_gaussians(150), 5e-3)


def test_alpha_and_masks_follow_the_reference(engine):
    state, expected = make_state(engine.device), make_state("cpu")
    loss = make_step(engine, state, make_problem(engine.device, 4, layered=True)).advance(4)
    losses = [
        plain_step(engine, expected, make_problem("cpu", 4, layered=True), reference.render) for _ in range(4)
    ]
    assert loss["photometric"] == pytest.approx(sum(losses) / 4, rel=1e-4)
    assert_same_movement(state, expected, random_gaussians(150), 5e-3)


def test_what_a_mask_hides_changes_nothing(engine):
    states = make_state(engine.device), make_state(engine.device)
    for state, hidden in zip(states, (0, 255), strict=True):
        problem = make_problem(engine.device, 2, layered=True)
        problem.photos[1].color[problem.photos[1].keep == 0] = hidden
        make_step(engine, state, problem).advance(2)
    assert_same_movement(*states, random_gaussians(150), 1e-3 if engine.device.type == "cuda" else 0)


def test_camera_parameters_are_applied_and_get_their_gradient(engine):
    state, problem = (
        make_state(engine.device, degree=0),
        make_problem(engine.device, 1, degree=0, corrected=True),
    )
    start = torch.tensor([2e-3, -1e-3, 3e-3, -2e-3, 1e-3, 2e-3, 0.2, -0.1, 0.05])
    state.camera_parameters[0, :9] = start
    state.moments["sh"].zero_()
    before = rows_of(state.camera_parameters.clone())[0]
    loss = make_step(engine, state, problem).advance(1)

    # Autograd by a further small motion of the corrected camera, and by the log exposures.
    change = torch.zeros(9, dtype=torch.float64, requires_grad=True)
    twist = torch.zeros(4, 4, dtype=torch.float64)
    twist[2, 1], twist[0, 2], twist[1, 0] = change[0] + change[3], change[1] + change[4], change[2]
    twist = twist - twist.T
    twist[:3, 3] = float(before["pivot_depth"]) * torch.stack([-change[4], change[3], change[5]])
    camera = corrected_camera(CAMERAS[0], before)
    scene = random_gaussians(150, degree=0).map(torch.Tensor.requires_grad_)
    picture = reference.render(
        scene, replace(camera, camera_from_world=twist.matrix_exp() @ camera.camera_from_world)
    )
    image = picture.color * (start[6:] + change[6:]).exp() + (1 - picture.alpha[..., None]) * torch.tensor(
        BACKGROUND
    )
    expected = photometric_loss(image, problem.photos[0].color.cpu().double() / 255)
    expected.backward()

    after = rows_of(state.camera_parameters)[0]
    assert loss["photometric"] == pytest.approx(float(expected.detach()), rel=1e-4)
    np.testing.assert_allclose(
        after["first_moments"] / (1 - PER_VIEW.beta1), change.grad, rtol=5e-3, atol=2e-5
    )
    np.testing.assert_allclose(
        after["values"], start - change.grad.sign() * torch.tensor(6 * [1e-3] + 3 * [2e-2]), atol=1e-6
    )
    assert (
        only_gradient(state.moments["sh"][:150].cpu()) - scene.sh.grad
    ).norm() < 5e-3 * scene.sh.grad.norm()
    assert not state.camera_parameters[1, :28].any()


def test_a_view_uses_and_learns_the_correction_of_its_leader(engine):
    led, alone = make_state(engine.device), make_state(engine.device)
    alone.camera_parameters[0, :9] = torch.linspace(-0.02, 0.05, 9)
    led.camera_parameters.copy_(alone.camera_parameters.flip(0))
    problem = make_problem(engine.device, 1, corrected=True)
    make_step(engine, alone, problem).advance(1)
    problem.schedule["to_leader"] = 1
    make_step(engine, led, problem).advance(1)
    torch.testing.assert_close(led.camera_parameters, alone.camera_parameters.flip(0))
    assert_same_movement(led, alone, random_gaussians(150), 1e-3)


def test_statistics_are_sums_over_pixels(engine):
    state, problem = make_state(engine.device, count=40, degree=0), make_problem(engine.device, 1, degree=0)
    make_step(engine, state, problem).advance(1)

    gaussians, camera, photo = (
        random_gaussians(40, degree=0).to(torch.float64),
        CAMERAS[0],
        problem.photos[0].color,
    )
    rows = reference.drawable_rows(gaussians, camera.camera_from_world, camera.near, None)
    centers, covariances, _ = reference.project(gaussians[rows], camera.camera_from_world, camera)
    per_pixel = centers.repeat(camera.height, camera.width, 1, 1).requires_grad_()
    alphas = reference.alphas_at_pixels(
        per_pixel, covariances + 0.3 * torch.eye(2), gaussians.opacities[rows], camera
    )
    weights = reference.blend_weights(alphas)
    colors = reference.colors_toward(gaussians.sh[rows], gaussians.means)
    image = weights @ colors + (1 - weights.sum(dim=-1, keepdim=True)) * torch.tensor(BACKGROUND)
    photometric_loss(image, photo.cpu().double() / 255).backward()

    weight = weights.detach().sum(dim=(0, 1))
    for name, expected in {
        "absgrad": per_pixel.grad.abs().sum(dim=(0, 1, 3)),
        "weight": weight,
        "views": weight > 0,
    }.items():
        torch.testing.assert_close(state.statistic(name).cpu()[rows], expected.float(), rtol=2e-3, atol=1e-8)


def test_the_count_may_change_between_calls(engine):
    state, expected = make_state(engine.device), make_state(engine.device)
    problem = make_problem(engine.device, 6)
    step = make_step(engine, state, problem)
    for until, count in ((2, 100), (4, 0), (6, 150)):
        state.count = expected.count = count
        step.advance(until)
        if count == 0:
            expected.step = until
        while expected.step < until:
            plain_step(engine, expected, problem, engine.render)
    assert_same_movement(state, expected, random_gaussians(150), 5e-3)


def test_a_loss_that_is_not_finite_changes_nothing(engine):
    state = make_state(engine.device)
    step = make_step(engine, state, make_problem(engine.device, 5))
    step.advance(2)
    state.parameters.sh[:, 0] = 1e30
    before = state.gaussians.map(torch.clone)
    with pytest.raises(DivergedError, match="step 3"):
        step.advance(5)
    assert state.step == 2
    assert all(
        torch.equal(column, getattr(before, name)) for name, column in state.gaussians.columns().items()
    )


def test_tiny_buffers_give_the_same_run_as_ample_ones(cuda_engine):
    runs = []
    for capacity in (1, 100_000):
        state = make_state(cuda_engine.device)
        step = make_step(cuda_engine, state, make_problem(cuda_engine.device, 8), pair_capacity=capacity)
        state.count = 20  # so that the buffers overflow twice
        losses = [step.advance(3)["photometric"]]
        state.count = 150
        runs.append((state, [*losses, step.advance(8)["photometric"]], step.stages.pair_capacity))
    (tiny, tiny_losses, grown), (ample, ample_losses, _) = runs
    assert 150 < grown < 100_000
    assert tiny_losses == pytest.approx(ample_losses, rel=1e-5)
    # The emulator adds in a fixed order; a GPU's atomics do not.
    tolerance = 1e-3 if cuda_engine.device.type == "cuda" else 0
    assert_same_movement(tiny, ample, random_gaussians(150), tolerance)
    assert torch.equal(tiny.statistic("views"), ample.statistic("views"))


def test_a_step_that_overflows_holds_back_later_ones_that_would_fit(cuda_engine):
    problem = make_problem(cuda_engine.device, 6)
    small = Pixels(problem.photos[0].color[:8, :8].contiguous())
    problem = problem._replace(
        cameras=[skewed_camera(8, 8), CAMERAS[0]], photos=PhotoList([small, problem.photos[0]])
    )
    tight, ample = make_state(cuda_engine.device), make_state(cuda_engine.device)
    step = make_step(cuda_engine, tight, problem, pair_capacity=150)  # just fits the one-tile view
    step.advance(6)
    make_step(cuda_engine, ample, problem, pair_capacity=10_000).advance(6)
    assert step.stages.pair_capacity > 150
    assert_same_movement(tight, ample, random_gaussians(150), 1e-3)


@pytest.mark.parametrize("basis", [None, "polynomial"])
def test_batches_follow_the_reference_through_an_overflow(cuda_engine, basis):
    start = moving_gaussians(150, basis=BASES[basis], degree=1) if basis else random_gaussians(150, degree=1)
    state, expected = make_state(cuda_engine.device, gaussians=start), make_state("cpu", gaussians=start)
    problems = [make_problem(device, 5, 1, layered=True) for device in (cuda_engine.device, "cpu")]
    probe, pairs = (
        make_step(cuda_engine, make_state(cuda_engine.device, gaussians=start), problems[0], batch=3),
        [],
    )
    for until in (1, 2):
        probe.advance(until)
        pairs.append(int(probe.stages._control.read()["most_pairs"]))
    for problem in problems:
        problem.schedule["view"], problem.schedule["opacity_penalty"] = (
            (np.arange(5) + np.argmin(pairs)) % 2,
            0.5,
        )
    just_enough = sum(pairs) // 2  # for the first photo, and not for the second
    step = make_step(cuda_engine, state, problems[0], batch=3, pair_capacity=just_enough)
    loss = step.advance(5)["photometric"]
    losses = [
        size * plain_step(cuda_engine, expected, problems[1], reference.render, size) for size in (3, 2)
    ]
    assert step.stages.pair_capacity > just_enough and loss == pytest.approx(sum(losses) / 5, rel=1e-4)
    assert_same_movement(state, expected, start, 5e-3)


def test_a_loss_that_is_not_finite_discards_its_batch(engine):
    states = [make_state(engine.device, degree=1) for _ in range(2)]
    problem = make_problem(engine.device, 6, 1, layered=True)
    problem.schedule["backdrop"][2] = np.nan
    steps = [make_step(engine, state, problem, batch=4) for state in states]
    with pytest.raises(DivergedError, match="step 3"):
        steps[0].advance(6)
    assert torch.equal(states[0].gaussians.means, states[1].gaussians.means)
    for state, step in zip(states, steps, strict=True):
        state.step = 3
        step.advance(6)
    assert_same_movement(*states, random_gaussians(150, degree=1), 1e-3)


def test_an_antialiased_scene_is_trained_as_it_is_drawn(engine):
    start = replace(random_gaussians(150, degree=1, scale=0.03), antialiased=True)
    state, expected = make_state(engine.device, gaussians=start), make_state("cpu", gaussians=start)
    make_step(engine, state, make_problem(engine.device, 2, 1)).advance(2)
    for _ in range(2):
        plain_step(engine, expected, make_problem("cpu", 2, 1), reference.render)
    assert_same_movement(state, expected, start, 5e-3)


@pytest.mark.parametrize("weight", [0, 1])
def test_the_share_of_ssim_can_be_set(engine, weight):
    problem = make_problem(engine.device, 1, 0)._replace(ssim_weight=weight)
    loss = make_step(engine, make_state(engine.device, degree=0), problem).advance(1)["photometric"]
    picture = reference.render(random_gaussians(150, degree=0), CAMERAS[0])
    image = picture.color + (1 - picture.alpha[..., None]) * torch.tensor(BACKGROUND)
    image, photo = comparable(image, problem.photos[0].color.cpu().to(image) / 255)
    assert loss == pytest.approx(
        float(1 - ssim(image, photo) if weight else (image - photo).abs().mean()), rel=1e-4
    )


def test_graph_replay_equals_eager_launches(gpu):
    states = make_state(gpu.device), make_state(gpu.device)
    for state, recorded in zip(states, (True, False), strict=True):
        step = make_step(gpu, state, make_problem(gpu.device, 10))
        step.recorder.enabled = recorded
        assert math.isfinite(step.advance(10)["photometric"])
    assert_same_movement(*states, random_gaussians(150), 1e-3)
