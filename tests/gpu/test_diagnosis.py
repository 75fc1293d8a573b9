import subprocess

import pytest

from mottle.gpu import diagnosis
from mottle.gpu.diagnosis import Card, Setup, explain


@pytest.mark.parametrize(
    ("driver", "torch_cuda", "words"),
    [
        (585, None, ["built for the CPU only", "pip install", "cu130"]),
        (560, None, ["built for the CPU only", "pip install", "cu126"]),
        (560, 13, ["driver 560", "too old", "580", "cu126"]),
        (470, 12, ["driver 470", "too old", "580"]),
        (470, None, ["too old", "then run", "cu130"]),
        (None, 13, ["no NVIDIA driver", "580"]),
        (585, 13, ["cannot open", "CUDA_VISIBLE_DEVICES"]),
    ],
)
def test_an_unusable_card_gets_its_cause_and_fix(driver, torch_cuda, words):
    text = explain(Setup(Card("GeForce RTX 3060", driver), torch_cuda, torch_sees_gpu=False))
    assert all(word in text for word in ["RTX 3060", *words]), text


def test_nothing_is_wrong_without_a_card_or_with_one_hidden_on_purpose():
    assert explain(Setup(None, None, False)) is None
    assert explain(Setup(Card("A10", 585), 13, False, hidden=True)) is None


def test_the_card_is_read_from_nvidia_smi(monkeypatch):
    answer = subprocess.CompletedProcess([], 0, "NVIDIA RTX A4000, 550.54.15\nNVIDIA T400, 550.54.15\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)
    assert diagnosis.find_card() == Card("NVIDIA RTX A4000", 550)
