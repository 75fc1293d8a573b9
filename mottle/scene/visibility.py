"""Fewer Gaussians for the same picture."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from mottle.errors import InputError
from mottle.scene.framing import estimate_frame
from mottle.scene.gaussians import Gaussians

BROWSER_LIMIT = 1_000_000  # Gaussians in a page or sent to a browser
# Large Gaussians are often hidden or blurry, so size counts for less than opacity. With half of a garden
# kept, the powers 0, 1/4 and 1 gave 21.4, 23.9 and 21.5 dB against the whole.
SIZE_POWER = 0.25


def keep_most_visible(gaussians: Gaussians, count: int) -> Gaussians:
    """At most `count` Gaussians, in their order: the most opaque, and the largest for their distance."""
    if count < 1:
        raise InputError(f"Keeping {count} Gaussians leaves no scene; give 1 or more.")
    if len(gaussians) <= count:
        return gaussians
    scores = logsigmoid(gaussians.opacity_logits) + SIZE_POWER * log_solid_angles(gaussians)
    return gaussians[scores.nan_to_num(-torch.inf).topk(count, sorted=False).indices.sort().values]


def log_solid_angles(gaussians: Gaussians) -> Tensor:
    """[N] how large each Gaussian looks from the edge of the subject, up to a constant."""
    frame = estimate_frame(gaussians)
    center = (frame.center - frame.center.new_tensor(gaussians.origin)).to(gaussians.means)
    distances2 = (gaussians.means - center).square().sum(dim=1) + frame.radius**2
    log_areas = gaussians.log_scales.sum(dim=1) - gaussians.log_scales.amin(dim=1)
    return log_areas - distances2.log()
