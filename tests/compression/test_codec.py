"""The codec, from its integer parts to whole files."""

from dataclasses import replace

import pytest
import torch

import mottle
from mottle.compression.importance import ViewSet
from mottle.formats.codec import fixed, octree
from mottle.formats.codec.entropy import Reader, Writer
from mottle.formats.codec.neighbours import Neighbours
from mottle.formats.codec.tools import Tools
from mottle.formats.reading import read_scene
from tests.compression.coding import FINEST, encode, landscape, ring
from tests.compression.comparing import covariances, psnr
from tests.scenes import random_gaussians


def decode(data, folder):
    (folder / "scene.mottle").write_bytes(data)
    return read_scene(folder / "scene.mottle").gaussians


def assert_identical(first, second):
    for name, column in first.columns().items():
        assert torch.equal(column.cpu(), getattr(second, name).cpu()), name


def pictures(gaussians, view_set):
    return mottle.render(gaussians, view_set.cameras).color


def test_logarithms_are_near_the_true_ones_and_invert():
    values = torch.arange(1, 2**16, dtype=torch.int32)
    logs = fixed.log2(values)
    assert (
        (values.double().log2() - logs / fixed.ONE).abs() < 0.088
    ).all()  # the gap of a chord, 0.0861, and one unit
    assert torch.equal(fixed.exp2(logs)[:2047], values[:2047])  # up to 11 bits, nothing is dropped


def test_symbols_cost_their_entropy():
    generator = torch.Generator().manual_seed(0)
    contexts = torch.randint(2, (200_000,), generator=generator, dtype=torch.int32)
    symbols = fixed.zigzag((4 * torch.randn(200_000, generator=generator)).round().int()) * contexts
    writer = Writer()
    writer.symbols("noise", symbols, contexts)
    section = writer.finish()
    # Rounded N(0, 4^2) has 4.051 bits, and the context that is always zero has none.
    assert 8 * len(section) / int(contexts.sum()) == pytest.approx(4.051, rel=0.005)
    assert sum(writer.sizes().values()) == pytest.approx(len(section), abs=16)
    assert torch.equal(Reader(section).symbols("noise", contexts), symbols)


def test_symbols_of_every_size_round_trip():
    edges = torch.tensor([2**bits + nudge for bits in range(24) for nudge in (-1, 0, 1)] + [2**24 - 1]).int()
    writer = Writer()
    writer.parameters([-(2**31), 0, 2**31 - 1])
    writer.symbols("edges", edges, edges % 3)
    writer.symbols("edges", edges[:0], edges[:0])
    reader = Reader(writer.finish())
    assert reader.parameters(3, -(2**31), 2**31) == [-(2**31), 0, 2**31 - 1]
    assert torch.equal(reader.symbols("edges", edges % 3), edges)
    assert len(reader.symbols("edges", edges[:0])) == 0
    reader.close()


@pytest.mark.parametrize("count", [1, 2, 500])
def test_each_point_lies_in_its_cell_of_the_octree(count):
    points = torch.rand(count, 3, generator=torch.Generator().manual_seed(count), dtype=torch.float64) ** 4
    points[10:15], points[20:21] = points[0], 1.0
    writer = Writer()
    order, cells = octree.write(writer, points)
    assert sorted(order.tolist()) == list(range(count))
    half_sides = 0.5 ** (cells.depths[:, None].double() + 1)
    assert ((points[order] - cells.centers.double() / 2 ** (octree.DEPTH + 1)).abs() <= half_sides).all()
    assert all(map(torch.equal, octree.read(Reader(writer.finish()), count), cells))


@pytest.mark.parametrize("count", [1, 31, 32, 33, 200])
def test_neighbours_cover_every_row_and_keep_a_constant(count):
    neighbours = Neighbours(torch.randint(2**41, (count, 3), generator=torch.Generator().manual_seed(0)))
    assert sorted(neighbours.morton_rows.tolist()) == list(range(count))
    for level, rows in enumerate(neighbours.levels[1:], start=1):
        means = neighbours.mean(level, torch.full((rows.start,), -12345, dtype=torch.int32))
        assert means.tolist() == [-12345] * (rows.stop - rows.start)


@pytest.mark.parametrize("degree", range(4))
def test_a_file_decodes_to_the_bit_as_its_encoder_expects(degree, tmp_path):
    gaussians = replace(landscape(700, degree=degree), origin=(4e6 + 1 / 3, -5.0, 0.0))
    data, expected, _ = encode(gaussians, 1e-9)
    decoded = decode(data, tmp_path)
    assert_identical(decoded, expected)
    assert (decoded.origin, decoded.sh_degree) == (gaussians.origin, degree)


