"""Fewer Gaussians for the same picture."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from mottle.errors import InputError
from mottle.scene.framing import estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import morton_order
from mottle.scene.sky import sky_rows

BROWSER_LIMIT = 1_000_000  # Gaussians in a page or sent to a browser
# Large Gaussians are often hidden or blurry, so size counts for less than opacity. With half of a garden
# kept, the powers 0, 1/4 and 1 gave 21.4, 23.9 and 21.5 dB against the whole.
SIZE_POWER = 0.25
MOST_SKY = 0.1  # of the Gaussians that are kept


def keep_most_visible(gaussians: Gaussians, count: int) -> Gaussians:
    """At most `count` Gaussians, in their order: the most opaque, and the largest for their distance."""
    if count < 1:
        raise InputError(f"Keeping {count} Gaussians leaves no scene; give 1 or more.")
    if len(gaussians) <= count:
        return gaussians
    if (sky := sky_rows(gaussians)).sum() > MOST_SKY * count and not sky.all():
        return keep_most_visible(_with_coarser_sky(gaussians, sky, int(MOST_SKY * count)), count)
    scores = logsigmoid(gaussians.opacity_logits) + SIZE_POWER * log_solid_angles(gaussians)
    scores = scores.nan_to_num(-torch.inf).masked_fill(sky, torch.inf)
    return gaussians[scores.topk(count, sorted=False).indices.sort().values]


def _with_coarser_sky(gaussians: Gaussians, sky: Tensor, count: int) -> Gaussians:
    """An even choice of `count` of the sky's Gaussians, enlarged to cover it as before."""
    rows = sky.nonzero()[:, 0]
    rows = rows[morton_order(gaussians.means[rows])]
    chosen = rows[torch.arange(count, device=rows.device) * len(rows) // max(count, 1)]
    growth = 0.5 * math.log(len(rows) / max(count, 1))
    grown = replace(gaussians, log_scales=gaussians.log_scales + growth * sky[:, None])
    return grown[(~sky).index_fill_(0, chosen, True)]


def log_solid_angles(gaussians: Gaussians, sample: int | None = None) -> Tensor:
    """[N] how large each Gaussian looks from the edge of the subject, up to a constant.

    Finding the subject from at most `sample` Gaussians is quicker.
    """
    frame = estimate_frame(gaussians[:: len(gaussians) // sample + 1] if sample else gaussians)
    center = (frame.center - frame.center.new_tensor(gaussians.origin)).to(gaussians.means)
    distances2 = (gaussians.means - center).square().sum(dim=1) + frame.radius**2
    log_areas = gaussians.log_scales.sum(dim=1) - gaussians.log_scales.amin(dim=1)
    return log_areas - distances2.log()
