"""The solver, from pictures to a COLMAP model. It imports pycolmap, so it runs only in the worker."""

from pathlib import Path

import numpy as np
import pycolmap
from scipy.sparse import dok_array

from mottle.poses import finishing
from mottle.poses.features import extract_features
from mottle.poses.gps import local_places
from mottle.poses.job import Job, Outcome, Report
from mottle.poses.locating import locate
from mottle.poses.mapping import Model, agreement, map_globally, map_incrementally, refine
from mottle.poses.matching import linked_pairs, match_pairs, parallax
from mottle.poses.pairing import Pair, bridging_pairs, choose_pairs, likely_neighbours
from mottle.poses.parallax import LITTLE_PARALLAX, NO_PARALLAX
from mottle.poses.signatures import signatures

GLOBAL_FROM = 100  # pictures
# The global mapper is misled by look-alikes more easily. If its cameras agree with a smaller share of the
# strong pairs than this, the incremental one is tried too, as long as that is affordable.
TRUSTED_AGREEMENT = 0.9
INCREMENTAL_UP_TO = 1000  # pictures
FEATURELESS = 100


def reconstruct(job: Job, folder: Path, report: Report) -> Outcome:
    pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
    pycolmap.logging.logtostderr, pycolmap.logging.colorlogtostderr = True, False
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
    outcome.pan = shift < LITTLE_PARALLAX
    models = _map(database, job, linked, outcome, report) if linked and shift > NO_PARALLAX else []
    if not models:
        return outcome

    model = models[0]
    _locate_the_rest(database, model, looks, linked, job.seed, report)
    report("refining", 0, 1)
    refine(model)
    report("refining", 1, 1)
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


def _map(database: Path, job: Job, linked: dict[Pair, int], outcome: Outcome, report: Report) -> list[Model]:
    count = len(job.pictures)
    if count < GLOBAL_FROM:
        outcome.mapper = "incremental"
        return map_incrementally(database, count, job.seed, "placing cameras", report)
    outcome.mapper, models = "global", map_globally(database, count, job.seed, "placing cameras", report)
    share = agreement(database, models, linked)
    if share < TRUSTED_AGREEMENT and count <= INCREMENTAL_UP_TO:
        others = map_incrementally(database, count, job.seed, "placing cameras one by one", report)
        if (other_share := agreement(database, others, linked)) > share:
            outcome.mapper, models, share = "incremental", others, other_share
    if share < TRUSTED_AGREEMENT:
        outcome.notes.append(
            f"The cameras agree with only {share:.0%} of the well-matched pairs, so some may be misplaced. "
            "Look-alike places and moving things cause that; try without the pictures that show them."
        )
    return models


def _locate_the_rest(
    database: Path, model: Model, looks: np.ndarray, linked: dict[Pair, int], seed: int, report: Report
) -> None:
    count = len(looks)
    placed = np.isin(np.arange(1, count + 1), list(model.reg_image_ids()))
    shared = dok_array((count, count))
    for pair, matches in linked.items():
        shared[pair] = shared[pair[::-1]] = matches
    shared, left = shared.tocsr(), np.flatnonzero(~placed).tolist()
    with pycolmap.Database.open(database) as opened:
        for done, index in enumerate(left, 1):
            neighbours = likely_neighbours(index, looks, placed, shared[[index]].toarray()[0])
            locate(model, opened, index + 1, [other + 1 for other in neighbours], seed)
            report("placing the rest", done, len(left))
