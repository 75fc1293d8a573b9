"""Measures how much each Gaussian, and each of its values, matters to a set of views.

Every figure is a mean squared error over all views, pixels and channels. A moving scene is taken at each view's
time, and only the rows that show by then cost any work.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mottle.formats.kmeans import kmeans
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.stages import GEOMETRY, Backend, Columns, Layers, Options, Splats, pack_view
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import REACH
from mottle.scene.rotations import matrix_from_quaternion, multiply_quaternions

MOST_VIEWPOINTS = 48  # cameras are pooled into so many; harmonics cannot tell nearer ones apart
_DEPTH = GEOMETRY.index("depth")


class ViewSet(NamedTuple):
    """Who looks at the scene."""

    cameras: Sequence[Camera]  # relative to the scene's origin; of a moving scene, best in order of time
    background: tuple[float, float, float]
    antialiased: bool = False
    any_background: bool = False  # it is not known, so every second view has its opposite
    elsewhere: float = 0.03  # the share of looks that come from any direction, not from the cameras

    def behind(self, view: int) -> list[float]:
        return [1 - value if self.any_background and view % 2 else value for value in self.background]


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """The error that a change of one unit makes: the diagonal of the Gauss-Newton matrix."""

    removal: Tensor  # [N] leaving the Gaussian out, which is also a unit change of its log opacity
    shifts: Tensor  # [N, 3] moving it along each of its own axes
    stretches: Tensor  # [N, 3] changing each log scale
    turns: Tensor  # [N, 3] turning it about each of its own axes, per radian
    colors: Tensor  # [N, V] changing one channel of the colour that each viewpoint sees
    viewpoints: Tensor  # [V, 3]
    pixel_sizes: Tensor  # [N] of a pixel at the Gaussian, in the views that show most of it
    elsewhere: float  # as in the view set

    def __getitem__(self, rows: Tensor | slice) -> "Sensitivity":
        shared = ("viewpoints", "elsewhere")
        return replace(
            self, **{name: value[rows] for name, value in vars(self).items() if name not in shared}
        )


class _Instant(NamedTuple):
    rows: Tensor | slice  # of the whole scene
    scene: Gaussians  # those rows as they stand, static
    views: list[int]


class _Sight(NamedTuple):
    number: int  # of the view
    view: Tensor
    splats: Splats
    tiles: Any
    layers: Layers
    background: Tensor
    statistics: Tensor  # [N, 3], see BLEND_STATISTICS
    share: float  # of one channel of one pixel in the mean


def removal_errors(gaussians: Gaussians, view_set: ViewSet, backend: Backend | None = None) -> Tensor:
    """[N] exactly how much the pictures change if each Gaussian alone is left out."""
    errors = torch.zeros_like(gaussians.opacity_logits)
    for instant in _instants(gaussians, view_set):
        theirs = errors[instant.rows]
        for sight in _sights(instant, view_set, backend or backend_for(gaussians.device)):
            theirs.add_(sight.statistics[:, 0], alpha=sight.share)
        errors[instant.rows] = theirs
    return errors


def blend_weights(gaussians: Gaussians, view_set: ViewSet) -> Iterator[tuple[Tensor | slice, Tensor]]:
    """For each view in turn, the rows that may show in it and how many pixels' worth of it each paints."""
    for instant in _instants(gaussians, view_set):
        for sight in _sights(instant, view_set, backend_for(gaussians.device)):
            yield instant.rows, sight.statistics[:, 2]


