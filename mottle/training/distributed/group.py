"""`Ranks` on torch.distributed, and the leader's orders to the others."""

from __future__ import annotations  # some builds of torch have no distributed types

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from mottle.errors import MottleError
from mottle.gpu.memory import is_out_of_memory
from mottle.training.distributed.ranks import Ranks

PATIENCE = 180  # seconds of silence, after which a rank counts as dead
_BEATS = 12  # that the leader sends in that time, while it works alone


class RankLostError(MottleError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Another rank died or stopped answering ({cause}), so the job ends. "
            "Its last checkpoint is whole: run the same command with --resume."
        )


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise RankLostError(str(error).split("] ", 1)[-1].split(". ")[0].strip()) from error


class Group(Ranks):
    """Tensors in host memory go through Gloo. Those on a GPU go through NCCL, unless ranks share one."""

    def __init__(
        self, store: dist.Store, rank: int, size: int, device: torch.device, *, sharers: int = 1
    ) -> None:
        """`sharers` counts the ranks that use this one's device, or on a CPU its machine."""
        self.rank, self.size, self.device, self.sharers = rank, size, device, sharers
        timeout = timedelta(seconds=PATIENCE)
        self._all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        if device.type == "cuda":
            torch.cuda.set_device(device)
        with _contact():
            dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
            self._nccl = None
            if self.total(device.type == "cuda" and sharers == 1 and dist.is_nccl_available()) == size:
                self._nccl = dist.new_group(backend="nccl", timeout=timeout)
                self.pooled(self.gathered(torch.zeros((), device=device)))  # it takes its memory on first use
        self._turn, self._closed, self._idle = threading.Lock(), threading.Event(), True
        self._heart = threading.Thread(target=self._beat, daemon=True)
        if rank == 0:
            self._heart.start()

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
        with _contact():
            call(out, sent, *sizes, group=self._nccl if sent.is_cuda else None)

    def tell(self, message: Any) -> None:
        """From the leader to those who `listen`. They then work in step with it, until it calls `release`."""
        with self._turn:
            self._idle = False
            self._broadcast(message)

    def release(self) -> None:
        """The others are about to `listen`. They wait for as long as the leader lives."""
        self._idle = True

    def dismiss(self, message: Any) -> None:
        """A last message, unless a failure has left the others in the middle of something."""
        if self._idle:
            self.tell(message)

    def listen(self) -> Any:
        while (message := self._broadcast(None)) is None:
            pass
        return message

    def close(self) -> None:
        self._closed.set()
        if self._heart.is_alive():
            self._heart.join()
        with suppress(RuntimeError):
            dist.destroy_process_group()

    def _broadcast(self, message: Any) -> Any:
        """As JSON, where torch would use pickle."""
        text = torch.frombuffer(bytearray(json.dumps(message).encode()), dtype=torch.uint8)
        length = torch.tensor([len(text)])
        with _contact():
            dist.broadcast(length, 0)
            text = text if self.rank == 0 else text.new_empty(int(length))
            dist.broadcast(text, 0)
        return json.loads(text.numpy().tobytes())

    def _beat(self) -> None:
        with suppress(RankLostError):  # the leader's next order finds out too
            while not self._closed.wait(PATIENCE / _BEATS):
                with self._turn:
                    if self._idle:
                        self._broadcast(None)
