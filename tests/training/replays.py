"""CUDA graphs for the emulator: recording runs nothing, and a replay repeats the launches on the same memory."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mottle.gpu import graph
from tests.emulator.launcher import EmulatedLauncher


class _Deferring(TorchDispatchMode):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    @classmethod
    def _should_skip_dynamo(cls):  # or torch would import its compiler
        return False

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}

        def run():
            return function(*arguments, **options)

        def run_again():
            for old, new in zip(tree_leaves(result), tree_leaves(run()), strict=True):
                if old is not None and old.shape == new.shape:
                    old.data.copy_(new)

        if function.is_view or "empty" in function.__name__ or function.namespace == "profiler":
            return run()
        if function._schema.is_mutable:
            self.calls.append(run)
            return options.get("out", arguments[0])
        self.calls.append(run_again)
        generator = options.get("generator") or torch.Generator()
        state, result = generator.get_state(), run()
        generator.set_state(state)
        return result


class Pool:
    recordings = 0

    def __init__(self, device):
        pass

    @contextmanager
    def capture(self, generators):
        calls, launch = [], EmulatedLauncher.launch

        def defer(*arguments):
            calls.append(lambda: launch(*arguments))

        def replay():
            with torch.no_grad():
                for call in calls:
                    call()

        Pool.recordings += 1
        with patch.object(EmulatedLauncher, "launch", defer), _Deferring(calls):
            yield replay


@contextmanager
def recorded(step):
    """The step replays its recordings, in the emulator as it does on a GPU."""
    if isinstance(step.stages.launcher, EmulatedLauncher):
        step.recorder.enabled = True
        with patch.object(graph, "Pool", Pool):
            yield step
    else:
        yield step
