"""Measures how far one scene or picture is from another."""

import torch
from scipy.spatial import KDTree

from mottle.scene.rotations import matrix_from_quaternion


def psnr(first, second):
    return float(-10 * (first.clamp(0, 1) - second.clamp(0, 1)).square().mean().log10())


def covariances(gaussians):
    axes = matrix_from_quaternion(gaussians.rotations) * gaussians.scales[:, None]
    return axes @ axes.mT


def errors(decoded, source):
    """The largest error of each kind, with Gaussians matched by position since formats reorder them.

    Shapes are compared as covariances, relative to their size: a writer may rename a Gaussian's axes.
    """
    assert len(decoded) == len(source)
    rows = torch.from_numpy(KDTree(decoded.means.numpy()).query(source.means.numpy())[1])
    assert len(rows.unique()) == len(source)
    decoded = decoded[rows]
    shapes = (covariances(decoded) - covariances(source)).norm(dim=(1, 2)) / covariances(source).norm(
        dim=(1, 2)
    )
    rest = decoded.sh[:, 1:] - source.sh[:, 1 : decoded.sh.shape[1]]
    return {
        "position": float((decoded.means - source.means).abs().max()),
        "shape": float(shapes.max()),
        "opacity": float((decoded.opacities - source.opacities).abs().max()),
        "base": float((decoded.sh[:, 0] - source.sh[:, 0]).abs().max()),
        "rest": float(rest.abs().max()) if rest.numel() else 0.0,
    }


def assert_within(decoded, source, limits):
    over = {name: error for name, error in errors(decoded, source).items() if not error <= limits[name]}
    assert not over, f"{over} exceed {limits}"
