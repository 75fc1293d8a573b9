"""From verified matches to cameras and points, with COLMAP's incremental or global mapper."""

from pathlib import Path

import pycolmap

from mottle.datasets.poses.job import MIN_PICTURES, Report

Model = pycolmap.Reconstruction

TRACKS_PER_PICTURE = 100  # that fix the cameras in the global mapper; all points are triangulated afterwards


def map_incrementally(
    database_path: Path, count: int, seed: int, stage: str, report: Report, start: Model | None = None
) -> list[Model]:
    """Adds one picture after another, to `start` if given: sure-footed, but worse than linear."""
    options = pycolmap.IncrementalPipelineOptions(
        random_seed=seed, extract_colors=False, min_model_size=MIN_PICTURES, multiple_models=start is None
    )
    manager = pycolmap.ReconstructionManager()
    if start is not None:
        folder = database_path.with_name("start")
        folder.mkdir(exist_ok=True)
        start.write(folder)
        manager.read(folder)

    def advance() -> None:
        report(stage, max(manager.get(index).num_reg_images() for index in range(manager.size())), count)

    report(stage, 0 if start is None else start.num_reg_images(), count)
    with pycolmap.Database.open(database_path) as database:
        pipeline = pycolmap.IncrementalPipeline(options, database, manager)
        pipeline.add_callback(pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK, advance)
        pipeline.run()
    return _largest_first([manager.get(index) for index in range(manager.size())])


def map_globally(database_path: Path, count: int, seed: int, stage: str, report: Report) -> list[Model]:
    """Places all pictures at once, in about linear time."""
    report(stage, 0, count)
    # It starts from relative poses, which need focal lengths.
    pycolmap.calibrate_view_graph(database_path, pycolmap.ViewGraphCalibrationOptions(random_seed=seed))
    options = pycolmap.GlobalPipelineOptions(random_seed=seed, min_model_size=MIN_PICTURES)
    options.mapper.track_required_tracks_per_view = TRACKS_PER_PICTURE
    manager = pycolmap.ReconstructionManager()
    with pycolmap.Database.open(database_path) as database:
        pycolmap.GlobalPipeline(options, database, manager).run()
    models = _largest_first([manager.get(index) for index in range(manager.size())])
    report(stage, models[0].num_reg_images() if models else 0, count)
    return models


def _largest_first(models: list[Model]) -> list[Model]:
    usable = [model for model in models if model.num_reg_images() >= MIN_PICTURES and model.num_points3D()]
    return sorted(usable, key=lambda model: -model.num_reg_images())
