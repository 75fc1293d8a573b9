import json
import shutil
from contextlib import nullcontext
from dataclasses import replace

import imageio.v3 as imageio
import numpy as np
import pytest
import torch

from mottle import Callback, DeviceError, Feature, InputError, read_scene, render, train
from mottle.datasets.capture import Mask
from mottle.datasets.demo import write_demo_capture
from mottle.datasets.photos import load_layers
from mottle.datasets.reading import read_capture
from mottle.formats.ply.vertices import write_ply, write_point_cloud
from mottle.gpu import memory
from mottle.metrics.evaluation import evaluate
from mottle.training.optim import state as optim_state
from mottle.training.optim.state import TrainingState
from mottle.training.problem import DivergedError
from mottle.training.run.checkpoint import read_checkpoint, write_checkpoint
from mottle.training.settings import TrainSettings
from mottle.training.step import Step
from mottle.training.trainer import Trainer
from tests.training.captures import TINY, trained


@pytest.fixture(scope="module")
def capture(tiny_capture):
    return read_capture(tiny_capture)


@pytest.fixture(scope="module")
def plain(capture):
    return trained(capture)


def psnr_of(gaussians, capture):
    return evaluate(gaussians, capture, background="white")["psnr"]


def assert_same_scene(one, other):
    assert all(
        torch.equal(column, getattr(other.gaussians, name))
        for name, column in one.gaussians.columns().items()
    )


def test_training_fits_held_out_views_and_keeps_to_the_budget(capture):
    trainer = Trainer(capture, TrainSettings(**TINY | {"steps": 400}))
    before = psnr_of(trainer.gaussians, capture)
    counts = [len(progress.gaussians) for progress in trainer.run()]
    assert counts[0] == len(capture.points) and max(counts) == 1500
    assert psnr_of(trainer.gaussians, capture) > max(before + 8, 26)


def test_training_on_a_gpu(capture, gpu):
    options = {"steps": 600, "device": "cuda", "exposure": "on", "refine_poses": "on"}
    scores = [psnr_of(trained(capture, **options, photo_memory=gib).gaussians, capture) for gib in (None, 0)]
    assert min(scores) > 26 and scores[0] == pytest.approx(scores[1], abs=1)


def test_transparency_is_learned(capture):
    ((camera, photo),) = load_layers(capture.split(None)[1][:1], max_size=None, background=(1, 1, 1))
    alpha = render(trained(capture, steps=400).gaussians, camera).alpha
    assert alpha[photo.alpha == 255].mean() > 0.95 and alpha[photo.alpha == 0].mean() < 0.02


@pytest.mark.parametrize("points", [600, 0])
def test_held_out_photos_feed_neither_seeding_nor_training(capture, points, tmp_path):
    capture = replace(capture, points=capture.points[:points], point_colors=capture.point_colors[:points])
    views = [
        replace(view, path=tmp_path / "gone.png") if view.name in capture.test_names else view
        for view in capture.views
    ]
    options = {"steps": 20, "exposure": "on", "refine_poses": "on"}
    assert_same_scene(trained(replace(capture, views=views), **options), trained(capture, **options))


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_unit_of_length_does_not_matter(tiny_capture, capture, plain, unit, tmp_path):
    folder = shutil.copytree(tiny_capture, tmp_path / "capture")
    for path in folder.glob("transforms*.json"):
        fields = json.loads(path.read_text())
        for frame in fields["frames"]:
            for row in frame["transform_matrix"][:3]:
                row[3] *= unit
        path.write_text(json.dumps(fields))
    (cloud := next(folder.glob("*.ply"))).unlink()
    write_point_cloud(cloud, capture.points * unit, capture.point_colors)
    scaled = read_capture(folder)
    assert psnr_of(trained(scaled).gaussians, scaled) == pytest.approx(
        psnr_of(plain.gaussians, capture), abs=0.3
    )


def test_the_seed_matters(capture, plain):
    assert not torch.equal(trained(capture, seed=1).gaussians.means[:100], plain.gaussians.means[:100])


