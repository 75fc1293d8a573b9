"""`mottle train` on several ranks, as a user starts it, and with ranks that die."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time
import zipfile

import psutil
import pytest
import torch

from mottle.cli.main import main
from mottle.training.distributed.launching import loopback
from mottle.training.run.checkpoint import read_checkpoint
from tests.training.captures import TINY_FLAGS

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
ENDLESS = ["--steps", "1000000", "--checkpoint-seconds", "0"]


@pytest.fixture
def start(tiny_capture, tmp_path):
    jobs = []

    def started(launcher, *flags):
        command = [*launcher, "-m", "mottle", "train", tiny_capture, "--out", tmp_path, *TINY_FLAGS, *flags]
        jobs.append(psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        return jobs[-1]

    yield started
    for job in jobs:
        if job.poll() is None:
            for process in [*job.children(recursive=True), job]:
                process.kill()
            job.communicate()


def wait_for_step(job, folder, least):
    while True:
        assert job.poll() is None, job.communicate()[0]
        if (step := saved_step(folder)) >= least:
            return step
        time.sleep(0.1)


def saved_step(folder):
    """From the leader's file alone, as the other shards come and go."""
    try:
        with zipfile.ZipFile(folder / "checkpoint.npz") as archive:
            return json.loads(archive.read("header.json"))["step"]
    except FileNotFoundError:
        return 0


def test_a_killed_rank_ends_the_job_and_it_resumes(start, tmp_path):
    job = start([sys.executable], "--gpus", "2", *ENDLESS)
    wait_for_step(job, tmp_path, 30)
    (follower,) = job.children()
    addresses = {each.laddr.ip for process in (job, follower) for each in process.net_connections()}
    assert addresses == {"127.0.0.1"}
    follower.kill()
    output = job.communicate()[0]
    assert job.returncode == 2 and "Traceback" not in output
    assert "died or stopped answering" in output and "--resume" in output

    step = read_checkpoint(tmp_path / "checkpoint.npz").state.step
    main(["train", "--out", str(tmp_path), "--resume", "--steps", str(step + 20), "--device", "cpu"])
    assert json.loads((tmp_path / "metrics.json").read_text())["steps"] == step + 20
    assert not (tmp_path / "checkpoint.shards").exists()


def test_torchrun_restarts_from_the_checkpoint_and_stops_with_nothing_lost(start, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback())
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    meeting = ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    job = start([*TORCHRUN, "--nproc-per-node", "2", "--max-restarts", "1", *meeting], *ENDLESS)
    wait_for_step(job, tmp_path, 30)
    leader, follower = sorted(job.children(), key=lambda process: process.environ()["RANK"])
    follower.kill()
    while leader.is_running():
        time.sleep(0.1)
    wait_for_step(job, tmp_path, saved_step(tmp_path) + 20)
    job.send_signal(signal.SIGTERM)
    output = job.communicate()[0]
    assert output.count("Training on") == 2 and output.count("Resuming at step") == 1
    assert (
        f"Stopped and saved at step {saved_step(tmp_path):,}" in output and (tmp_path / "scene.ply").exists()
    )


def test_a_run_spans_two_network_namespaces(start, tmp_path):
    """Two machines, joined by a virtual cable and by nothing else."""
    probe = ["unshare", "-rn", "ip", "link", "add", "one", "type", "veth", "peer", "name", "two"]
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))) or subprocess.run(probe).returncode:
        pytest.skip("network namespaces are not available")
    script = """
        set -e
        unshare -n sleep 600 >/dev/null 2>&1 & other=$!
        trap 'kill $other' EXIT
        while [ "$(readlink /proc/$other/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.05; done
        ip link add wire type veth peer name wire netns $other
        rank() {
            $2 sh -c "ip link set lo up; ip address add 10.0.0.1$1/24 dev wire; ip link set wire up"
            RANK=$1 WORLD_SIZE=2 MASTER_ADDR=10.0.0.10 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=wire $2 "${@:3}"
        }
        rank 1 "nsenter -t $other -n" "$@" & follower=$!
        rank 0 env "$@"
        wait $follower
    """
    job = start(["unshare", "-rn", "bash", "-c", script, "two machines", sys.executable])
    output = job.communicate()[0]
    assert job.returncode == 0, output
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["ranks"] == 2 and metrics["psnr"] > 20


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--gpus", str(torch.cuda.device_count() + 2)], "need as many GPUs"),
        (["--gpus", "0"], "--gpus 0 is too small"),
        (["--batch", "33"], "--batch 33 is too large"),
    ],
)
def test_mistakes_are_named(flags, words, tiny_capture, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", str(tiny_capture), "--out", str(tmp_path / "run"), *flags])
    assert words in capsys.readouterr().err and not any(tmp_path.iterdir())
