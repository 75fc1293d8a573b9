"""Several real processes against one."""

import multiprocessing
import os
import shutil
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist

from mottle import InputError, evaluate, read_capture
from mottle.datasets.photos import load_layers
from mottle.formats.ply.vertices import read_ply
from mottle.training.distributed.division import even_cuts
from mottle.training.distributed.group import Group
from mottle.training.distributed.launching import loopback
from mottle.training.paging import time_windows
from mottle.training.run.checkpoint import read_checkpoint
from tests.training.captures import TINY, trained
from tests.training.deformation.film import write_film
from tests.training.deformation.test_training import FILM
from tests.training.distributed import ranks
from tests.training.paging.site import write_site


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    """Runs a function on so many ranks, and returns their results. The processes are kept, as they start slowly."""
    meetings, context = tmp_path_factory.mktemp("meetings"), multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context, os.putenv, ("GLOO_SOCKET_IFNAME", loopback())) for _ in range(3)]

    def run(size, function, *arguments):
        meeting = str(meetings / uuid.uuid4().hex)
        jobs = [
            pools[rank].submit(ranks.on_rank, meeting, rank, size, function, arguments)
            for rank in range(size)
        ]
        return [job.result() for job in jobs]

    yield run
    for pool in pools:
        pool.shutdown()


def largest_difference(results, expected):
    """Relative, over images, losses, screen sums and gradients."""
    images, losses, grads = zip(*results, strict=True)
    pairs = [(image, expected[0]) for image in images] + [(loss, expected[1]) for loss in losses]
    pairs += zip(map(np.concatenate, zip(*grads, strict=True)), expected[2], strict=True)
    return max(np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for got, wanted in pairs)


@pytest.mark.parametrize(("size", "height"), [(1, 75), (2, 75), (3, 75), (3, 35), (3, 20)])
@pytest.mark.parametrize("name", ["cpu", "emulated", "gpu"])
def test_images_losses_and_gradients_agree(on_ranks, name, size, height):
    """At 35 rows the last strip is thinner than the halo, and at 20 one strip is empty."""
    expected = ranks.one_view(None, name, height)
    assert largest_difference(on_ranks(size, ranks.one_view, name, height), expected) < 1e-5


@pytest.mark.parametrize(("size", "batch", "depth"), [(2, 1, False), (3, 2, True)])
@pytest.mark.parametrize("name", ["cpu", "emulated", "gpu"])
def test_hooks_on_several_ranks_take_the_steps_of_one(on_ranks, name, size, batch, depth):
    wanted_values, wanted_losses, wanted_cameras, wanted_moves = ranks.run_with_hooks(
        None, name, batch, depth
    )
    results = on_ranks(size, ranks.run_with_hooks, name, batch, depth)
    for rank, (values, losses, cameras, moves) in enumerate(results):
        assert np.array_equal(values, results[0][0]) and losses == pytest.approx(wanted_losses, rel=1e-4)
        np.testing.assert_allclose(values, wanted_values, rtol=1e-3)
        np.testing.assert_allclose(cameras, wanted_cameras, rtol=5e-3, atol=2e-5)
        for moved, wanted in zip(moves, wanted_moves, strict=True):
            assert np.linalg.norm(moved - wanted[rank::size]) < 5e-3 * np.linalg.norm(wanted[rank::size])


@pytest.mark.parametrize(("size", "batch"), [(2, 1), (3, 3)])
@pytest.mark.parametrize("name", ["emulated", "gpu"])
def test_replayed_steps_grow_their_buffers_and_hold_together(on_ranks, name, size, batch):
    _, wanted_losses, wanted_camera_parameters, wanted_moves = ranks.fused_run(None, name, batch)
    for rank, (step, losses, camera_parameters, moves) in enumerate(
        on_ranks(size, ranks.fused_run, name, batch)
    ):
        assert step == 16 and losses == pytest.approx(wanted_losses, rel=1e-4)
        np.testing.assert_allclose(camera_parameters, wanted_camera_parameters, rtol=5e-3, atol=2e-5)
        for moved, wanted in zip(moves, wanted_moves, strict=True):
            assert np.linalg.norm(moved - wanted[rank::size]) < 5e-3 * np.linalg.norm(wanted[rank::size])


