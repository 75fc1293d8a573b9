"""The axes that formats use, named by where +X, +Y and +Z point. A PLY file's are right, down, forward."""

from dataclasses import replace

import torch

from mottle.scene.edits import transform
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity

# Each is a half turn away from the PLY's, and so its own inverse.
SIGNS = {"rdf": (1, 1, 1), "rub": (1, -1, -1), "luf": (-1, -1, 1), "ldb": (-1, 1, -1)}


def swap_axes(gaussians: Gaussians, axes: str) -> Gaussians:
    """Convert from PLY axes to `axes`, or back. The origin is left out, since it is recorded in PLY axes."""
    local = replace(gaussians, origin=(0.0, 0.0, 0.0))
    return local if axes == "rdf" else transform(local, Similarity(torch.tensor(SIGNS[axes]).diag()))
