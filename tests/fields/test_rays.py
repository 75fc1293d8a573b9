import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mottle
from mottle import fields
from tests.fields.comparing import assert_close, uniform
from tests.fields.ranks import CAMERA, small_field

STEP = 0.0123


def scattered_rays(count=41):
    origins = 3 * uniform(count, 3) - 1
    origins[:5] = uniform(5, 3, seed=4)  # inside the cube
    directions = 1.2 * uniform(count, 3, seed=1) - 0.1 - origins
    directions[5:8], directions[8] = torch.eye(3), -directions[8]
    origins[5:8] = 0.37 - torch.eye(3)
    return origins, directions


def marched(like, occupied=None, **options):
    occupied = uniform(7, 7, 7, seed=2) > 0.3 if occupied is None else occupied
    origins, directions = (each.to(like) for each in scattered_rays())
    offsets = uniform(len(origins), seed=3).to(like)
    return fields.march(origins, directions, occupied.to(like.device), STEP, offsets=offsets, **options)


def fog(samples, strength=30):
    """Densities and colours that depend on the place alone."""
    return strength * (7 * samples.points).sin().prod(dim=1).relu(), (5 * samples.points).cos()


@pytest.fixture
def like(device):
    return torch.zeros(1, device=device)


EXACT = torch.zeros(1, dtype=torch.float64)


@pytest.mark.parametrize("options", [{}, {"most": 35}, {"capacity": 700}, {"capacity": 5000}], ids=str)
def test_the_samples_equal_the_references(like, options):
    found, expected = marched(like, **options), marched(EXACT, **options)
    assert expected.counts.max() > 32 and (expected.counts == 0).any()
    assert expected.complete.all() == (options != {"capacity": 700})
    for name in ("counts", "starts", "owners", "complete"):
        assert torch.equal(getattr(found, name).cpu(), getattr(expected, name)), name
    assert_close(found.points, expected.points, 1e-6)
    assert_close(found.distances, expected.distances, 1e-6)


def test_compositing_equals_the_reference(like):
    results = []
    for each in (like, EXACT):
        samples = marched(each, capacity=2000)
        given = [values.requires_grad_() for values in fog(samples)]
        segment = fields.composite(samples, *given)
        sums = torch.cat([segment.color, torch.stack(segment[1:3], dim=1)], dim=1)
        grads = torch.autograd.grad(sums, given, (uniform(*sums.shape) - 0.5).to(sums))
        results.append([sums.detach(), segment.entry.nan_to_num(posinf=-1), *grads])
    for pair in zip(*results, strict=True):
        assert_close(*pair, 2e-5)


@pytest.mark.parametrize("step", [1 / 8, 1 / 100, 1 / 1024])
def test_a_density_of_two_over_a_length_of_one(like, step):
    origins, directions = like.new_tensor([[-1, 0.5, 0.5]]), like.new_tensor([[3, 0, 0]])
    samples = fields.march(origins, directions, like.new_ones(2, 2, 2, dtype=torch.bool), step)
    segment = fields.composite(
        samples, torch.full_like(samples.distances, 2), torch.ones_like(samples.points)
    )
    assert segment.alpha.item() == pytest.approx(0.864665, abs=1e-5)
    assert segment.over(1.0)[0].tolist() == pytest.approx([1, 1, 1])


def test_a_huge_density_does_not_hide_what_is_before_it(like):
    samples = fields.march(
        like.new_tensor([[0, 0.5, 0.5]]), like.new_tensor([[1, 0, 0]]), like.new_ones(1, 1, 1).bool(), 0.5
    )
    segment = fields.composite(samples, like.new_tensor([2, 1e12]), torch.eye(2, 3).to(like))
    assert segment.color[0].tolist() == pytest.approx([1 - 1 / math.e, 1 / math.e, 0], abs=1e-6)


def test_skipping_empty_cells_and_hidden_samples_changes_nothing(like):
    occupied = uniform(7, 7, 7, seed=2).to(like) > 0.3
    every, some = marched(like, torch.ones_like(occupied)), marched(like)
    densities, colors = fog(every, 300)
    whole = fields.composite(every, densities * occupied[(7 * every.points).long().unbind(1)], colors)
    assert torch.allclose(fields.composite(some, *fog(some, 300)).color, whole.color, atol=1e-6)

    visible, exact = fields.stop_early(some, fog(some, 300)[0]), marched(EXACT)
    assert torch.equal(visible.counts.cpu(), fields.stop_early(exact, fog(exact, 300)[0]).counts)
    assert len(visible.points) < 0.8 * len(some.points) < 0.7 * len(every.points)
    assert torch.allclose(fields.composite(visible, *fog(visible, 300)).color, whole.color, atol=1e-4)


