"""Shares out what is measured in a picture among the Gaussians that paint it."""

from collections.abc import Callable

import torch
from torch import Tensor

from mottle.rasterizer.rendering import Rendering, render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians


def attribute(
    gaussians: Gaussians, camera: Camera, measure: Callable[[Rendering], Tensor], marks: Tensor | None = None
) -> Tensor:
    """[N, 3] for each Gaussian, the sum over the pixels of its blend weight times what `measure` gives, [H, W, 3].

    `measure` gets a picture whose colours are the blend of `marks` [N]. The sums are the gradient of a loss that is
    linear in those colours.
    """
    scene = gaussians.sliced(camera.time or 0.0)
    table = {
        name: getattr(scene, name).detach() for name in ("means", "log_scales", "rotations", "opacity_logits")
    }
    colors = scene.means.new_zeros(len(scene), 3) if marks is None else marks[:, None].expand(-1, 3).float()
    colors = colors.contiguous().requires_grad_()
    with torch.enable_grad():
        drawn = render(
            table | {"colors": colors}, camera.relative_to(scene.origin), antialiased=scene.antialiased
        )
    with torch.no_grad():
        measured = measure(drawn)
    return torch.autograd.grad(drawn.color, colors, measured)[0].nan_to_num()
