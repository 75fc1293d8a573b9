"""What is minimised: the loss of every training view, from its corrected camera."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.backends import jacobian_for
from mottle.rasterizer.jacobian import Jacobian, Sight
from mottle.rasterizer.rendering import render
from mottle.rasterizer.stages import GAIN, Columns, pack_view
from mottle.scene.gaussians import COLUMNS, Gaussians
from mottle.training.lm.residuals import PhotometricResiduals, Residuals, SquaredResiduals, Target
from mottle.training.optim.camera_optimization import corrected_camera, corrected_view, rows_of
from mottle.training.problem import Problem


class Objective:
    """One fixed function of the scene, so that losses compare from one iteration to the next."""

    def __init__(
        self,
        problem: Problem,
        camera_parameters: Tensor,
        *,
        squared: bool,
        backdrops: np.ndarray | None = None,
        jacobian: Jacobian | None = None,
        like: Gaussians | None = None,
    ) -> None:
        """The loss is L2 if `squared`, and otherwise Adam's. Photos with alpha are fitted over `backdrops` [V, 3].

        If the scene `like` has a decoder or is antialiased, the loss is that of the picture so drawn. The derivatives
        stay those of the plain splats, which is close enough for a step that is kept only if it lowers the loss.
        """
        self.jacobian = jacobian or jacobian_for(camera_parameters.device)
        self._like = like if like is not None and (like.decoder or like.antialiased) else None
        self._cameras = [*map(corrected_camera, problem.cameras, rows_of(camera_parameters))]
        self.residuals: Residuals = (SquaredResiduals if squared else PhotometricResiduals)(self.jacobian)
        self._problem = problem
        pairs = zip(problem.cameras, rows_of(camera_parameters), strict=True)
        views = np.stack([corrected_view(pack_view(camera).numpy(), row) for camera, row in pairs])
        self._views = torch.from_numpy(views).to(camera_parameters.device)
        self._background = np.array(problem.background, np.float32)
        self._backdrops = np.tile(self._background, (len(views), 1)) if backdrops is None else backdrops

    def __len__(self) -> int:
        return len(self._views)

    def sights(self, scene: Columns, order: np.ndarray) -> Iterator[tuple[Sight, Target]]:
        """A target is valid until the next is asked for."""
        like, done = scene.means, 0
        while done < len(order):
            for photo in self._problem.photos.lend(order, done, len(order)):
                view = int(order[done])
                behind = self._background if photo.alpha is None else self._backdrops[view]
                height, width, _ = photo.color.shape
                sight = self.jacobian.draw(
                    scene, self._views[view].to(like), like.new_tensor(behind), width, height
                )
                yield (
                    sight,
                    Target(
                        photo,
                        behind - self._background,
                        self._problem.ssim_weight,
                        self._picture(scene, sight, view),
                    ),
                )
                done += 1
            if like.is_cuda:  # the next photos may be read into the memory of these
                torch.cuda.current_stream(like.device).synchronize()

    def _picture(self, scene: Columns, sight: Sight, view: int) -> Tensor:
        if self._like is None:
            return sight.picture
        like = replace(self._like, attributes={}, origin=(0.0, 0.0, 0.0))
        drawn, picture = (
            render(like.with_columns(dict(zip(COLUMNS, scene, strict=False))), self._cameras[view]),
            self.jacobian.blank(sight),
        )
        self.jacobian.pixels(sight, picture).copy_(
            sight.view[GAIN] * drawn.color + (1 - drawn.alpha[..., None]) * sight.background
        )
        return picture
