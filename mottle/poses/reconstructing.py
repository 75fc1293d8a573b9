"""The solver, from pictures to a COLMAP model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from mottle.gpu.devices import choose_device
from mottle.gpu.memory import is_out_of_memory
from mottle.poses import finishing
from mottle.poses.backend import SolverKernels
from mottle.poses.colmap.child import Colmap, SolverError, running_colmap
from mottle.poses.features import extract_features
from mottle.poses.graph import ViewGraph
from mottle.poses.job import Job, Report, SolveSummary
from mottle.poses.lenses import LensKind
from mottle.poses.mapping import Mapper
from mottle.poses.parallax import LITTLE_PARALLAX, NO_PARALLAX, parallax
from mottle.poses.triangulating import components
from mottle.poses.tying import tied
from mottle.poses.writing import write_model

FEATURELESS = 100
MOSTLY_STILL = 0.5  # of the matches; beyond it the camera stood still, and it was the subject that moved
TURNTABLE = 0.8  # of the pictures, which a subject that only turned would place


def reconstruct(job: Job, folder: Path, report: Report) -> SolveSummary:
    """Solve `job` with `folder` as the workspace. A model, if there is one, is left in `sparse/0` there."""
    with running_colmap(folder) as colmap, torch.no_grad():
        device = choose_device(job.device)
        try:
            return _reconstruct(_backend_for(device), colmap, job, folder, report)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        finally:
            if device.type == "cuda":
                torch.cuda.empty_cache()
    if device.type != "cuda":
        raise SolverError(
            f"There is too little memory to solve {len(job.pictures):,} pictures. Free some, or use fewer."
        )
    torch.cuda.empty_cache()  # only now is the failed attempt's memory let go
    outcome = reconstruct(replace(job, device="cpu"), folder, report)
    outcome.notes.append("The GPU had too little memory, so the CPU solved the poses.")
    return outcome


def _backend_for(device: torch.device) -> SolverKernels:
    if device.type == "cuda":
        from mottle.gpu.driver import launcher_for
        from mottle.poses.cuda.backend import CudaKernels

        return CudaKernels(launcher_for(device))
    from mottle.poses.cpu.backend import CpuKernels

    return CpuKernels()


def _reconstruct(
    backend: SolverKernels, colmap: Colmap, job: Job, folder: Path, report: Report
) -> SolveSummary:
    pictures, outcome = job.pictures, SolveSummary()
    features = extract_features(backend, pictures, report)
    for index in np.flatnonzero(features.counts < FEATURELESS).tolist():
        (outcome.unreadable if index in features.unreadable else outcome.featureless).append(
            pictures[index].name
        )

    graph = ViewGraph(backend, job, features, report)
    shift = parallax(features, graph.lenses, graph.verified)
    outcome.pan, outcome.stood_still = shift < LITTLE_PARALLAX, graph.still_share > MOSTLY_STILL
    outcome.fixed_parts = graph.still_share > 0
    if not graph.linked or shift <= NO_PARALLAX or (outcome.stood_still and job.dynamic):
        return outcome
    best = Mapper(backend, colmap, graph, job.seed, report).best()
    # Two pictures among many are a chance fit more often than a result.
    least = max(min(len(pictures), 3), TURNTABLE * len(pictures) * outcome.stood_still)
    if best is None or best.model.size < least:
        return outcome
    model, verdict, outcome.mapper = best
    model = finishing.sure_points(finishing.plain_lenses(model))
    if not len(model.points):
        return outcome

    outcome.pairs, outcome.agreement = len(graph.tried), verdict.agreement
    outcome.torn = [pictures[index].name for index in verdict.torn]
    outcome.registered = [pictures[index].name for index in model.placed.nonzero()[:, 0].tolist()]
    apart = graph.verified.pairs[(graph.verified.counts > 0) & ~model.placed[graph.verified.pairs].any(1)]
    sizes = components(apart, len(pictures)).bincount().tolist()
    outcome.other_models = sorted((size for size in sizes if size > 2), reverse=True)
    kinds = model.lenses.kinds[model.lenses.of_picture[model.placed]]
    outcome.fisheyes, outcome.panoramas = (
        int((kinds == kind).sum()) for kind in (LensKind.FISHEYE, LensKind.PANORAMA)
    )
    model = finishing.centred(model)
    held = job.control and tied(backend, model, pictures, job.control, outcome)
    model = held or finishing.set_on_earth(model, pictures, outcome)
    outcome.points, outcome.error_px = (
        len(model.points),
        write_model(folder / "sparse" / "0", model, pictures),
    )
    return outcome
