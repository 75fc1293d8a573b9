"""Scenes large enough to be split into many jobs, which the comparisons with the reference are not."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from mottle import render
from tests.scenes import random_gaussians, skewed_camera
from tests.threads import torch_threads


def crowd(seed=0):
    return random_gaussians(40_003, seed=seed, scale=0.01)


def drawn_and_differentiated(gaussians):
    leaves = gaussians.map(lambda column: column.clone().requires_grad_())
    camera = skewed_camera(77, 53)
    camera.camera_from_world.requires_grad_()
    picture = render(leaves, camera)
    images = [picture.color, picture.alpha, picture.depth]
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(image.shape, generator=generator) for image in images]
    return [
        *images,
        *torch.autograd.grad(images, [*leaves.columns().values(), camera.camera_from_world], weights),
    ]


def assert_identical(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert wanted.any()
        assert torch.equal(result, wanted)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_no_bit_depends_on_the_thread_count(threads):
    gaussians = crowd()
    with torch_threads(1):
        alone = drawn_and_differentiated(gaussians)
    with torch_threads(threads):
        assert_identical(drawn_and_differentiated(gaussians), alone)


def test_concurrent_calls_do_not_disturb_each_other():
    scenes = [crowd(seed) for seed in range(4)]
    expected = [drawn_and_differentiated(scene) for scene in scenes]
    with torch_threads(3), ThreadPoolExecutor(4) as pool:
        for results, wanted in zip(pool.map(drawn_and_differentiated, scenes * 3), expected * 3, strict=True):
            assert_identical(results, wanted)


def test_rows_spread_over_many_jobs_give_what_they_give_in_one():
    few = random_gaussians(1500, scale=0.05)
    many = replace(crowd(), opacity_logits=torch.full((len(crowd()),), -20.0))
    rows = torch.randperm(len(many), generator=torch.Generator().manual_seed(0))[: len(few)].sort().values
    for name, column in many.columns().items():
        column[rows] = getattr(few, name)

    expected, results = drawn_and_differentiated(few), drawn_and_differentiated(many)

    assert_identical(results[:3], expected[:3])
    assert_identical([grad[rows] for grad in results[3:-1]], expected[3:-1])
    assert all(grad.count_nonzero() == grad[rows].count_nonzero() for grad in results[3:-1])
    tolerance = 1e-5 * expected[-1].abs().max()  # the pose sums the same terms in other groups
    torch.testing.assert_close(results[-1], expected[-1], rtol=0, atol=tolerance)


_PREAMBLE = """
import os, threading, torch
from mottle import render
from tests.scenes import random_gaussians, skewed_camera
torch.set_num_threads(2)
scene, camera = random_gaussians(50), skewed_camera()
first = render(scene, camera).color
def again():
    print(torch.equal(render(scene, camera).color, first), flush=True)
"""
_AFTER_MAIN = "threading.Thread(target=lambda: (threading.main_thread().join(), again())).start()"
_FORKED = "os.wait() if os.fork() else (again(), os._exit(0))"


@pytest.mark.parametrize(
    "ending",
    [
        pytest.param(_AFTER_MAIN, id="after the main thread"),
        pytest.param(
            _FORKED, id="forked", marks=pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
        ),
    ],
)
def test_rendering_goes_on_where_the_pool_is_gone(ending):
    done = subprocess.run(
        [sys.executable, "-c", _PREAMBLE + ending],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout.split() == ["True"], done.stderr
