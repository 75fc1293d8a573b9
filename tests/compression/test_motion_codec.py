"""Motion in the codec: what it keeps, and what it costs."""

import math
from dataclasses import replace

import pytest
import torch

from mottle import read_scene
from mottle.compression.importance import sensitivity
from mottle.formats.codec.tools import Tools
from mottle.scene.gaussians import concatenate
from mottle.scene.motion import LASTING, LINEAR, Basis, Clip
from tests.compression.coding import FINEST, encode, filming, fitted, landscape, swaying
from tests.compression.comparing import covariances
from tests.scenes import BASES, moving_gaussians

WAVES = Basis("fourier", 16, 8)


@pytest.fixture
def decode(tmp_path):
    def decode(data):
        (tmp_path / "scene.mottle").write_bytes(data)
        return read_scene(tmp_path / "scene.mottle").gaussians

    return decode


def assert_identical(first, second):
    assert (first.basis, first.clip, first.origin) == (second.basis, second.clip, second.origin)
    for name, column in first.columns().items():
        assert torch.equal(column.cpu(), getattr(second, name).cpu()), name


@pytest.mark.parametrize("basis", BASES.values(), ids=BASES)
def test_a_file_decodes_to_the_bit_as_its_encoder_expects(basis, decode):
    gaussians = replace(
        moving_gaussians(400, basis=basis, degree=1, scale=0.06), origin=(4e6 + 1 / 3, 0.0, 0.0)
    )
    data, expected, rows = encode(gaussians, 1e-9, view_set=filming())
    assert_identical(decode(data), expected)
    assert (expected.basis, expected.clip, expected.origin) == (basis, gaussians.clip, gaussians.origin)
    assert torch.equal(expected.still_rows(), gaussians.still_rows()[rows])


def test_a_gpu_encodes_what_a_cpu_decodes(gpu, decode):
    gaussians = moving_gaussians(3000, basis=BASES["fourier"], scale=0.03)
    data, expected, _ = encode(gaussians.to(gpu.device), 1e-9, view_set=filming())
    assert_identical(decode(data), expected)
    assert len(data) == pytest.approx(len(encode(gaussians, 1e-9, view_set=filming())[0]), rel=0.03)


def with_a_runaway():
    gaussians = moving_gaussians(150, degree=0)
    gaussians.moves.travel[1] = 1e6
    return gaussians


def with_strays():
    """Rows from outside the clip, one that never fades, and one that fades but stays in place."""
    gaussians = moving_gaussians(30, degree=0)
    times, log_lifetimes, travel, _ = gaussians.moves
    times[1], times[2], log_lifetimes[2], log_lifetimes[3], travel[4] = -0.2, 3.0, 1.0, 20.0, 0.0
    return gaussians


AWKWARD = {
    **{name: moving_gaussians(40, basis=basis, degree=0) for name, basis in BASES.items()},
    "most waves": moving_gaussians(10, basis=Basis("fourier", 32, 2), degree=0),
    "most powers": moving_gaussians(20, basis=Basis("polynomial", 32, 2), lifetime=0.05, degree=0),
    "single": moving_gaussians(5, degree=0)[3:4],
    "runaway": with_a_runaway(),
    "strays": with_strays(),
}


@pytest.mark.parametrize("gaussians", AWKWARD.values(), ids=AWKWARD)
def test_the_finest_steps_keep_every_path(gaussians, decode):
    data, _, rows = encode(gaussians, FINEST, view_set=filming())
    decoded, source = decode(data), gaussians[rows]
    seen = sensitivity(source, filming()).stretches.amax(dim=1) > 1e-12
    ranges = 1 + source.moves.travel[:, 0].norm(dim=1) * source.moves.log_lifetimes.exp().clamp_max(1)
    for lifetimes in (-1, 0, 1):
        times = (source.moves.times + lifetimes * source.moves.log_lifetimes.exp()).clamp(0, 1)
        found, wanted = decoded.sliced(times), source.sliced(times)
        sizes = covariances(wanted).norm(dim=(1, 2))
        # Values have ten fractional bits, and many of them add up.
        assert ((found.means - wanted.means).norm(dim=1) / ranges).max() < 0.01
        assert ((covariances(found) - covariances(wanted)).norm(dim=(1, 2)) / sizes)[seen].max() < 0.05
        assert (found.opacities - wanted.opacities).abs().max() < 0.01


