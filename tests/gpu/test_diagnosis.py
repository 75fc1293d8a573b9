"""What the owners of cards that cannot be used are told. The cards, drivers and builds of torch are mocks."""

import subprocess

import pytest
import torch

from mottle import DeviceError
from mottle.cli import doctor
from mottle.gpu import diagnosis
from mottle.gpu.devices import choose_device
from mottle.gpu.diagnosis import Card, Installation, explain
from mottle.training.startup import self_test

CU126 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
CU130 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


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
    text = explain(Installation(Card("GeForce RTX 3060", driver), torch_cuda, torch_sees_gpu=False))
    assert all(word in text for word in ["RTX 3060", *words]), text


def test_nothing_is_wrong_without_a_card_or_with_one_hidden_on_purpose():
    assert explain(Installation(None, None, False)) is None
    assert explain(Installation(Card("A10", 585), 13, False, hidden=True)) is None


@pytest.mark.parametrize("torch_cuda", [None, 13])
@pytest.mark.parametrize(
    ("capability", "driver", "build"), [(120, 575, "cu128"), (100, 570, "cu128"), (90, 575, "cu126")]
)
def test_the_advised_build_has_code_for_the_card(capability, driver, build, torch_cuda):
    assert f"/whl/{build}`" in explain(Installation(Card("A card", driver, capability), torch_cuda, False))


@pytest.mark.parametrize("torch_cuda", [None, 12, 13])
@pytest.mark.parametrize("driver", [470, 560, 580])
def test_a_card_that_is_too_old_is_told_so_before_anything_is_installed(driver, torch_cuda):
    text = explain(Installation(Card("GeForce GTX 1060", driver, 61), torch_cuda, False))
    assert "GTX 1060 has compute capability 6.1" in text and "--device cpu" in text and "install" not in text


@pytest.fixture
def machine(monkeypatch):
    def fit(card, architectures):
        monkeypatch.setattr(torch.version, "cuda", "12.6")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: divmod(card.capability, 10))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card.name)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        monkeypatch.setattr(diagnosis, "find_card", lambda: card)
        monkeypatch.setattr(diagnosis, "_compiler_problem", lambda _: None)

    diagnosis.gpu_problem.cache_clear()
    yield fit
    diagnosis.gpu_problem.cache_clear()


@pytest.mark.parametrize(
    ("capability", "driver", "architectures", "words"),
    [
        (89, 560, CU126, None),  # sm_86 runs on it
        (121, 580, CU130, None),
        (120, 575, [*CU126, "compute_90"], None),
        (120, 575, CU126, "/whl/cu128"),
        (120, 580, CU126, "/whl/cu130"),
        (120, None, CU126, "/whl/cu130"),
        (130, 620, CU130, "newest CUDA"),
        (61, 560, CU126, "Mottle needs 7.5"),
        (61, 580, CU130, "Mottle needs 7.5"),
    ],
)
def test_torch_must_have_code_for_a_card_that_it_sees(capability, driver, architectures, words, machine):
    machine(Card("A card", driver, capability), architectures)
    problem = diagnosis.gpu_problem(0)
    assert words in problem if words else problem is None


def test_doctor_finds_an_rtx_50_under_a_torch_without_code_for_it(machine, monkeypatch, capsys):
    machine(Card("GeForce RTX 5070", 580, 120), CU126)
    monkeypatch.setattr(self_test, "self_test", lambda device: {})
    monkeypatch.setattr("mottle.scene.open3d_extra.import_open3d", lambda _: torch)  # it loads slowly
    with pytest.raises(SystemExit, match="1"):
        doctor.command()
    assert "no code for GeForce RTX 5070" in capsys.readouterr().out
    with pytest.raises(DeviceError, match="cu130"):
        choose_device("cuda")


def test_the_most_capable_card_is_read_from_nvidia_smi(monkeypatch):
    lines = "NVIDIA GeForce GTX 1060 6GB, 550.54.15, 6.1\nNVIDIA RTX A4000, 550.54.15, 8.6\n"
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, lines))
    assert diagnosis.find_card() == Card("NVIDIA RTX A4000", 550, 86)


def test_an_old_nvidia_smi_is_asked_only_what_it_knows(monkeypatch):
    def run(query, **_):
        if "compute_cap" in query[1]:
            raise subprocess.CalledProcessError(2, query)
        return subprocess.CompletedProcess(query, 0, "Tesla T4, 470.82.01\n")

    monkeypatch.setattr(subprocess, "run", run)
    assert diagnosis.find_card() == Card("Tesla T4", 470)
