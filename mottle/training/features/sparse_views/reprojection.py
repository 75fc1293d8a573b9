"""The matching loss of Sparfels: a pixel, lifted by the rendered depth, should land on its match in another photo."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from mottle.scene.camera import Camera
from mottle.training.feature import Feature
from mottle.training.features.sparse_views import matching
from mottle.training.features.sparse_views.sweeping import Depths
from mottle.training.features.surface.losses import SOLID
from mottle.training.init import stereo
from mottle.training.init.stereo import Thumbnail
from mottle.training.pipeline.context import StepContext

WEIGHT = 0.02
_MATCHES = 16_384  # of each photo, at most
_KNEE = 1.0  # pixels, at the size at which the photos were matched
_SURE_CONTRAST = 0.03  # of a pixel with its surroundings; a plain one matches anywhere


def match_table(views: Sequence[Thumbnail], index: int, depths: Depths, camera: Camera) -> Tensor:
    """[M, 9] a row for each match of that view, whose training camera is `camera`.

    At inverse depth w the pixel lands at `ray + w * shift` in its partner, in homogeneous pixels measured from the
    match. A row holds the pixel's column and row in `camera`, `ray`, `shift` and a confidence.
    """
    view = views[index]
    pixels = depths.sure.flatten().nonzero()[:, 0]
    pixels = pixels[:: len(pixels) // _MATCHES + 1]
    points = matching.points_of(view.camera, depths.inverse_depth)[pixels]
    partners, table = depths.partner.flatten()[pixels], points.new_zeros(len(pixels), 9)
    table[:, :2] = stereo.pixels_of(camera, points)[0]
    directions = stereo.in_world(view.camera, stereo.rays_through(view.camera, pixels))
    for partner in partners.unique().tolist():
        its, rows = views[partner].camera, partners == partner
        shift = stereo.in_camera(its, view.camera.position.to(points)[None]).expand(int(rows.sum()), 3)
        match = stereo.in_camera(its, points[rows])
        for first, vector in ((2, stereo.in_camera(its, directions[rows]) - shift), (5, shift)):
            offsets = (vector[:, :2] - vector[:, 2:] * match[:, :2] / match[:, 2:]) * points.new_tensor(
                [its.fx, its.fy]
            )
            table[rows, first : first + 3] = torch.cat([offsets, vector[:, 2:]], dim=1)
    table[:, 8] = (view.looks[3:].std(dim=0).flatten()[pixels] / _SURE_CONTRAST).clamp_max(1)
    return table


def reprojection_errors(depth: Tensor, table: Tensor) -> Tensor:
    """[M] how many pixels from its match each row lands, by the rendered `depth` [H, W]."""
    inverse = 1 / _at(depth, table).clamp_min(1e-20)
    x, y, z = (table[:, 2:5] + inverse[:, None] * table[:, 5:8]).unbind(1)
    return ((x.square() + y.square()) / z.clamp_min(0.05).square() + 1e-12).sqrt()


def _at(picture: Tensor, table: Tensor) -> Tensor:
    return picture.flatten().gather(0, table[:, 1].long() * picture.shape[1] + table[:, 0].long())


def matching_feature(tables: Sequence[Tensor], weight: float) -> Feature:
    """The tables are padded to one length with rows of no confidence, so that one recorded step serves all."""
    longest = max(*map(len, tables), 1)
    padded = [torch.cat([table, table.new_zeros(longest - len(table), table.shape[1])]) for table in tables]

    def loss(step: StepContext) -> Tensor:
        table = step.data["matches"]
        confidence = table[:, 8] * (_at(step.blended_alpha.detach(), table) > SOLID)
        errors = reprojection_errors(step.depth.where(step.blended_alpha > SOLID, 1), table)
        losses = huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=_KNEE)
        return weight * (confidence * losses).mean()

    return Feature("matches", loss=loss, depth=True, view_data=padded.__getitem__)
