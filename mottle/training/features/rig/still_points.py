"""Points on the still part of a scene, from a rig's background images.

A rig's cameras stand far apart and differ in exposure, and a studio's walls are plain. There the static initialisation
matches mostly falsely, and its points stay as haze. So only the pixels of most contrast are matched, by contrast
alone and in many cameras, and the plain surfaces between them take their depth from those nearby.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from mottle.training.features.rig.backgrounds import SIDE, BackgroundImage
from mottle.training.init import stereo
from mottle.training.init.stereo import Matcher, Thumbnail

_PARTNERS = 8
_PLANES = 192
_FEATURES = 500  # a view; the surer half are kept
_WORST_COST = 0.8  # what a partner costs that shows something else
_RIVAL_PLANES = 4  # the best depth is judged against those farther from it than this
_NEARBY_FEATURES = 9


def still_points(
    background_images: Sequence[BackgroundImage],
    depths: tuple[float, float],
    count: int,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """About `count` world points [P, 3] between the two `depths`, and their colours [P, 3]."""
    thumbnails = [
        Thumbnail.of(background_image.camera, background_image.pixels, SIDE)
        for background_image in background_images
    ]
    contrasts = [_contrast(each.looks) for each in thumbnails]
    patterns = [
        each._replace(looks=contrast / (avg_pool2d(contrast.abs().mean(dim=0, keepdim=True), 3, 1, 1) + 0.02))
        for each, contrast in zip(thumbnails, contrasts, strict=True)
    ]
    forwards = torch.stack(
        [background_image.camera.camera_from_world[2, :3] for background_image in background_images]
    )
    points, colors = [], []
    for index, (background_image, view) in enumerate(zip(background_images, thumbnails, strict=True)):
        steady = view.solid & ~background_image.busy
        features = _features(contrasts[index].abs().mean(dim=0) * steady)
        order = (forwards @ forwards[index]).argsort(descending=True).tolist()
        partners = [patterns[other] for other in order if other != index][:_PARTNERS]
        if len(features):
            features, inverse_depth = _match(patterns[index], partners, features, depths)
            between = stereo.sample_pixels(steady, count // len(background_images) - len(features), generator)
            inverse_depth = torch.cat(
                [inverse_depth, _filled(between, features, inverse_depth, view.camera.width)]
            )
            pixels = torch.cat([features, between])
            points.append(
                stereo.in_world(
                    view.camera, stereo.rays_through(view.camera, pixels) / inverse_depth[:, None]
                )
            )
            colors.append(view.looks[:3].flatten(1)[:, pixels].T)
    nothing = thumbnails[0].looks.new_empty(0, 3)
    return torch.cat([nothing, *points]), torch.cat([nothing, *colors])


def _contrast(looks: Tensor) -> Tensor:
    """The log of each value over its surroundings, which a camera's exposures leave alone."""
    around = avg_pool2d(looks[:3], 9, 1, 4, count_include_pad=False)
    around = torch.cat([around, around.mean(dim=0, keepdim=True).expand(len(looks) - 3, -1, -1)])
    return ((looks + 0.05) / (around + 0.05)).log()


def _features(strength: Tensor) -> Tensor:
    """The strongest pixels, at most one in each cell of a grid."""
    cell = min(max(round((strength.numel() / (1.5 * _FEATURES)) ** 0.5), 1), *strength.shape)
    values, pixels = (each.flatten() for each in max_pool2d(strength[None], cell, return_indices=True))
    return pixels[values.topk(min(_FEATURES, int((values > 0).sum()))).indices]


def _match(
    view: Thumbnail, partners: Sequence[Thumbnail], pixels: Tensor, depths: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """The surer half of the pixels, and one over their depths."""
    inverse_depth = torch.linspace(1 / depths[1], 1 / depths[0], _PLANES, device=pixels.device)
    rays, looks = stereo.rays_through(view.camera, pixels), view.looks.flatten(1)[:, pixels]
    total = rays.new_full((len(pixels), _PLANES), 2 * _WORST_COST)  # so that one chance match does not decide
    witnesses = torch.full_like(total, 2)
    for partner in partners:
        costs = Matcher(view.camera, partner, rays, looks).costs(slice(None), inverse_depth, unseen=torch.inf)
        seen = costs < torch.inf
        total += costs.clamp_max(_WORST_COST) * seen
        witnesses += seen
    costs = total / witnesses
    least, best = costs.min(dim=1)
    rivals = (torch.arange(_PLANES, device=pixels.device) - best[:, None]).abs() > _RIVAL_PLANES
    sure = (least / costs.where(rivals, torch.inf).amin(dim=1)).argsort()[: (len(pixels) + 1) // 2]
    return pixels[sure], inverse_depth[best[sure]]


def _filled(pixels: Tensor, known: Tensor, values: Tensor, width: int) -> Tensor:
    """For each pixel, the median of the `values` of the `known` pixels nearest to it."""
    across, down = pixels[:, None] % width - known % width, pixels[:, None] // width - known // width
    nearest = (across.square() + down.square()).topk(min(_NEARBY_FEATURES, len(known)), largest=False).indices
    return values[nearest].median(dim=1).values