def test_one_rank_exchanges_with_itself_through_nccl(gpu, tmp_path, monkeypatch):
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, loopback())
    with closing(Group(dist.FileStore(str(tmp_path / "ranks"), -1), 0, 1, gpu.device)) as group:
        assert (group._nccl is not None) == dist.is_nccl_available()
        losses = ranks.fused_run(group, "gpu", 1)[1]
    assert losses == pytest.approx(ranks.fused_run(None, "gpu", 1)[1], rel=1e-4)


def test_ranks_with_one_cache_decode_each_photo_once(on_ranks, tiny_capture, tmp_path):
    caches, views = [tmp_path / name for name in ("here", "there", "here")], read_capture(tiny_capture).views
    decoded, read = zip(*on_ranks(3, ranks.photos_filed, tiny_capture, caches), strict=True)
    assert decoded[0] + decoded[2] == decoded[1] == [view.name for view in views] and len(decoded[0]) == 8
    for (_, photo), *rows in zip(load_layers(views, max_size=None, background=(1, 1, 1)), *read, strict=True):
        for color, alpha in rows:
            assert np.array_equal(color, photo.color[20:]) and np.array_equal(alpha, photo.alpha[20:])
    assert not list(tmp_path.glob("*/*"))


def test_the_leader_names_a_bad_photo_in_the_share_of_another(on_ranks, tiny_capture, tmp_path):
    folder = shutil.copytree(tiny_capture, tmp_path / "capture")
    last = read_capture(folder).views[-1].path
    last.write_bytes(last.read_bytes()[:200])
    assert all(last.name in message for message in on_ranks(2, ranks.photos_filed, folder, 2 * [tmp_path]))


@pytest.mark.parametrize("halo", [1, 5])
def test_a_narrower_halo_is_wrong(on_ranks, halo):
    assert (
        largest_difference(on_ranks(2, ranks.one_view, "cpu", 75, halo), ranks.one_view(None, "cpu", 75))
        > 5e-4  # fifty times what the whole halo must reach
    )


def test_rows_are_cut_by_their_work():
    assert even_cuts(np.array([1.0, 1, 1, 1, 4]), 2).tolist() == [0, 4, 5]


def test_the_best_are_those_of_all_ranks(on_ranks):
    random = np.random.default_rng(0)
    scores = [(random.normal(size=size) * 1e3).round(-2).astype(np.float32) / 100 for size in (200, 0, 50)]
    scores[0][:4], counts = (np.inf, -np.inf, 1e-40, 5.0000005), [-3, 0, 1, 17, 100, 220, 1000]
    ranked = sorted((score for score in np.concatenate(scores).tolist() if score != 1), reverse=True)
    for count, *chosen in zip(counts, *on_ranks(3, ranks.best_of, scores, counts), strict=True):
        assert sorted(np.concatenate(chosen), reverse=True) == ranked[: max(count, 0)]


def test_levelling_keeps_every_row_with_its_moments(on_ranks):
    before, after = zip(*on_ranks(3, ranks.levelled), strict=True)
    assert sorted(row for rows in before for row in rows) == sorted(row for rows in after for row in rows)
    assert [len(rows) for rows in after] == [65, 65, 64]


def psnr_alone(folder, **settings):
    capture = read_capture(folder)
    return evaluate(trained(capture, **settings).gaussians, capture, background="white")["psnr"]


def test_a_run_without_growth_ends_where_one_rank_does(on_ranks, tiny_capture, tmp_path):
    settings = {"steps": 70, "exposure": "on", "refine_poses": "on", "batch": 2}
    metrics = on_ranks(3, ranks.training, tiny_capture, tmp_path, TINY | settings)[0]
    assert metrics["psnr"] == pytest.approx(psnr_alone(tiny_capture, **settings), abs=0.05)


def test_a_whole_run_ends_within_a_tenth_of_a_decibel(on_ranks, tiny_capture, tmp_path):
    settings = TINY | {"steps": 300}
    metrics = on_ranks(2, ranks.training_without_chance, tiny_capture, tmp_path, settings)[0]
    assert metrics["capacity"] <= 0.6 * TINY["max_gaussians"] < metrics["most"]
    capture = read_capture(tiny_capture)
    with ranks.no_chance():
        scenes = read_ply(tmp_path / "scene.ply"), trained(capture, **settings).gaussians
    every_view = replace(capture, test_names=frozenset())
    spread, alone = (evaluate(scene, every_view, background="white")["psnr"] for scene in scenes)
    assert spread == pytest.approx(alone, abs=0.1)


