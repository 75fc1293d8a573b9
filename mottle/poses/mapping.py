"""From verified matches to cameras and points, with COLMAP's incremental or global mapper."""

import shutil
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pycolmap

from mottle.datasets.source import MIN_PICTURES
from mottle.poses.job import Report
from mottle.poses.pairing import Pair

Model: TypeAlias = pycolmap.Reconstruction

STRONG = 30  # matches; the pairs that symmetry and chance make up have fewer
TRACKS_PER_PICTURE = 100  # that fix the cameras in the global mapper; all points are triangulated afterwards
_EXACT, _MAX_ERROR = 0.3, 4.0  # working pixels
_CHECKED_PAIRS = 1000


def map_incrementally(database_path: Path, count: int, seed: int, stage: str, report: Report) -> list[Model]:
    """Adds one picture after another: sure-footed, but worse than linear."""
    options = pycolmap.IncrementalPipelineOptions(
        random_seed=seed, extract_colors=False, min_model_size=MIN_PICTURES
    )
    manager = pycolmap.ReconstructionManager()

    def advance() -> None:
        report(stage, max(manager.get(index).num_reg_images() for index in range(manager.size())), count)

    report(stage, 0, count)
    with pycolmap.Database.open(database_path) as database:
        pipeline = pycolmap.IncrementalPipeline(options, database, manager)
        pipeline.add_callback(pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK, advance)
        pipeline.run()
    return _largest_first([manager.get(index) for index in range(manager.size())])


def map_globally(database_path: Path, count: int, seed: int, stage: str, report: Report) -> list[Model]:
    """Places all pictures at once, in about linear time."""
    report(stage, 0, count)
    # It starts from relative poses, which need focal lengths. Finding those rewrites the pairs: use a copy.
    # No pair is dropped for disagreeing: between close frames that loses half of the good ones.
    database_path = shutil.copyfile(database_path, database_path.with_name("calibrated.db"))
    calibration = pycolmap.ViewGraphCalibrationOptions(random_seed=seed, max_calibration_error=1e6)
    pycolmap.calibrate_view_graph(database_path, calibration)
    options = pycolmap.GlobalPipelineOptions(
        random_seed=seed, min_model_size=MIN_PICTURES, min_num_matches=STRONG
    )
    options.mapper.track_required_tracks_per_view = TRACKS_PER_PICTURE
    manager = pycolmap.ReconstructionManager()
    with pycolmap.Database.open(database_path) as database:
        pycolmap.GlobalPipeline(options, database, manager).run()
    models = _largest_first([manager.get(index) for index in range(manager.size())])
    report(stage, models[0].num_reg_images() if models else 0, count)
    return models


def refine(model: Model) -> None:
    """Adjust once more, heeding mostly the exact matches. Those that slide along outlines bend the model."""
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = _EXACT
    options.ceres.solver_options.max_num_iterations = 30
    options.ceres.solver_options.function_tolerance = 1e-5
    pycolmap.bundle_adjustment(model, options)
    pycolmap.ObservationManager(model).filter_all_points3D(_MAX_ERROR, 0)


def agreement(database_path: Path, models: list[Model], linked: dict[Pair, int]) -> float:
    """The share of strong pairs whose matches mostly fit their two cameras in one of `models`."""
    strong = sorted((a + 1, b + 1) for (a, b), matches in linked.items() if matches >= STRONG)
    strong = [strong[index] for index in np.random.default_rng(0).permutation(len(strong))[:_CHECKED_PAIRS]]
    agreeing = set()
    with pycolmap.Database.open(database_path) as database:
        for model in models:
            placed = set(model.reg_image_ids())
            agreeing |= {pair for pair in strong if placed.issuperset(pair) and _fits(database, model, pair)}
    return len(agreeing) / max(len(strong), 1)


def _fits(database: pycolmap.Database, model: Model, ids: tuple[int, int]) -> bool:
    first, second = map(model.image, ids)
    matches = database.read_two_view_geometry(*ids).inlier_matches
    a, b = (
        np.column_stack(
            [
                image.camera.cam_from_img(database.read_keypoints(image.image_id)[column, :2]),
                np.ones(len(column)),
            ]
        )
        for image, column in zip((first, second), matches.T, strict=True)
    )
    lines = (
        a @ pycolmap.essential_matrix_from_pose(second.cam_from_world() * first.cam_from_world().inverse()).T
    )
    slack = _MAX_ERROR / second.camera.focal_length * np.linalg.norm(lines[:, :2], axis=1)
    return bool(np.mean(abs((lines * b).sum(axis=1)) < slack) > 0.5)


def _largest_first(models: list[Model]) -> list[Model]:
    usable = [model for model in models if model.num_reg_images() >= MIN_PICTURES and model.num_points3D()]
    return sorted(usable, key=lambda model: -model.num_reg_images())
