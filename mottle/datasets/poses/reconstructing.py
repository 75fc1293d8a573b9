"""The solver, from pictures to a COLMAP model. It imports pycolmap, so it runs only in the worker."""

from pathlib import Path

import numpy as np
import pycolmap

from mottle.datasets.poses import finishing
from mottle.datasets.poses.features import extract_features
from mottle.datasets.poses.gps import local_places
from mottle.datasets.poses.job import Job, Outcome, Report
from mottle.datasets.poses.mapping import Model, map_globally, map_incrementally
from mottle.datasets.poses.matching import linked_pairs, match_pairs, parallax
from mottle.datasets.poses.pairing import bridging_pairs, choose_pairs, second_chances
from mottle.datasets.poses.signatures import signatures

GLOBAL_FROM_PHOTOS, GLOBAL_FROM_FRAMES = (
    100,
    40,
)  # frames overlap so much that the global mapper is safe early
GLOBAL_SUFFICES = 0.6  # the share of pictures below which the incremental mapper is tried too
FEATURELESS = 100
# Parallax in picture sizes. Below the first there is only noise; below the second, lens distortion or a
# swinging arm may be all there is, so a failure or a flat model is put down to a pan.
NO_PARALLAX, LITTLE_PARALLAX = 0.0015, 0.006
FLAT_DEGREES = 1.0


def reconstruct(job: Job, folder: Path, report: Report) -> Outcome:
    pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
    pycolmap.logging.logtostderr = True
    pycolmap.set_random_seed(job.seed)
    database, pictures, outcome = folder / "database.db", job.pictures, Outcome()

    for picture, count in zip(pictures, extract_features(database, pictures, report), strict=True):
        if count is None or count < FEATURELESS:
            (outcome.unreadable if count is None else outcome.featureless).append(picture.name)
    with pycolmap.Database.open(database) as opened:
        looks = signatures(
            lambda index: np.array(opened.read_descriptors(index + 1).data), len(pictures), job.seed
        )

    pairs = choose_pairs(pictures, looks, local_places(pictures)[0])
    match_pairs(database, pairs, job.seed, "matching", report)
    bridges = bridging_pairs(looks, list(linked_pairs(database)), pairs)
    match_pairs(database, bridges, job.seed, "joining groups", report)
    outcome.pairs = len(pairs) + len(bridges)

    linked = linked_pairs(database)
    shift = parallax(database, linked)
    models = _map(database, job, outcome, report) if linked and shift > NO_PARALLAX else []
    if models:
        outcome.triangulation_degrees = finishing.triangulation_degrees(models[0])
    if not models or (shift < LITTLE_PARALLAX and outcome.triangulation_degrees < FLAT_DEGREES):
        outcome.pan = shift < LITTLE_PARALLAX
        return outcome

    model = _try_the_rest(database, job, models[0], looks, report)
    kept = set(model.reg_image_ids())
    apart = (len(set(other.reg_image_ids()) - kept) for other in models[1:])
    outcome.other_models = [size for size in apart if size > 1]
    outcome.registered = [pictures[index - 1].name for index in sorted(kept)]
    finishing.set_on_earth(model, pictures, outcome)
    finishing.colour_and_name(model, pictures, report)
    outcome.points, outcome.error_px = model.num_points3D(), model.compute_mean_reprojection_error()
    (folder / "sparse" / "0").mkdir(parents=True)
    model.write(folder / "sparse" / "0")
    return outcome


def _map(database: Path, job: Job, outcome: Outcome, report: Report) -> list[Model]:
    count = len(job.pictures)
    filmed = all(picture.clip is not None for picture in job.pictures)
    if count < (GLOBAL_FROM_FRAMES if filmed else GLOBAL_FROM_PHOTOS):
        outcome.mapper = "incremental"
        return map_incrementally(database, count, job.seed, "placing cameras", report)
    outcome.mapper, models = "global", map_globally(database, count, job.seed, "placing cameras", report)
    if _size(models) < GLOBAL_SUFFICES * count:
        others = map_incrementally(database, count, job.seed, "placing cameras one by one", report)
        if _size(others) > _size(models):
            outcome.mapper, models = "incremental", others
    return models


def _size(models: list[Model]) -> int:
    return models[0].num_reg_images() if models else 0


def _try_the_rest(database: Path, job: Job, model: Model, looks: np.ndarray, report: Report) -> Model:
    """Match what was left out again, leniently. A wrong match is harmless now: it must fit known points."""
    placed = {index - 1 for index in model.reg_image_ids()}
    pairs = second_chances(looks, placed, linked_pairs(database))
    if not pairs:
        return model
    match_pairs(database, pairs, job.seed, "matching the rest", report, lenient=True)
    grown = map_incrementally(database, len(job.pictures), job.seed, "placing the rest", report, model)
    return grown[0] if _size(grown) > len(placed) else model
