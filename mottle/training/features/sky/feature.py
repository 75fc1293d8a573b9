"""Learns the sky as a picture behind the Gaussians, and keeps them out of it.

A sky has no parallax, so white Gaussians anywhere above the roofs would match the photos just as well. From any other
viewpoint they would hide the scene.
"""

from collections.abc import Iterable
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize

from mottle.datasets.few_views import spread_views
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.levelling import Poses, estimate_up
from mottle.scene.sky import SKY as NAME
from mottle.scene.sky import sky_rows, without_sky
from mottle.training.config.setup import Setup
from mottle.training.data import frame
from mottle.training.feature import Callback, Feature, Initial, Initialize, Parameter
from mottle.training.features.sky import dome
from mottle.training.features.sky.kernels import FusedSky
from mottle.training.features.sky.masks import GROUND, SKY, SkyMask, cell_rays, cell_size, find_sky
from mottle.training.init.stereo import pixels_of
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import Rows
from mottle.training.pipeline.context import StepCamera, StepContext
from mottle.training.problem import Problem
from mottle.training.run.checkpoint import Checkpoint

TEXELS = "sky_texels"  # the parameter
FEWEST_GAUSSIANS = 4_000  # a smaller budget has no room for the shell

_LEAST_SHARE = 0.03  # of the photos' area
_PROBED_VIEWS, _PAINTED_VIEWS, _MOST_POINTS = 16, 48, 20_000
# In scene extents. Farther would be truer, and strain the range of SPZ and the far planes of viewers.
_RADIUS = 30
_SHELL_SHARE, _SHELL_COUNTS = 0.05, (1_000, 16_000)  # of the budget, and at least and at most
# On alpha. A Gaussian stays in front of the sky only if it mends an error in colour of about this much.
_SKY_PENALTY = 0.1
_GROUND_REWARD = 0.02  # or pale ground would be left see-through
_LEARNING_RATE = 0.003


