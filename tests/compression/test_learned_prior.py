"""The learned entropy model that benchmarks/methods/hyperprior.py sets against the codec."""

from pathlib import Path

import torch

import mottle
from benchmarks.methods import learned_prior
from benchmarks.methods.hyperprior import Features, StaticFile
from benchmarks.methods.learned_prior import Parts

STORED = Path(__file__).with_name("version-1.mottle")


def size_with(features, parts):
    streams = features.encode(parts, 150)
    assert torch.equal(features.decode(*streams), features.counts)
    return sum(map(len, streams))


def test_a_file_that_is_coded_again_decodes_to_the_same_bits():
    file = StaticFile(STORED.read_bytes())
    decoded = file.decode(*file.encode(Parts(grid=True, hyperprior=True), 20))
    torch.testing.assert_close(
        decoded.columns(), mottle.read_scene(STORED).gaussians.columns(), rtol=0, atol=0
    )


def test_the_grid_predicts_what_is_smooth_in_space_and_nothing_once_that_is_shuffled(monkeypatch):
    monkeypatch.setattr(learned_prior, "_BATCH_ENTRIES", 2**10)
    generator = torch.Generator().manual_seed(0)
    positions = torch.rand(16_000, 3, generator=generator)
    counts = (40 * (4 * positions[:, :2]).sin()).round().int()
    smooth, shuffled = Features(counts, positions), Features(counts.flip(0), positions)
    assert size_with(smooth, Parts(grid=True, hyperprior=False)) < 0.75 * smooth.plain_bytes()
    assert size_with(shuffled, Parts(grid=True, hyperprior=False)) > shuffled.plain_bytes()