def test_a_gpu_encodes_what_a_cpu_decodes(gpu, tmp_path):
    gaussians = landscape(5000)
    data, expected, _ = encode(gaussians.to(gpu.device), 1e-9)
    assert_identical(decode(data, tmp_path), expected)
    assert len(data) == pytest.approx(len(encode(gaussians, 1e-9)[0]), rel=0.03)  # its probes differ


def duplicates(count, distinct):
    gaussians = random_gaussians(count, degree=1)
    return replace(gaussians, means=gaussians.means[torch.arange(count) % distinct])


def with_an_outlier():
    gaussians = random_gaussians(60, degree=1)
    gaussians.means[0] = 1e7
    return gaussians


@pytest.mark.parametrize(
    "gaussians",
    [
        random_gaussians(1, degree=1),
        random_gaussians(60, degree=1),
        duplicates(20, 1),
        duplicates(40, 7),
        with_an_outlier(),
    ],
    ids=["single", "plain", "one place", "seven places", "outlier"],
)
def test_the_finest_steps_keep_every_value(gaussians, tmp_path):
    data, _, rows = encode(gaussians, FINEST)
    decoded, source = decode(data, tmp_path), gaussians[rows]
    near = source.means.norm(dim=1) < 2  # the outlier is seen by no camera, and may be rough
    decoded, source = decoded[near], source[near]
    sizes = covariances(source).norm(dim=(1, 2))
    # Values have ten fractional bits.
    assert (decoded.means - source.means).abs().max() < 1e-3
    assert ((covariances(decoded) - covariances(source)).norm(dim=(1, 2)) / sizes).max() < 0.01
    assert (decoded.opacities - source.opacities).abs().max() < 2e-3
    assert psnr(pictures(decoded, ring()), pictures(source, ring())) > 55


def test_a_higher_price_buys_a_smaller_and_rougher_file():
    gaussians = landscape(3000)
    results = [encode(gaussians, lambda_)[:2] for lambda_ in (1e-11, 1e-10, 1e-9)]
    sizes = [len(data) for data, _ in results]
    scores = [psnr(pictures(decoded, ring()), pictures(gaussians, ring())) for _, decoded in results]
    assert sizes[0] > 1.15 * sizes[1] > 1.15**2 * sizes[2]
    assert scores[0] > scores[1] + 5 > scores[2] + 10 > 45


def test_a_bit_buys_about_its_price():
    """The steps follow from the sensitivities, so this holds only if those have the right size.

    It buys somewhat more, as a moved Gaussian may also change places with another in depth.
    """
    gaussians, lambda_ = landscape(3000), 1e-10
    (fine, fine_scene, _), (rough, rough_scene, _) = (
        encode(gaussians, lambda_ / 2),
        encode(gaussians, lambda_ * 2),
    )
    errors = [
        (pictures(each, ring()) - pictures(gaussians, ring())).square().mean()
        for each in (fine_scene, rough_scene)
    ]
    assert 0.5 < float(errors[1] - errors[0]) / (8 * (len(fine) - len(rough))) / lambda_ < 3


def test_prediction_saves_only_where_neighbours_are_alike():
    smooth = landscape(4000, degree=0)
    shuffled = replace(smooth, sh=smooth.sh[torch.randperm(4000, generator=torch.Generator().manual_seed(0))])

    def saved_bits(gaussians):
        with_it, without = (
            len(encode(gaussians, 1e-10, tools=Tools(prediction=each))[0]) for each in (True, False)
        )
        return 8 * (without - with_it) / len(gaussians)

    assert saved_bits(smooth) > 3 > 1 > saved_bits(shuffled)


def test_harmonics_that_one_viewpoint_cannot_tell_apart_cost_little():
    gaussians = replace(landscape(2000), sh=random_gaussians(2000).sh)
    one_side = ViewSet(ring().cameras[:1], (0, 0, 0))
    data, decoded, _ = encode(gaussians, 1e-8, view_set=one_side)
    blind, blindly_decoded, _ = encode(gaussians, 1e-8, view_set=one_side, tools=Tools(view_metric=False))
    seen = pictures(gaussians, one_side)
    assert len(data) < 0.8 * len(blind)
    assert psnr(pictures(decoded, one_side), seen) > psnr(pictures(blindly_decoded, one_side), seen)
