import torch

from mottle.training.optim.moments import BETA1, BETA2, pack, unpack


def test_moments_keep_their_bits_over_the_range_of_float32():
    generator = torch.Generator().manual_seed(0)
    second = torch.empty(100_000).uniform_(-85, 85, generator=generator).exp()
    first = second.roll(1) * torch.randn(len(second), generator=generator).sign()
    words = pack(first, second)
    for kept, exact, bits in zip(unpack(words), (first, second), (5, 10), strict=True):
        assert 0.9 * 2 ** -(bits + 1) < (kept / exact - 1).abs().max() <= 2 ** -(bits + 1)
    assert torch.equal(pack(*unpack(words)), words)  # so a checkpoint loses nothing


def test_moments_decay_at_their_own_rates_despite_rounding():
    words = pack(torch.full((1,), -3e-5), torch.full((1,), 7e-9))
    for step in range(1, 2001):
        first, second = unpack(words)
        words = pack(BETA1 * first, BETA2 * second)
        if step == 30:
            assert 0.99 < (unpack(words)[0] / -3e-5) ** (1 / 30) / BETA1 < 1.01
    decay = -(unpack(words)[1] / 7e-9).log() / 2000
    assert 0.9 < decay / (1 - BETA2) < 1.1
