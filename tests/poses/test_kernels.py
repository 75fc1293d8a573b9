"""Each of the solver's kernels against a known answer, and in CUDA against its twin."""

import math

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mottle.poses.cpu.backend import CpuKernels
from mottle.poses.cuda.backend import CudaKernels
from mottle.poses.sift import find_keypoints
from mottle.poses.triangulating import components, components_by_hooking
from tests.poses import room

TWIN = CpuKernels()


@pytest.fixture
def backend(engine):
    return CudaKernels(engine.launcher) if engine.launcher else TWIN


def on(backend, method, *arguments):
    moved = (each.to(backend.device) if torch.is_tensor(each) else each for each in arguments)
    return getattr(backend, method)(*moved).cpu()


def keypoints(backend, grey, limit=200):
    grey = grey.float().to(backend.device)
    return [each.cpu() for each in find_keypoints(backend, grey[None].contiguous(), limit)[1:]]


def texture():
    return torch.from_numpy(room.paper()[0, :194:2, :130:2].copy())


def test_a_blur_is_scipys(backend):
    picture, taps = torch.rand(2, 9, 140), torch.softmax(torch.rand(21), 0)
    out = torch.full_like(picture, math.nan, device=backend.device)
    backend.blur(picture.to(backend.device), taps.to(backend.device), out)
    expected = ndimage.correlate(picture.numpy(), torch.outer(taps, taps)[None].numpy(), mode="nearest")
    assert out.cpu().numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("width", [1.6, 3.0, 5.5])
def test_a_blob_is_found_at_its_centre_and_its_size(backend, width):
    y, x = torch.meshgrid(torch.arange(64) + 0.5, torch.arange(72) + 0.5, indexing="ij")
    frames, _ = keypoints(backend, torch.exp(-((x - 35.3) ** 2 + (y - 30.8) ** 2) / (2 * width**2)), limit=2)
    assert frames[0, :2].tolist() == pytest.approx([35.3, 30.8], abs=0.1)
    assert float(frames[0, 2]) == pytest.approx(width, rel=0.15)


def test_a_turned_picture_has_the_same_keypoints(backend):
    (frames, descriptors), (turned, others) = (
        keypoints(backend, each) for each in (texture(), texture().rot90())
    )
    nearest = torch.cdist(descriptors.float(), others.float()).argmin(1)
    expected = torch.stack([frames[:, 1], texture().shape[1] - frames[:, 0]], 1)
    assert len(frames) > 50 and ((turned[nearest, :2] - expected).norm(dim=1) < 0.1).float().mean() > 0.9


def test_a_batch_has_the_keypoints_of_each_of_its_pictures(backend):
    """The first has enough without being doubled, the second has none, and the third is short of them."""
    rich, poor = texture().float()[:64], texture().float()[-64:] * (torch.arange(65) < 20)
    batch = torch.stack([rich, torch.zeros_like(rich), poor])
    owners, *columns = (each.cpu() for each in find_keypoints(backend, batch.to(backend.device), 20))
    assert owners.bincount().tolist()[:2] == [20, 0] and (owners == 2).sum() > 5
    for index, picture in enumerate(batch):
        for column, alone in zip(columns, keypoints(backend, picture, 20), strict=True):
            assert column[owners == index].numpy() == pytest.approx(alone.numpy(), abs=1e-3)


def test_keypoints_are_those_of_the_twin(cuda_engine):
    (frames, descriptors), twin = (
        keypoints(each, texture()) for each in (CudaKernels(cuda_engine.launcher), TWIN)
    )
    gaps, nearest = torch.cdist(frames.double(), twin[0].double()).min(1)
    assert frames.shape == twin[0].shape and gaps.max() < 0.01
    assert (descriptors.int() - twin[1][nearest]).abs().max() <= 2