def test_the_segments_of_eight_regions_join_into_the_whole(like):
    def traced(occupied, strength):
        samples = marched(like, occupied)
        return fields.composite(samples, *fog(samples, strength))

    strength, lower = like.new_tensor(9).requires_grad_(), torch.arange(7) < 3
    octants = 4 * lower[:, None, None] + 2 * lower[:, None] + lower
    joined, whole = (
        fields.join([traced(octants == each, strength) for each in range(8)]),
        traced(octants < 8, strength),
    )
    for found, expected in zip(joined, whole, strict=True):
        assert torch.allclose(found, expected, atol=1e-5)
    found, expected = (torch.autograd.grad(each.color.sum(), strength)[0] for each in (joined, whole))
    assert torch.allclose(found, expected, rtol=1e-4) and expected != 0


def test_wild_rays_and_no_rays_have_no_samples(like):
    origins = like.new_tensor([[math.nan, 0.5, 0.5], [0.5, 0.5, 0.5], [-1e30, 0.5, 0.5], [math.inf, 0, 0]])
    directions, occupied = (
        like.new_tensor([[1, 0, 0], [0, 0, 0], [1, 0, 0], [-1, 0, 0]]),
        like.new_ones(2, 2, 2).bool(),
    )
    for count in (4, 0):
        samples = fields.march(origins[:count], directions[:count], occupied, STEP)
        assert samples.counts.tolist() == [0] * count
        assert fields.composite(samples, *fog(samples)).alpha.tolist() == [0] * count


def test_a_picture_in_rounds_equals_one_of_whole_rays():
    field = small_field()
    origins, directions = (each.flatten(0, 1).float() for each in fields.rays_of(CAMERA))
    samples = fields.march((origins - field.corner) / field.size, directions, field.occupied, field.step)
    expected = field._shaded(samples)
    assert samples.counts.max() > 32 and expected.alpha.max() > 0.9999
    assert torch.allclose(field.render(CAMERA, stop=False).color.flatten(0, 1), expected.color, atol=1e-5)
    picture = field.render(CAMERA)
    assert torch.allclose(picture.color.flatten(0, 1), expected.color, atol=2e-4)
    assert torch.allclose(picture.distance_sum.flatten(), field.size * expected.distance_sum, atol=2e-3)


def test_the_rays_of_a_camera_pass_through_its_pixels():
    origins, directions = fields.rays_of(CAMERA)
    x, y, z = (CAMERA.camera_from_world @ torch.cat([origins[3, 7] + 2 * directions[3, 7], torch.ones(1)]))[
        :3
    ]
    assert [float(CAMERA.fx * x / z + CAMERA.cx), float(CAMERA.fy * y / z + CAMERA.cy)] == pytest.approx(
        [7.5, 3.5]
    )


def test_two_ranks_give_one_ranks_picture_and_gradient(tmp_path):
    command = [sys.executable, "-m", "tests.fields.ranks", tmp_path]
    ranks = [subprocess.Popen([*command, str(rank)], cwd=Path(__file__).parents[2]) for rank in range(2)]
    try:
        assert [each.wait(300) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()
    (first, second), field = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2)), small_field()
    picture = field.render(CAMERA, stop=False).color
    assert (first["own"] - picture).abs().max() > 0.05
    assert (
        torch.equal(first["picture"], second["picture"]) and (first["picture"] - picture).abs().max() < 1e-5
    )
    torch.manual_seed(0)
    field(*(each.flatten(0, 1).float() for each in fields.rays_of(CAMERA)))[0].color.square().sum().backward()
    assert_close(
        first["gradient"] + second["gradient"], field.encoder.table.grad, 1e-3
    )  # each stops early alone


def test_a_replayed_step_does_what_the_step_does(gpu):
    def trained(wrap):
        field, (origins, directions) = small_field().to(gpu.device), fields.rays_of(CAMERA)
        rays = [each.flatten(0, 1).float().to(gpu.device) for each in (origins, directions)]
        optimizer = torch.optim.SGD(field.parameters(), 0.1)

        def step():
            optimizer.zero_grad()
            field(*rays, samples=2**14)[0].color.square().mean().backward()
            optimizer.step()

        take_step = wrap(step)
        for _ in range(30):
            take_step()
        return field.render(CAMERA).color.square().mean().item()

    assert trained(lambda step: fields.replayed(step, "cuda")) == pytest.approx(
        trained(lambda step: step), rel=0.1
    )
    assert (
        trained(lambda step: step) < 0.7 * small_field().to(gpu.device).render(CAMERA).color.square().mean()
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: marched(EXACT, torch.ones(2, 2, 2)), "booleans"),
        (lambda: marched(EXACT, near=torch.zeros(3)), r"near .* \[41\]"),
        (lambda: marched(EXACT, capacity=-1), "capacity"),
        (lambda: fields.march(*scattered_rays(), torch.ones(1, 1, 1).bool(), 0), "step is 0"),
        (lambda: fields.composite(marched(EXACT), torch.ones(3), torch.ones(3, 3)), "densities"),
        (lambda: fields.join([]), "one or more"),
        (lambda: fields.join_ranks(None), "init_process_group"),
        (lambda: fields.RadianceField((0, 0), 1), "center"),
        (lambda: fields.RadianceField((0, 0, 0), 1, torch.nn.Identity()), "outputs"),
    ],
)
def test_a_wrong_argument_is_refused(call, cause):
    with pytest.raises(mottle.InputError, match=cause):
        call()
