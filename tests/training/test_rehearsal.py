import torch

from mottle.training.startup.warm_up import rehearse, start_rehearsal


def test_it_seeds_steps_and_grows_without_touching_shared_random_numbers():
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    before = torch.get_rng_state()
    state = rehearse(device, 1)
    assert state.count > 10_000 and state.moments.means.any()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_cpu_has_none():
    assert start_rehearsal(torch.device("cpu"), 3) is None