def test_the_nearest_descriptors_are_exact(backend):
    random = torch.Generator().manual_seed(0)
    descriptors = torch.randint(256, (500, 128), generator=random, dtype=torch.uint8)
    noise = torch.randint(256, (140, 128), generator=random) * torch.linspace(0, 1, 140)[:, None]
    descriptors[300:440] = (descriptors[:140] * torch.linspace(1, 0, 140)[:, None] + noise).byte()
    spans = torch.tensor([[[0, 150, 0], [200, 300, 150]], [[150, 0, 450], [0, 150, 450]]])
    found = backend.nearest(descriptors.to(backend.device), spans, 600, 0.75).cpu()
    distances = torch.cdist(descriptors[:150].double(), descriptors[200:].double())
    for answers, table in ((found[:150], distances), (found[150:450], distances.T)):
        two, indices = table.topk(2, largest=False)
        assert answers.tolist() == indices[:, 0].where(two[:, 0] < 0.75 * two[:, 1], -1).tolist()
        assert 30 < (answers >= 0).sum() < 130
    assert (found[450:] == -1).all()


def test_matches_that_moved_alike_support_each_other(backend):
    random = torch.Generator().manual_seed(0)
    first, move = torch.rand(400, generator=random, dtype=torch.complex64), torch.tensor(0.9 + 0.6j)
    second = torch.cat([first[:300] * move, torch.rand(100, generator=random, dtype=torch.complex64)])
    moves = torch.view_as_real(torch.stack([first, second, move.expand(400)], 1)).flatten(1)
    counts = on(backend, "support", moves, torch.tensor([0, 0, 400]))
    assert (counts[:300] >= 2).all() and (counts[300:] < 2).float().mean() > 0.9
    assert torch.equal(counts, TWIN.support(moves, torch.tensor([0, 0, 400])))


def test_the_fundamental_matrix_is_found_among_half_wrong_matches(backend):
    random = np.random.default_rng(0)
    points, turn = random.uniform((-1, -1, 2), (1, 1, 5), (200, 3)), Rotation.from_rotvec([0.1, -0.3, 0.05])
    rays = np.stack([points, turn.apply(points) + np.array([1, 0.1, 0.2])], axis=1)
    wrong = random.permutation(200) < 100
    rays[wrong, 1] = random.permutation(rays[wrong, 1])
    rays = torch.from_numpy(rays / np.linalg.norm(rays, axis=2, keepdims=True)).float().flatten(1)
    arguments = torch.cat([rays[:5], rays]), torch.tensor([0, 5, 205]), torch.full((2,), 1e-4), 1024, 7
    too_few, found = on(backend, "fundamentals", *arguments).numpy()
    true, matrix = np.cross(np.eye(3), [1, 0.1, 0.2]) @ turn.as_matrix(), found[:9].reshape(3, 3)
    assert abs(np.sum(true * matrix)) / np.linalg.norm(true) / np.linalg.norm(matrix) > 1 - 1e-5
    assert too_few[9] == 0 and 100 <= found[9] <= 103
    assert found[9] == TWIN.fundamentals(*arguments)[1, 9]


@pytest.mark.parametrize("shape", [(11, 3), (8, 2), (9, 1)])
def test_sums_of_products_are_torchs(backend, shape):
    blocks, (first, second) = torch.randn(20, *shape, dtype=torch.float64), torch.randint(20, (2, 50))
    sums = on(backend, "sum_products", blocks, first.int(), second.int(), torch.tensor([0, 7, 7, 50]))
    expected = [part.sum(0) for part in (blocks[first] @ blocks[second].mT).split([7, 0, 43])]
    assert sums.numpy() == pytest.approx(torch.stack(expected).numpy(), abs=1e-12)


@pytest.mark.parametrize("count", [0, 300, 900, 3000])
def test_components_are_scipys(engine, count):
    edges = torch.randint(1000, (count, 2), generator=torch.Generator().manual_seed(0))
    assert torch.equal(components_by_hooking(edges.to(engine.device), 1000).cpu(), components(edges, 1000))
