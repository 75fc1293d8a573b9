"""CUDA graphs for the emulator: recording runs nothing, and a replay repeats the launches on the same memory."""

from unittest.mock import patch

from torch.utils._python_dispatch import TorchDispatchMode

from tests.emulator.launcher import EmulatedLauncher


class _Deferring(TorchDispatchMode):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    @classmethod
    def _should_skip_dynamo(cls):  # or torch would import its compiler
        return False

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        def run():
            return function(*arguments, **options or {})

        if function.is_view or "empty" in function.__name__:
            return run()
        if function._schema.is_mutable:
            self.calls.append(run)
            return arguments[0]
        result = run()
        self.calls.append(lambda: result.copy_(run()))
        return result


def record(function, device):
    calls, launch = [], EmulatedLauncher.launch

    def defer(*arguments):
        calls.append(lambda: launch(*arguments))

    with patch.object(EmulatedLauncher, "launch", defer), _Deferring(calls):
        function()
    return lambda: [call() for call in calls]