def test_a_clip_of_ten_minutes_keeps_its_times(decode):
    gaussians = replace(moving_gaussians(300, degree=0, lifetime=1 / 18_000), clip=Clip(18_000, 600.0))
    gaussians.moves.travel.mul_(2000)
    gaussians.moves.log_lifetimes[1::10] = LASTING
    gaussians.moves.travel[1::10] /= 2000
    data, _, rows = encode(gaussians, FINEST, view_set=filming(8))
    decoded, source = decode(data).moves, gaussians[rows].moves
    # No view shows most of them, so they get the widest steps: a lifetime, and half of that is the error.
    assert ((decoded.times - source.times).abs() / source.log_lifetimes.exp()).max() < 1


def test_still_rows_cost_what_they_do_in_a_static_scene(decode):
    static = landscape(600, degree=1)
    standing = replace(static, motion=LINEAR.still(static.means), clip=Clip(7, 0.25))
    passing = replace(moving_gaussians(2, degree=1)[1:], clip=standing.clip)
    passing.means[0] = 50.0  # hides nothing
    plain, plain_scene, _ = encode(
        static[encode(standing, 1e-9, view_set=filming(8))[2]], 1e-9, view_set=filming(8)
    )
    assert plain[8] == 1 and plain_scene.motion is None
    for scene, overhead in ((standing, 200), (concatenate([standing, passing]), 900)):
        data = encode(scene, 1e-9, view_set=filming(8))[0]
        decoded = decode(data)
        assert data[8] == 2 and 0 < len(data) - len(plain) < overhead
        assert decoded.clip == standing.clip and decoded.still_rows().sum() == 600


@pytest.mark.parametrize("basis", [LINEAR, BASES["polynomial"]], ids=["linear", "polynomial"])
def test_a_bit_of_motion_buys_about_its_price(basis):
    """Only motion is taken from the file, so this holds only if its steps follow from its effect.

    Rounding to the best step adds the error that 1 / (2 ln 2) bits cost, for each value.
    """
    gaussians = moving_gaussians(1500, basis=basis, degree=0, scale=0.04)
    gaussians = replace(gaussians[~gaussians.still_rows()], sh=torch.zeros(1200, 1, 3))  # grey: order is moot
    gaussians.moves.travel.mul_(3.0 ** torch.arange(basis.terms)[:, None])
    view_set, lambda_ = filming(), 1e-10
    _, decoded, rows = encode(gaussians, lambda_, view_set=view_set)
    for columns in (slice(0, 1), slice(1, 2), slice(2, 2 + 3 * basis.terms)):
        source = gaussians[rows]
        rounded = source.map(torch.clone)
        rounded.motion[:, columns] = decoded.motion[:, columns]
        expected = rounded.motion[:, columns].numel() * lambda_ / (2 * math.log(2))
        assert 0.4 < 10 ** (-fitted(rounded, source, view_set) / 10) / expected < 2.5


def test_smooth_motion_of_low_rank_costs_little():
    gaussians, view_set = swaying(3000, WAVES), filming(24)
    data, decoded, _ = encode(gaussians, 1e-9, view_set=view_set)
    frozen = gaussians.sliced(0.5)
    static, static_scene, _ = encode(frozen, 1e-9, view_set=view_set)
    assert 8 * (len(data) - len(static)) / 3000 < 12  # bits, for 80 coefficients
    assert fitted(decoded, gaussians, view_set) > fitted(static_scene, frozen, view_set) - 2
    assert len(encode(gaussians, 1e-9, view_set=view_set, tools=Tools(components=False))[0]) > 1.3 * len(data)
