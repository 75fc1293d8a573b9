"""Launches deformation.cu, for autograd. In PyTorch the same work takes over a hundred launches."""

from typing import Any

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.scene.motion import MOST_TERMS
from mottle.training.features.deformation.skinning import NEAREST, ROUNDED_BELOW, Binding

_THREADS = 128
SOURCE = Source.of(
    "training/features/deformation/deformation.cu",
    kThreads=_THREADS,
    kMostKeyframes=MOST_TERMS + 1,
    kNearest=NEAREST,
    kRoundedBelow=ROUNDED_BELOW,
)
_POSE, _POSE_GRAD = (Kernel(SOURCE, name, 64) for name in ("pose", "pose_grad"))
_STRAIN, _SKIN, _SKIN_GRAD = (Kernel(SOURCE, name, _THREADS) for name in ("strain", "skin", "skin_grad"))


class Pose(torch.autograd.Function):
    """[16, A] at the time of `view`, from the network's `outputs` [A, 6 * terms]."""

    @staticmethod
    def forward(
        ctx: Any,
        outputs: Tensor,
        waves: Tensor,
        blends: Tensor,
        view: Tensor,
        places: Tensor,
        launcher: Launcher,
    ) -> Tensor:
        ctx.given = outputs.detach(), waves, blends, view, places  # `view` shares memory with what changes
        ctx.sizes, ctx.launcher = (len(places), waves.shape[2], waves.shape[1]), launcher
        poses = outputs.new_empty(16, len(places))
        launcher.launch(_POSE, len(places), (outputs, waves, blends, view, places, *ctx.sizes), poses)
        return poses

    @staticmethod
    def backward(ctx: Any, by_poses: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.given
        by_outputs = torch.empty_like(saved[0])
        ctx.launcher.launch(_POSE_GRAD, ctx.sizes[0], (*saved, *ctx.sizes), by_poses.contiguous(), by_outputs)
        return by_outputs, None, None, None, None, None


class Strain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, poses: Tensor, places: Tensor, neighbours: Tensor, span: Tensor, launcher: Launcher
    ) -> Tensor:
        sums, pairs = poses.new_zeros(poses.numel() + 1), neighbours.numel()
        launcher.launch(
            _STRAIN, blocks_for(pairs, _THREADS), poses, places, neighbours, span, len(places), pairs, sums
        )
        ctx.slopes = sums[:-1].view_as(poses)
        return sums[-1]

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        return given * ctx.slopes, None, None, None, None


class Skin(torch.autograd.Function):
    """As `Skinning`."""

    @staticmethod
    def forward(
        ctx: Any,
        means: Tensor,
        rotations: Tensor,
        mobility: Tensor,
        poses: Tensor,
        rows: Tensor,
        binding: Binding,
        corrections: Tensor | None,
        launcher: Launcher,
    ) -> tuple[Tensor, Tensor]:
        tensors = (
            means,
            rotations,
            mobility,
            poses,
            corrections,
            rows.contiguous(),
            binding.nearest,
            binding.weights,
        )
        ctx.save_for_backward(*tensors)
        ctx.sizes, ctx.launcher, posed = (
            (len(rows), poses.shape[1]),
            launcher,
            (means.clone(), rotations.clone()),
        )
        launcher.launch(_SKIN, blocks_for(len(rows), _THREADS), (*tensors, *ctx.sizes), *posed)
        return posed

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        by_placed = [each.clone(memory_format=torch.contiguous_format) for each in given]
        gradients = *by_placed, *map(torch.zeros_like, saved[2:4])
        by_corrections = None if saved[4] is None else torch.empty_like(saved[4])
        blocks = blocks_for(ctx.sizes[0], _THREADS)
        ctx.launcher.launch(_SKIN_GRAD, blocks, (*saved, *ctx.sizes), *gradients, by_corrections)
        return *gradients, None, None, by_corrections, None
