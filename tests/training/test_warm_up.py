import torch

from mottle.training.startup.warm_up import run_warm_up, score_noise, start_warm_up


def test_it_initial_steps_and_grows_without_touching_shared_random_numbers():
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    before = torch.get_rng_state()
    state = run_warm_up(device, 1)
    assert state.count > 10_000 and state.moments["means"].any()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_cpu_has_none():
    assert start_warm_up(torch.device("cpu"), 3) is None


def test_the_warm_up_of_scoring_draws_and_scores_a_picture():
    scores = score_noise(torch.device("cuda" if torch.cuda.is_available() else "cpu"), 1)
    assert 50 < scores["psnr"] < 70  # all that differs is the rounding to 8 bits
