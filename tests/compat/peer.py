"""gsplat's own PyTorch projection and harmonics, in float64. Its blend needs CUDA, so ours stands in."""

import torch
from gsplat.cuda import _torch_impl as twin

from mottle.rasterizer import reference


def rasterization(
    means, quats, scales, opacities, colors, viewmats, Ks, width, height, *,
    near_plane=0.01, far_plane=1e10, radius_clip=0, sh_degree=None, backgrounds=None,
    render_mode="RGB", rasterize_mode="classic", camera_model="pinhole",
):  # fmt: skip
    """Unpacked, for one scene. `meta["offsets"]` [C, H, W, N, 2] retains each pixel's pull on each splat."""
    antialiased = rasterize_mode == "antialiased"
    covariances, _ = twin._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    radii, means2d, depths, conics, dimming = twin._fully_fused_projection(
        means, covariances, viewmats, Ks, width, height, 0.3, near_plane, far_plane, antialiased, camera_model
    )
    opacities = opacities * dimming if antialiased else opacities.expand_as(depths)
    # Its CUDA code, unlike its twin, ends a splat where it fades below 1/255.
    a, b, c = conics.detach().unbind(-1)
    variances = torch.stack([c, a], dim=-1) / (a * c - b * b)[..., None]
    tight = (2 * (255 * opacities.detach()).log().clamp_min(0)[..., None] * variances).sqrt().ceil()
    radii = (tight * (radii > 0) * (tight.amax(dim=-1, keepdim=True) > radius_clip)).int()

    if sh_degree is None:
        colors = colors.expand(len(viewmats), -1, -1)
    else:
        rays = means - viewmats.inverse()[:, None, :3, 3]
        colors = twin._spherical_harmonics(sh_degree, rays, colors.expand(len(viewmats), -1, -1, -1))
        colors = (colors + 0.5).clamp_min(0)

    pixels = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), dim=-1)
    offsets = pixels[:, :, None] + 0.5 - means2d[:, None, None]
    if offsets.requires_grad:
        offsets.retain_grad()
    images, alphas = [], []
    for camera, order in enumerate(depths.argsort(dim=1)):
        (x, y), (a, b, c) = offsets[camera].unbind(-1), conics[camera].unbind(-1)
        shown = opacities[camera] * (radii[camera, :, 0] > 0)
        coverage = reference.alphas_of(a * x * x + 2 * b * x * y + c * y * y, shown)
        weights = reference.blend_weights(coverage[..., order])
        alpha, depth = weights.sum(dim=-1, keepdim=True), weights @ depths[camera, order, None]
        color = weights @ colors[camera, order]
        if backgrounds is not None:
            color = color + (1 - alpha) * backgrounds[camera]
        planes = {"RGB": color, "D": depth, "ED": depth / alpha.clamp_min(1e-10)}
        images.append(torch.cat([planes[name] for name in render_mode.split("+")], dim=-1))
        alphas.append(alpha)
    meta = {"radii": radii, "means2d": means2d, "depths": depths, "conics": conics, "opacities": opacities}
    return torch.stack(images), torch.stack(alphas), meta | {"offsets": offsets}
