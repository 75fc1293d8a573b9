"""Finds out why an NVIDIA card that is present cannot be used, and how to fix that."""

import os
import re
import subprocess
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from mottle.errors import DeviceError
from mottle.gpu.compiler import OLDEST_ARCHITECTURE, nvrtc_version, target_for, too_old

_DRIVERS = "https://www.nvidia.com/drivers"
_NVIDIA_PCI_VENDOR, _DISPLAY_PCI_CLASS = "0x10de", "0x03"


class Card(NamedTuple):
    name: str
    driver: int | None  # major version; None if no driver answers
    capability: int | None = None  # as 86 for compute capability 8.6; None if the driver does not say


class Installation(NamedTuple):
    card: Card | None
    torch_cuda: int | None  # major version that torch was built for; None for a CPU-only build
    torch_sees_gpu: bool
    hidden: bool = False  # the user hid the GPUs on purpose
    torch_architectures: tuple[str, ...] = ()  # that torch has code for, as "sm_86"; known if it sees the GPU


class TorchBuild(NamedTuple):
    name: str  # of its package index
    cuda: int
    oldest_driver: int
    newest_generation: int  # the major compute capability of the last cards that it has code for

    @property
    def command(self) -> str:
        return f"pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/{self.name}"


# The best first. cu128 ended with PyTorch 2.11, so it is only for the cards that cu126 lacks.
_BUILDS = (
    TorchBuild("cu130", 13, 580, 12),
    TorchBuild("cu126", 12, 525, 9),
    TorchBuild("cu128", 12, 570, 12),
)
_UPDATE = f"Update it to {_BUILDS[0].oldest_driver} or newer from {_DRIVERS}"


@cache
def gpu_problem(index: int) -> str | None:
    """What is wrong and its fix. None if the GPU works, or if there is no NVIDIA card at all."""
    torch_cuda = int(torch.version.cuda.split(".")[0]) if torch.version.cuda else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of a driver or a card that it cannot use, and goes on
        if torch_cuda is None or not torch.cuda.is_available():
            hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
            return explain(Installation(find_card(), torch_cuda, torch_sees_gpu=False, hidden=hidden))
        major, minor = torch.cuda.get_device_capability(index)
    capability, architectures = 10 * major + minor, tuple(torch.cuda.get_arch_list())
    if capability >= OLDEST_ARCHITECTURE and _has_code_for(capability, architectures):
        return _compiler_problem(capability)
    listed = find_card()
    card = Card(torch.cuda.get_device_name(index), listed.driver if listed else None, capability)
    return explain(Installation(card, torch_cuda, torch_sees_gpu=True, torch_architectures=architectures))


def explain(setup: Installation) -> str | None:
    card, best = setup.card, _BUILDS[0]
    if card is None or setup.hidden:
        return None
    if card.capability and card.capability < OLDEST_ARCHITECTURE:
        return too_old(card.name, card.capability)
    if setup.torch_sees_gpu:
        if card.capability is None or _has_code_for(card.capability, setup.torch_architectures):
            return None
        return (
            f"This PyTorch has no code for {card.name}, whose compute capability is {card.capability / 10}. "
            f"{_how_to_get_torch(card)}"
        )
    if card.driver is None:
        return (
            f"{card.name} is present, but no NVIDIA driver answers. "
            f"Install {best.oldest_driver} or newer from {_DRIVERS}."
        )
    if setup.torch_cuda is None:
        return (
            f"{card.name} is present, but this PyTorch is built for the CPU only. {_how_to_get_torch(card)}"
        )
    build = _build_for(card)
    if build is None:
        return f"{card.name} has driver {card.driver}, which is too old. {_UPDATE}."
    if setup.torch_cuda > build.cuda:
        return (
            f"{card.name} has driver {card.driver}, which is too old for PyTorch's CUDA {setup.torch_cuda}. "
            f"{_UPDATE}, or run `{build.command}`."
        )
    return (
        f"{card.name} is present, but PyTorch cannot open it. Check CUDA_VISIBLE_DEVICES, give a container "
        "`--gpus all`, and restart the machine if the driver was just updated."
    )


def _has_code_for(capability: int, architectures: tuple[str, ...]) -> bool:
    """Machine code runs on the later cards of its generation, and PTX on all later cards."""
    built = [
        (kind, int(number)) for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(architectures))
    ]
    return not built or any(
        number <= capability and (kind == "compute" or number // 10 == capability // 10)
        for kind, number in built
    )


def _build_for(card: Card) -> TorchBuild | None:
    """The best that the card's driver runs. A card newer than all that we know of needs the newest."""
    generation = min((card.capability or 0) // 10, _BUILDS[0].newest_generation)
    for build in _BUILDS:
        if (
            card.driver or build.oldest_driver
        ) >= build.oldest_driver and generation <= build.newest_generation:
            return build
    return None


def _how_to_get_torch(card: Card) -> str:
    if (card.capability or 0) // 10 > _BUILDS[0].newest_generation:
        return "Install a build for the newest CUDA, from https://pytorch.org/get-started/locally."
    if build := _build_for(card):
        return f"Run `{build.command}`."
    return f"Its driver, {card.driver}, is too old. {_UPDATE}, then run `{_BUILDS[0].command}`."


def find_card() -> Card | None:
    """The most capable one."""
    for fields in (
        "name,driver_version,compute_cap",
        "name,driver_version",
    ):  # an old driver knows only these
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
            answer = subprocess.run(query, capture_output=True, encoding="utf-8", check=True, timeout=20)
            cards = [_card_from(*line.rsplit(",", fields.count(","))) for line in answer.stdout.splitlines()]
            return max(cards, key=lambda card: card.capability or 0)
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with suppress(OSError):
            vendor, kind = (
                (device / name).read_text(encoding="ascii").strip() for name in ("vendor", "class")
            )
            if vendor == _NVIDIA_PCI_VENDOR and kind.startswith(_DISPLAY_PCI_CLASS):
                return Card("An NVIDIA card", None)
    return None


def _card_from(name: str, driver: str = "", capability: str | None = None) -> Card:
    return Card(
        name.strip(), int(driver.split(".")[0]), round(10 * float(capability)) if capability else None
    )


def _compiler_problem(capability: int) -> str | None:
    try:
        compiler = nvrtc_version()[0]
        target_for(capability)
    except DeviceError as error:
        return str(error)
    from cuda.bindings import driver

    supported = driver.cuDriverGetVersion()[1] // 1000
    if compiler > supported:
        return (
            f"The NVIDIA driver supports CUDA {supported}, which is too old for the installed NVRTC {compiler}. "
            f"Update it from {_DRIVERS}, or run "
            f'`pip install "cuda-bindings=={supported}.*" nvidia-cuda-nvrtc-cu{supported}`.'
        )
    return None
