"""`compress_scene` on scenes that move: the scores, the views that it takes, and what comes out."""

import math
from dataclasses import replace

import pytest
import torch

import mottle
from mottle import CompressSettings, InputError, compress_scene, read_capture, read_scene
from mottle.compression import reference_views, sampling, variation
from mottle.compression.fine_tuning import default_steps
from mottle.compression.importance import removal_errors, sensitivity
from mottle.compression.viewpoints import cameras_around
from mottle.formats.scene_file import SceneFile
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.scene.gaussians import concatenate
from mottle.scene.motion import FOREVER, Basis, Clip
from tests.compression.coding import filming, fitted, swaying
from tests.scenes import BASES, moving_gaussians
from tests.training.captures import trained


@pytest.fixture(scope="module")
def capture(tiny_rig):
    return read_capture(tiny_rig)


@pytest.fixture(scope="module")
def trainer(capture):
    return trained(capture, steps=200, sh_degree=0)


@pytest.fixture
def compress(trainer, capture, tmp_path):
    def compress(name="a.mottle", *, gaussians=None, capture=capture, **settings):
        gaussians = trainer.gaussians if gaussians is None else gaussians
        settings = CompressSettings(**{"steps": 0} | settings)
        return compress_scene(gaussians, tmp_path / name, settings, capture=capture, run=trainer.record())

    return compress


@pytest.fixture(autouse=True)
def few_views(monkeypatch):
    monkeypatch.setattr(reference_views, "RENDERED_VIEWS", {"cpu": 30, "cuda": 30})
    monkeypatch.setattr(reference_views, "RENDERED_SIZE", 64)
    monkeypatch.setattr("mottle.compression.viewpoints.TRIAL_SIZES", (32, 32))


def test_removal_errors_are_exact_over_time():
    gaussians, view_set = moving_gaussians(15, basis=BASES["fourier"], degree=0, scale=0.3), filming(12, 24)
    errors = removal_errors(gaussians, view_set)
    for row in (0, 1, 2):
        actual = 10 ** (-fitted(gaussians[torch.arange(15) != row], gaussians, view_set) / 10)
        assert float(errors[row]) == pytest.approx(actual, rel=0.01)


def test_the_cuda_stages_measure_the_same_over_time(cuda_engine):
    gaussians, view_set = moving_gaussians(10, lifetime=0.05)[1:5], filming(6, 24)
    assert sorted({min(len(gaussians.at(camera.time)), 1) for camera in view_set.cameras}) == [0, 1]
    expected = sensitivity(gaussians, view_set)
    measured = sensitivity(gaussians.to(cuda_engine.device), view_set, CudaBackend(cuda_engine.launcher))
    torch.testing.assert_close(measured.removal.cpu(), expected.removal, rtol=0.01, atol=1e-9)
    assert expected.removal.max() > 1e-6


def test_spatial_scores_sum_to_the_alpha_of_all_pixels():
    gaussians, view_set = moving_gaussians(200, degree=0), filming(12, 24)
    alpha = mottle.render(gaussians, view_set.cameras).alpha
    assert float(variation.summed_weights(gaussians, view_set).sum()) == pytest.approx(
        float(alpha.sum()), rel=1e-4
    )


def test_steadiness_follows_the_second_derivative_of_the_fade():
    aways, lifetime = (
        torch.linspace(-4, 4, 17, dtype=torch.float64).requires_grad_(),
        torch.tensor(1.5).double(),
    )
    (slopes,) = torch.autograd.grad(
        (-aways.square() / (2 * lifetime**2)).exp().sum(), aways, create_graph=True
    )
    (bends,) = torch.autograd.grad(slopes.sum(), aways)
    torch.testing.assert_close(variation.steadiness(aways, lifetime), 2 / (bends.abs().tanh() + 1))
    extremes = variation.steadiness(torch.zeros(3), torch.tensor([1e-3, 1.0, math.exp(FOREVER)]))
    assert extremes.tolist() == pytest.approx([1, 2 / (math.tanh(1) + 1), 2])


def test_at_equal_weight_and_volume_the_longer_life_ranks_higher():
    view_set = filming(3, 32)
    view_set = view_set._replace(cameras=view_set.cameras[1:2])  # at time 0.5
    one = moving_gaussians(2, degree=0, scale=0.2)[1:]
    scores = []
    for lifetime in (0.1, 1.0):  # alone in its scene, each has a full volume
        one.motion[0, :2] = torch.tensor([0.5, math.log(lifetime)])
        scores.append(
            float(variation.variation_scores(one, view_set) / variation.summed_weights(one, view_set))
        )
    assert scores == pytest.approx([1, 2 / (math.tanh(1 / one.clip.seconds**2) + 1)])