@pytest.mark.parametrize("gibibytes", [0, 1e-4])
def test_streamed_photos_train_the_same_scene(capture, plain, gibibytes, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTTLE_CACHE", str(tmp_path))
    streamed = trained(capture, photo_memory=gibibytes)
    assert plain.photos.streamed == 0 and 0 < streamed.photos.streamed <= 14 - (gibibytes > 0)
    assert_same_scene(streamed, plain)


def test_a_mask_keeps_an_intruder_out_of_the_scene_and_the_score(tiny_capture, plain, tmp_path):
    capture = read_capture(shutil.copytree(tiny_capture, tmp_path / "capture"))
    views, random = [], np.random.default_rng(0)
    for view in capture.views:
        pixels, keep = imageio.imread(view.path), np.full((48, 64), 255, np.uint8)
        top, left = random.integers(10, 25), random.integers(10, 40)
        pixels[top : top + 14, left : left + 14], keep[top : top + 14, left : left + 14] = (
            (255, 0, 255, 255),
            0,
        )
        imageio.imwrite(view.path, pixels)
        imageio.imwrite(path := tmp_path / view.path.name, keep)
        views.append(replace(view, mask=Mask(path)))
    masked, clean = replace(capture, views=views), read_capture(tiny_capture)
    assert (
        psnr_of(trained(masked, steps=400).gaussians, clean)
        > psnr_of(trained(capture, steps=400).gaussians, clean) + 3
    )
    assert psnr_of(plain.gaussians, masked) > psnr_of(plain.gaussians, capture) + 3


@pytest.mark.parametrize(
    "lens", ["OPENCV_FISHEYE 96 96 28 28 48 48 0 0 0 0", "EQUIRECTANGULAR 128 64 128 64"]
)
def test_views_cut_from_wide_lenses_train(lens, tmp_path):
    """A coloured sky with no points, so that stereo points it from views that share their positions."""
    width, height = map(int, lens.split()[1:3])
    sky = np.dstack(
        [
            *np.meshgrid(np.linspace(40, 220, width), np.linspace(40, 220, height)),
            np.full((height, width), 90),
        ]
    )
    (tmp_path / "images").mkdir()
    for index in range(4):
        imageio.imwrite(tmp_path / "images" / f"{index}.png", sky.astype(np.uint8))
    (tmp_path / "cameras.txt").write_text(f"1 {lens}\n")
    (tmp_path / "images.txt").write_text(
        "".join(f"{i + 1} 1 0 0 0 {i % 2} {i // 2} 0 1 {i}.png\n\n" for i in range(4))
    )
    capture = read_capture(tmp_path)
    trainer = trained(capture, steps=300, holdout=4, max_gaussians=3000)
    assert len(trainer.held_out) == len(capture.views) / 4 > 1
    assert trainer.finish(tmp_path / "run")["psnr"] > 20


def test_stereo_initial_lie_on_the_surfaces(capture):
    initial = Trainer(replace(capture, points=np.zeros((0, 3))), TrainSettings(**TINY)).gaussians.means
    distances = torch.cdist(initial, torch.from_numpy(capture.points).float()).amin(dim=1)
    assert len(initial) > 300 and distances.median() < 0.08 * np.ptp(capture.points, axis=0).max()


def test_training_goes_on_from_a_scene_of_another_degree_and_origin(capture, plain):
    moved = replace(
        plain.gaussians, means=plain.gaussians.means - 8, origin=(8.0, 8.0, 8.0), sh=plain.gaussians.sh[:, :4]
    )
    later = trained(capture, start=moved, steps=40)
    assert later.gaussians.sh_degree == 3
    assert psnr_of(later.gaussians, capture) > psnr_of(trained(capture, steps=40).gaussians, capture) + 2


def test_the_budget_follows_free_memory(capture, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 80 * 2**20)
    trainer = Trainer(capture, TrainSettings(**TINY | {"max_gaussians": 10**9}))
    assert 5_000 < trainer.limits.max_gaussians < 17_000 and "not 1,000,000,000" in trainer.notes[0]
    monkeypatch.setattr(memory, "free_bytes", lambda _: 2**20)
    with pytest.raises(InputError, match=r"too little.*--max-size"):
        Trainer(capture, TrainSettings(**TINY))


def notes_of(trainer, sabotage=lambda progress: None):
    notes = []
    for progress in trainer.run():
        sabotage(progress)
        notes += progress.notes
    assert trainer.state.step == trainer.limits.steps
    return " ".join(notes)


def test_running_out_of_memory_stops_growth_and_not_the_run(capture, plain, monkeypatch):
    trainer, write = Trainer(capture, TrainSettings(**TINY | {"steps": 200})), TrainingState.write

    def scarce(state, rows, gaussians):
        if state.step > 50:
            raise torch.OutOfMemoryError
        write(state, rows, gaussians)

    monkeypatch.setattr(TrainingState, "write", scarce)
    assert notes_of(trainer).count("densification stops") == 1
    assert 700 < trainer.state.count < 800 and psnr_of(trainer.gaussians, capture) > psnr_of(
        plain.gaussians, capture
    )


def starve(monkeypatch, while_true):
    advance = Step.advance

    def scarce(step, until):
        if while_true():
            raise MemoryError
        return advance(step, until)

    monkeypatch.setattr(Step, "advance", scarce)


def test_a_step_that_does_not_fit_sends_the_photos_to_disk_and_removes_no_gaussian(
    capture, plain, monkeypatch, tmp_path
):
    trainer = Trainer(capture, TrainSettings(**TINY))
    starve(monkeypatch, lambda: trainer.state.step >= 100 and not trainer.photos.streamed)
    assert "photos now stream" in notes_of(trainer)
    assert_same_scene(trainer, plain)
    assert "photos now stream" in " ".join(trainer.finish(tmp_path)["notes"])


def test_with_nothing_left_to_free_the_run_stops_with_its_scene_whole(capture, plain, monkeypatch):
    trainer = Trainer(capture, TrainSettings(**TINY))
    with monkeypatch.context() as patch:
        starve(patch, lambda: trainer.state.step >= 100)
        with pytest.raises(DeviceError, match=r"step 100.*--max-size"):
            notes_of(trainer)
    assert_same_scene(trained(capture, start=trainer.checkpoint()), plain)


def test_train_warns_of_what_it_recovered_from(capture, monkeypatch):
    starve(monkeypatch, iter([True, *[False] * 9]).__next__)
    with pytest.warns(RuntimeWarning, match="Memory ran short"):
        train(capture, TrainSettings(**TINY | {"steps": 20}))


@pytest.mark.parametrize("failures", [1, 100])
def test_a_callback_that_does_not_fit_is_run_again_or_ends_the_run_and_is_never_skipped(capture, failures):
    left, done = iter(range(failures)), []

    def job():
        if next(left, None) is not None:
            raise torch.OutOfMemoryError
        done.append(True)

    feature = Feature("job", callbacks=lambda state, problem: [Callback([5], job)])
    with pytest.raises(DeviceError) if failures > 1 else nullcontext():
        notes_of(Trainer(capture, TrainSettings(**TINY | {"steps": 10}), features=[feature]))
    assert done == [True] * (failures == 1)


def test_memory_follows_the_count_and_not_the_budget(capture, monkeypatch):
    assert Trainer(capture, TrainSettings(**TINY | {"max_gaussians": 5_000_000})).state.capacity < 100_000
    ample = trained(capture, steps=200, max_gaussians=2600)
    monkeypatch.setitem(optim_state._LEAST_CAPACITY, "cpu", 1)
    tight = Trainer(capture, ample.settings)
    assert {tight.state.capacity for _ in tight.run()} == {650, 2600}
    assert_same_scene(tight, ample)


def test_arguments_of_the_wrong_kind_are_refused_at_once(capture, tiny_capture):
    for arguments, options, message in (
        ([str(tiny_capture)], {}, "read_capture"),
        ([capture, {"steps": 1}], {}, "TrainSettings"),
        ([capture], {"start": 3}, "start is a int"),
        ([capture], {"features": [print]}, "mottle.Feature"),
        ([capture], {"strategy": "mcmc"}, "mottle.Strategy"),
        ([capture], {"features": 2 * [Feature("a")]}, "Two features"),
    ):
        with pytest.raises(InputError, match=message):
            Trainer(*arguments, **options)


def test_a_run_starts_from_the_path_of_a_scene_and_keeps_its_mark(capture, plain, tmp_path):
    write_ply(tmp_path / "a.ply", replace(plain.gaussians, antialiased=True))
    scene = trained(capture, start=str(tmp_path / "a.ply"), steps=0).gaussians
    assert scene.antialiased and torch.equal(scene.means.unique(dim=0), plain.gaussians.means.unique(dim=0))


def test_a_step_that_is_not_finite_is_contained(capture, plain, tmp_path):
    def sabotage(progress):
        if progress.step == 110:
            progress.gaussians.sh[::100, 0], progress.gaussians.means[7] = 1e30, torch.nan

    trainer = Trainer(capture, TrainSettings(**TINY))
    assert "Step 111 had no finite loss" in notes_of(trainer, sabotage)
    assert trainer.finish(tmp_path)["psnr"] > psnr_of(plain.gaussians, capture) - 1


def test_a_loss_that_is_never_finite_ends_the_run(capture):
    wild = Feature("wild", regularizer=lambda step: step.progress * torch.nan)
    trainer = Trainer(capture, TrainSettings(**TINY), features=[wild])
    with pytest.raises(DivergedError):
        notes_of(trainer)


@pytest.mark.parametrize("density", ["mcmc", "steepest", "classic"])
def test_other_strategies_train_and_resume_bit_for_bit(capture, plain, density, tmp_path):
    settings = TrainSettings(**TINY | {"density": density, "steps": 240})
    whole = Trainer(capture, settings)
    for progress in whole.run():
        if progress.step == 80:  # between two events
            write_checkpoint(tmp_path / "checkpoint.npz", whole.checkpoint())
    assert whole.state.count > len(capture.points)
    assert psnr_of(whole.gaussians, capture) > psnr_of(plain.gaussians, capture) - 1
    start = read_checkpoint(tmp_path / "checkpoint.npz")
    assert_same_scene(trained(capture, start=start, density=density, steps=240), whole)


@pytest.mark.parametrize(("views", "counts"), [(160, range(800, 1401)), (16, range(140, 160))])
def test_stereo_tops_up_sparse_points_only_from_close_neighbours(views, counts, tmp_path):
    write_demo_capture(tmp_path, views=views, width=32, height=24, points=150)
    sparse = read_capture(tmp_path)
    initial = Trainer(sparse, TrainSettings(**TINY | {"max_gaussians": 4000})).gaussians.means
    assert len(initial) in counts
    assert torch.cdist(torch.from_numpy(sparse.points), initial.double()).amin(dim=1).max() < 1e-5


def test_the_default_budget_counts_only_solid_pixels(capture):
    trainer = Trainer(capture, TrainSettings(device="cpu"))
    solid = np.mean([(trainer.photos.photo(view).alpha > 0).float().mean() for view in range(14)])
    assert solid < 0.8 and trainer.limits.max_gaussians == pytest.approx(2 * 64 * 48 * solid, rel=0.05)


def test_the_saved_scene_knows_which_way_is_up_away_from_its_run(plain, tmp_path):
    copy = shutil.copy(plain.save(tmp_path / "run"), tmp_path / "copy.ply")
    assert read_scene(copy).gaussians.up == pytest.approx((0, 0, 1), abs=0.05)


def test_saving_keeps_the_trainers_own_checkpoint_and_not_that_of_another(capture, tmp_path):
    first, second, file = trained(capture, steps=1), trained(capture, steps=1), tmp_path / "checkpoint.npz"
    first.save(tmp_path)
    first.write_checkpoint(str(file))
    first.finish(tmp_path)
    assert read_checkpoint(file).state.step == 1
    second.save(tmp_path)
    assert not file.exists()
