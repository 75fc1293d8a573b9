"""Chooses the Adam step for a device, a number of ranks and a size of batch."""

from mottle.training.distributed.strips import StripCanvas
from mottle.training.loop import step_for
from mottle.training.ranks import ALONE
from mottle.training.staged import StagedStep, WholeCanvas, parts_for
from mottle.training.state import TrainingState
from mottle.training.step import Problem, Step


def adam_step(state: TrainingState, problem: Problem, batch: int = 1) -> Step:
    device, alone = state.parameters.device, state.ranks is ALONE
    if alone and batch == 1:
        return step_for(state, problem)
    if device.type == "cuda":
        from mottle.gpu.driver import launcher_for
        from mottle.training.cuda.batch import BatchStep
        from mottle.training.distributed.cuda_step import StripStep

        return (BatchStep if alone else StripStep)(state, problem, launcher_for(device), batch)
    parts = parts_for(state)
    canvas = WholeCanvas(problem, parts) if alone else StripCanvas(problem, parts, state.ranks)
    return StagedStep(state, problem, parts, canvas, batch)