class Sky:
    def __init__(self, setup: Setup) -> None:
        self._setup, cameras, points = setup, setup.cameras, setup.capture.points
        self._points = points[:: len(points) // _MOST_POINTS + 1] - np.array(setup.origin)
        rotations = torch.stack([camera.camera_from_world[:3, :3] for camera in cameras]).double()
        positions = frame.positions_of(cameras)
        extent = frame.scene_extent(cameras, torch.from_numpy(self._points))
        depth = frame.typical_depth(cameras)
        self._up = up = estimate_up(Poses._make([*rotations.unbind(dim=1), positions]), depth).float()
        level = normalize(torch.linalg.cross(up, torch.eye(3)[up.abs().argmin()]), dim=0)
        axes = torch.stack([level, torch.linalg.cross(up, level), up])
        radius = _RADIUS * (extent if len(points) else max(extent, depth))
        self._dome = dome.Dome(positions.mean(dim=0).float().to(setup.device), radius, axes.to(setup.device))
        self._labels: dict[int, Tensor] = {}
        self._weights = torch.tensor([-_GROUND_REWARD, 0, _SKY_PENALTY], device=setup.device)
        self.count = int(np.clip(_SHELL_SHARE * setup.limits.max_gaussians, *_SHELL_COUNTS))

    def is_seen(self) -> bool:
        views = spread_views(len(self._setup.cameras), _PROBED_VIEWS)
        return fmean(self._find(view).sure_share() for view in views) > _LEAST_SHARE

    @property
    def feature(self) -> Feature:
        texels = Parameter(
            torch.zeros(3, dome.TEXELS, dome.TEXELS),
            learning_rate=lambda done: _LEARNING_RATE * 0.05**done,
            bounds=(0, 4),  # a sky that the photos clip is brighter than white
        )
        return Feature(
            NAME,
            {TEXELS: texels},
            view_data=self._labels_of,
            after=self._draw,
            initialize=self._initialize,
            callbacks=self._find_all,
            bake=self._with_shell,
        )

    def _find(self, view: int) -> SkyMask:
        setup = self._setup
        mask = find_sky(setup.cameras[view], setup.photos.photo(view), self._up, self._points)
        self._labels[view] = mask.labels.to(setup.device)
        return mask

    def _labels_of(self, view: int) -> Tensor:
        if view not in self._labels:
            self._find(view)
        return self._labels[view]

    def _find_all(self, state: TrainingState, problem: Problem) -> list[Callback]:
        """Once, ahead of the steps, which must not wait for the host. As `prepare` it would void their recordings."""
        for view in range(len(self._setup.cameras)):
            self._labels_of(view)
        return []

    def _initialize(self, scene: Gaussians | None, usual: Initialize) -> Initial:
        initial = usual(None if scene is None else without_sky(scene))
        masks = {view: self._find(view) for view in spread_views(len(self._setup.cameras), _PAINTED_VIEWS)}
        gaussians = initial.gaussians
        if scene is None and not (in_sky := self._in_sky(gaussians.means, masks)).all():
            gaussians = gaussians[~in_sky]
        texels = self._first_texels(masks, initial.log_exposures)
        return initial._replace(gaussians=gaussians, values={**initial.values, TEXELS: texels})

    def _in_sky(self, points: Tensor, views: Iterable[int]) -> Tensor:
        """[P] whether a third of the views that face a point show sky there."""
        votes = torch.zeros_like(points[:, 0])
        for view in views:
            camera = self._setup.cameras[view]
            pixels, inside = pixels_of(camera, points)
            size = cell_size(camera.width, camera.height)
            x, y = (pixels.where(inside[:, None], 0).long() // size).unbind(dim=1)
            votes += inside * ((self._labels[view].to(points.device)[y, x] == SKY).float() - 1 / 3)
        return votes > 0

    def _first_texels(self, masks: dict[int, SkyMask], log_exposures: np.ndarray | None) -> Tensor:
        """The sky as the photos show it, and below the horizon the mean colour of the ground."""
        device, places, colors, grounds = self._setup.device, [], [], []
        for view, (labels, its_colors, rays) in masks.items():
            if log_exposures is not None:
                its_colors = its_colors / torch.from_numpy(log_exposures[view]).exp()
            position = self._setup.cameras[view].position.float().to(device)
            places.append(self._dome.places_along(position, rays[labels == SKY].to(device)))
            colors.append(its_colors[labels == SKY].to(device))
            grounds.append(its_colors[labels == GROUND])
        texels, ground = dome.painted(torch.cat(places), torch.cat(colors).float()), torch.cat(grounds)
        return dome.with_ground(texels, ground.mean(dim=0).to(texels), self.count) if len(ground) else texels

    def _draw(self, step: StepContext) -> None:
        given = (
            step.color,
            step.alpha,
            step.parameters[TEXELS],
            self._dome,
            step.camera.packed,
            step.data[NAME],
            self._weights,
        )
        step.color, step.losses[NAME] = (
            FusedSky.apply(*given, step.launcher) if step.launcher else drawn(*given)
        )
        step.alpha = step.alpha.new_ones(()).expand_as(step.alpha)

    def move_into_scene(self, state: TrainingState) -> None:
        """For an optimizer that knows only Gaussians. From then on the shell is trained like any others."""
        state.add_attribute(NAME, torch.zeros(()))
        if not state.ranks.rank:
            state.append(Rows.fresh(self._shell(state.gaussians, state)))
        del state.groups[TEXELS]

    def _with_shell(self, gaussians: Gaussians, state: TrainingState) -> Gaussians:
        """Only the first rank adds it."""
        if TEXELS not in state.groups:
            return gaussians
        marked = gaussians.with_columns({NAME: torch.zeros_like(gaussians.opacity_logits)})
        return marked if state.ranks.rank else concatenate([marked, self._shell(marked, state)])

    def _shell(self, like: Gaussians, state: TrainingState) -> Gaussians:
        texels = state.groups[TEXELS].values.to(self._setup.device)  # those of a paged scene are on the CPU
        shell = self._dome.gaussians(texels, self.count, like[:0].to(texels.device)).to(like.device)
        return shell.with_columns({NAME: torch.ones_like(shell.opacity_logits)})


def drawn(
    color: Tensor,
    alpha: Tensor,
    texels: Tensor,
    sphere: dome.Dome,
    view: Tensor,
    labels: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Tensor]:
    """The picture over the sky, and the penalty on its alpha. `weights` has one for each label of a cell."""
    height, width = alpha.shape
    camera, size = StepCamera(view, width, height), cell_size(width, height)
    rays = cell_rays(camera.rotation, camera.packed[15:19], width, height)
    cells = dome.sample(texels, sphere.places_along(camera.position, rays))
    # What shows through a wall says nothing of the sky, and Adam would act on it however faint it is.
    cells = cells.where((labels == SKY)[..., None], cells.detach())
    behind = interpolate(cells.permute(2, 0, 1)[None], scale_factor=size)[0, :, :height, :width]
    alphas = avg_pool2d(alpha[None], size, ceil_mode=True)[0]
    penalty = (alphas * weights[labels.long() + 1]).mean()
    return torch.addcmul(color, 1 - alpha[..., None], behind.permute(1, 2, 0)), penalty


def had_sky(start: Gaussians | Checkpoint | None) -> bool | None:
    if isinstance(start, Checkpoint):
        return TEXELS in start.state.groups
    return None if start is None else bool(sky_rows(start).any())
