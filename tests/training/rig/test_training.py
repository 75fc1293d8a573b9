"""Training on a rig, from the capture to the saved scene."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import InputError, Similarity, evaluate, read_capture, render, transform_camera
from mottle.datasets.photos import load_layers, write_image
from mottle.training.features.rig.feature import BASES
from mottle.training.paging import time_windows
from mottle.training.run.checkpoint import read_checkpoint, write_checkpoint
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer
from tests.training.captures import TINY, trained

RIG = {"steps": 500, "max_gaussians": 6000, "sh_degree": 0}


@pytest.fixture(scope="module")
def capture(tiny_rig):
    return read_capture(tiny_rig)


@pytest.fixture(scope="module")
def plain(capture):
    return trained(capture, **RIG)


def psnr_of(trainer, capture):
    return evaluate(trainer.gaussians, capture, background="white")["psnr"]


def assert_same_scene(one, other):
    theirs = other.gaussians.columns()
    assert all(torch.equal(column, theirs[name]) for name, column in one.gaussians.columns().items())


def test_motion_beats_a_static_fit_and_the_saved_scene_keeps_it(capture, plain, tmp_path):
    static = trained(capture, **RIG, motion="none")
    assert static.gaussians.motion is None and plain.gaussians.clip == capture.clip
    assert plain.finish(tmp_path)["psnr"] > psnr_of(static, capture) + 5


def test_what_never_moves_is_still_and_does_not_flicker(capture, plain):
    views = [view for view in plain.held_out if view.rig_camera == "test0"]
    photos = np.stack([photo.color for _, photo in load_layers(views, max_size=None, background=(1, 1, 1))])
    steady = torch.from_numpy((photos == photos[0]).all(axis=(0, 3)) & (photos[0] < 250).any(axis=2))
    pictures = torch.stack([render(plain.gaussians, view.camera).color for view in views])
    flicker = (pictures.amax(dim=0) - pictures.amin(dim=0)).amax(dim=2)[steady]
    assert steady.sum() > 200 and flicker.median() == 0 and flicker.quantile(0.8) < 0.03


@pytest.mark.parametrize("motion", ["polynomial", "fourier"])
def test_other_bases_train_as_well(capture, plain, motion):
    trainer = trained(capture, **RIG, motion=motion)
    assert trainer.gaussians.basis == BASES[motion] and trainer.gaussians.moves.turning.any()
    assert psnr_of(trainer, capture) > psnr_of(plain, capture) - 1


@pytest.mark.parametrize("density", ["mcmc", "steepest", "classic"])
def test_other_strategies_keep_the_motion(capture, plain, density):
    assert psnr_of(trained(capture, **RIG, density=density), capture) > psnr_of(plain, capture) - 2.5


def test_training_on_a_gpu(capture, plain, gpu, monkeypatch):
    for frames in (64, 4):
        monkeypatch.setattr(time_windows, "MOST_FRAMES", frames)
        trainer = trained(capture, **RIG | {"steps": 1200}, device="cuda", exposure="on")
        assert psnr_of(trainer, capture) > psnr_of(plain, capture) - 1


def test_held_out_cameras_feed_neither_seeding_nor_training(capture, tmp_path):
    gone = [
        replace(view, path=tmp_path / "gone.png") if view.name in capture.test_names else view
        for view in capture.views
    ]
    options = RIG | {"steps": 160, "exposure": "on"}
    assert_same_scene(trained(replace(capture, views=gone), **options), trained(capture, **options))


@pytest.mark.parametrize("frames", [64, 4], ids=["one stretch", "three"])
def test_a_run_resumes_bit_for_bit(capture, frames, monkeypatch, tmp_path):
    monkeypatch.setattr(time_windows, "MOST_FRAMES", frames)
    options = RIG | {"steps": 360, "exposure": "on"}
    whole = Trainer(capture, TrainSettings(**TINY | options))
    for progress in whole.run():
        if progress.step == 150:
            write_checkpoint(tmp_path / "checkpoint.npz", whole.checkpoint())
    start = read_checkpoint(tmp_path / "checkpoint.npz")
    assert bool(start.state.host_store) == (frames == 4)
    assert_same_scene(trained(capture, start=start, **options), whole)


def test_a_long_clip_outgrows_the_device_and_loses_no_quality(capture, plain, monkeypatch):
    monkeypatch.setattr(time_windows, "MOST_FRAMES", 4)
    trainer = trained(capture, **RIG | {"steps": 1200, "max_gaussians": 3500})
    assert len(trainer.gaussians) > trainer.state.capacity == 3500
    assert psnr_of(trainer, capture) > psnr_of(plain, capture) - 1


def test_missing_frames_and_cameras_of_unequal_length_train(capture, plain):
    def lost(view):
        frame = round(view.camera.time * 11)
        gone = (
            frame == 4 or (view.rig_camera == "cam01" and frame > 5) or (view.rig_camera == "cam05" and frame)
        )
        return gone and view.name not in capture.test_names

    gappy = replace(capture, views=[view for view in capture.views if not lost(view)])
    assert psnr_of(trained(gappy, **RIG), capture) > psnr_of(plain, capture) - 2.5


def test_a_camera_has_one_exposure_in_all_its_frames(capture, tmp_path):
    views = list(capture.views)
    for index, view in enumerate(views):
        if view.rig_camera == "cam02":
            ((_, photo),) = load_layers([view], max_size=None, background=(0, 0, 0))
            color = 0.7 * photo.color / np.maximum(photo.alpha[..., None] / 255, 1e-3)
            write_image(
                path := tmp_path / f"{index}.png", np.dstack([color.round(), photo.alpha]).astype(np.uint8)
            )
            views[index] = replace(view, path=path)
    trainer = trained(replace(capture, views=views), **RIG, exposure="on")
    gains = {(view.rig_camera, np.mean(trainer.record().gains[view.name])) for view in trainer.views[::5]}
    assert len(gains) == 8
    assert dict(gains)["cam02"] / np.median([gain for _, gain in gains]) == pytest.approx(0.7, abs=0.05)


def test_a_capture_far_from_the_origin_in_other_units_trains_alike(capture, plain):
    move = Similarity(scale=100.0, translation=(3e7, -2e7, 1e7))
    views = [replace(view, camera=transform_camera(view.camera, move)) for view in capture.views]
    far = replace(capture, views=views, points=100 * capture.points + np.asarray(move.translation))
    trainer = trained(far, **RIG)
    assert any(trainer.gaussians.origin) and psnr_of(trainer, far) == pytest.approx(
        psnr_of(plain, capture), abs=0.7
    )


def test_training_goes_on_from_a_moving_or_a_static_scene(capture, plain):
    scene, options = plain.gaussians, RIG | {"steps": 100}
    fresh = psnr_of(trained(capture, **options), capture)
    assert psnr_of(trained(capture, start=scene, **options), capture) > psnr_of(plain, capture) - 1 > fresh
    assert psnr_of(trained(capture, start=scene[scene.still_rows()].at(0), **options), capture) > fresh


def test_motion_without_times_is_refused(capture, plain):
    with pytest.raises(InputError, match=r"no times.*--dynamic"):
        trained(capture.frozen(), motion="linear")
    with pytest.raises(InputError, match=r"moves.*--time"):
        trained(capture.frozen(), start=plain.gaussians, **RIG)
    with pytest.raises(InputError, match=r"moves.*no times"):
        psnr_of(plain, capture.frozen())
