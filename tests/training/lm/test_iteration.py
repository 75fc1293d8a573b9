"""One iteration: its known answers, and that no mishap reaches the scene."""

import math

import pytest
import torch

from mottle.rasterizer.backends import jacobian_for
from mottle.rasterizer.stages import Columns
from mottle.scene.harmonics import C0, sh_from_colors
from mottle.training.lm.iteration import Iteration
from mottle.training.lm.system import System
from mottle.training.lm.tuning import Reach, Tuning, tuning_for
from mottle.training.lm.unknowns import Unknowns
from mottle.training.settings import TrainSettings
from tests.engines import engine_named
from tests.jacobians import double_jacobian, drawn, flat, jacobian_on, small_scene
from tests.training.lm.problems import iteration_on, objective_on, photos_near, result_of

VIEWS = [0, 1]


@pytest.fixture(scope="module")
def photos():
    return photos_near(small_scene(), VIEWS)


def on_cpu(photos, views=VIEWS, squared=False):
    return objective_on(jacobian_for(torch.device("cpu")), photos, views, squared=squared)


def assert_same(scene, other):
    torch.testing.assert_close(
        flat(Columns.of(scene)), flat(Columns.of(other)), rtol=0, atol=0, equal_nan=True
    )


def test_in_float64_colours_alone_are_solved_in_one_step():
    scene = small_scene().to(torch.float64)
    scene.sh.mul_(0.1)  # so that no colour is clamped, and the problem is linear
    photos = photos_near(scene, VIEWS, noise=0.002)

    def slope():
        values = flat(Columns.of(scene)).requires_grad_()
        sum((drawn(values, view) - photos[view].color / 255).square().mean() for view in VIEWS).backward()
        return float(values.grad[-scene.sh.numel() :].norm())

    before, objective = slope(), objective_on(double_jacobian(), photos, VIEWS, squared=True)
    iteration = iteration_on(objective, scene, "colors", 0, cg_iterations=90, reach=Reach(*[math.inf] * 6))
    outcome = result_of(iteration.run())
    assert outcome.accepted and outcome.gain_ratio == pytest.approx(1, abs=1e-9)
    assert slope() < 1e-3 * before  # cameras and photos are rounded to float32


def test_a_dark_colour_may_move_less_than_a_bright_one_and_never_far_below_black():
    scene = small_scene()
    scene.sh[:3, 0] = sh_from_colors(torch.tensor([[0.0] * 3, [0.2] * 3, [0.9] * 3]))[:, 0]
    reach = tuning_for(TrainSettings(optimizer="lm", lm_only="colors"), views=1000).reach
    ((limits,),) = Unknowns(Columns.of(scene), "colors").with_limits(reach)
    black, dark, bright = limits[:3]
    assert (black > 0).all() and (black < dark).all() and (dark < bright).all()
    assert (C0 * (scene.sh - limits)[1:3, 0] + 0.5 > -1e-6).all() and C0 * black[0, 0] < 0.1


def test_subsets_merge_by_the_diagonal_weighted_mean(photos, monkeypatch):
    def direction(views, **tuning):
        objective = on_cpu([photos[view] for view in views], views)
        return result_of(iteration_on(objective, small_scene(), **tuning).direction())

    torch.testing.assert_close(direction([0, 0], cache_bytes=0), direction([0]))

    diagonals, solve = [], System.solve
    monkeypatch.setattr(
        System, "solve", lambda self, *rest: diagonals.append(self.diagonal) or solve(self, *rest)
    )
    free = {"reach": Reach(*[math.inf] * 6)}
    first, second = direction([0], **free), direction([1], **free)
    wanted = (diagonals[0] * first + diagonals[1] * second) / (diagonals[0] + diagonals[1])
    torch.testing.assert_close(direction(VIEWS, cache_bytes=0, **free), wanted)
    assert len(diagonals) == 4 and not torch.allclose(direction(VIEWS, **free), wanted, atol=1e-2)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("tuning", [{}, {"cache_bytes": 0}, {"pixel_share": 0.7}])
