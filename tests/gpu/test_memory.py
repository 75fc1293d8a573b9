"""Memory on machines that the tests do not run on: cgroups are folders made here, and the GPU is a mock."""

import errno
import os
import platform
from types import SimpleNamespace

import psutil
import pytest
import torch

from mottle import DeviceError, InputError
from mottle.gpu import devices, host_memory, memory

GIB, CPU, CUDA = 2**30, torch.device("cpu"), torch.device("cuda", 0)
V1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes."),
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes."),
        RuntimeError("std::bad_alloc"),
        torch.AcceleratorError("CUDA error: out of memory\nCUDA kernel errors might be reported later"),
        RuntimeError("CUDA driver error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("cusolver error: CUSOLVER_STATUS_ALLOC_FAILED"),
        RuntimeError("ncclUnhandledCudaError: Call to CUDA function failed.\nCuda failure 2 'out of memory'"),
        DeviceError("PyCUDA reported: cuModuleLoadDataEx failed: out of memory."),
    ],
    ids=repr,
)
def test_every_library_is_understood_to_be_out_of_memory(error):
    assert memory.is_out_of_memory(error)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: an illegal memory access was encountered"),
        RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"),
        OSError(errno.ENOSPC, "No space left on device"),
        InputError("DefaultCPUAllocator.jpg is not a photo."),
        DeviceError("Rank 1 ran out of memory."),  # recovery has already given up
    ],
    ids=repr,
)
def test_other_failures_are_not_taken_for_it(error):
    assert not memory.is_out_of_memory(error)


def test_the_drivers_own_shortage_is_understood():
    pytest.importorskip("cuda.bindings")
    from mottle.gpu.driver_launcher import checked, driver

    with pytest.raises(DeviceError, match="too little memory free") as caught:
        checked((driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY,))
    assert memory.is_out_of_memory(caught.value)


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A machine with 100 GiB free, and a process that holds 1 GiB and has mapped 3."""
    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=GIB, vms=3 * GIB))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GIB))
    monkeypatch.setattr(psutil, "Process", lambda: process)
    monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    return process


def v1(folder, limit, used=3 * GIB):
    stat = f"active_file 0\ntotal_active_file {GIB // 4}\ntotal_inactive_file {3 * GIB // 4}"
    files = {"limit_in_bytes": limit, "usage_in_bytes": used, "stat": stat}
    return {f"memory/{folder}/memory.{name}": value for name, value in files.items()}


def v2(folder, limit, used=3 * GIB, high="max"):
    stat = f"anon 5\nactive_file {GIB // 4}\ninactive_file {3 * GIB // 4}"
    files = {"max": limit, "high": high, "current": used, "stat": stat}
    return {f"{folder}/memory.{name}": value for name, value in files.items()}


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        pytest.param(None, {}, 100, id="not Linux"),
        pytest.param("0::/user.slice", v2("user.slice", "max"), 100, id="no limit"),
        pytest.param("0::/", v2(".", 8 * GIB), 6, id="Docker, v2"),
        pytest.param("5:cpu:/docker/1\n4:memory:/docker/1\n0::/", v1(".", 8 * GIB), 6, id="Docker, v1"),
        pytest.param("4:memory:/", {"memory/memory.limit_in_bytes": 8 * GIB}, 7, id="only a limit"),
        pytest.param("0::/a:b", v2("a:b", 8 * GIB, high=4 * GIB), 2, id="throttled"),
        pytest.param("0::/", v2(".", GIB), 0, id="over the limit"),
        pytest.param(
            "4:cpuset,memory:/slurm/job_7/step_0",
            v1("slurm/job_7/step_0", V1_UNLIMITED) | v1("slurm/job_7", 16 * GIB, 7 * GIB),
            10,
            id="Slurm, v1",
        ),
        pytest.param(
            "0::/slurmstepd.scope/job_7/step_0",
            v2("slurmstepd.scope/job_7/step_0", "max") | v2("slurmstepd.scope/job_7", 16 * GIB, 7 * GIB),
            10,
            id="Slurm, v2",
        ),
    ],
)
def test_the_cpu_budget_keeps_within_the_cgroup(membership, files, free, host, tmp_path):
    for name, value in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert memory.free_bytes(CPU) == free * GIB


@pytest.mark.parametrize(
    ("variables", "free"),
    [({"MEM_PER_NODE": 8192}, 7), ({"MEM_PER_CPU": 1024, "CPUS_ON_NODE": 4}, 3), ({"MEM_PER_NODE": 0}, 100)],
)
def test_the_cpu_budget_keeps_within_a_slurm_job_that_has_no_cgroup(variables, free, host, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert memory.free_bytes(CPU) == free * GIB


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="this system has no such limit")
def test_the_cpu_budget_keeps_within_the_address_space(host):
    host.rlimit = lambda _: (8 * GIB, psutil.RLIM_INFINITY)
    assert memory.free_bytes(CPU) == 5 * GIB


@pytest.fixture
def card(monkeypatch):
    """A card of 8 GiB, of which the desktop holds 2."""
    card = SimpleNamespace(free=6 * GIB, fraction=1.0)
    answers = {
        "device_count": lambda: 1,
        "mem_get_info": lambda _: (card.free, 8 * GIB),
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
        "get_per_process_memory_fraction": lambda _: card.fraction,
        "set_per_process_memory_fraction": lambda fraction, _: setattr(card, "fraction", fraction),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(devices, "gpu_problem", lambda index: None)
    monkeypatch.setattr(memory, "_own_fractions", {})
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    return card


@pytest.mark.parametrize(
    ("system", "release", "cap"),
    [
        ("Windows", "11", 5.75),
        ("Linux", "6.6.87.2-microsoft-standard-WSL2", 5.75),
        ("Linux", "6.8.0-azure", 8),
    ],
)
def test_torch_is_capped_where_the_driver_would_spill(system, release, cap, card, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "release", lambda: release)
    assert devices.choose_device("auto") == CUDA
    assert card.fraction == cap / 8 and memory.free_bytes(CUDA) == min(cap, 6) * GIB


def test_the_cap_follows_what_is_free_but_leaves_the_programs_own_alone(card):
    devices.choose_device("auto")
    card.free = 7 * GIB
    devices.choose_device("auto")
    assert card.fraction == 6.75 / 8
    card.fraction = 0.99
    devices.choose_device("auto")
    assert card.fraction == 0.99


def test_a_gpu_without_an_index_is_the_current_one(card, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(
        torch.cuda,
        "get_per_process_memory_fraction",
        lambda device: asked.append(device.index) or card.fraction,
    )
    memory.prevent_spilling(torch.device("cuda"))
    assert memory.free_bytes(torch.device("cuda")) == 5.75 * GIB
    assert set(asked) == {1}  # torch refuses None


def test_a_real_gpu_without_an_index_has_memory_free(gpu):
    assert memory.free_bytes(torch.device("cuda")) > 0
