"""Places further pictures in a model: by the points that they show, or else beside one placed picture."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.poses.checking import MAX_ERROR, TIE
from mottle.poses.colmap.child import Colmap
from mottle.poses.colmap.problems import Correspondences, Located
from mottle.poses.features import Features
from mottle.poses.lenses import Lenses, LensKind
from mottle.poses.matching import Matches
from mottle.poses.model import Reconstruction
from mottle.poses.starting import camera_models, relate
from mottle.poses.verifying import MIN_INLIERS

MIN_SHARE = 0.3  # of the points that a picture seems to show, which must agree on its pose
CAUTION = 0.25  # a picture with a smaller share of the best one's points waits for the next round
MOST_POINTS = 500  # more add only time
NEIGHBOURS_TRIED = 8


def locate(
    colmap: Colmap, model: Reconstruction, matches: Matches, wanted: Tensor, seed: int
) -> Reconstruction:
    """`model` with those of the pictures `wanted` [N] whose poses follow from its points."""
    shown = _shown(model, matches, wanted)
    most = max((len(rows) for rows, _ in shown.values()), default=0)
    cameras, lens_of = camera_models(model.lenses), model.lenses.of_picture.tolist()
    calibrated = set(model.lenses.of_picture[model.placed].tolist())
    while most >= MIN_INLIERS:
        ready = [
            picture for picture, (rows, _) in shown.items() if len(rows) >= max(MIN_INLIERS, CAUTION * most)
        ]
        problems = []
        for picture in ready:
            rows, points = shown.pop(picture)
            step, camera = len(rows) // MOST_POINTS + 1, cameras[lens_of[picture]]
            pixels = model.features.pixels[rows[::step]].double().cpu().numpy()
            free = not (camera.known or lens_of[picture] in calibrated)
            problems.append(Correspondences(camera, pixels, points[::step].cpu().numpy(), free))
        found = {
            picture: each
            for picture, each in zip(ready, colmap.call("absolute_poses", problems, seed), strict=True)
            if each and each.inliers.sum() >= max(MIN_INLIERS, MIN_SHARE * len(each.inliers))
        }
        if found:
            return with_pictures(model, found)
        most = max((len(rows) for rows, _ in shown.values()), default=0)
    return model


def attach(
    colmap: Colmap, model: Reconstruction, matches: Matches, wanted: Tensor, seed: int
) -> Reconstruction:
    """`model` with one more picture, that shows too few points to be located by them.

    A pair gives all of a pose but the length of the baseline, and for that a few points are enough.
    """
    shown = {picture: each for picture, each in _shown(model, matches, wanted).items() if len(each[0]) >= TIE}
    possible = torch.zeros_like(wanted)
    possible[list(shown)] = True
    worth = matches.counts * (model.placed[matches.pairs] & possible[matches.pairs].flip(1)).any(1)
    best = matches.of_best_pairs(worth, NEIGHBOURS_TRIED)
    poses = relate(colmap, model.features, model.lenses, best, MOST_POINTS, seed)
    for pair in best.counts.argsort(descending=True).tolist():
        if (found := poses[pair]) is None:
            continue
        old, new = best.pairs[pair].tolist()
        turn, move = found.pose[:, :3], found.pose[:, 3]
        if model.placed[new]:
            old, new, turn, move = new, old, turn.T, -turn.T @ move
        rotation, centre = turn @ model.rotations[old].cpu().numpy(), model.centres[old].cpu().numpy()
        rows, points = shown[new]
        rays = model.lenses.rays(model.features.pixels[rows], model.features.pictures[rows]).cpu().numpy()
        local = (points.cpu().numpy() - centre) @ rotation.T
        # Each point asks for the length that brings it nearest to its ray.
        across = np.cross(rays, move)
        lengths = -(np.cross(rays, local) * across).sum(1) / np.square(across).sum(1).clip(1e-12)
        moved = local + lengths[:MOST_POINTS, None, None] * move
        misses = np.linalg.norm(moved / np.linalg.norm(moved, axis=2, keepdims=True) - rays, axis=2)
        # The pose from one pair is rough, so the limit is lax.
        votes = (misses * float(model.lenses.focals[new]) < 4 * MAX_ERROR).sum(1) * (
            lengths[:MOST_POINTS] > 0
        )
        if votes.max() >= max(TIE, len(rows) / 2):
            pose = np.column_stack([rotation, lengths[votes.argmax()] * move - rotation @ centre])
            return with_pictures(
                model, {new: found._replace(pose=pose, focal=float(model.lenses.focals[new]))}
            )
    return model


def from_pair(features: Features, lenses: Lenses, pictures: list[int], second: Located) -> Reconstruction:
    placed = torch.zeros_like(lenses.of_picture, dtype=torch.bool)
    rotations = torch.eye(3, dtype=torch.float64, device=placed.device).repeat(len(placed), 1, 1)
    empty = Reconstruction.of_cameras(
        features, lenses, placed, rotations, rotations.new_zeros(len(placed), 3)
    )
    first = second._replace(pose=np.eye(3, 4), focal=float(lenses.focals[pictures[0]]))
    return with_pictures(empty, dict(zip(pictures, (first, second), strict=True)))


def _shown(model: Reconstruction, matches: Matches, wanted: Tensor) -> dict[int, tuple[Tensor, Tensor]]:
    """For each wanted picture, its features [K] that match one with a point, and those points [K, 3]."""
    ends = torch.cat([matches.features, matches.features.flip(1)])
    rows, points = ends[:, 0], model.point_of_feature[ends[:, 1]]
    keys = (rows * len(model.points) + points)[(points >= 0) & wanted[model.features.pictures[rows]]].unique()
    if not len(keys):
        return {}
    rows, points = keys // len(model.points), model.points[keys % len(model.points)]
    pictures, counts = (
        each.tolist() for each in model.features.pictures[rows].unique_consecutive(return_counts=True)
    )
    return dict(zip(pictures, zip(rows.split(counts), points.split(counts), strict=True), strict=True))


def with_pictures(model: Reconstruction, found: dict[int, Located]) -> Reconstruction:
    placed, rotations, centres = model.placed.clone(), model.rotations.clone(), model.centres.clone()
    parameters, pictures = model.lenses.parameters.clone(), list(found)
    poses = np.stack([each.pose for each in found.values()])
    placed[pictures] = True
    rotations[pictures] = torch.from_numpy(poses[:, :, :3]).to(rotations)
    centres[pictures] = torch.from_numpy(-(poses[:, :, :3].mT @ poses[:, :, 3:])[..., 0]).to(centres)
    for picture, each in found.items():
        if model.lenses.kinds[lens := model.lenses.of_picture[picture]] == LensKind.PERSPECTIVE:
            parameters[lens, 0] = each.focal
    lenses = replace(model.lenses, parameters=parameters)
    return replace(model, lenses=lenses, placed=placed, rotations=rotations, centres=centres)
