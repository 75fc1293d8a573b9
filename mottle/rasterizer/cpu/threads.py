"""Runs a kernel on several threads, which claim numbered jobs until none is left.

Numba's own `parallel=True` compiles slowly and, under its default threading layer, aborts the process
when two threads enter at once. This pool sleeps when idle, and any number of threads may use it.
No result may depend on which thread takes a job.
"""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

Queue = np.ndarray  # int64: the next job, and the number of jobs


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="mottle")


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run(kernel: Callable[..., None], jobs: int, *arguments: Any) -> None:
    """Call `kernel(queue, *arguments)` here and on up to `torch.get_num_threads() - 1` more threads."""
    queue = np.array([0, jobs], np.int64)
    helpers: list[Future[None]] = []
    try:
        try:
            for _ in range(min(thread_count(), jobs) - 1):
                helpers.append(_pool().submit(kernel, queue, *arguments))
        except RuntimeError as error:
            if "shutdown" not in str(error):  # pools close when the main thread ends, but others may go on
                raise
        kernel(queue, *arguments)
    finally:
        for helper in helpers:
            if not helper.cancel():  # one that is still waiting for a thread has nothing left to do
                helper.result()


def thread_count() -> int:
    return torch.get_num_threads()


def job_count(items: int, per_job: int) -> int:
    return -(-items // per_job)


class _JobsType(types.SimpleIteratorType):
    pass


_JOBS = _JobsType("Jobs", types.int64)
register_model(_JobsType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.IntType(64).as_pointer())
)


@intrinsic
def claimed(_: Any, queue: Any) -> Any:
    """Iterates over the numbers of the jobs that this thread wins."""
    return _JOBS(
        queue
    ), lambda context, builder, _, values: context.make_array(queue)(context, builder, values[0]).data


@lower_builtin("iternext", _JobsType)
@iternext_impl(RefType.UNTRACKED)
def _claim(context: Any, builder: Any, _: Any, values: Any, result: Any) -> None:
    one = ir.IntType(64)(1)
    job = builder.atomic_rmw("add", values[0], one, "monotonic")
    result.yield_(job)
    result.set_valid(builder.icmp_signed("<", job, builder.load(builder.gep(values[0], [one]))))
