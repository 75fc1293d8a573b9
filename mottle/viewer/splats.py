"""Gaussians as viser draws them in the browser: base colour only, with half-precision covariances."""

from typing import NamedTuple

import numpy as np
import torch
import viser

from mottle.compression.pruning import BROWSER_LIMIT, keep_most_visible
from mottle.rasterizer.conventions import MIN_QUATERNION_NORM2
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import base_colors
from mottle.scene.rotations import matrix_from_quaternion
from mottle.viewer.stage import Stage

# Half precision holds standard deviations from 2e-4 to 255, and loses digits below 8e-3. Splats are sent
# enlarged and their node is shrunk to match, which centres that range on the sizes that scenes have.
MAGNIFICATION = 64.0
LARGEST_DEVIATION = 250.0


class BrowserSplats(NamedTuple):
    centers: np.ndarray  # [N, 3] on the stage, magnified
    covariances: np.ndarray  # [N, 3, 3]
    colors: np.ndarray  # [N, 3] from 0 to 1
    opacities: np.ndarray  # [N, 1]

    @staticmethod
    @torch.no_grad()
    def of(gaussians: Gaussians, stage: Stage) -> "BrowserSplats":
        gaussians = keep_most_visible(gaussians, BROWSER_LIMIT)
        drawn = gaussians.finite_rows() & (gaussians.rotations.square().sum(dim=1) >= MIN_QUATERNION_NORM2)
        gaussians = gaussians[drawn]
        deviations = (gaussians.scales * (stage.stage_from_world.scale * MAGNIFICATION)).clamp_max(
            LARGEST_DEVIATION
        )
        turn = stage.stage_from_world.rotation.to(gaussians.means)
        axes = turn @ matrix_from_quaternion(gaussians.rotations) * deviations[:, None]
        columns = (
            stage.place(gaussians) * MAGNIFICATION,
            axes @ axes.mT,
            base_colors(gaussians.sh).clamp(0, 1),
            gaussians.opacities[:, None],
        )
        return BrowserSplats(*(column.contiguous().cpu().numpy() for column in columns))

    def add_to(self, scene: viser.SceneApi) -> viser.GaussianSplatHandle:
        return scene.add_gaussian_splats("/splats", *self, scale=1 / MAGNIFICATION)


def pruning_notice(count: int) -> str | None:
    if count <= BROWSER_LIMIT:
        return None
    return f"The browser draws a pruned copy: the {BROWSER_LIMIT:,} most visible of {count:,} Gaussians."
