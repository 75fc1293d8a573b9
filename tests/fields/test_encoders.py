import math
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from mottle import InputError, fields
from mottle.fields import reference
from tests.fields.comparing import assert_close, assert_like_reference, randomized, uniform

SMALL = {"levels": 5, "table_size": 2**9, "coarsest": 3, "finest": 40}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dimensions": 2, "features": 2, "probes": 4, "probe_rows": 64},
        {"dimensions": 4, "features": 8},
        {"saliency": 5, "warps": True},
    ],
    ids=["plain", "probes", "4d", "saliency-warps"],
)
def test_the_hash_grid_equals_its_reference(device, options):
    grid = randomized(fields.HashGrid(**SMALL, **options))
    assert {level.side > 0 for level in grid.levels} == {True, False}
    beyond = 0 if grid.warps else 0.2
    points = (0.98 + 2 * beyond) * uniform(3, 47, grid.dimensions) + 0.01 - beyond
    assert_like_reference(grid, points, device, 1e-4 if grid.warps else 2e-5)


def test_the_published_hashes_and_sizes():
    assert (reference.hashed(torch.tensor([[1, 2, 3], [100, 200, 300]])) % 2**19).tolist() == [128476, 110768]
    with torch.device("meta"):
        assert fields.HashGrid().table.numel() == 11_681_792
        assert fields.HashGrid(levels=16, features=2).table.numel() == 12_196_240


DRJIT = """
import sys
import drjit, numpy as np
if not drjit.has_backend(drjit.JitBackend.LLVM):
    sys.exit(3)
from drjit.hashgrid import HashGridEncoding
from drjit.llvm import ArrayXf, Float
given = np.load(sys.argv[1])
grid = HashGridEncoding(Float, 3, n_levels=8, n_features_per_level=4, hashmap_size=2**15, torchngp_compat=True)
grid.set_params(Float(given["table"].ravel()))
np.save(sys.argv[2], np.array(grid(ArrayXf(given["points"].T.copy()))).T)
"""


@pytest.fixture(scope="module")
def drjits_answer(tmp_path_factory):
    """From another process, since its LLVM and Numba's must not meet."""
    if not find_spec("drjit"):
        pytest.skip("drjit is not installed")
    grid, points = randomized(fields.HashGrid(table_size=2**15)), uniform(300, 3)
    given, answer = (tmp_path_factory.mktemp("drjit") / name for name in ("given.npz", "answer.npy"))
    np.savez(given, table=grid.table.detach(), points=points)
    run = subprocess.run([sys.executable, "-c", DRJIT, given, answer], capture_output=True)
    if run.returncode == 3:
        pytest.skip("drjit finds no LLVM")
    assert run.returncode == 0, run.stderr
    return grid, points, torch.from_numpy(np.load(answer))


def test_the_hash_grid_equals_drjits(device, drjits_answer):
    grid, points, expected = drjits_answer
    assert [level.side for level in grid.levels[:3]] == [16, 32, 0] and grid.levels[-1].scale == 2047
    assert_close(grid.to(device)(points.to(device)), expected, 1e-5)


def test_a_dense_level_holds_a_linear_function_and_its_weights_sum_to_one(device):
    grid, slopes = fields.HashGrid(levels=1, coarsest=8, finest=8).to(device), uniform(3, 4).to(device)
    vertices = torch.cartesian_prod(*[torch.arange(8.0)] * 3).flip(1).to(device)
    grid.table.data = (vertices - 0.5) / 7 @ slopes
    points = 0.9 * uniform(50, 3).to(device)
    values = grid(points)
    assert torch.allclose(values, points @ slopes, atol=1e-5)
    values.sum().backward()
    assert torch.allclose(grid.table.grad.sum(dim=0).cpu(), torch.tensor(50.0))


def test_probes_part_two_vertices_that_share_a_row():
    vertices = torch.cartesian_prod(*[torch.arange(1, 15)] * 2)
    twins = vertices[reference.hashed(vertices) % 16 == 3][:2]
    points, wanted, errors = (twins - 0.5) / 15, torch.tensor([[1.0], [-1.0]]), []
    for probes in (1, 2):
        torch.manual_seed(0)
        grid = fields.HashGrid(
            2, levels=1, features=1, table_size=16, finest=16, probes=probes, probe_rows=1024
        )
        for _ in range(150):
            loss = (grid(points) - wanted).square().mean()
            for parameter, grad in zip(
                grid.parameters(), torch.autograd.grad(loss, [*grid.parameters()]), strict=True
            ):
                parameter.data -= 0.5 * grad
        errors.append(loss.item())
    assert errors[0] == pytest.approx(1, abs=1e-3) and errors[1] < 1e-2
    assert grid.stored_bytes() == 2 * 16 + 1024 // 8


