"""Fewer Gaussians for the same picture."""

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.framing import estimate_frame
from mottle.scene.gaussians import Gaussians

BROWSER_LIMIT = 1_000_000  # Gaussians in a page or sent to a browser; a laptop's graphics keep up with these


def keep_most_visible(gaussians: Gaussians, count: int) -> Gaussians:
    """At most `count` Gaussians, in their order: those that cover most of a view from around the subject."""
    if count < 1:
        raise InputError(f"Keeping {count} Gaussians leaves no scene; give 1 or more.")
    if len(gaussians) <= count:
        return gaussians
    scores = log_coverage(gaussians).nan_to_num(-torch.inf)
    return gaussians[scores.topk(count, sorted=False).indices.sort().values]


def log_coverage(gaussians: Gaussians) -> Tensor:
    """[N] log of opacity times the solid angle seen from the edge of the subject. Occlusion is ignored."""
    frame = estimate_frame(gaussians)
    center = (frame.center - frame.center.new_tensor(gaussians.origin)).to(gaussians.means)
    distances2 = (gaussians.means - center).square().sum(dim=1) + frame.radius**2
    log_areas = gaussians.log_scales.sum(dim=1) - gaussians.log_scales.amin(dim=1)
    return torch.nn.functional.logsigmoid(gaussians.opacity_logits) + log_areas - distances2.log()