def sensitivity(gaussians: Gaussians, view_set: ViewSet, backend: Backend | None = None) -> Sensitivity:
    """Removal and colour are exact. The rest is estimated without bias from one probe per view.

    A probe is an image of random signs, sent back through the renderer as a gradient. The expected square
    of what reaches a value is the sum of its squared derivatives over the pixels (Hutchinson's estimator).
    """
    backend, device = backend or backend_for(gaussians.device), gaussians.device
    positions = torch.stack([camera.position for camera in view_set.cameras]).float()
    viewpoints, pools = kmeans(positions, torch.ones(len(positions)), MOST_VIEWPOINTS)
    options = Options(0, antialiased=view_set.antialiased, filter_variance=gaussians.filter_variance)
    generator = torch.Generator(device).manual_seed(0)

    removal, finest = torch.zeros_like(gaussians.opacity_logits), torch.zeros_like(gaussians.opacity_logits)
    squares, colors = removal.new_zeros(len(removal), 3, 3), removal.new_zeros(len(viewpoints), len(removal))
    for instant in _instants(gaussians, view_set):
        here, scene, _ = instant
        shapes = Columns.of(scene)._replace(sh=scene.sh[:, :0].contiguous())
        to_own_frame = _own_frames(gaussians.rotations[here], scene.rotations)
        its_removal, its_finest, its_squares = removal[here], finest[here], squares[here]
        for sight in _sights(instant, view_set, backend):
            camera, pool = view_set.cameras[sight.number], colors[int(pools[sight.number])]
            splats, (color, alpha, _) = sight.splats, sight.layers
            errors, squared_weights, _ = sight.statistics.unbind(dim=1)
            its_removal.add_(errors, alpha=sight.share)
            pool[here] = pool[here].add_(squared_weights, alpha=sight.share)
            density = camera.fx * camera.fy / splats.geometry[:, _DEPTH].clamp_min(camera.near).square()
            its_finest.addcmul_(squared_weights, density, value=sight.share)

            signs = torch.empty_like(color).bernoulli_(generator=generator).mul_(2).sub_(1)
            probe = Layers(signs, -(signs @ sight.background), torch.zeros_like(alpha))
            splat_grads = backend.blend_grad(splats.geometry, splats.colors, sight.tiles, sight.layers, probe)
            grad, _ = backend.project_grad(shapes, sight.view, options, splats, *splat_grads, pose=False)
            rows = errors.nonzero()[:, 0]
            world = torch.cat([grad.means[rows], grad.rotations[rows]], dim=1)
            terms = to_own_frame[rows] * world[:, :, None]
            own = torch.stack([terms[:, :3].sum(dim=1), grad.scales[rows], terms[:, 3:].sum(dim=1)], dim=1)
            its_squares.index_add_(0, rows, own.square(), alpha=sight.share)
        removal[here], finest[here], squares[here] = its_removal, its_finest, its_squares

    pixel_sizes = (colors.sum(dim=0) / finest).sqrt().nan_to_num(0, 0)
    shifts, stretches, turns = squares.nan_to_num(0).unbind(dim=1)
    return Sensitivity(
        removal, shifts, stretches, turns, colors.T, viewpoints.to(device), pixel_sizes, view_set.elsewhere
    )


def _own_frames(stored: Tensor, present: Tensor) -> Tensor:
    """[N, 7, 3] how the mean (3) and the quaternion (4) change with a shift along, or turn about, each axis.

    A shift keeps the direction of the `stored` rotation's axis, however the Gaussian turns.
    """
    halves = torch.eye(4, device=stored.device)[1:] / 2
    turned = multiply_quaternions(present[:, None], halves).mT
    return torch.cat([matrix_from_quaternion(stored), turned], dim=1)


def _instants(gaussians: Gaussians, view_set: ViewSet) -> Iterator[_Instant]:
    """The views in their order, in runs that see the same scene."""
    views = range(len(view_set.cameras))
    if gaussians.motion is None:
        yield _Instant(slice(None), gaussians, list(views))
        return
    times, reaches = gaussians.moves.times.contiguous(), REACH * gaussians.moves.log_lifetimes.exp()
    for time, together in groupby(views, lambda view: view_set.cameras[view].time or 0.0):
        rows = ((times - time).abs() <= reaches).nonzero()[:, 0]
        scene = gaussians if len(rows) == len(gaussians) else gaussians[rows]
        yield _Instant(rows, scene.sliced(time), list(together))


def _sights(instant: _Instant, view_set: ViewSet, backend: Backend) -> Iterator[_Sight]:
    gaussians = instant.scene
    columns, options = (
        Columns.of(gaussians),
        Options.of(gaussians, gaussians.sh_degree)._replace(antialiased=view_set.antialiased),
    )
    for index in instant.views:
        camera = view_set.cameras[index]
        background = columns.means.new_tensor(view_set.behind(index))
        view = pack_view(camera).to(gaussians.device)
        splats = backend.project(columns, view, options)
        tiles = backend.bin(splats, camera.width, camera.height)
        layers = backend.blend(splats.geometry, splats.colors, 3, tiles)
        picture = layers.color
        if any(view_set.behind(index)):
            picture = torch.addcmul(picture, 1 - layers.alpha[..., None], background)
        statistics = backend.blend_statistics(splats.geometry, splats.colors, tiles, picture).nan_to_num_(0)
        yield _Sight(
            index,
            view,
            splats,
            tiles,
            layers,
            background,
            statistics,
            1 / (picture.numel() * len(view_set.cameras)),
        )
