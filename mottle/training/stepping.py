"""Chooses the Adam step for a device, a number of ranks and a size of batch."""

from mottle.rasterizer import backends
from mottle.training.distributed.ranks import ALONE
from mottle.training.distributed.strips import StripCanvas
from mottle.training.optim.state import TrainingState
from mottle.training.staged import StagedStep, WholeCanvas, parts_for
from mottle.training.step import Problem, Step


def step_for(state: TrainingState, problem: Problem, *, use_graph: bool = True) -> Step:
    """The fused step: one photo at a time, on one device."""
    if launcher := backends.launcher_on(state.parameters.device):
        from mottle.training.cuda.step import CudaStep

        return CudaStep(state, problem, launcher, use_graph=use_graph)
    from mottle.training.cpu.step import CpuStep

    return CpuStep(state, problem)


def adam_step(state: TrainingState, problem: Problem, batch: int = 1) -> Step:
    alone = state.ranks is ALONE
    if alone and batch == 1:
        return step_for(state, problem)
    if launcher := backends.launcher_on(state.parameters.device):
        from mottle.training.cuda.batch import BatchStep
        from mottle.training.distributed.cuda_step import StripStep

        return (BatchStep if alone else StripStep)(state, problem, launcher, batch)
    parts = parts_for(state)
    canvas = WholeCanvas(problem, parts) if alone else StripCanvas(problem, parts, state.ranks)
    return StagedStep(state, problem, parts, canvas, batch)