@pytest.mark.parametrize("density", ["mcmc", "steepest"])
def test_other_strategies_keep_the_budget_and_the_quality(on_ranks, tiny_capture, tmp_path, density):
    settings = {"steps": 300, "density": density}
    metrics = on_ranks(2, ranks.training, tiny_capture, tmp_path, TINY | settings)[0]
    assert 900 < metrics["most"] <= TINY["max_gaussians"]
    assert metrics["psnr"] > psnr_alone(tiny_capture, **settings) - 0.4


def test_a_checkpoint_resumes_exactly_and_on_any_number_of_ranks(on_ranks, tiny_capture, tmp_path):
    whole, parted = tmp_path / "whole", tmp_path / "parted"
    expected = on_ranks(2, ranks.training, tiny_capture, whole, TINY)[0]
    on_ranks(2, ranks.training, tiny_capture, parted, TINY, 70)
    joined, scene = read_checkpoint(parted / "checkpoint.npz").state, read_ply(parted / "scene.ply")
    assert torch.equal(joined.gaussians.opacity_logits.sort().values, scene.opacity_logits.sort().values)
    on_ranks(2, ranks.training, tiny_capture, parted, TINY)
    assert (parted / "scene.ply").read_bytes() == (whole / "scene.ply").read_bytes()

    for size, steps in ((3, 150), (1, 170)):
        metrics = on_ranks(size, ranks.training, tiny_capture, parted, TINY | {"steps": steps})[0]
        assert metrics["psnr"] > expected["psnr"] and len(list(parted.glob("*.shards/*"))) == size - 1
    next(whole.glob("*.shards/*")).unlink()
    with pytest.raises(InputError, match=r"shards.*damaged"):
        read_checkpoint(whole / "checkpoint.npz")


def test_a_paged_site_trains_and_resumes_on_any_number_of_ranks(on_ranks, tmp_path):
    site, out = write_site(tmp_path / "site"), tmp_path / "run"
    settings = {"steps": 200, "max_gaussians": 4000}
    on_ranks(2, ranks.training, site, out, TINY | settings | {"blocks": 6}, 70)
    saved, scene = read_checkpoint(out / "checkpoint.npz").state.scene(), read_ply(out / "scene.ply")
    assert torch.equal(saved.opacity_logits.sort().values, scene.opacity_logits.sort().values)
    metrics = on_ranks(3, ranks.training, site, out, TINY | settings | {"blocks": 6})[0]
    assert metrics["capacity"] == 445 and 3500 < metrics["most"] <= 4000
    assert metrics["psnr"] > psnr_alone(site, **settings) - 0.5


@pytest.mark.parametrize("frames", [64, 4], ids=["one stretch", "three"])
def test_a_moving_scene_trains(on_ranks, tiny_rig, tmp_path, frames, monkeypatch):
    monkeypatch.setattr(time_windows, "MOST_FRAMES", frames)
    settings = {"steps": 400, "max_gaussians": 6000, "sh_degree": 0}
    metrics = on_ranks(2, ranks.training, tiny_rig, tmp_path, TINY | settings, None, frames)[0]
    assert metrics["psnr"] > psnr_alone(tiny_rig, **settings) - 0.5
    assert len(read_checkpoint(tmp_path / "checkpoint.npz").state.host_store) > 0 or frames == 64


def test_one_moving_camera_trains_and_goes_on_with_more_ranks(on_ranks, tmp_path):
    film, out, settings = write_film(tmp_path / "film"), tmp_path / "run", FILM | {"steps": 100}
    on_ranks(2, ranks.training, film, out, settings, 80)
    copies = [np.load(file) for file in (out / "checkpoint.npz", *out.glob("*.shards/*"))]
    for name in ("parameters.deformation", "buffers.control_points"):
        assert np.array_equal(*(copy[name] for copy in copies))
    still = int(read_ply(out / "scene.ply").still_rows().sum())
    metrics, capture = on_ranks(3, ranks.training, film, out, settings)[0], read_capture(film)
    assert 0 < still == read_ply(out / "scene.ply").still_rows().sum() < metrics["gaussians"]
    assert metrics["psnr"] == pytest.approx(
        evaluate(trained(capture, **settings).gaussians, capture)["psnr"], abs=0.5
    )
