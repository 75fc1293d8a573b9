"""Places all cameras at once from the poses of pairs: first their rotations, then their positions."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import coo_array, diags_array, eye_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation
from torch import Tensor

from mottle.poses.adjusting import minimise
from mottle.poses.backend import SolverKernels
from mottle.poses.matching import Matches
from mottle.poses.model import Reconstruction
from mottle.poses.schur import BundleSystem, SchurSolver
from mottle.poses.triangulating import thinned, tracks
from mottle.poses.vectors import dot, summed

ROTATION_SCALE = math.radians(2)  # of the error beyond which a pair counts less
# How much less, in each round. The first are convex, so that a wrong pair in the starting tree is outvoted, and take
# only the surest pairs, since those between the opposite sides of a symmetric building could outvote the right ones.
SURE_POWERS, POWERS = (0, *[0.5] * 6, 1, 1), (*[1] * 8, 1.5, 1.5, 1.5)
MAX_DRIFT = math.radians(
    70
)  # that a loop may have gathered; a pair that is further off shows a look-alike place
MAX_DISAGREEMENT = math.radians(10)
POSITION_SCALE = 0.03  # radians, beyond which a ray counts less
TRACKS_PER_PAIR, POSITION_STEPS = 12, 100


def average_rotations(
    count: int, pairs: np.ndarray, relative: np.ndarray, weights: np.ndarray, sure: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """From `relative` [P, 3, 4] poses of the second of `pairs` [P, 2] from the first, with positive `weights` [P].

    The `sure` pairs [P] include the strongest that join the pictures.
    Returns which pictures are in the largest group [N], their rotations [N, 3, 3], centres [N, 3] that have the
    right directions along the strongest pairs, and which pairs agree with the rotations [P].
    """
    first, second = pairs.T
    order = np.argsort(-weights, kind="stable")
    tree = minimum_spanning_tree(coo_array((order.argsort() + 1.0, (first, second)), shape=(count, count)))
    tree = (tree + tree.T).todok()
    groups = connected_components(tree, directed=False)[1]
    placed = groups == np.bincount(groups).argmax()
    visits, parents = breadth_first_order(tree, placed.argmax(), directed=False)
    edges = [(parents[new], new, order[int(tree[parents[new], new]) - 1]) for new in visits[1:]]
    rotations = np.tile(np.eye(3), (count, 1, 1))
    for old, new, pair in edges:
        rotations[new] = (relative[pair, :, :3] if old < new else relative[pair, :, :3].T) @ rotations[old]

    rows = np.arange(len(pairs))
    steps = coo_array(
        (np.repeat([-1.0, 1.0], len(pairs)), (np.r_[rows, rows], np.r_[first, second])), (len(pairs), count)
    )

    def disagreements() -> np.ndarray:
        return Rotation.from_matrix(rotations[second].mT @ relative[:, :, :3] @ rotations[first]).as_rotvec()

    # Iteratively reweighted least squares, in the world's axes.
    for done, power in enumerate(SURE_POWERS + POWERS):
        errors = disagreements()
        shares = np.sqrt(weights) / (1 + np.square(errors).sum(1) / ROTATION_SCALE**2) ** power
        shares *= sure if done < len(SURE_POWERS) else sure | (np.linalg.norm(errors, axis=1) < MAX_DRIFT)
        weighted = steps.T @ diags_array(shares)
        turns = splu((weighted @ steps + 1e-9 * eye_array(count)).tocsc()).solve(weighted @ errors)
        rotations = rotations @ Rotation.from_rotvec(turns).as_matrix()

    centres = np.zeros((count, 3))
    for old, new, pair in edges:
        centres[new] = centres[old] + np.sign(old - new) * rotations[second[pair]].T @ relative[pair, :, 3]
    return (
        placed,
        rotations,
        centres,
        placed[first] & (np.linalg.norm(disagreements(), axis=1) < MAX_DISAGREEMENT),
    )


def position(backend: SolverKernels, model: Reconstruction, matches: Matches) -> Reconstruction:
    """Move the cameras, without turning them, until the rays of each track meet.

    Each ray is compared with the direction to its point at a free scale (Zhuang et al. 2018, Pan et al. 2024).
    That error is bounded, so it converges from far off, as the reprojection error does not.
    """
    if not len(matches.pair_of):
        return model
    depths = _depths(model)
    seen, track_of, _ = tracks(matches.features, len(model.features.pictures))
    pictures, count = model.features.pictures[seen], int(track_of[-1]) + 1
    # A track that a picture sees twice has a wrong match.
    slots = track_of * len(model.placed) + pictures
    twice = summed((slots.diff() == 0).long(), track_of[1:], count) > 0
    model = replace(model, points=model.centres.new_zeros(count, 3), seen=seen, point_of=track_of)
    model = thinned(model.where(~twice[track_of]), matches, TRACKS_PER_PAIR)
    if not len(model.points):
        return model
    pictures, point_of, rays = model.pictures, model.point_of, model.rays_of(model.seen)
    names = torch.arange(3 * len(model.placed), device=rays.device).view(-1, 3)
    solver = SchurSolver(backend, pictures, point_of, names.where(model.placed[:, None], -1))
    identity = torch.eye(3, dtype=rays.dtype, device=rays.device)[..., None]
    State = tuple[Tensor, Tensor, Tensor]  # centres, points and the scale of each ray

    def cost(state: State) -> float:
        residuals = rays - state[2] * (state[1][point_of] - state[0][pictures]).T
        return float((1 + dot(residuals, residuals) / POSITION_SCALE**2).sqrt().sum() - len(pictures))

    def step(state: State, damping: float) -> State:
        centres, points, scales = state
        offsets = (points[point_of] - centres[pictures]).T
        residuals, squares = rays - scales * offsets, dot(offsets, offsets).clamp(min=1e-30)
        weights = (1 + dot(residuals, residuals) / POSITION_SCALE**2) ** -0.25
        # Eliminating a ray's scale leaves the part of its error that lies across the offset.
        across = (
            identity - offsets * offsets[:, None] * ((1 - math.sqrt(damping / (1 + damping))) / squares)
        ) * weights
        moves, shifts = solver.step(
            BundleSystem(dot(across, residuals), across * scales, -across * scales), damping
        )
        centres, points = centres + moves, points + shifts
        offsets = (points[point_of] - centres[pictures]).T
        best = dot(offsets, rays) / dot(offsets, offsets).clamp(min=1e-30)
        return centres, points, best.maximum(scales / 4)

    # Each point starts on one of its rays, since their mean is nowhere if the track joins look-alike places.
    middle = model.lengths.cumsum(0) - 1 - model.lengths // 2
    points = model.centres[pictures[middle]] + (depths[pictures] * rays).T[middle]
    distances = (points[point_of] - model.centres[pictures]).norm(dim=1)
    start = model.centres, points, 1 / distances.clamp(min=1e-9)
    centres, points, _ = minimise(start, cost, step, steps=POSITION_STEPS, tolerance=5e-4)
    return replace(model, centres=centres, points=points)


def _depths(model: Reconstruction) -> Tensor:
    """[N] how far away each picture's points usually are, or if there are none, ten of the starting baselines."""
    if not len(model.points):
        return torch.full_like(model.centres[:, 0], 10)
    logs = (model.points[model.point_of] - model.centres[model.pictures]).norm(dim=1).clamp(min=1e-9).log()
    counts = model.pictures.bincount(minlength=len(model.placed))
    return ((summed(logs, model.pictures, len(counts)) + logs.median()) / (counts + 1)).exp()
