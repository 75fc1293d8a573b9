"""Features made from known points and cameras, for the stages that never see a pixel."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from mottle.poses.cpu.backend import CpuKernels
from mottle.poses.features import Features
from mottle.poses.graph import ViewGraph
from mottle.poses.job import Job, SourceImage
from mottle.poses.model import Reconstruction

WIDTH, HEIGHT, FOCAL = 800, 600, 640.0
BACKEND = CpuKernels()


def quiet(*_):
    pass


def facing(centre, target):
    """[3, 4] world from camera; z is up."""
    ahead = np.subtract(target, centre) / np.linalg.norm(np.subtract(target, centre))
    right = np.cross(ahead, (0, 0, 1)) / np.linalg.norm(np.cross(ahead, (0, 0, 1)))
    return np.column_stack([right, np.cross(ahead, right), ahead, centre])


def arc(count, degrees, seed=0):
    """Around the origin, as a hand would hold a camera."""
    random = np.random.default_rng(seed)
    ring = [(4 * np.sin(a), -4 * np.cos(a), 0.5) for a in np.radians(degrees) * np.arange(count)]
    return np.stack([facing(place + random.normal(0, 0.15, 3), random.normal(0, 0.3, 3)) for place in ring])


def relief(count, half_width=1.5, depth=0.4, seed=0):
    """Points on a wavy wall that faces -y, and their descriptors."""
    random = np.random.default_rng(seed)
    x, z = random.uniform(-half_width, half_width, count), random.uniform(-1.3, 1.3, count)
    return np.column_stack([x, depth * np.sin(2 * x) * np.cos(2 * z), z]), random.integers(
        90, size=(count, 128)
    )


def graph_of(points, looks, poses, *, focals=FOCAL, stated=None, noise=0.3, fixed=0, clip=None, named=True):
    """The view graph of photos from `poses`. `fixed` further features stay put in all of them."""
    random, frames, descriptors = np.random.default_rng(1), [], []
    marks = np.column_stack([random.uniform(0, (WIDTH, 100), (fixed, 2)), np.full(fixed, 3), np.zeros(fixed)])
    mark_looks, focals = random.integers(90, size=(fixed, 128)), np.broadcast_to(focals, len(poses))
    for pose, focal in zip(poses, focals, strict=True):
        local = (points - pose[:, 3]) @ pose[:, :3]
        pixels = (
            focal * local[:, :2] / local[:, 2:]
            + (WIDTH / 2, HEIGHT / 2)
            + random.normal(0, noise, (len(local), 2))
        )
        seen = random.permutation(
            np.flatnonzero((local[:, 2] > 0) & ((pixels > 0) & (pixels < (WIDTH, HEIGHT))).all(1))
        )
        frames.append(
            np.vstack([np.column_stack([pixels, focal / 50 / local[:, 2], 0 * local[:, 2]])[seen], marks])
        )
        descriptors.append(
            np.vstack([looks[seen], mark_looks]) + random.integers(9, size=(len(seen) + fixed, 128))
        )
    counts = torch.tensor([len(each) for each in frames])
    table = torch.from_numpy(np.vstack(descriptors)).byte()
    features = Features(
        np.r_[0, counts.cumsum(0).numpy()],
        torch.repeat_interleave(counts),
        torch.from_numpy(np.vstack(frames)).float(),
        table,
        table[:, :3],
        [],
    )
    pictures = [
        SourceImage(str(n), "", WIDTH, HEIGHT, str(f) * named, focal=stated, clip=clip)
        for n, f in enumerate(focals)
    ]
    return ViewGraph(BACKEND, Job(pictures, 0), features, quiet)


def model_at(graph, poses):
    poses = torch.from_numpy(poses.copy())
    placed = torch.ones(len(poses), dtype=torch.bool)
    return Reconstruction.of_cameras(graph.features, graph.lenses, placed, poses[:, :, :3].mT, poses[:, :, 3])


def errors(model, poses):
    """The worst angle in degrees and the worst distance of the placed cameras, after the best similarity."""
    placed = model.placed.numpy()
    turns = Rotation.from_matrix(poses[placed, :, :3] @ model.rotations.numpy()[placed])
    ours, theirs = (
        each[placed] - each[placed].mean(axis=0) for each in (model.centres.numpy(), poses[:, :, 3])
    )
    offsets = turns.mean().apply(ours) * np.linalg.norm(theirs) / np.linalg.norm(ours) - theirs
    return np.degrees((turns * turns.mean().inv()).magnitude().max()), np.linalg.norm(offsets, axis=1).max()
