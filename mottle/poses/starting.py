"""Finds first lenses and cameras from the verified matches, with pycolmap's help."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from mottle.poses.averaging import average_rotations, position
from mottle.poses.backend import SolverKernels
from mottle.poses.checking import near_in_tree
from mottle.poses.colmap.child import Colmap
from mottle.poses.colmap.problems import CameraModel, Graph, Link, Located, Placement
from mottle.poses.features import Features
from mottle.poses.graph import ViewGraph
from mottle.poses.lenses import Lenses, LensKind
from mottle.poses.matching import Matches
from mottle.poses.model import Reconstruction
from mottle.poses.triangulating import tracks
from mottle.poses.vectors import scrambled
from mottle.poses.verifying import MIN_INLIERS

LIKELY_FOCALS = (0.25, 6.0)  # times the longer side
MATCHES_FOR_A_POSE, MATCHES_FOR_COLMAP = 80, 400  # of each pair


def camera_models(lenses: Lenses) -> list[CameraModel]:
    """As COLMAP names and orders them."""
    models = []
    columns = lenses.kinds, lenses.sizes.long(), lenses.parameters, ~lenses.stated.isnan()
    for kind, size, (f, k1, k2, cx, cy), stated in zip(*(column.tolist() for column in columns), strict=True):
        name, parameters = {
            LensKind.PERSPECTIVE: ("RADIAL", [f, cx, cy, k1, k2])
            if k2
            else ("SIMPLE_RADIAL", [f, cx, cy, k1]),
            LensKind.FISHEYE: ("RADIAL_FISHEYE", [f, cx, cy, k1, k2]),
            LensKind.PANORAMA: ("EQUIRECTANGULAR", size),
        }[kind]
        models.append(CameraModel(name, size[0], size[1], parameters, stated or kind != LensKind.PERSPECTIVE))
    return models


def calibrated(colmap: Colmap, graph: ViewGraph, lenses: Lenses, seed: int) -> Lenses:
    """The graph's `lenses`, or separated ones, with their guessed focal lengths found roughly from its pairs."""
    matches, flat = graph.verified, lenses.kinds == LensKind.PERSPECTIVE
    if not (guessed := flat & lenses.stated.isnan()).any():
        return lenses
    wanted = flat[lenses.of_picture[matches.pairs]].all(1)[matches.pair_of]
    problem = _graph(
        graph, lenses, matches.where(wanted & (matches.ranks(-matches.features[:, 0]) < MIN_INLIERS))
    )
    found = lenses.sizes.new_tensor(
        colmap.call("focal_lengths", problem, colmap.folder / "database.db", seed)
    )
    relative = found / lenses.sizes.amax(1)
    likely = guessed & (relative > LIKELY_FOCALS[0]) & (relative < LIKELY_FOCALS[1])
    return lenses.changed(likely, LensKind.PERSPECTIVE, found[likely])


def relate(
    colmap: Colmap, features: Features, lenses: Lenses, matches: Matches, most: int, seed: int
) -> list[Located | None]:
    """For each pair, its second camera from its first, if most of `most` of its matches agree on that.

    A fundamental matrix would give a wrong pose for flat ground, so each is found again from five points.
    """
    matches = matches.where(matches.ranks(scrambled(matches.features[:, 0])) < most)
    pixels = features.pixels[matches.features.T].double().cpu().numpy()
    cameras, spans = camera_models(lenses), pairwise(matches.starts.tolist())
    problems = [
        (cameras[first], pixels[0, start:end], cameras[second], pixels[1, start:end])
        for (first, second), (start, end) in zip(
            lenses.of_picture[matches.pairs].tolist(), spans, strict=True
        )
    ]
    found = colmap.call("relative_poses", problems, seed)
    return [each if each and 2 * each.inliers.sum() > len(each.inliers) else None for each in found]