def test_no_saliency_gives_no_density_and_the_penalty_grows_while_there_is_too_much():
    field = randomized(fields.RadianceField((0, 0, 0), 1, fields.HashGrid(**SMALL, saliency=4), cells=2))
    first, second = field.encoder.sparsity_loss(), field.encoder.sparsity_loss()
    assert 0 < first < second
    assert (field.densities(uniform(20, 3))[0] > 0).all()
    field.encoder.saliency.table.data.fill_(-200)
    assert not field.densities(uniform(20, 3))[0].any()


@pytest.mark.parametrize(
    ("dimensions", "kind", "many"),
    [(3, "lines", False), (4, "planes", False), (3, "lines", True), (2, "planes", True)],
)
def test_factors_equal_their_reference(device, dimensions, kind, many):
    boxes = uniform(*[3] * dimensions) > 0.3 if many else None
    factors = randomized(fields.Factors(dimensions, kind=kind, rank=12, side=6, boxes=boxes))
    assert_like_reference(factors, 1.2 * uniform(101, dimensions) - 0.1, device)


def test_one_rank_of_lines_holds_the_product_of_the_coordinates(device):
    points, line = uniform(40, 3).to(device), torch.linspace(0, 1, 5)
    whole = fields.Factors(kind="lines", rank=4, side=5)
    whole.table.data[:] = line[:, None]
    boxes = fields.Factors(kind="lines", rank=4, side=5, boxes=torch.ones(3, 3, 3, dtype=torch.bool))
    centres = torch.cartesian_prod(*[torch.linspace(0, 1, 3)] * 3)
    boxes.table.data[:] = (centres[..., None] + line - 0.5)[..., None]
    for factors in (whole, boxes):
        assert torch.allclose(factors.to(device)(points)[:, 0], points.prod(dim=1), atol=1e-6)


def test_frequencies_and_harmonics(device):
    assert_like_reference(fields.Frequencies(3, octaves=10), 4 * uniform(70, 3) - 2, device)
    found = fields.Frequencies(1, octaves=2)(torch.tensor([0.25], device=device)).cpu()
    assert torch.allclose(found, torch.tensor([math.sqrt(0.5), 1, math.sqrt(0.5), 0]), atol=1e-6)
    directions = torch.nn.functional.normalize(uniform(70, 3) - 0.5)
    for degree in (1, 2, 3):
        assert_like_reference(fields.Harmonics(degree), directions, device)
    total = fields.Harmonics(3)(directions.to(device)).square().sum(dim=1)  # by the addition theorem
    assert torch.allclose(total.cpu(), torch.tensor(16 / (4 * math.pi)), atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: fields.HashGrid(**SMALL),
        lambda: fields.Factors(kind="lines", side=4),
        fields.Frequencies,
        fields.Harmonics,
    ],
    ids=["grid", "factors", "frequencies", "harmonics"],
)
def test_no_points_and_wild_points_do_no_harm(device, make):
    encoder, points = make().to(device), uniform(5, 3).to(device)
    assert encoder(points[:0]).shape == (0, encoder.outputs)
    expected = encoder(points)[4]
    points[:4, 1] = torch.tensor([math.nan, math.inf, -math.inf, -1e30])
    found = encoder(points.requires_grad_())
    found.sum().backward()
    assert torch.equal(found[4], expected) and points.grad[4].isfinite().all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fields.HashGrid(5), "one of 2, 3, 4"),
        (lambda: fields.HashGrid(table_size=1000), "power of two"),
        (lambda: fields.HashGrid(coarsest=64, finest=32), "finest is 32"),
        (lambda: fields.HashGrid(**SMALL)(torch.zeros(4, 2)), r"\[\.\.\., 3\]"),
        (lambda: fields.HashGrid(**SMALL)(torch.zeros(4, 3).double()), r"\.to"),
        (lambda: fields.HashGrid(**SMALL).half()(torch.zeros(4, 3).half()), "float32"),
        (lambda: fields.Factors(rank=6), "multiple of 4"),
        (lambda: fields.Factors(boxes=torch.ones(3, 3, dtype=torch.bool)), "3 equal sides"),
        (lambda: fields.Harmonics()(np.zeros((4, 3))), "ndarray"),
        (lambda: fields.Mlp(3, 3, width=40), "multiple of 16"),
        (lambda: fields.Mlp(3, 3, activation="tanh"), "'sine'"),
    ],
)
def test_a_wrong_argument_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
