"""The term of `--depths`: the drawn depth should agree with each photo's depth map."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.capture import Capture
from mottle.datasets.depths import find_depth_maps, load_depth_map
from mottle.errors import InputError
from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.settings import TrainSettings
from mottle.training.surface.losses import SOLID, depth_error, nearness_error, softened
from mottle.training.terms import Shot, Term

_PROBED_VIEWS, _PROBED_SIZE = 8, 160
_OUTLYING = 0.03  # of the depth; larger errors are mostly at silhouettes, or the map's own
_MOST_MISMATCH = 2.0  # between absolute maps and the seeds, as a factor


class DepthMaps:
    """Those of the training views, in host memory at two bytes a pixel."""

    def __init__(self, capture: Capture, cameras: Sequence[Camera], settings: TrainSettings) -> None:
        assert settings.depths is not None
        given, self._cameras = Path(settings.depths), cameras
        self.folder = (
            capture.path / given if not given.exists() and (capture.path / given).exists() else given
        )
        views, _ = capture.split(settings.holdout)
        self._maps: dict[int, tuple[Tensor, float]] = {}
        for index, path in enumerate(find_depth_maps(self.folder, views)):
            if path is not None:
                values = load_depth_map(path, views[index], cameras[index])
                if len(known := values[values > 0]):
                    unit = float(np.median(known[:: len(known) // 1000 + 1]))
                    self._maps[index] = (torch.from_numpy(values) / unit).half(), unit
        if not self._maps:
            raise InputError(f"The depth maps in {self.folder} hold no positive value. Make them again.")

    def get(self, view: int, device: torch.device) -> Tensor | None:
        """[H, W], not finite where unknown."""
        if view not in self._maps:
            return None
        values, unit = self._maps[view]
        return unit * values.to(device, non_blocking=device.type == "cuda").float()

    def checked_kind(self, kind: str, scene: Gaussians) -> str:
        """What `--depth-kind auto` stands for, by comparing some maps with a rough `scene` at origin zero."""
        agreements, ratios = [], []
        for view in list(self._maps)[:: len(self._maps) // _PROBED_VIEWS + 1]:
            camera, given = self._cameras[view].limited_to(_PROBED_SIZE), self.get(view, scene.device)
            assert given is not None
            given = torch.nn.functional.interpolate(given[None, None], (camera.height, camera.width))[0, 0]
            picture = render(scene, camera, sh_degree=0)
            known = (given > 0) & given.isfinite() & (picture.alpha > picture.alpha.max() / 2)
            if known.any():
                given, drawn = given[known], picture.depth[known]
                agreements.append(float(((given - given.median()) * (drawn - drawn.median())).sign().mean()))
                ratios.append(float((given / drawn).median()))
        if kind == "absolute" and ratios and not 1 / _MOST_MISMATCH < np.median(ratios) < _MOST_MISMATCH:
            raise InputError(
                f"The depths in {self.folder} are {np.median(ratios):.3g} times those of the scene, so they are "
                "not in the capture's units. Convert them, or leave out --depth-kind absolute."
            )
        return kind if kind != "auto" else "inverse" if sum(agreements) < 0 else "scaled"


class DepthTerm(Term):
    def __init__(self, maps: DepthMaps, kind: str, weight: float) -> None:
        self._maps, self._kind, self._weight = maps, kind, weight

    def loss(self, shot: Shot) -> Tensor | None:
        if (given := self._maps.get(shot.index, shot.view.device)) is None:
            return None
        known = given.isfinite() & (shot.alpha > SOLID)
        if shot.photo.keep is not None:
            known &= shot.photo.keep > 0
        if self._kind == "inverse":
            errors = nearness_error(shot.depth, given, known)
        else:
            errors = depth_error(shot.depth, given, known & (given > 0), scaled=self._kind == "scaled")
        return self._weight * softened(errors, _OUTLYING).mean()
