"""Records each variant of a step as a CUDA graph, unless a hook makes that impossible."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mottle.gpu import graph
from mottle.gpu.memory import is_out_of_memory


class Recorder:
    """A variant runs eagerly the first time, which loads its kernels and fills any caches, and is then recorded."""

    def __init__(self, device: torch.device, *, enabled: bool, watching: bool) -> None:
        """If `watching`, a second eager run is checked for operations that a graph cannot hold."""
        self._device, self.enabled, self.watching = device, enabled, watching
        self._replays: dict[Hashable, Callable[[], None]] = {}
        self._eager_runs = Counter[Hashable]()
        self._pool: graph.Pool | None = None
        self.notes: list[str] = []

    def run(
        self, variant: Hashable, function: Callable[[], None], generators: Sequence[torch.Generator]
    ) -> None:
        if (
            not self.enabled or torch.autograd._profiler_enabled()
        ):  # a replay would hide the profiler's ranges
            function()
        elif (runs := self._eager_runs[variant]) <= self.watching:
            self._watch(function) if runs else function()
            self._eager_runs[variant] += 1
        else:
            if variant not in self._replays:
                self._record(variant, function, generators)
            self._replays.get(variant, function)()

    def forget(self, *, release: bool) -> None:
        """The recordings no longer hold. Unless `release`, the next ones take over their memory."""
        self._replays.clear()
        if release:
            self._eager_runs.clear()
            self._pool = None

    def _watch(self, function: Callable[[], None]) -> None:
        with HostWaits() as waits:
            function()
        if waits.operations:
            self._give_up(f"it waits for the GPU in {waits.operations[0]}")

    def _record(
        self, variant: Hashable, function: Callable[[], None], generators: Sequence[torch.Generator]
    ) -> None:
        self._pool = self._pool or graph.Pool(self._device)
        try:
            self._replays[variant] = graph.record(function, self._device, self._pool, generators)
        except RuntimeError as error:
            if is_out_of_memory(error) or not self.watching:
                raise
            self._give_up(str(error).splitlines()[0].rstrip("."))

    def _give_up(self, reason: str) -> None:
        self.enabled = False
        self.forget(release=True)
        self.notes.append(
            f"A feature's hook cannot be recorded in a CUDA graph: {reason}. Steps run eagerly, which is slower."
        )


class HostWaits(TorchDispatchMode):
    """Lists the operations on this thread that need a tensor's values on the host, or take them from there."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or torch would import its compiler
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        tensors = [each for each in tree_leaves((args, kwargs, result)) if isinstance(each, torch.Tensor)]
        name = function.overloadpacket.__name__
        if name in ("index", "index_put", "index_put_", "_index_put_impl_"):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        elif name in ("_to_copy", "copy_"):
            waits = len({tensor.device for tensor in tensors}) > 1
        elif name == "lift_fresh":  # `torch.tensor`
            waits = result.is_cuda
        else:
            waits = bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags})
        if waits and not graph.is_on_host():
            self.operations.append(
                {"_local_scalar_dense": "item", "lift_fresh": "torch.tensor"}.get(name, name.strip("_"))
            )
        return result
