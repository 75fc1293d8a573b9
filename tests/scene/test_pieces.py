from dataclasses import replace

import pytest
import torch
from scipy import ndimage
from torch.nn.functional import normalize

from mottle import InputError, Similarity, concatenate, transform
from mottle.scene.pieces import label_pieces, piece_of
from tests.scenes import random_gaussians


def ball(count, center, radius, opacity_logit=2.0):
    scene = random_gaussians(count, degree=0, seed=count, scale=0.005)
    means = radius * normalize(scene.rotations[:, :3], dim=1) + torch.tensor(center)
    return replace(scene, means=means, opacity_logits=torch.full((count,), opacity_logit))


@pytest.mark.parametrize("share", [0.03, 0.1, 0.3])
def test_labels_agree_with_scipy_on_a_dense_grid(share):
    filled = torch.rand(24, 24, 24, generator=torch.Generator().manual_seed(0)) < share
    wanted, count = ndimage.label(filled.numpy(), torch.ones(3, 3, 3))
    scene = replace(random_gaussians(int(filled.sum()), degree=0, scale=0.01), means=filled.nonzero() - 11.5)
    labels = label_pieces(scene, torch.ones(len(scene), dtype=torch.bool), 1.0)
    pairs = torch.stack([labels, torch.from_numpy(wanted)[filled]], dim=1)
    assert len(labels.unique()) == len(pairs.unique(dim=0)) == count


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_pieces_of_any_size_and_density_are_told_apart_through_haze(scale):
    parts = [ball(6000, (0, 0, 0), 1), ball(300, (1.6, 0, 0), 0.1), ball(900, (0, 40, 0), 10)]
    haze = replace(ball(40, (0, 0, 0), 1, -4.0), means=torch.linspace(1, 1.5, 40)[:, None] * torch.eye(3)[0])
    scene = concatenate([*parts, haze])
    scene = transform(scene, Similarity(scale=scale))
    owners = torch.arange(3).repeat_interleave(torch.tensor([len(part) for part in parts]))
    for row in (0, 17, 6000, 6200, 6300, 7000):
        assert torch.equal(piece_of(scene, row)[:7200], owners == owners[row])
    assert piece_of(scene, 0)[7200] and piece_of(scene, 0, gap=0.7 * scale)[:6300].all()


def test_the_sky_lone_and_broken_gaussians_are_pieces_of_their_own():
    scene = ball(500, (0, 0, 0), 1).with_columns({"sky": (torch.arange(500) < 100).float()})
    scene.means[499] = torch.nan
    assert [int(piece_of(scene, row).sum()) for row in (0, 100, 499)] == [100, 399, 1]
    assert piece_of(scene[100:101], 0).tolist() == [True]
    with pytest.raises(InputError, match="no row 500"):
        piece_of(scene, 500)


def test_a_plain_surface_of_few_large_gaussians_holds_together_along_them_only():
    scene = ball(6, (0, 0, 0), 1)
    scene.means[:] = torch.tensor([[0, 0, 0], [5, 0, 0], [10, 0, 0], [15, 0, 0], [5, 5, 0], [5, 0, 3.0]])
    scene.log_scales[:], scene.rotations[:] = torch.tensor([2, 0.1, 0.1]).log(), torch.eye(4)[0]
    assert piece_of(scene, 0, gap=1).tolist() == [True] * 4 + [False] * 2
