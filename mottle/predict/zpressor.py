"""ZPressor (Wang et al. 2025): a few anchor views take in the others by attention, and only they emit Gaussians."""

import torch
from torch import Tensor, nn

from mottle.errors import whole_number
from mottle.predict.cameras import CameraBatch, taken
from mottle.predict.layers import HEAD, Attention, join_heads, silent, split_heads
from mottle.predict.pixels import MultiViewModel, Prediction


def anchor_views(cameras: CameraBatch, count: int) -> tuple[Tensor, Tensor]:
    """The numbers [B, count] of the anchors, and for each view the place [B, V] of its nearest among them.

    The first is the camera farthest from their mean, and each next one the farthest from those chosen.
    """
    positions, separations = cameras.positions, cameras.separations()
    separations = separations - torch.eye(
        cameras.shape[1], device=positions.device
    )  # even among cameras in one place
    anchors = (positions - positions.mean(dim=1, keepdim=True)).norm(dim=-1).argmax(dim=1, keepdim=True)
    for _ in range(min(whole_number(count, "The number of anchors", 1), cameras.shape[1]) - 1):
        anchors = torch.cat(
            [anchors, taken(separations, anchors).amin(dim=1).argmax(dim=1, keepdim=True)], dim=1
        )
    return anchors, taken(separations, anchors).argmin(dim=1)


class GroupAttention(nn.Module):
    """From each anchor's tokens to those of all views in its group. It begins as the identity.

    Groups differ in size. So each view answers its anchor's queries by itself, and the answers are weighted as one
    softmax over the group would have them. Shapes stay fixed, and memory is linear in the views.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ask = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.answer = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.out = silent(width, width)

    def forward(self, anchors: Tensor, tokens: Tensor, groups: Tensor) -> Tensor:
        """For `anchors` [B, A, T, width], all views' `tokens` [B, V, T, width], and their `groups` [B, V]."""
        queries, count = split_heads(self.ask(anchors)) / HEAD**0.5, anchors.shape[1]
        answers, totals = [], []
        for some, their_groups in zip(tokens.split(count, dim=1), groups.split(count, dim=1), strict=True):
            keys, values = map(split_heads, self.answer(some).chunk(2, dim=-1))
            scores = taken(queries, their_groups) @ keys.mT
            answers.append(scores.softmax(dim=-1) @ values)
            totals.append(scores.logsumexp(dim=-1, keepdim=True))
        outside = groups[:, None] != torch.arange(count, device=groups.device)[:, None]
        shares = torch.cat(totals, dim=1)[:, None].masked_fill(outside[..., None, None, None], -torch.inf)
        weighted = shares.softmax(dim=2).sum(dim=1) * torch.cat(answers, dim=1)
        places = groups[..., None, None, None].expand_as(weighted)
        return anchors + self.out(
            join_heads(weighted.new_zeros(queries.shape).scatter_add(1, places, weighted))
        )


class ZPressor(nn.Module):
    """Wraps a `model`, trained or not, and is called like it. `anchors` may be changed at any time."""

    def __init__(self, model: MultiViewModel, anchors: int, *, layers: int = 2) -> None:
        super().__init__()
        self.model, self.anchors = model, anchors
        self.within = nn.ModuleList(Attention(model.width) for _ in range(layers))
        self.across = nn.ModuleList(GroupAttention(model.width) for _ in range(layers))

    def forward(self, photos: Tensor, cameras: CameraBatch) -> Prediction:
        self.model.check(photos, cameras)
        anchors, groups = anchor_views(cameras, self.anchors)
        fused = self._fused(photos, cameras, anchors, groups)
        return Prediction(*self.model.decode(fused, taken(photos, anchors), cameras.take(anchors)), anchors)

    def _fused(self, photos: Tensor, cameras: CameraBatch, anchors: Tensor, groups: Tensor) -> Tensor:
        """The photos are encoded a few at a time, so that only their tokens add up."""
        parts = (
            torch.arange(cameras.shape[1], device=photos.device)
            .expand(cameras.shape)
            .split(anchors.shape[1], dim=1)
        )
        tokens = torch.cat(
            [self.model.encode(taken(photos, part), cameras.take(part)) for part in parts], dim=1
        )
        fused = taken(tokens, anchors)
        for across, within in zip(self.across, self.within, strict=True):
            fused = within(across(fused, tokens, groups).flatten(0, 1)).unflatten(0, anchors.shape)
        return fused