def test_each_step_lowers_the_loss_that_the_next_finds_and_leaves_the_unseen_alone(photos, squared, tuning):
    scene, objective = small_scene(), on_cpu(photos, squared=squared)
    outcomes = [result_of(iteration_on(objective, scene, **tuning).run()) for _ in range(2)]
    assert outcomes[0].after == pytest.approx(outcomes[1].before, rel=1e-9)
    assert outcomes[1].after <= outcomes[0].after < 0.9 * outcomes[0].before
    assert_same(scene[-1:], small_scene()[-1:])


def test_an_iteration_makes_the_passes_that_it_announces(photos):
    assert sum(iteration_on(on_cpu(photos), small_scene(), cache_bytes=0).run()) == Tuning().passes(2)


@pytest.mark.parametrize(("only", "free"), [("colors", {"sh"}), ("appearance", {"sh", "opacity_logits"})])
def test_only_the_chosen_columns_change(photos, only, free):
    scene, given = small_scene(), small_scene().columns()
    assert result_of(iteration_on(on_cpu(photos), scene, only).run()).accepted
    assert {name for name, column in scene.columns().items() if not torch.equal(column, given[name])} == free


@pytest.mark.parametrize("only", ["all", "colors"])
def test_cuda_takes_the_step_that_the_cpu_takes(cuda_engine, photos, only):
    found = []
    for engine in (engine_named("cpu"), cuda_engine):
        scene = small_scene()[1:].map(torch.clone).to(engine.device)  # 19 rows: columns need padding
        objective = objective_on(jacobian_on(engine), photos, VIEWS, squared=False, device=engine.device)
        assert result_of(iteration_on(objective, scene, only, cg_iterations=3).run()).accepted
        found.append(flat(Columns.of(scene)))
    torch.testing.assert_close(*found, rtol=0, atol=2e-3)


@pytest.mark.parametrize("fault", ["uphill", "nan", "hidden nan", "infinite"])
def test_a_bad_step_is_undone_and_raises_the_damping(photos, monkeypatch, fault):
    direction = Iteration.direction

    def spoiled(self):
        change = yield from direction(self)
        if fault == "uphill":
            return -change
        change[{"nan": slice(None), "hidden nan": -1, "infinite": 0}[fault]] = (
            math.inf if fault == "infinite" else math.nan
        )
        return change

    monkeypatch.setattr(Iteration, "direction", spoiled)
    scene = small_scene()
    outcome = result_of(iteration_on(on_cpu(photos), scene, damping=0.1).run())
    assert not outcome.accepted and outcome.damping > 0.1
    assert_same(scene, small_scene())


@pytest.mark.parametrize("fault", ["all masked", "none seen", "no tile drawn", "loss not finite"])
def test_a_problem_without_a_step_leaves_the_scene_as_it_is(photos, fault):
    scene = small_scene()
    if fault == "all masked":
        photos = [photo._replace(keep=torch.zeros_like(photo.color[..., 0])) for photo in photos]
    elif fault == "none seen":
        scene.means.add_(30)
    elif fault == "loss not finite":
        scene.sh[:, 0] = -1e30 * scene.sh[:, 0].sign()
    given, share = scene.map(torch.clone), 1e-9 if fault == "no tile drawn" else 1
    assert not result_of(iteration_on(on_cpu(photos), scene, damping=0, pixel_share=share).run()).accepted
    assert_same(scene, given)


def test_broken_rows_and_twins_do_not_stop_the_others():
    scene = small_scene()[torch.arange(40) // 2]  # every column of the Jacobian nearly has a twin
    scene.rotations[11], scene.means[13], scene.log_scales[15], scene.log_scales[17] = 0, math.nan, 200, -200
    photos, broken = photos_near(small_scene(), VIEWS), torch.tensor([11, 13, 15])
    given = scene[broken]
    assert result_of(iteration_on(on_cpu(photos), scene, damping=0).run()).accepted
    assert_same(scene[broken], given)
    assert int(scene.finite_rows().sum()) == 39