def start_globally(
    backend: SolverKernels, colmap: Colmap, features: Features, lenses: Lenses, matches: Matches, seed: int
) -> Reconstruction:
    """The largest group of pictures, all placed at once in about linear time."""
    matches = matches.of_pairs(matches.counts > 0)
    found = relate(colmap, features, lenses, matches, MATCHES_FOR_A_POSE, seed)
    if not any(found):
        return _model(Placement({}, {}), features, lenses)
    matches = matches.of_pairs(torch.tensor([each is not None for each in found], device=backend.device))
    poses = np.stack([each.pose for each in found if each])
    pairs, counts, sure = (
        each.cpu().numpy()
        for each in (matches.pairs, matches.counts, near_in_tree(matches, len(features.counts)))
    )
    averaged = average_rotations(len(features.counts), pairs, poses, counts, sure)
    *cameras, agreeing = (torch.from_numpy(each).to(backend.device) for each in averaged)
    # The surest pairs go first. From their result, false ones between look-alike places are too far off to pull.
    matches, model = matches.of_pairs(agreeing), Reconstruction.of_cameras(features, lenses, *cameras)
    near = near_in_tree(matches, len(features.counts))
    model = position(backend, model, matches.of_pairs(near))
    return model if near.all() else position(backend, model, matches)


def start_by_colmap(
    colmap: Colmap, graph: ViewGraph, seed: int, progress: Callable[[int], None]
) -> Reconstruction:
    problem = _graph(
        graph, graph.lenses, _thinned(graph.verified, len(graph.features.pictures), MATCHES_FOR_COLMAP)
    )
    found = colmap.call("map_incrementally", problem, colmap.folder / "database.db", seed, progress=progress)
    return _model(found, graph.features, graph.lenses)


def _thinned(matches: Matches, count: int, per_pair: int) -> Matches:
    """All pairs prefer the same tracks, the long ones, so that those stay whole."""
    _, track_of, track_of_match = tracks(matches.features, count)
    lengths = track_of.bincount()
    worth = lengths.clamp(max=5) + scrambled(torch.arange(len(lengths), device=lengths.device))
    return matches.where(matches.ranks(worth[track_of_match]) < per_pair)


def _graph(graph: ViewGraph, lenses: Lenses, matches: Matches) -> Graph:
    features, fundamentals = graph.features, graph.fundamentals
    used, numbers = matches.features.unique(return_inverse=True)
    firsts = used.cpu().numpy().searchsorted(features.starts)
    pairs, starts = matches.pairs.cpu().numpy(), matches.starts.cpu().numpy()
    local = (numbers.cpu().numpy() - firsts[pairs].repeat(np.diff(starts), axis=0)).astype(np.uint32)
    f, _, _, cx, cy = lenses.parameters[lenses.of_picture].T.cpu().numpy()
    to_rays = np.zeros((len(f), 3, 3))
    to_rays[:, 0, 0], to_rays[:, 1, 1], to_rays[:, :, 2] = (
        1 / f,
        1 / f,
        np.stack([-cx / f, -cy / f, f / f], 1),
    )
    for_pixels = to_rays[pairs[:, 1]].mT @ fundamentals.cpu().numpy() @ to_rays[pairs[:, 0]]
    links = [
        Link(first, second, local[starts[index] : starts[index + 1]], for_pixels[index])
        for index, (first, second) in enumerate(pairs.tolist())
        if starts[index + 1] > starts[index]
    ]
    keypoints = np.split(features.pixels[used].cpu().numpy(), firsts[1:-1])
    return Graph(camera_models(lenses), lenses.of_picture.tolist(), keypoints, links)


def _model(placement: Placement, features: Features, lenses: Lenses) -> Reconstruction:
    poses, placed = np.tile(np.eye(3, 4), (len(features.counts), 1, 1)), np.zeros(len(features.counts), bool)
    for index, pose in placement.poses.items():
        poses[index], placed[index] = pose, np.isfinite(pose).all()
    parameters = lenses.parameters.cpu().numpy().copy()
    for lens, (f, *rest) in placement.parameters.items():
        if len(rest) > 1:  # a panorama has only its size
            parameters[lens, : len(rest) - 1] = f, *rest[2:]
    poses = np.nan_to_num(poses)
    centres = -(poses[:, :, :3].mT @ poses[:, :, 3:])[..., 0]
    found, *cameras = (
        torch.from_numpy(each.copy()).to(lenses.kinds.device)
        for each in (parameters, placed, poses[:, :, :3], centres)
    )
    return Reconstruction.of_cameras(features, replace(lenses, parameters=found), *cameras)
