"""What the hooks of a feature see of the step under way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.gpu.launcher import Launcher
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.stages import SHAPE, TIME
from mottle.scene.gaussians import Gaussians
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.stages import Blended, Projected, Stages
from mottle.training.problem import Pixels


class StepCamera:
    """The camera of a step, with its optimised pose. All but its size are tensors on the device, without gradient."""

    def __init__(self, packed: Tensor, width: int, height: int) -> None:
        self.packed, self.width, self.height = packed, width, height
        self.rotation = packed[:9].view(3, 3)  # camera from world
        self.position, self.time = packed[12:15], packed[TIME]
        self.fx, self.fy, self.cx, self.cy = packed[15:19].unbind()

    def rays(self) -> Tensor:
        """[H, W, 3] the unit direction through the centre of each pixel, in world axes."""
        x = (torch.arange(self.width, device=self.packed.device) + 0.5 - self.cx) / self.fx
        y = (torch.arange(self.height, device=self.packed.device) + 0.5 - self.cy) / self.fy
        rays = x[:, None] * self.rotation[0] + (y[:, None] * self.rotation[1] + self.rotation[2])[:, None]
        return rays / rays.norm(dim=-1, keepdim=True)


@dataclass(eq=False)
class StepContext:
    """The `step` that every hook is given. Its tensors are on the device, and differentiable where they can be.

    N counts the Gaussians as they are now, on this rank. Pictures are there from `after` on, and in `loss`.
    """

    parameters: Mapping[str, Tensor]  # the global ones, and this view's row of the per-view ones
    data: Mapping[str, Tensor]  # what each feature's `view_data` gave for this view
    _stages: Stages
    _state: TrainingState
    _values: Mapping[str, Tensor]
    _active: frozenset[str]
    _generator: Callable[[], torch.Generator]
    _size: tuple[int, int] | None
    _pixels: Pixels | None
    _plain_background: Tensor

    surfels: bool = False  # `before` may set it, to draw flat discs; the feature must ask for `depth`
    opacity_factors: Tensor | None = None  # [N]; `before` or `channels` may set it. It gets no gradient
    weight: Tensor | None = None  # [H, W]; `after` may set it, to scale each pixel's photometric gradient
    color: Tensor = field(init=False)  # [H, W, 3] over black, before exposure compensation
    alpha: Tensor = field(init=False)  # [H, W]
    exposure: Tensor = field(init=False)  # [3] that `color` will be multiplied by, without gradient
    blended_color: Tensor = field(init=False)  # what these two were before any `after` hook
    blended_alpha: Tensor = field(init=False)
    channels: dict[str, Tensor] = field(default_factory=dict)  # [H, W, C] by the name of the feature
    losses: dict[str, Tensor] = field(
        default_factory=dict
    )  # by name; any hook up to `regularizer` may add one
    layers: Blended = field(init=False)  # all that the blend drew, in the kernels' layout

    _splats: Projected | None = None
    _leaves: Gaussians | None = None  # these three are set when a hook first asks for them
    _gaussians: Gaussians | None = None
    _colors: Tensor | None = None

    @property
    def gaussians(self) -> Gaussians:
        """The scene. A `before` hook may replace it with another of the same rows, which is then drawn."""
        if self._gaussians is None:
            self._gaussians = self._leaves = self._state.gaussians.map(
                lambda column: column.detach().requires_grad_()
            )
        return self._gaussians

    @gaussians.setter
    def gaussians(self, gaussians: Gaussians) -> None:
        old, new = (
            {name: each.shape for name, each in scene.drawn_columns().items()}
            for scene in (self.gaussians, gaussians)
        )
        if new != old or gaussians.means.dtype != torch.float32 or self._splats:
            raise InputError(
                "Only a `before` hook can replace step.gaussians, and the new ones must be float32 and have the same "
                "rows and columns. To add or remove Gaussians, use a Strategy or a Callback."
            )
        self._gaussians = gaussians

    @property
    def state(self) -> TrainingState:
        """All that is trained, with Adam's moments, for changes in place."""
        _ = self.gaussians  # what a hook does with the state depends on the count as well
        return self._state

    @property
    def factor_count(self) -> int:
        """How many `opacity_factors` serve. On a GPU they are for all the buffers' rows, so that a recording of the
        step outlasts a change of the count."""
        return self._state.capacity if self.launcher else len(self.gaussians)

    @property
    def launcher(self) -> Launcher | None:
        """For a hook with CUDA kernels of its own. It is None on a CPU."""
        return self._stages.launcher

    @property
    def view(self) -> Tensor:
        """[1] the number of the view among the training views."""
        return self._stages.view_index

    @property
    def number(self) -> Tensor:
        """[1] how many steps are complete."""
        return self._stages.step_index

    @property
    def progress(self) -> Tensor:
        """[] the share of the run that is done."""
        return self._values[""]

    def value(self, name: str) -> Tensor:
        """[] the present value of a schedule."""
        return self._values[name]

    def is_on(self, name: str) -> bool:
        """Whether a schedule is nonzero in this step. Python may branch on this, and on nothing else that changes."""
        _ = self._values[name]
        return name in self._active

    @property
    def generator(self) -> torch.Generator:
        """For random numbers, keyed by the seed and the step so that a resumed run draws the same."""
        return self._generator()

    @cached_property
    def camera(self) -> StepCamera:
        """Its size is zero unless some feature has an `after` or a `loss` hook."""
        return StepCamera(self._stages.view, *self._size or (0, 0))

    @property
    def visible(self) -> Tensor:
        """[N] whether each Gaussian is drawn in this view. Adam changes only those that are."""
        return self._projected.radii[: len(self.gaussians)] > 0

    @property
    def colors(self) -> Tensor:
        """[N, 3] each Gaussian's colour toward the camera, and zero if it is not visible. For a `channels` hook."""
        if self._colors is None:
            colors = self._projected.colors[: len(self.gaussians), :3]
            self._colors = colors.where(self.visible[:, None], 0).requires_grad_()
        return self._colors

    @cached_property
    def depth(self) -> Tensor:
        """[H, W] as in `Rendering`, like the next three. The feature must ask for `depth`."""
        return self._planes["depth_sum"] / self._planes["alpha"].clamp_min(MIN_ALPHA / 2)

    @property
    def median_depth(self) -> Tensor:
        return self._planes["median_depth"]

    @property
    def distortion(self) -> Tensor:
        return self._planes["distortion"]

    @cached_property
    def normal(self) -> Tensor:
        return torch.stack([self._planes[f"normal_{axis}"] for axis in "xyz"]).permute(1, 2, 0)

    @property
    def pixels(self) -> Pixels:
        """The photo in 8 bits: its `color`, and its `alpha` and its mask `keep` if it has those."""
        if self._pixels is None:
            raise InputError("Only `after` and `loss` hooks can read the photo. Use one of those.")
        return self._pixels

    @cached_property
    def photo(self) -> Tensor:
        """[H, W, 3] from 0 to 1, over `background`."""
        color, alpha, _ = self.pixels
        if alpha is None:
            return color / 255
        return (color + (255 - alpha[..., None]) * (self.background - self._plain_background)) / 255

    @property
    def background(self) -> Tensor:
        """[3] what goes behind the picture. It is random for a photo with transparency."""
        return self._stages.background

    @property
    def photometric_loss(self) -> Tensor:
        """[] for an `updated` hook."""
        return self._stages.loss[0]

    @cached_property
    def succeeded(self) -> Tensor:
        """[] for an `updated` hook. Where it is False the step will be taken again, and must change nothing."""
        return self._stages.fault[0] == 0

    @property
    def _projected(self) -> Projected:
        if self._splats is None:
            raise InputError(
                "A `before` hook runs ahead of projection. Read colours and visibility in `channels`."
            )
        return self._splats

    @cached_property
    def _planes(self) -> dict[str, Tensor]:
        shape = self.layers.shape
        if shape is None or len(shape) < len(SHAPE):
            raise InputError("Depth and normals are rendered only for a Feature with depth=True. Pass that.")
        return dict(zip(SHAPE, shape.unbind(), strict=True))
