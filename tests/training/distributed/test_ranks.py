"""Several real processes against one."""

import multiprocessing
import os
import uuid
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import InputError, evaluate, read_capture
from mottle.scene.ply import read_ply
from mottle.training.checkpoint import read_checkpoint
from mottle.training.distributed.launching import loopback
from mottle.training.distributed.strips import even_cuts
from mottle.training.rig import stretches
from tests.training.captures import TINY, trained
from tests.training.distributed import ranks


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


@pytest.mark.parametrize("halo", [1, 5])
def test_a_narrower_halo_is_wrong(on_ranks, halo):
    assert (
        largest_difference(on_ranks(2, ranks.one_view, "cpu", 75, halo), ranks.one_view(None, "cpu", 75))
        > 1e-3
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


@pytest.mark.parametrize("frames", [64, 4], ids=["one stretch", "three"])
def test_a_moving_scene_trains(on_ranks, tiny_rig, tmp_path, frames, monkeypatch):
    monkeypatch.setattr(stretches, "MOST_FRAMES", frames)
    settings = {"steps": 400, "max_gaussians": 6000, "sh_degree": 0}
    metrics = on_ranks(2, ranks.training, tiny_rig, tmp_path, TINY | settings, None, frames)[0]
    assert metrics["psnr"] > psnr_alone(tiny_rig, **settings) - 0.5
    assert len(read_checkpoint(tmp_path / "checkpoint.npz").state.shelf) > 0 or frames == 64
