"""Matches the features of pairs of pictures, and keeps the matches that agree with one relative pose."""

import os
from pathlib import Path

import numpy as np
import pycolmap

from mottle.poses.job import Report
from mottle.poses.pairing import Pair
from mottle.poses.parallax import NOISE_PIXELS, unexplained_by_turning

PAIRS_PER_THREAD = 24  # between two reports of progress
PARALLAX_PAIRS = 200
PARALLAX_MATCHES = 50  # with fewer, chance matches would pass for parallax


def match_pairs(database_path: Path, pairs: list[Pair], seed: int, stage: str, report: Report) -> None:
    matching, verification = pycolmap.FeatureMatchingOptions(), pycolmap.TwoViewGeometryOptions()
    verification.ransac.random_seed = seed
    listing = database_path.with_name("pairs.txt")
    batch = PAIRS_PER_THREAD * (os.cpu_count() or 1)
    for start in range(0, len(pairs), batch):
        report(stage, start, len(pairs))
        listing.write_text(
            "".join(f"{a + 1} {b + 1}\n" for a, b in pairs[start : start + batch]), encoding="ascii"
        )
        pairing = pycolmap.ImportedPairingOptions(match_list_path=listing)
        pycolmap.match_image_pairs(database_path, matching, pairing, verification, pycolmap.Device.cpu)
    if pairs:
        report(stage, len(pairs), len(pairs))


def linked_pairs(database_path: Path) -> dict[Pair, int]:
    """The pairs that have a relative pose, with the number of matches that agree with it."""
    with pycolmap.Database.open(database_path) as database:
        ids, counts = database.read_two_view_geometry_num_inliers()
    pairs = (pycolmap.pair_id_to_image_pair(pair_id) for pair_id in ids)
    return {(a - 1, b - 1): count for (a, b), count in zip(pairs, counts, strict=True) if count}


def parallax(database_path: Path, linked: dict[Pair, int]) -> float:
    """In picture sizes: how far the pairs with most parallax are from a pure turn. Infinite if unknown."""
    pairs = sorted(pair for pair, count in linked.items() if count >= PARALLAX_MATCHES)
    pairs = [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))[:PARALLAX_PAIRS]]
    strays = []
    with pycolmap.Database.open(database_path) as database:
        for pair in pairs:
            matches = database.read_two_view_geometry(pair[0] + 1, pair[1] + 1).inlier_matches
            cameras = [database.read_camera(database.read_image(index + 1).camera_id) for index in pair]
            # The second picture is brought to the first one's focal length.
            size = max(cameras[0].width, cameras[0].height)
            first, second = (
                (database.read_keypoints(index + 1)[column, :2] - (camera.width / 2, camera.height / 2))
                * (cameras[0].focal_length / camera.focal_length / size)
                for index, column, camera in zip(pair, matches.T, cameras, strict=True)
            )
            focal = cameras[0].focal_length / size if cameras[0].has_prior_focal_length else None
            stray = unexplained_by_turning(first, second, focal)
            strays.append(stray if stray * size > NOISE_PIXELS else 0)
    return float(np.quantile(strays, 0.9)) if strays else float("inf")
