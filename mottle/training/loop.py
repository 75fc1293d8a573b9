"""The one training loop."""

from collections.abc import Iterator

from mottle.training.density import DensityControl
from mottle.training.progress import Progress
from mottle.training.state import TrainingState
from mottle.training.step import Problem, Step

_STEPS_PER_REPORT = {"cuda": 200, "cpu": 10}


def step_for(state: TrainingState, problem: Problem) -> Step:
    device = state.parameters.device
    if device.type == "cuda":
        from mottle.gpu.driver import launcher_for
        from mottle.training.cuda.step import CudaStep

        return CudaStep(state, problem, launcher_for(device))
    from mottle.training.cpu.step import CpuStep

    return CpuStep(state, problem)


def optimize(state: TrainingState, step: Step, density: DensityControl, steps: int) -> Iterator[Progress]:
    """Train until `state.step == steps`, yielding now and then. Stopping at a yield leaves a whole scene."""
    stride = _STEPS_PER_REPORT[state.parameters.device.type]
    while state.step < steps:
        next_event = next((each for each in density.event_steps if each > state.step), steps)
        loss = step.advance(min(state.step + stride, next_event))
        if state.step in density.event_steps:
            density.adjust()
        yield Progress(state.step, steps, loss, state.gaussians)
