"""`--depths`: the rendered depth should agree with each photo's depth map."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from mottle.datasets.capture import Capture, View
from mottle.datasets.depth_model import MODEL_MAPS, DepthModel
from mottle.datasets.depths import KINDS, DepthFiles, find_depths, load_depth_map
from mottle.datasets.photos import load_photos
from mottle.errors import InputError
from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.feature import Feature
from mottle.training.features.surface.losses import SOLID, depth_error, inverse_depth_error, softened
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext
from mottle.training.settings import TrainSettings

_PROBED_VIEWS, _PROBED_SIZE = 8, 160
_OUTLYING = 0.03  # of the depth; larger errors are mostly at silhouettes, or the map's own
_MOST_MISMATCH = 2.0  # between absolute maps and the initial points, as a factor
_NO_MAP = torch.empty(0)


class DepthMaps:
    """Those of the training views, in host memory at two bytes a pixel."""

    def __init__(
        self,
        capture: Capture,
        views: Sequence[View],
        cameras: Sequence[Camera],
        settings: TrainSettings,
        device: torch.device,
    ) -> None:
        assert settings.depths is not None
        self._cameras, self._settings, self.stated_kind = cameras, settings, str(settings.depth_kind)
        self._found: DepthFiles | None = None
        if settings.depths == MODEL_MAPS:
            model = DepthModel(settings.depth_model, device)
            self._source, self.stated_kind = f"from {model.name}", model.kind
            longest = max(max(each.width, each.height) for each in cameras)
            photos = load_photos(views, max_size=longest, background=(0, 0, 0))
            self._read((model(torch.from_numpy(photo)) for _, photo in photos), device)
        else:
            self._found = find_depths(capture, views, settings.depths)
            self._source, files = (
                f"in {self._found.folder}",
                zip(self._found.paths, views, cameras, strict=True),
            )
            self._read(
                (load_depth_map(path, view, camera) if path else None for path, view, camera in files), device
            )
        self.kind = "auto"

    def _read(self, maps: Iterable[np.ndarray | None], device: torch.device) -> None:
        self._maps: dict[int, Tensor] = {}  # each over its own unit, and not finite where unknown
        units = torch.ones(len(self._cameras))
        for index, values in enumerate(maps):
            if values is not None and len(known := values[values > 0]):
                units[index] = float(np.median(known[:: len(known) // 1000 + 1]))
                scaled = (torch.from_numpy(values) / units[index]).half()
                self._maps[index] = scaled.pin_memory() if device.type == "cuda" else scaled
        if not self._maps:
            raise InputError(f"The depth maps {self._source} hold no positive value. Make them again.")
        self._units = units.to(device)

    def resampled(self, view: int, camera: Camera) -> Tensor | None:
        """[H, W] that view's map at the camera's size, on the device; None if it has none."""
        if view not in self._maps:
            return None
        values = self._units[view] * self._maps[view].to(self._units.device).float()
        values = interpolate(values[None, None], (camera.height, camera.width), mode="nearest-exact")[0, 0]
        return values.where(values.isfinite(), torch.nan)

    @property
    def feature(self) -> Feature:
        """Call `choose_kind` before the first step."""
        return Feature(
            "depths", loss=self._loss, depth=True, view_data=lambda view: self._maps.get(view, _NO_MAP)
        )

    def choose_kind(self, state: TrainingState) -> str:
        """Returns a note that says what was found."""
        rough = state.scene(every=1 + len(state.host_store) // state.budget).to(state.parameters.device)
        rough = replace(rough, origin=(0.0, 0.0, 0.0), motion=None, sh=rough.sh[:, :1])
        if state.ranks.size > 1:  # every rank must choose alike, and has room for about one shard
            rough = rough[:: state.ranks.size].map(state.ranks.pooled)
        self.kind = self._checked_kind(self.stated_kind, rough)
        if self._found is None:
            return f"The depth maps come {self._source}. They are read as {KINDS[self.kind]}."
        return self._found.note(self.kind, self._settings.depth_kind == "auto")

    def _loss(self, step: StepContext) -> dict[str, Tensor]:
        if not step.data["depths"].numel():
            return {}
        given = self._units.index_select(0, step.view) * step.data["depths"].float()
        known = given.isfinite() & (step.blended_alpha > SOLID)
        if step.pixels.keep is not None:
            known &= step.pixels.keep > 0
        if self.kind == "inverse":
            errors = inverse_depth_error(step.depth, given, known)
        else:
            errors = depth_error(step.depth, given, known & (given > 0), scaled=self.kind == "scaled")
        return {"depths": self._settings.depth_weight * softened(errors, _OUTLYING).mean()}

    def _checked_kind(self, kind: str, scene: Gaussians) -> str:
        """What `--depth-kind auto` stands for, by comparing some maps with a rough `scene` at origin zero."""
        agreements, ratios = [], []
        for view in list(self._maps)[:: len(self._maps) // _PROBED_VIEWS + 1]:
            camera = self._cameras[view].limited_to(_PROBED_SIZE)
            given = self.resampled(view, camera)
            assert given is not None
            picture = render(scene, camera, sh_degree=0)
            known = (given > 0) & given.isfinite() & (picture.alpha > picture.alpha.max() / 2)
            if known.any():
                given, drawn = given[known], picture.depth[known]
                agreements.append(float(((given - given.median()) * (drawn - drawn.median())).sign().mean()))
                ratios.append(float((given / drawn).median()))
        if kind == "absolute" and ratios and not 1 / _MOST_MISMATCH < np.median(ratios) < _MOST_MISMATCH:
            raise InputError(
                f"The depths {self._source} are {np.median(ratios):.3g} times those of the scene, so they are "
                "not in the capture's units. Convert them, or leave out --depth-kind absolute."
            )
        return kind if kind != "auto" else "inverse" if sum(agreements) < 0 else "scaled"