def test_a_volume_counts_space_and_time_alike():
    gaussians = moving_gaussians(2, degree=0)[[1] * 20]
    gaussians.log_scales[0, 0] -= 10 * math.log(2)
    gaussians.moves.log_lifetimes[1] -= 10 * math.log(2)
    gaussians.log_scales[2] += 1
    assert variation.volume_shares(gaussians)[:4].tolist() == pytest.approx([0.5, 0.5, 1, 1])


def test_a_sample_of_a_rigs_views_covers_every_frame_and_camera():
    stations = filming(27).cameras
    cameras = [replace(station, time=frame / 99) for station in stations for frame in range(100)]
    chosen = sampling.spread(cameras, 400)
    frames = torch.tensor(chosen).remainder(100)
    assert len(set(chosen)) == 400 and (frames.diff() >= 0).all() and frames.bincount().min() >= 3
    assert len({view // 100 for view in chosen}) == 27


def test_views_are_needed_by_the_lifetime_and_not_by_the_frame():
    long = Clip(3001, 100.0)
    brief = replace(moving_gaussians(50, lifetime=1e-5), clip=long)
    assert sampling.views_needed(brief, 400) == pytest.approx(3000 * sampling.VIEWS_PER_LIFETIME, abs=1)
    assert sampling.views_needed(replace(swaying(50, BASES["fourier"]), clip=long), 400) == 400


def test_of_many_views_only_those_in_use_are_loaded(trainer, capture, monkeypatch):
    monkeypatch.setattr(reference_views, "SAMPLED_VIEWS", {"cpu": 10})
    copies = [replace(view, name=f"{copy}/{view.name}") for copy in range(20) for view in capture.views]
    held_out = frozenset(view.name for view in copies if view.name.split("/", 1)[1] in capture.test_names)
    scene, settings = SceneFile(trainer.gaussians), CompressSettings(steps=30, background="white")
    shot = reference_views.from_capture(
        scene, replace(capture, views=copies, test_names=held_out), None, settings
    )
    assert (
        len(shot.view_set.cameras) == 30
        and len(shot.importance_views.cameras) <= 11 * sampling.VIEWS_PER_LIFETIME + 1
    )
    scores = shot.score(scene)
    assert (scores["views"], scores["scored_on"]) == (10, "holdout")
    positions = {tuple(view.camera.position.tolist()) for view in capture.split(None)[1]}
    assert not positions & {
        tuple(each.position.tolist()) for each in (*shot.view_set.cameras, *shot.importance_views.cameras)
    }


def test_placed_cameras_see_nearly_every_gaussian_in_its_time():
    gaussians = moving_gaussians(400, degree=0, lifetime=0.04, scale=0.05)
    cameras = cameras_around(gaussians, 90, 48, seed=0)
    seen = removal_errors(gaussians, filming()._replace(cameras=cameras)) > 0
    assert len(cameras) == 90 and seen[gaussians.opacities > 0.1].float().mean() > 0.97


def test_a_target_is_met_and_fine_tuning_helps(compress, trainer, capture):
    """At this size coding loses 0.85 dB, and fine-tuning wins back 0.90."""
    plain, tuned = (compress(f"{steps}.mottle", target_mb=0.005, steps=steps) for steps in (0, 200))
    assert all(0.95 * 5_000 <= report.bytes <= 5_000 for report in (plain, tuned))
    assert plain.scores["psnr"] < plain.scores["psnr_before"] - 0.6
    assert tuned.scores["psnr"] > plain.scores["psnr"] + 0.7
    decoded = read_scene(tuned.path).gaussians
    assert tuned.scores["psnr"] == mottle.evaluate(decoded, capture, background="white")["psnr"]
    assert (decoded.basis, decoded.clip) == (trainer.gaussians.basis, capture.clip)
    still, moving = (tuned.parts[name] for name in ("still", "moving"))
    assert still.pop("gaussians") == decoded.still_rows().sum() and "travel" in moving.keys() - still.keys()
    assert moving.pop("gaussians") == (~decoded.still_rows()).sum()
    assert sum(still.values()) + sum(moving.values()) == pytest.approx(tuned.bytes, abs=600)  # the header


def test_fine_tuning_is_gentle_where_coding_loses_next_to_nothing(compress):
    """At this size it loses 0.02 dB, so the rates are a sixth of their full size, and the scene gains 0.20 dB.

    That gain repairs nothing. It is further training of a scene that had only 200 steps, and it follows how far the
    fixture got: at the faster rates of motion that such a short run likes, it is 0.5 dB. Full rates would add 1.6 dB
    here, and only noise to a scene that has converged.
    """
    report = compress(target_mb=0.011, steps=200)
    assert 0.95 * 11_000 <= report.bytes <= 11_000
    assert 0.1 < report.scores["psnr"] - report.scores["psnr_before"] < 0.8


@pytest.mark.parametrize("scorer", ["variation", "weight"])
def test_each_score_prunes_better_than_chance(compress, trainer, capture, scorer):
    count = len(trainer.gaussians) // 2
    report = compress("a.ply", max_gaussians=count, scorer=scorer)
    assert read_scene(report.path).gaussians.clip == capture.clip and report.gaussians == count
    assert (
        report.scores["psnr"]
        > mottle.evaluate(trainer.gaussians[::2], capture, background="white")["psnr"] + 1
    )


def test_it_runs_on_a_gpu(gpu, trainer, compress):
    settings = {"target_mb": 0.011, "steps": 200}
    on_gpu = compress(gaussians=trainer.gaussians.to(gpu.device), **settings)
    assert 10_450 <= on_gpu.bytes <= 11_000
    assert on_gpu.scores["psnr"] == pytest.approx(compress(**settings).scores["psnr"], abs=0.5)


def test_without_photos_the_motion_is_kept(tmp_path):
    gaussians = replace(swaying(400, Basis("fourier", 4, 2)), origin=(1e6, 0.0, 0.0))
    report = compress_scene(gaussians, tmp_path / "a.mottle", CompressSettings(steps=30, quality="high"))
    decoded, source = (
        replace(each, origin=(0, 0, 0)) for each in (read_scene(report.path).gaussians, gaussians)
    )
    assert report.scores["scored_on"] == "renders" and report.scores["psnr"] > 35
    assert fitted(decoded, source, filming(12)) > fitted(source.sliced(0.5), source, filming(12)) + 6


def awkward_scenes():
    few = moving_gaussians(12, basis=BASES["polynomial"], degree=0)
    broken = few.map(torch.clone)
    broken.motion[1, 2], broken.motion[2, 1], broken.motion[3, 0], broken.motion[4, 2:] = (
        torch.nan,
        -90,
        1e9,
        1e30,
    )
    broken.rotations[6] = 0
    return {"none move": few[::5], "one moves": few[1:2], "broken rows": concatenate([broken, few[1:2]])}


@pytest.mark.parametrize("name", awkward_scenes())
def test_awkward_scenes_come_back(name, tmp_path):
    gaussians = awkward_scenes()[name]
    report = compress_scene(gaussians, tmp_path / "a.mottle", CompressSettings(quality="high", steps=10))
    assert report.scores["psnr"] > 30 and read_scene(report.path).gaussians.clip == gaussians.clip


def test_an_empty_scene_keeps_its_clip(tmp_path):
    empty = moving_gaussians(5, basis=BASES["fourier"])[:0]
    decoded = read_scene(compress_scene(empty, tmp_path / "a.mottle").path).gaussians
    assert (decoded.motion.shape, decoded.basis, decoded.clip) == (
        empty.motion.shape,
        empty.basis,
        empty.clip,
    )


def test_what_would_lose_the_motion_is_refused(compress, capture):
    with pytest.raises(InputError, match=r"a\.spz cannot hold motion"):
        compress("a.spz")
    with pytest.raises(InputError, match="has no times"):
        compress(capture=capture.frozen())


def test_a_long_clip_gets_steps_for_each_stretch():
    count = 40_000  # a small scene gets fewer
    short = replace(moving_gaussians(count, lifetime=0.1), clip=Clip(50, 2.0))
    longer, longest = (
        replace(moving_gaussians(count, lifetime=5 / frames), clip=Clip(frames, 20.0))
        for frames in (500, 5000)
    )
    assert default_steps(short) == default_steps(short.sliced(0.5)) == 1000 < default_steps(longer)
    assert default_steps(longest) == pytest.approx(10 * default_steps(longer), rel=0.01)
