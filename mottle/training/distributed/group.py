"""`Ranks` on torch.distributed, and the leader's orders to the others."""

from __future__ import annotations  # some builds of torch have no distributed types

import atexit
import json
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from mottle.errors import DeviceError, MottleError
from mottle.training.distributed.failures import PEER_TO_PEER_REMEDY, RankLostError, exit_at_once, explaining
from mottle.training.distributed.heartbeat import Heartbeat, Status
from mottle.training.distributed.ranks import Ranks

TIMEOUT = 180  # seconds without a heartbeat, after which a rank counts as dead
GRACE = 5  # seconds in which a rank should then end by itself; inside NCCL it cannot
# The heartbeat finds the dead, so the work's own exchanges can wait for a rank that is merely slow. On the
# host that is as long as the leader is paused in the viewer. NCCL is used only within steps.
_GLOO_TIMEOUT, _NCCL_TIMEOUT = timedelta(days=365), timedelta(minutes=30)


class Group(Ranks):
    """Tensors in host memory go through Gloo. Those on a GPU go through NCCL, unless ranks share one."""

    def __init__(
        self,
        store: dist.Store,
        rank: int,
        size: int,
        device: torch.device,
        *,
        sharers: int = 1,
        give_up: Callable[[MottleError], object] = lambda error: exit_at_once(2, str(error)),
        got_sigterm: Callable[[], bool] = lambda: False,
    ) -> None:
        """`sharers` counts the ranks that use this one's device, or on a CPU its machine.

        Another thread calls `give_up` to end the process, if the job has failed and this rank is stuck.
        """
        self.rank, self.size, self.device, self.sharers = rank, size, device, sharers
        self._all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        self._give_up, self._closed, self._idle = give_up, threading.Event(), True
        self._gloo: Any = None
        self._nccl: Any = None
        if device.type == "cuda":
            torch.cuda.set_device(device)
        try:
            timeout = timedelta(seconds=TIMEOUT)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
        except RuntimeError as error:
            raise MottleError(
                f"The ranks cannot connect ({error}). Check that all of them have started, and that "
                "GLOO_SOCKET_IFNAME names the network interface that joins their machines."
            ) from error
        self._heartbeat = Heartbeat(self._lose, got_sigterm)
        try:
            with explaining("gloo"):
                self._gloo = dist.new_group(backend="gloo", timeout=_GLOO_TIMEOUT)
            if self.total(device.type == "cuda" and sharers == 1 and dist.is_nccl_available()) == size:
                self._start_nccl()
        except BaseException:
            self.abort(2)
            raise

    def _start_nccl(self) -> None:
        """NCCL connects, and takes its memory, on first use. Where a board is at fault it hangs or garbles."""
        hung = DeviceError(f"The GPUs exchanged nothing in {TIMEOUT} s. {PEER_TO_PEER_REMEDY}")
        deadline = _after(TIMEOUT, lambda: self._give_up(hung))
        try:
            with explaining("nccl"):
                self._nccl = dist.new_group(backend="nccl", timeout=_NCCL_TIMEOUT)
            arrived = self.pooled(self.gathered(torch.tensor(self.rank + 1, device=self.device))).tolist()
        finally:
            deadline.cancel()
        if arrived != self.size * list(range(1, self.size + 1)):
            raise DeviceError(f"What the GPUs sent each other arrived changed. {PEER_TO_PEER_REMEDY}")

    def gathered(self, values: Tensor, out: Tensor | None = None) -> Tensor:
        out = values.new_empty(self.size, *values.shape) if out is None else out
        self._collective(self._all_gather, out.view(-1), values.reshape(-1).contiguous())
        return out

    def exchanged(
        self, rows: Tensor, sending: Sequence[int], coming: Sequence[int], out: Tensor | None = None
    ) -> Tensor:
        out = rows.new_empty(sum(coming), *rows.shape[1:]) if out is None else out
        if 0 not in rows.shape[1:]:
            self._collective(dist.all_to_all_single, out, rows.contiguous(), list(coming), list(sending))
        return out

    def _collective(self, call: Callable[..., Any], out: Tensor, sent: Tensor, *sizes: list[int]) -> None:
        if sent.is_cuda and self._nccl is None:
            # Torch keeps pinned memory for reuse, where fresh pages would cost more than the exchange.
            arriving, leaving = (torch.empty(x.shape, dtype=x.dtype, pin_memory=True) for x in (out, sent))
            self._collective(call, arriving, leaving.copy_(sent), *sizes)
            out.copy_(arriving, non_blocking=True)
            return
        with explaining("nccl" if sent.is_cuda else "gloo"):
            call(out, sent, *sizes, group=self._nccl if sent.is_cuda else self._gloo)

    def tell(self, message: Any) -> None:
        """From the leader to those who `listen`. They then work in step with it, until it calls `release`."""
        self._idle = False
        self._broadcast(message)

    def release(self) -> None:
        """The others are about to `listen`. They wait for as long as the leader lives."""
        self._idle = True

    def dismiss(self, message: Any) -> bool:
        """Send a last message, unless a failure has left the others in the middle of something. Was it sent?"""
        if not self._idle:
            return False
        try:
            self.tell(message)
        except RankLostError:
            return False
        return True

    def listen(self) -> Any:
        return self._broadcast(None)

    def close(self) -> None:
        """At the end of a job in which nothing failed. All the ranks call it."""
        self._leave(Status.DONE)
        self._destroy()

    def abort(self, status: int) -> None:
        """In place of `close` after a failure, when the process is about to exit with `status`.

        Shutting NCCL down would wait for the other ranks, while they wait in an exchange for this one. So it
        is left as it is, and the process ends without it once the error has been printed.
        """
        self._leave(Status.FAILED)
        if self._nccl is None:
            self._destroy()
        else:
            atexit.register(exit_at_once, status)
            _after(GRACE, lambda: exit_at_once(status))  # in case some thread is waiting for the GPU

    def _leave(self, status: Status) -> None:
        self._closed.set()
        self._heartbeat.leave(status)

    def _destroy(self) -> None:
        self._gloo = self._nccl = None  # their connections close with the last reference
        with suppress(RuntimeError):
            dist.destroy_process_group()

    def _broadcast(self, message: Any) -> Any:
        """As JSON, where torch would use pickle."""
        text = torch.frombuffer(bytearray(json.dumps(message).encode()), dtype=torch.uint8)
        length = torch.tensor([len(text)])
        with explaining("gloo"):
            dist.broadcast(length, 0, group=self._gloo)
            text = text if self.rank == 0 else text.new_empty(int(length))
            dist.broadcast(text, 0, group=self._gloo)
        return json.loads(text.numpy().tobytes())

    def _lose(self, error: MottleError) -> None:
        if not self._closed.wait(GRACE):
            self._give_up(error)


def _after(seconds: float, function: Callable[[], object]) -> threading.Timer:
    timer = threading.Timer(seconds, function)
    timer.daemon = True
    timer.start()
    return timer
